"""Fidelity: whether the model's outputs survive the way through the concepts."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import Chance, Context, Encoder, InputError, Outcome, Result, Steps, Widening
from conceptgauge.metrics.influence.decoding import DecodingMetric, Predictions
from conceptgauge.utilities.arrays import ratio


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

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        predictions, by_chance = yield from self._with_baselines(context, encoder)
        chance = partial(self._chance, context, encoder)
        results = [
            _agreement(context, predictions, by_chance, chance),
            _relative_error(context, predictions, by_chance, chance),
        ]
        warnings = self._overlap_warnings(context)
        if _has_models_labels(context):
            results.append(_performance_ratio(context, predictions, by_chance, chance))
        elif context.data.has("labels"):
            warnings.append("The data's labels are not the model's classes, so there is no accuracy ratio.")

        row: dict[str, float | None] = {}
        for result in results:
            row[result.score] = result.value
            row[f"{result.score}_low"], row[f"{result.score}_high"] = result.interval or (None, None)
            row[f"{result.score}_baseline"] = result.baseline
        performance = context.task.agreement(predictions.of_model).name
        return Outcome(
            title="Fidelity",
            results=results,
            table=pd.DataFrame([row], dtype=float).assign(n=len(context.data)),
            warnings=warnings,
            conventions=self._conventions(context) | {"performance": performance},
        )


def _agreement(
    context: Context, predictions: Predictions, by_chance: list[Predictions], chance: Callable[..., Chance]
) -> Result:
    agreement = context.task.agreement(predictions.of_model)
    chance_draws = [agreement.value(agreement.credit(other.of_concepts)) for other in by_chance]
    meaning = "How often the prediction from the concepts alone is the model's own."
    if not context.task.has_one_class:
        meaning = f"The {agreement.name} of the predictions from the concepts alone, against the model's own."
    return Result.of(
        "agreement",
        agreement.estimate(context.bootstrap, agreement.credit(predictions.of_concepts)),
        baseline=chance(chance_draws, best=1, bounds=agreement.bounds),
        better="higher",
        meaning=meaning,
        undefined="The model's outputs do not vary.",
    )


def _relative_error(
    context: Context, predictions: Predictions, by_chance: list[Predictions], chance: Callable[..., Chance]
) -> Result:
    bootstrap = context.bootstrap
    draws = ratio(bootstrap.means(predictions.error), bootstrap.means(predictions.size))
    chance_draws = [ratio(other.error.mean(), predictions.size.mean()) for other in by_chance]
    meaning = "The change in the predicted class's logit, as a share of its own size."
    undefined = "The model's top logits are all zero."
    if not context.task.has_one_class:
        meaning = f"The change in the model's {context.task.word_for('logit')}s, as a share of their own size."
        undefined = "The model's outputs are all zero."
    return Result.of(
        "relative_error",
        bootstrap.estimate(draws, bounds=(0, np.inf)),
        baseline=chance(chance_draws, best=0, bounds=(0, np.inf)),
        better="lower",
        meaning=meaning,
        undefined=undefined,
        no_baseline="The baseline, random directions, needs fit_data and the model.",
    )


def _has_models_labels(context: Context) -> bool:
    try:
        context.require.labels(Fidelity.name)
        context.task.check_labels(context.data.labels)
    except InputError:
        return False
    return True


def _performance_ratio(
    context: Context, predictions: Predictions, by_chance: list[Predictions], chance: Callable[..., Chance]
) -> Result:
    performance = context.task.performance(context.labels)
    of_concepts = performance.draws(context.bootstrap, performance.credit(predictions.of_concepts))
    of_model = performance.draws(context.bootstrap, performance.credit(predictions.of_model))
    of_model = np.maximum(of_model, 0)  # a ratio to a negative R squared would have the wrong sign
    of_chance = [performance.value(performance.credit(other.of_concepts)) for other in by_chance]
    step = performance.step / max(of_model[0], performance.step, 1e-12)
    estimate = context.bootstrap.estimate(
        ratio(of_concepts, of_model),
        bounds=(performance.bounds[0], np.inf),
        among=performance.known,
        widening=Widening(step=step),
    )
    undefined = "The model gets no sample right."
    if not context.task.has_one_class:
        undefined = f"The model's own {performance.name} is undefined or not above 0."
    return Result.of(
        "accuracy_ratio",
        estimate,
        baseline=chance(ratio(of_chance, of_model[0]), best=1, bounds=(performance.bounds[0], np.inf)),
        better="higher",
        meaning=f"The {performance.name} from the concepts alone, divided by the model's.",
        undefined=undefined,
    )
