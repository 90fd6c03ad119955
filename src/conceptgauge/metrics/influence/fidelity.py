"""Fidelity (Zhang et al. 2021): whether the model's outputs survive the way through the concepts.

F is the model. Its surrogate F' is the same model, with a layer replaced by what the concepts decode to.

    agreement      = #{x : F'(x) predicts what F(x) predicts} / #{x}
    relative error = sum |F(x) - F'(x)| / sum |F(x)|
    accuracy ratio = accuracy of F' / accuracy of F
"""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from conceptgauge.core import Context, Encoder, InputError, Outcome, Rows, Score, Steps, Widening, exact, ratio
from conceptgauge.metrics.influence.decoding import DecodingMetric, Predictions
from conceptgauge.models.performance import Performance
from conceptgauge.utilities.tensors import on_device


def error_terms(outputs: Tensor, surrogate: Tensor, *, top_only: bool) -> tuple[Tensor, Tensor]:
    """Each sample's |F(x) - F'(x)| and |F(x)|: at the model's top class, or else summed over all outputs."""
    differences = outputs - surrogate
    if top_only:
        top = outputs.argmax(-1, keepdim=True)
        differences = differences.gather(-1, top.expand(*differences.shape[:-1], 1))
        outputs = outputs.gather(-1, top)
    return differences.abs().sum(-1), outputs.abs().sum(-1)


class Fidelity(DecodingMetric):
    """Agreement with the model's predictions, the relative error of its outputs, and the ratio of performances.

    Agreement is the task's performance with the model's predictions as the labels. The relative error is
    sum |difference| / sum |output|: of the top logit where a sample has one class, and else of all outputs.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Fidelity(decoder="own"))
        >>> report["fidelity"]["agreement"].value
        1.0
    """

    name: ClassVar[str] = "fidelity"

    @property
    def depends_on(self) -> Mapping[str, str]:
        return {**super().depends_on, "logit_shift": "The relative error is a share of the logit's own size."}

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        def errors(outputs: Tensor, versions: Tensor) -> dict[str, Rows]:
            error, size = error_terms(outputs, versions, top_only=context.task.has_one_class)
            return {"error": Rows(error[0]), "by_chance": Rows(error[1:].T), "size": Rows(size)}

        predictions = yield from self._predictions(context, encoder, errors)
        agreement = context.task.agreement(predictions.of_model)
        scores = [_agreement(context, agreement, predictions), _relative_error(context, predictions)]
        warnings = []
        if _has_models_labels(context):
            scores.append(_accuracy_ratio(context, predictions))
        elif context.data.has("labels"):
            warnings.append("The data's labels are not the model's classes, so there is no accuracy ratio.")

        columns: dict[str, Any] = {}
        for score in scores:
            columns |= score.columns(score.name, prefix=f"{score.name}_")
        columns["n"] = len(context.data)
        return Outcome(
            title="Fidelity",
            scores=scores,
            formulas=[agreement.formula(scores[0], predictions.of_concepts)],
            columns=columns,
            warnings=warnings,
            conventions=self._conventions(context, encoder) | {"performance": agreement.name},
        )


def _agreement(context: Context, agreement: Performance, predictions: Predictions) -> Score:
    meaning = "How often the prediction from the concepts alone is the model's own."
    if not context.task.has_one_class:
        meaning = f"The {agreement.name} of the predictions from the concepts alone, against the model's own."
    value = agreement.value(agreement.credit(predictions.of_concepts))
    return agreement.score(
        "agreement",
        context.resamples,
        predictions.of_concepts,
        chance=predictions.chance(value, agreement.of_each(predictions.by_chance), best=1),
        meaning=meaning,
        undefined="The model's outputs do not vary.",
    )


def _relative_error(context: Context, predictions: Predictions) -> Score:
    resamples, terms = context.resamples, predictions.compared
    size = resamples.sums(terms["size"])
    meaning = "The change in the predicted class's logit, as a share of its own size."
    undefined = "The model's top logits are all zero."
    if not context.task.has_one_class:
        meaning = f"The change in the model's {context.task.word_for('logit')}s, as a share of their own size."
        undefined = "The model's outputs are all zero."
    draws = ratio(resamples.sums(terms["error"]), size)
    return Score(
        "relative_error",
        draws,
        resamples.among(),
        chance=predictions.chance(draws[0], ratio(exact(terms["by_chance"]).sum(0), size[0]), best=0),
        better="lower",
        bounds=(0, torch.inf),
        meaning=meaning,
        undefined=undefined,
        no_baseline="The baseline, random directions, needs fit_data and the model.",
    )


def _accuracy_ratio(context: Context, predictions: Predictions) -> Score:
    performance = context.task.performance(on_device(context.labels, context.device))
    of_concepts = performance.draws(context.resamples, performance.credit(predictions.of_concepts))
    of_model = performance.draws(context.resamples, performance.credit(predictions.of_model))
    of_model = of_model.clamp(min=0)  # a ratio to a negative R squared would have the wrong sign
    undefined = "The model gets no sample right."
    if not context.task.has_one_class:
        undefined = f"The model's own {performance.name} is undefined or not above 0."
    draws = ratio(of_concepts, of_model)
    sampling = context.resamples.among(performance.known)
    step = performance.step_among(sampling)
    return Score(
        "accuracy_ratio",
        draws,
        sampling,
        chance=predictions.chance(draws[0], ratio(performance.of_each(predictions.by_chance), of_model[0]), best=1),
        better="higher",
        bounds=(performance.bounds[0], torch.inf),
        widening=Widening(step=step / max(float(of_model[0]), step, 1e-12)),
        meaning=f"The {performance.name} from the concepts alone, divided by the model's.",
        undefined=undefined,
    )


def _has_models_labels(context: Context) -> bool:
    try:
        context.require.labels(Fidelity.name)
        context.task.check_labels(context.data.labels)
    except InputError:
        return False
    return True
