"""Finding a model's task, and the scale of its outputs, from what the user set and what the model and labels show."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from conceptgauge.arrays import Array
from conceptgauge.data import targets
from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError, count_of
from conceptgauge.models.model import Model
from conceptgauge.models.tasks import TASKS, NoOutputs, Task

_PROBLEM_TYPES = {
    "single_label_classification": "classification",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_ASK = "Set the model's task to 'classification', 'binary', 'multilabel' or 'regression'."
_SAMPLES_LOOKED_AT = 64


@dataclass(frozen=True, eq=False)
class OutputSigns:
    """What a source of activations shows about its outputs."""

    trial: Tensor | None
    """samples x outputs on the trial batch; None if there are no outputs."""
    absence: str
    """What there is instead of outputs, as the end of a sentence."""
    at: Callable[[Array], Tensor]
    """The outputs for other samples of the data."""
    is_squashed: Callable[[], bool] = lambda: False
    """Whether a sigmoid or a softmax made them."""
    problem_type: str | None = None
    """What a Hugging Face config says."""


def find_task(model: Model, signs: OutputSigns, data: Data) -> tuple[Task, list[str]]:
    """The task, with its targets named by their indices, and a note on each thing that was assumed."""
    if signs.trial is None:
        return TASKS.get(model.task, NoOutputs)(names=(), obstacle=signs.absence), []
    outputs = signs.trial.shape[1]
    name, notes = _task_name(model, signs, data, outputs)
    if name == "binary" and outputs != 1:
        setting = "output_scale='binary_logit'" if model.task == "auto" else "task='binary'"
        raise InputError(f"{setting} needs one output, but the model has {outputs}.")
    task = TASKS[name](names=[str(index) for index in range(2 if name == "binary" else outputs)])
    if name == "regression":
        return task, notes
    if name == "classification":
        return _with_class_scale(task, model, signs.trial)
    scale = _sigmoid_scale(model, signs, len(data))
    if scale is None and name == "binary" and model.task == "auto":
        return TASKS["classification"](names=["0"]), []  # the labels alone are too weak a sign to refuse on
    if scale is None:
        obstacle = (
            "the outputs are all between 0 and 1, so they could be probabilities or logits. "
            "Set the model's output_scale to 'probabilities' or 'logits'."
        )
        return replace(task, names=(), obstacle=obstacle), notes
    if scale == "probabilities":
        notes.append(
            "The model's outputs are probabilities. Their logits are worked out from them, which loses the gradient "
            "where a probability rounds to 1; if you can, give the model without its last sigmoid."
        )
    return replace(task, given_as=scale), notes


def _task_name(model: Model, signs: OutputSigns, data: Data, outputs: int) -> tuple[str, list[str]]:
    if model.task != "auto":
        return model.task, []
    if data.label_form == "numbers" and signs.problem_type is None and model.output_scale == "auto":
        return "regression", []  # the reader was told so
    labels = data.given_labels(1)
    if labels is not None and not (labels.ndim == 1 and labels.dtype.kind in "iu" and outputs > 1):
        labels = data.given_labels(_SAMPLES_LOOKED_AT)  # reading a Dataset's labels loads its items
    fitting = list(TASKS) if labels is None else _tasks_that_fit(labels, outputs)

    stated, origin = _PROBLEM_TYPES.get(signs.problem_type or ""), "The model's config"
    if model.output_scale == "binary_logit":
        stated, origin = "binary", "output_scale='binary_logit'"
    if stated is not None:
        if stated not in fitting:
            raise InputError(f"{origin} shows the task {stated!r}, but the labels are {_described(labels)}. {_ASK}")
        return stated, []
    if labels is None:
        return "classification", []

    name = _task_of_labels(labels, outputs)
    if name is None:
        raise InputError(
            f"The task is unclear: the model has {count_of(outputs, 'output')}, "
            f"and the labels are {_described(labels)}. {_ASK}"
        )
    if name == "classification":
        return name, []
    if name == "regression" and model.output_scale == "probabilities":
        raise InputError(f"The outputs are probabilities, but the labels are {_described(labels)}. {_ASK}")
    note = f"The task was taken to be {name!r}, because the labels are {_described(labels)}."
    if name == "binary":
        note += f" The one output stands for class {data.class_name(1)}."
    return name, [f"{note} Set the model's `task` if that is wrong."]


def _tasks_that_fit(labels: Array, outputs: int) -> list[str]:
    form = targets.form_of(labels)
    fitting = []
    if form == "classes" or targets.is_one_hot(labels):
        fitting += ["classification", "binary"]
    if form == "multi_hot" or (form == "classes" and outputs == 1):
        fitting.append("multilabel")
    if labels.size == len(labels) * outputs:
        fitting.append("regression")
    return fitting


def _task_of_labels(labels: Array, outputs: int) -> str | None:
    """None where the labels could mean more than one thing."""
    form, values = targets.form_of(labels), targets.known_values(labels)
    if form == "classes":
        is_binary = outputs == 1 and values[values >= 0].tolist() == [0, 1]
        return "binary" if is_binary else "classification"
    if form == "multi_hot":
        return None if targets.is_one_hot(labels) else "multilabel"
    if labels.size != len(labels) * outputs:
        return None
    could_be_soft = values.min() >= 0 and values.max() <= 1
    could_be_coded = (values == np.rint(values)).all()  # such as -1 for uncertain
    return None if labels.ndim == 2 and (could_be_soft or could_be_coded) else "regression"


def _described(labels: Array | None) -> str:
    assert labels is not None
    form = targets.form_of(labels)
    if form == "classes":
        return "one whole number for each sample"
    if targets.is_one_hot(labels):
        return "one-hot, which may be one class or multi-label"
    if form == "multi_hot":
        return "multi-hot, with a 0 or 1 for each class"
    return "numbers with fractions" if labels.ndim == 1 else f"{labels.shape[1]} numbers for each sample"


def _with_class_scale(task: Task, model: Model, trial: Tensor) -> tuple[Task, list[str]]:
    if model.output_scale == "probabilities":
        return replace(task, given_as="probabilities"), []
    sums_to_one = trial.shape[1] > 1 and trial.min() >= 0 and (trial.sum(1) - 1).abs().max() < 1e-4
    if model.output_scale == "auto" and sums_to_one:
        note = "The model's outputs are probabilities; their logarithms stand in for logits."
        return replace(task, given_as="probabilities"), [note]
    return task, []


def _sigmoid_scale(
    model: Model, signs: OutputSigns, samples: int
) -> Literal["logits", "probabilities", "binary_logit"] | None:
    """For outputs that each have a sigmoid of their own. None if nothing tells."""
    assert signs.trial is not None
    stated = model.output_scale
    if stated == "logits":
        return stated
    if not _within_unit(signs.trial):
        if stated == "probabilities":
            raise InputError("The model's output_scale is 'probabilities', but it gives values outside 0 to 1.")
        return "logits" if stated == "auto" else stated
    if stated == "probabilities":
        return stated
    if signs.is_squashed():
        if stated == "binary_logit":
            raise InputError(
                "The model ends in a sigmoid, so its output is a probability and not a logit. "
                "Set task='binary' in the place of output_scale='binary_logit'."
            )
        return "probabilities"
    if stated == "binary_logit":
        return stated
    spread = np.unique(np.linspace(0, samples - 1, _SAMPLES_LOOKED_AT).astype(int))
    for start in range(0, len(spread), 8):
        if not _within_unit(signs.at(spread[start : start + 8])):
            return "logits"
    return None


def _within_unit(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)


class SquashWatcher(TorchFunctionMode):
    """While active, keeps what the latest sigmoid or softmax gave."""

    def __init__(self) -> None:
        super().__init__()
        self._latest: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in ("sigmoid", "sigmoid_", "special_expit", "softmax"):
            self._latest = result.clone()
        return result

    def made(self, outputs: Tensor) -> bool:
        """Whether these outputs are among the values that it gave."""
        return self._latest is not None and bool(torch.isin(outputs, self._latest.to(outputs)).all())
