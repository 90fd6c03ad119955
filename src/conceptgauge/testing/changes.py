"""The changes that leave an explanation's meaning as it is. Each turns a case into an equivalent one."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.core import Data, Encoder, Needs, Pass, Rows, Steps
from conceptgauge.models.layer_patterns import is_spread
from conceptgauge.models.sites import INPUT
from conceptgauge.testing.case import Case
from conceptgauge.testing.changed_parts import (
    ChangedData,
    Recoding,
    recoded_concepts,
    shifted_logits,
    with_recoded_layer,
    with_shifted_logits,
)

_COPIES = 9  # whatever takes them for independent gets a third of its width
_HIDDEN_SHARE = 1 / 3
_LONG_TEXTS = 6


class NotApplicableError(Exception):
    """A change cannot be made to a case. The message says why."""


@dataclass(frozen=True)
class Equivalent:
    """Two cases that mean the same.

    Args:
        before: The case as it was, or with names for its concepts.
        after: The changed case.
        former_names: The earlier name of each concept that goes by a new number.
        keeps_values: False if the model itself computes something else, so that only verdicts and widths must hold.
    """

    before: Case
    after: Case
    former_names: Mapping[str, str] = field(default_factory=dict)
    keeps_values: bool = True


@dataclass(frozen=True)
class Change:
    """What is done, in words; the function that does it; and what becomes of the evidence that a score rests on."""

    words: str
    make: Callable[[Case], Equivalent]
    evidence: Literal["identical", "no more", "less", "regrouped"] = "identical"


def logit_shift(case: Case) -> Equivalent:
    """The softmax, and so every prediction, stays as it is."""
    module = _module_of(case)
    with case.opened() as (context, encoder):
        task = context.task
    if task.name not in ("classification", "next_token") or task.given_as != "logits":
        raise NotApplicableError("the model gives no logits for a softmax")
    after = _with_module(case, with_shifted_logits(module, case.model.output))
    if encoder.predictor:
        concepts = recoded_concepts(case.concepts, encoder, Recoding.neutral(encoder.count), outputs=shifted_logits)
        after = replace(after, concepts=concepts)
    return Equivalent(case, after)


def concept_scale(case: Case) -> Equivalent:
    """The factors are powers of two, which round nothing. The concept that varies most shrinks most."""
    encoder, scores = _fitted(case)
    ranks = scores.std(0).argsort(descending=True).argsort()
    factors = torch.tensor([1 / 32, 16, 1 / 8, 2])[ranks % 4]
    return Equivalent(case, _recoded(case, encoder, replace(Recoding.neutral(encoder.count), factors=factors)))


def concept_sign(case: Case) -> Equivalent:
    """Every second one is turned, among the concepts that take both signs."""
    encoder, scores = _fitted(case)
    if encoder.given_names or (encoder.coder.is_identity and _goes_by_position(case, encoder)):
        raise NotApplicableError("the concepts stand for labels, and turned round they would mean the opposite")
    is_signed = (scores.amin(0) < 0) & (scores.amax(0) > 0)
    if encoder.pooling == "max" or not is_signed.any():
        raise NotApplicableError("no concept is signed")
    factors = torch.ones(encoder.count)
    factors[is_signed.nonzero()[::2]] = -1
    return Equivalent(case, _recoded(case, encoder, replace(Recoding.neutral(encoder.count), factors=factors)))


def concept_order(case: Case) -> Equivalent:
    """Each concept takes its name, its class and its weights along."""
    encoder, _ = _fitted(case)
    if encoder.count == 1:
        raise NotApplicableError("there is only one concept")
    if _goes_by_position(case, encoder):
        case = replace(case, concepts=case.concepts.model_copy(update={"names": case.data.concepts.score_names}))
    recoding = replace(Recoding.neutral(encoder.count), order=torch.arange(encoder.count).flip(0))
    former_names = {}
    if not (encoder.given_names or case.concepts.names):
        former_names = dict(zip(encoder.names, recoding.reordered(encoder.names), strict=True))
    return Equivalent(case, _recoded(case, encoder, recoding), former_names)


def layer_shift(case: Case) -> Equivalent:
    """The concepts are made anew on the shifted layer, if their scores then move by a constant at most.

    Other kinds, such as a trained dictionary or an NMF, take the shift into their biases.
    """
    encoder, scores = _fitted(case)
    with case.opened() as (context, own):
        spread = context.trial(own.needs).features(own.layer).values.std().item()
    channels = encoder.layer.channels
    shift = spread * torch.as_tensor(np.random.default_rng(0).uniform(4, 12, channels))
    shifted = _with_layer(case, encoder, replace(Recoding.neutral(channels), offsets=shift))
    neutral = Recoding.neutral(encoder.count)
    remade = recoded_concepts(case.concepts, encoder, neutral, in_model=True)
    moves = _fitted(replace(shifted, concepts=remade))[1] - scores
    offsets = moves.mean(0)
    if (moves - offsets).abs().max() <= 1e-4 * scores.std():
        concepts = recoded_concepts(case.concepts, encoder, replace(neutral, offsets=offsets), in_model=True)
    else:
        concepts = recoded_concepts(case.concepts, encoder, neutral, in_model=True, shift=shift)
    return Equivalent(case, replace(shifted, concepts=concepts))


def hidden_labels(case: Case) -> Equivalent:
    """Only in the evaluated data, since an interval does not allow for another fit."""
    _require_labels(case.data)
    concepts = len(case.data.concepts.names) if case.data.has("concepts") else 1
    is_hidden = np.random.default_rng(0).random((len(case.data), 1 + concepts)) < _HIDDEN_SHARE
    return Equivalent(case, replace(case, data=ChangedData.of(case.data, is_hidden=is_hidden)))


def unlabelled_samples(case: Case) -> Equivalent:
    """They are copies of the samples, so that a score which reads no labels has no reason to move either."""
    _require_labels(case.data)

    def with_unlabelled(data: Data) -> Data:
        is_added = np.tile([False, True, True], len(data))
        return ChangedData.of(data, 3, is_hidden=np.column_stack([is_added, is_added]))

    return Equivalent(case, _with_data(case, with_unlabelled))


def repeated_samples(case: Case) -> Equivalent:
    """Without groups, a sample and its copies form one."""
    return Equivalent(case, _with_data(case, lambda data: ChangedData.of(data, _COPIES)))


def joined_texts(case: Case) -> Equivalent:
    """Labelled words move with their text. A model that reads the context has other activations afterwards."""
    with case.opened() as (context, _):
        is_language_model = context.task.name == "next_token"
    if not is_language_model or not isinstance(case.data.item(0), str):
        raise NotApplicableError("it needs texts and the task 'next_token'")
    if len(case.data) < 2 * _LONG_TEXTS:
        raise NotApplicableError(f"it needs {2 * _LONG_TEXTS} texts")
    first, second = case.data.item(0), case.data.item(1)
    with replace(case, data=Data([second, f"{first} {second}"])).opened() as (context, _):
        alone, in_context = context.trial(Needs(outputs=True)).outputs
    return Equivalent(case, _with_data(case, _joined), keeps_values=torch.allclose(alone, in_context))


CHANGES = {
    "logit_shift": Change("adding one function of the input to all logits", logit_shift),
    "concept_scale": Change("scaling each concept, and its weights inversely", concept_scale),
    "concept_sign": Change("turning signed concepts round", concept_sign),
    "concept_order": Change("reordering the concepts", concept_order),
    "layer_shift": Change("adding a constant to the layer, and taking it out again after", layer_shift),
    "hidden_labels": Change("hiding labels at random", hidden_labels, "less"),
    "unlabelled_samples": Change("adding unlabelled samples", unlabelled_samples, "no more"),
    "repeated_samples": Change("repeating samples within their group", repeated_samples, "no more"),
    "joined_texts": Change("joining short texts into long ones", joined_texts, "regrouped"),
}


def _fitted(case: Case) -> tuple[Encoder, Tensor]:
    """The encoder, and its scores as samples x concepts."""
    with case.opened() as (context, encoder):

        def read() -> Steps[Any]:
            return (yield Pass(context.data, lambda batch: {"scores": Rows(encoder.scores(batch))}, encoder.needs))

        return encoder, context.work.finish(read()).tensors["scores"]


def _goes_by_position(case: Case, encoder: Encoder) -> bool:
    """Whether a metric would pair the concepts with the data's concept labels in their order."""
    if encoder.given_names or not case.data.has("concepts"):
        return False
    return encoder.count == len(case.data.concepts.score_names)


def _recoded(case: Case, encoder: Encoder, recoding: Recoding) -> Case:
    """A layer's own units are changed in the model, so that they stay units."""
    in_model = encoder.coder.is_identity
    if in_model:
        case = _with_layer(case, encoder, recoding)
    return replace(case, concepts=recoded_concepts(case.concepts, encoder, recoding, in_model=in_model))


def _module_of(case: Case) -> nn.Module:
    if isinstance(case.model.source, str) or case.model.heads:
        raise NotApplicableError("it edits the model, whose source must be a module without `heads`")
    return case.model.source


def _with_module(case: Case, module: nn.Module) -> Case:
    return replace(case, model=case.model.model_copy(update={"source": module}))


def _with_layer(case: Case, encoder: Encoder, recoding: Recoding) -> Case:
    site = encoder.layer.site
    if not site.layer or site.output == INPUT or is_spread(site):
        raise NotApplicableError(f"it edits the output of one module within the model, and {site} is none")
    return _with_module(case, with_recoded_layer(_module_of(case), encoder.layer, recoding))


def _with_data(case: Case, change: Callable[[Data], Data]) -> Case:
    fit_data = None if case.fit_data is None else change(case.fit_data)
    return replace(case, data=change(case.data), fit_data=fit_data)


def _require_labels(data: Data) -> None:
    if not (data.has("labels") or data.has("concepts")):
        raise NotApplicableError("the data has no labels")


def _joined(data: Data) -> Data:
    texts = []
    words = []
    for samples in np.array_split(np.arange(len(data)), min(len(data), _LONG_TEXTS)):
        text = ""
        spans = []
        for sample in samples.tolist():
            if data.has("words"):
                spans += [(len(text) + word.start, len(text) + word.end, word.label) for word in data.words_at(sample)]
            text += f"{data.item(sample)} "
        texts.append(text[:-1])
        words.append(spans)
    return Data(texts, words=words if data.has("words") else None)
