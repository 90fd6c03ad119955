"""Finding a model's task, and the scale of its outputs, from what the user set and what the model and labels show."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from torch import Tensor

from conceptgauge.data import targets
from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError, count_of
from conceptgauge.models.language import NextToken
from conceptgauge.models.lineage import Maker
from conceptgauge.models.log_probabilities import are_log_probabilities
from conceptgauge.models.model import Model
from conceptgauge.models.tasks import TASKS, NoOutputs, Task
from conceptgauge.utilities.arrays import Array, spread_over

_PROBLEM_TYPES = {
    "single_label_classification": "classification",
    "multi_label_classification": "multilabel",
    "regression": "regression",
}
_ASK = "Set the model's task to 'classification', 'binary', 'multilabel' or 'regression'."
_SAMPLES_LOOKED_AT = 64
_LOGITS_CAUGHT = "The model's outputs are log-probabilities, so the logits are read from before that last step."
_NOT_LOGITS = {
    "sigmoid": "the model ends in a sigmoid, so a softmax of its outputs means nothing. Set the model's task to "
    "'multilabel', or its output_scale to 'logits' if it was trained with a softmax on top.",
    "cosine": "the model's outputs are cosines, whose softmax means nothing without the model's temperature. Multiply "
    "them by it in the model, or set the model's output_scale to 'logits' if there is none.",
}


@dataclass(frozen=True, eq=False)
class OutputSigns:
    """What a source of activations shows about its outputs."""

    trial: Tensor | None
    """samples x outputs on the trial batch; None if there are no outputs."""
    absence: str
    """What there is instead of outputs, as the end of a sentence."""
    at: Callable[[Array], Tensor]
    """The outputs for other samples of the data."""
    made_by: Callable[[], Maker | None] = lambda: None
    """The last step that made them, if it is one of these."""
    shows_logits: Callable[[], bool] = lambda: False
    """Whether they are log-probabilities of logits that can be read on the way."""
    problem_type: str | None = None
    """What a Hugging Face config says."""


def find_task(model: Model, signs: OutputSigns, data: Data) -> tuple[Task, list[str]]:
    """The task, with its targets named by their indices, and a note on each thing that was assumed."""
    if model.task == "next_token":  # saved activations: a live language model has no need of signs
        return NextToken(names=(), obstacle="saved activations have no logits of tokens."), []
    if signs.trial is None:
        return TASKS.get(model.task, NoOutputs)(names=(), obstacle=signs.absence), []
    outputs = signs.trial.shape[1]
    name, notes = _task_name(model, signs, data, outputs)
    if name == "binary" and outputs != 1:
        raise InputError(f"task='binary' needs one output, but the model has {outputs}.")
    task = TASKS[name](names=[str(index) for index in range(2 if name == "binary" else outputs)])
    if name == "regression":
        return task, notes
    if name == "classification":
        return _with_class_scale(task, model, signs)
    if model.output_scale == "auto" and signs.trial.max() <= 0 and signs.shows_logits():
        return replace(task, given_as="log_probabilities"), [*notes, _LOGITS_CAUGHT]
    if model.output_scale == "auto" and signs.trial.abs().max() <= 1 and signs.made_by() == "cosine":
        obstacle = (
            "the outputs are cosines, which are neither probabilities nor logits. Turn them into logits in the model, "
            "or set the model's output_scale to 'logits' to count a positive cosine as a yes."
        )
        return replace(task, names=(), obstacle=obstacle), notes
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
    stated = _PROBLEM_TYPES.get(signs.problem_type or "")
    if labels is None:
        return stated or "classification", []
    if stated is not None:
        if not _labels_fit(stated, labels, outputs):
            raise InputError(
                f"The model's config shows the task {stated!r}, but the labels are {_described(labels)}. {_ASK}"
            )
        return stated, []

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


def _labels_fit(name: str, labels: Array, outputs: int) -> bool:
    form = targets.form_of(labels)
    if name == "classification":
        return form == "classes" or targets.is_one_hot(labels)
    if name == "multilabel":
        return form == "multi_hot" or (form == "classes" and outputs == 1)
    return labels.size == len(labels) * outputs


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


def _described(labels: Array) -> str:
    form = targets.form_of(labels)
    if form == "classes":
        return "one whole number for each sample"
    if targets.is_one_hot(labels):
        return "one-hot, which may be one class or multi-label"
    if form == "multi_hot":
        return "multi-hot, with a 0 or 1 for each class"
    return "numbers with fractions" if labels.ndim == 1 else f"{labels.shape[1]} numbers for each sample"


def _with_class_scale(task: Task, model: Model, signs: OutputSigns) -> tuple[Task, list[str]]:
    trial = signs.trial
    assert trial is not None
    if model.output_scale == "probabilities":
        if trial.min() < 0 or trial.max() > 1.01:
            raise InputError("The model's output_scale is 'probabilities', but it gives values outside 0 to 1.")
        return replace(task, given_as="probabilities"), []
    if model.output_scale != "auto" or trial.shape[1] == 1:
        return task, []
    if are_log_probabilities(trial):
        if signs.shows_logits():
            return replace(task, given_as="log_probabilities"), [_LOGITS_CAUGHT]
        return task, ["The outputs are log-probabilities. Where a result says logit, it follows the log-probability."]
    maker = signs.made_by() if trial.abs().max() <= 1.01 else None
    error_of_sum = (trial.sum(1) - 1).abs().max()
    # A softmax in half precision sums to 1 only roughly.
    if trial.min() >= 0 and error_of_sum < (0.02 if maker == "softmax" else 1e-4):
        note = "The model's outputs are probabilities; their logarithms stand in for logits."
        return replace(task, given_as="probabilities"), [note]
    if maker in _NOT_LOGITS:
        note = f"The highest output is taken for the prediction, but {_NOT_LOGITS[maker]}"
        return replace(task, _not_logits=_NOT_LOGITS[maker]), [note]
    return task, []


def _sigmoid_scale(model: Model, signs: OutputSigns, samples: int) -> Literal["logits", "probabilities"] | None:
    """For outputs that each have a sigmoid of their own. None if nothing tells."""
    assert signs.trial is not None
    stated = model.output_scale
    if not _within_unit(signs.trial):
        if stated == "probabilities":
            raise InputError("The model's output_scale is 'probabilities', but it gives values outside 0 to 1.")
        return "logits"
    if stated == "probabilities":
        return stated
    if signs.made_by() in ("sigmoid", "softmax"):
        if stated == "logits":
            raise InputError(
                "The model ends in a sigmoid, so its outputs are probabilities, and a second sigmoid would flatten "
                "them. Leave output_scale='logits' out."
            )
        return "probabilities"
    if stated != "auto":
        return stated
    spread = spread_over(samples, _SAMPLES_LOOKED_AT)
    for start in range(0, len(spread), 8):
        if not _within_unit(signs.at(spread[start : start + 8])):
            return "logits"
    return None


def _within_unit(values: Tensor) -> bool:
    return bool(values.min() >= 0 and values.max() <= 1)
