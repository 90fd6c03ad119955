"""Fidelity: whether the model's outputs survive the way through the concepts."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.arrays import defined_mean, ratio
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.metrics.influence.completeness import correct
from conceptgauge.metrics.influence.decoding import DecodingMetric
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import NON_NEGATIVE


class Fidelity(DecodingMetric):
    """Agreement of top classes with the model, the relative error of its top logit, and the ratio of accuracies."""

    name: ClassVar[str] = "fidelity"

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        own, randoms = yield from self._with_baselines(run, encoder)
        bootstrap, labels, warnings = run.bootstrap, run.data.labels, self._overlap(run)
        results = [
            Result.of(
                "agreement",
                bootstrap.share(own.concepts == own.model),
                baseline=float(np.mean([each.concepts == own.model for each in randoms])),
                better="higher",
                meaning="How often the prediction from the concepts alone is the model's own.",
            ),
            Result.of(
                "relative_error",
                bootstrap.estimate(
                    ratio(bootstrap.means(own.error), bootstrap.means(own.magnitude)), bounds=NON_NEGATIVE
                ),
                baseline=float(ratio(np.mean([each.error for each in randoms]), own.magnitude.mean())),
                better="lower",
                meaning="The change in the predicted class's logit, as a share of its own size.",
                undefined="The model's top logits are all zero.",
                no_baseline="The baseline, random directions, needs fit_data.",
            ),
        ]
        named = run.data.class_names
        if 0 <= labels.max() < run.network.classes and (not named or len(named) == run.network.classes):
            model = correct(own.model, labels)
            draws = ratio(bootstrap.means(correct(own.concepts, labels)), bootstrap.means(model))
            result = Result.of(
                "accuracy_ratio",
                bootstrap.counted(draws, step=1 / max(np.nansum(model), 1), bounds=NON_NEGATIVE, among=labels >= 0),
                baseline=float(
                    ratio(defined_mean([correct(each.concepts, labels) for each in randoms]), defined_mean(model))
                ),
                better="higher",
                meaning="The accuracy from the concepts alone, divided by the model's.",
                undefined="The model gets no sample right.",
            )
            results.append(result)
        elif run.data.has("labels"):
            warnings.append("The data's labels are not the model's classes, so there is no accuracy ratio.")
        row: dict[str, float | None] = {}
        for result in results:
            values = (result.value, *(result.interval or (None, None)), result.baseline)
            row |= dict(zip((result.score + part for part in ("", "_low", "_high", "_baseline")), values, strict=True))
        table = pd.DataFrame([row], dtype=float).assign(n=len(labels))
        return Outcome(results=results, table=table, warnings=warnings, conventions=self._conventions(run))
