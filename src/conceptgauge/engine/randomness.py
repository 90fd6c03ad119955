"""`Randomness`: random numbers that do not depend on batches, on processes or on the other metrics of a run."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from torch import Generator, device

from conceptgauge.models.borrowed_state import seeded_globals
from conceptgauge.utilities import seeds
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True)
class Randomness:
    """A run's random numbers, as `context.random`. Call it with labels, such as a purpose and a sample's index.

    The same labels always give the same numbers.

    Attributes:
        seed: The run's seed.
        draw: Above 0 while concepts are fitted again, to see how much they vary.
    """

    seed: int
    draw: int
    _device: device

    def __call__(self, *labels: object) -> np.random.Generator:
        """A NumPy generator."""
        return seeds.generator(self.seed, self.draw, *labels)

    def each(self, draws: int, *labels: object) -> Iterator[np.random.Generator]:
        """A NumPy generator for each of some draws."""
        return (self(*labels, draw) for draw in range(draws))

    def torch(self, *labels: object, on_device: bool = False) -> Generator:
        """A torch generator on the CPU; or `on_device`, where it is faster and gives other numbers."""
        return Generator(self._device if on_device else "cpu").manual_seed(
            seeds.seed_for(self.seed, self.draw, *labels)
        )

    def seed_for(self, *labels: object) -> int:
        """A seed, for a library that takes one."""
        if self.draw:
            return seeds.seed_for(self.seed, self.draw, *labels)
        return seeds.seed_for(self.seed, *labels)

    def globals(self, *labels: object) -> AbstractContextManager[None]:
        """A block in which the global generators are seeded, for code that draws from them, as dropout does."""
        return seeded_globals(self.seed_for(*labels), self._device)

    def resampled(self, count: int, *labels: object) -> Array:
        """The indices to fit on: each of `count` once, or a bootstrap sample while fitting again."""
        if self.draw:
            return self("resample", *labels).integers(count, size=count)
        return np.arange(count)
