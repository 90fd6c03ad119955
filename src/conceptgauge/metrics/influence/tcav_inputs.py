"""Which inputs TCAV scores each target on, and which gradients that takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from conceptgauge.core import Context, InputError
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class TargetInputs:
    """A class, or a label, is scored on the inputs that have it. Without such labels, a target is scored on all."""

    context: Context
    chosen: Sequence[int] | None

    @property
    def goes_by_labels(self) -> bool:
        return self.context.data.has("labels") and self.context.task.name not in ("regression", "next_token")

    @property
    def gradient_targets(self) -> list[int | Literal["given"]]:
        """Where each input has one class, one backward pass serves every target."""
        if self.goes_by_labels and self.context.task.has_one_class:
            return ["given"]
        return list(self._candidates)

    def uses(self, gradient_target: int | str, samples: Array) -> Array | None:
        """Which of the samples a gradient is needed for; None for all."""
        if not self.goes_by_labels:
            return None
        targets = self._candidates if gradient_target == "given" else [gradient_target]
        return np.asarray(self.context.data.in_classes(targets, samples).any(1))

    def by_target(self) -> dict[int, Array]:
        """Each target's samples. It reads all the labels."""
        task = self.context.task
        if not self.goes_by_labels:
            if not self.chosen and task.name != "regression":
                raise InputError("tcav needs a `target` class, because the data has no labels.")
            return dict.fromkeys(self._candidates, np.arange(len(self.context.data)))
        labels = self.context.labels
        inputs = {}
        for target in self._candidates:
            samples = np.flatnonzero(labels == target if task.has_one_class else labels[:, target] == 1)
            if len(samples):
                inputs[target] = samples
            elif self.chosen:
                raise InputError(f"tcav: the data has no sample of the target class {task.names[target]!r}.")
        if not inputs:
            raise InputError("tcav: no sample of the data has any of the model's labels.")
        return inputs

    @property
    def _candidates(self) -> Sequence[int]:
        return self.chosen or range(self.context.task.count)
