"""What a model's outputs and the data's labels mean. Softmax, sigmoid and argmax are applied here and nowhere else."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from conceptgauge.data.targets import LabelForm
from conceptgauge.errors import InputError, count_of, suggestion
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.arrays import Array

TaskName: TypeAlias = Literal["classification", "binary", "multilabel", "regression"]
Quantity: TypeAlias = Literal["logit", "probability", "log_probability"]


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """What a model's outputs and the data's labels mean. A metric finds it as `context.task`.

    A target is a class, a label or a regression output. `batch.outputs` is samples x targets: logits, or for
    regression the outputs as they are. A binary model's one logit z appears as the two class logits -z/2 and z/2.
    A language model's targets are tokens, and a sample's outputs are the logits of the token after its last.

    Attributes:
        name: `classification`, `binary`, `multilabel`, `regression` or `next_token`; `none` without outputs.
        names: The name of each target.
        has_one_class: Whether each sample has exactly one class.
        has_probabilities: Whether the outputs stand for probabilities.
    """

    name: ClassVar[str]
    label_form: ClassVar[LabelForm | None]
    has_one_class: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = True

    names: Sequence[str]
    given_as: Literal["logits", "probabilities", "log_probabilities"] = "logits"
    obstacle: str = ""
    """Why the outputs cannot be read, as the end of a sentence."""
    _not_logits: str = ""  # why a softmax of them would mean nothing, though the highest is the prediction

    @property
    def count(self) -> int:
        """How many targets there are; 0 if the outputs cannot be read."""
        return len(self.names)

    @property
    def can_predict(self) -> bool:
        """Whether the outputs give a prediction that can be compared with a label."""
        return self.count > 0

    def index(self, target: int | str) -> int:
        """The index of a target that a user gave by name or by index."""
        if isinstance(target, str):
            shared = [name for place, name in enumerate(self.names) if name == f"{target} ({place})"]
            if shared and target not in self.names:
                raise InputError(f"Several outputs share the name {target!r}. Choose {' or '.join(map(repr, shared))}.")
            if target not in self.names:
                raise InputError(f"The model has no class {target!r}. {suggestion(target, self.names)}")
            return self.names.index(target)
        if not 0 <= target < self.count:
            raise InputError(
                f"The model has {count_of(self.count, 'output')}, so there is no class {target}. Classes count from 0."
            )
        return target

    def require(self, user: str, quantity: Quantity | Literal["prediction"] = "logit") -> None:
        """Refuse, in the name of `user`, unless the outputs give that quantity."""
        if self.count == 0:
            raise InputError(f"{user} needs class outputs (samples x classes), but {self.obstacle}")
        if quantity != "logit" and not self.can_predict:
            raise InputError(
                f"{user} needs class outputs, but the model has a single output. Set the model's task to 'binary' if "
                "that is the probability or logit of class 1, or to 'regression'."
            )
        if quantity.endswith("probability") and not self.has_probabilities:
            raise InputError(f"{user} follows a probability, and the task {self.name!r} has none. Use output='logit'.")
        if quantity.endswith("probability") and self._not_logits:
            raise InputError(f"{user} follows a probability, but {self._not_logits}")

    def require_explained(self, user: str, remedy: str) -> None:
        """Refuse, in the name of `user`, unless each sample has one target that stands for its prediction."""
        self.require(user)

    def read(self, values: Tensor) -> Tensor:
        """samples x targets, from the model's own outputs."""
        return values

    def followed(self, outputs: Tensor, quantity: Quantity) -> Tensor:
        """... x targets: the quantity that a metric follows or differentiates."""
        if quantity == "logit":
            return outputs
        if quantity == "probability":
            return self.scaled(outputs)
        return self._log_probabilities(outputs)

    def word_for(self, quantity: Quantity) -> str:
        """What a report calls the quantity."""
        return quantity.replace("_", "-") if self.has_probabilities else "output"

    def explained(self, outputs: Tensor) -> Tensor:
        """For each sample, the target to explain if the user names none: the one with the highest output."""
        return outputs.argmax(-1)

    def log_odds(self, outputs: Tensor, target: int, versus: int | None = None) -> Tensor:
        """Under a softmax: the target's logit minus that of `versus`, or else minus the log-sum-exp of all others."""
        if versus is not None:
            return outputs[..., target] - outputs[..., versus]
        others = torch.cat([outputs[..., :target], outputs[..., target + 1 :]], dim=-1)
        return outputs[..., target] - others.logsumexp(-1)

    def agreement(self, predictions: Any) -> Performance:
        """The performance against another model's predictions."""
        return self.performance(predictions)

    @abstractmethod
    def scaled(self, outputs: Tensor) -> Tensor:
        """... x targets, on the scale that people read: probabilities, or a regression's own unit."""

    @abstractmethod
    def predict(self, outputs: Tensor) -> Tensor:
        """Each sample's class; or where it has not one class, ... x targets of yes and no, or of numbers."""

    @abstractmethod
    def performance(self, labels: Any) -> Performance:
        """The task's measure of predictions against these labels."""

    @abstractmethod
    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The mean loss to train with, over the labels that are known."""

    def check_labels(self, labels: Array) -> None:
        """Refuse labels that cannot be compared with predictions."""
        columns = labels.size // len(labels)
        if columns != self.count:
            raise InputError(
                f"The task {self.name!r} needs a label for each of the model's {count_of(self.count, 'output')}, "
                f"but the data has {columns} for each sample."
            )
        if np.isnan(labels).all():
            raise InputError("Every label in the data is missing.")

    def _log_probabilities(self, outputs: Tensor) -> Tensor:
        raise InputError(f"The task {self.name!r} has no probabilities.")


class Classification(Task):
    """One class for each sample, through a softmax."""

    name = "classification"
    label_form: ClassVar[LabelForm | None] = "classes"
    has_one_class = True

    @property
    def can_predict(self) -> bool:
        return self.count > 1

    def read(self, values: Tensor) -> Tensor:
        if self.given_as == "probabilities":
            return values.clamp(min=torch.finfo(values.dtype).tiny).log()
        return values

    def scaled(self, outputs: Tensor) -> Tensor:
        if self._not_logits:
            self.require("A metric", "probability")
        return outputs.softmax(-1)

    def predict(self, outputs: Tensor) -> Tensor:
        return self.explained(outputs)

    def performance(self, labels: Any) -> Performance:
        return Performance.accuracy(labels)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(outputs, labels.clamp(min=-1), ignore_index=-1)

    def check_labels(self, labels: Array) -> None:
        if labels.max() >= self.count:
            raise InputError(
                f"The data has the label {labels.max()}, but the model's classes are 0 to {self.count - 1}."
            )
        if labels.max() < 0:
            raise InputError("Every class label in the data is missing.")

    def _log_probabilities(self, outputs: Tensor) -> Tensor:
        return outputs.log_softmax(-1)


class Binary(Classification):
    """One output for class 1. The softmax of (-z/2, z/2) is the sigmoid of z, so the rest is classification."""

    name = "binary"

    def read(self, values: Tensor) -> Tensor:
        logits = _logits_of(values) if self.given_as == "probabilities" else values
        return torch.cat([-logits, logits], dim=1) / 2


class NoOutputs(Classification):
    """A backbone without a classifier, or saved activations without outputs."""

    name = "none"
    label_form = None


class Multilabel(Task):
    """A yes or no for each output, through a sigmoid."""

    name = "multilabel"
    label_form = "multi_hot"

    def read(self, values: Tensor) -> Tensor:
        return _logits_of(values) if self.given_as == "probabilities" else values

    def scaled(self, outputs: Tensor) -> Tensor:
        return outputs.sigmoid()

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs >= 0

    def performance(self, labels: Any) -> Performance:
        return Performance.balanced_accuracy(labels)

    def agreement(self, predictions: Any) -> Performance:
        return Performance.balanced_accuracy(predictions, one_sided=True)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # Present and absent labels weigh the same, as they do in the performance.
        present, absent = labels == 1, labels == 0
        weights = present / present.sum(0).clamp(min=1) + absent / absent.sum(0).clamp(min=1)
        losses = functional.binary_cross_entropy_with_logits(outputs, present.to(outputs), reduction="none")
        return (losses * weights).sum() / weights.sum()

    def _log_probabilities(self, outputs: Tensor) -> Tensor:
        return functional.logsigmoid(outputs)


class Regression(Task):
    """Numbers, used as they are."""

    name = "regression"
    label_form = "numbers"
    has_probabilities = False

    def require_explained(self, user: str, remedy: str) -> None:
        self.require(user)
        if self.count > 1:
            raise InputError(f"{user} follows one output, and this regression has {self.count}. {remedy}")

    def scaled(self, outputs: Tensor) -> Tensor:
        return outputs

    def predict(self, outputs: Tensor) -> Tensor:
        return outputs

    def performance(self, labels: Any) -> Performance:
        return Performance.r_squared(labels)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        # In units of each output's variance, as the performance is.
        truth = labels.reshape(outputs.shape)
        variance = (truth - truth.nanmean(0)).square().nanmean(0)
        errors = (outputs - truth.nan_to_num()).square() / torch.where(variance > 0, variance, 1)
        return errors[~truth.isnan()].mean()


TASKS: dict[str, type[Task]] = {task.name: task for task in (Classification, Binary, Multilabel, Regression)}


def _logits_of(probabilities: Tensor) -> Tensor:
    limits = torch.finfo(probabilities.dtype)
    return probabilities.clamp(min=limits.tiny).log() - (1 - probabilities).clamp(min=limits.eps / 4).log()
