"""`Randomness`: random numbers that do not depend on batches, on processes or on the other metrics of a run."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from torch import Generator, device

from conceptgauge import stats
from conceptgauge.arrays import Array
from conceptgauge.models.borrowing import seeded_globals


@dataclass(frozen=True)
class Randomness:
    """A run's random numbers, as `context.random`. Call it with labels, such as a purpose and a sample's index.

    The same labels always give the same numbers.

    Attributes:
        seed: The run's seed.
        draw: Above 0 while concepts are fitted again, to see how much they vary.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     context.random("order", 3).random() == context.random("order", 3).random()
        True
    """

    seed: int
    draw: int
    _device: device

    def __call__(self, *labels: object) -> np.random.Generator:
        """A NumPy generator."""
        return stats.generator(self.seed, self.draw, *labels)

    def torch(self, *labels: object, on_device: bool = False) -> Generator:
        """A torch generator on the CPU; or `on_device`, where it is faster and gives other numbers."""
        return Generator(self._device if on_device else "cpu").manual_seed(
            stats.seed_for(self.seed, self.draw, *labels)
        )

    def seed_for(self, *labels: object) -> int:
        """A seed, for a library that takes one."""
        if self.draw:
            return stats.seed_for(self.seed, self.draw, *labels)
        return stats.seed_for(self.seed, *labels)

    def globals(self, *labels: object) -> AbstractContextManager[None]:
        """A block in which the global generators are seeded, for code that draws from them, as dropout does."""
        return seeded_globals(self.seed_for(*labels), self._device)

    def resampled(self, count: int, *labels: object) -> Array:
        """The indices to fit on: each of `count` once, or a bootstrap sample while fitting again."""
        if self.draw:
            return self("resample", *labels).integers(count, size=count)
        return np.arange(count)
