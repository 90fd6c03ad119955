"""ConceptSHAP: each concept's Shapley value for completeness (Yeh et al. 2020)."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    Sum,
    together,
)
from conceptgauge.metrics.influence.completeness import GainMetric
from conceptgauge.metrics.influence.decoding import decoding_surrogate
from conceptgauge.metrics.influence.folded_subsets import folded_credit
from conceptgauge.metrics.influence.least_squares import LeastSquares
from conceptgauge.metrics.influence.shapley import MOST_EXACT_PLAYERS, Design
from conceptgauge.metrics.shared.listing import class_table, highest_first
from conceptgauge.utilities.arrays import Array, ratio

_MOST_SAMPLED_CONCEPTS = 200
_MOST_DECODERS = {"linear": 2**18, "mlp": 2000}
_MLP_PERMUTATIONS = 8
_CHART = Dots(label="concept", value="value", axis="Shapley value", baseline_name="a random direction", keep="highest")


class ConceptSHAP(GainMetric):
    """Each concept's Shapley value for completeness, the decoder fitted anew for each subset.

    The values add up to the completeness of all the concepts less that of none. Where each sample has one class,
    the extra table `classes` splits each value among the classes.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.ConceptSHAP())
        >>> values = report["concept_shap"].table["value"]
        >>> bool(np.isclose(values.sum(), report["concept_shap"]["total"].value))
        True
    """

    name: ClassVar[str] = "concept_shap"
    needs_model: ClassVar[bool] = True
    ranks_concepts: ClassVar[bool] = True

    decoder: Literal["linear", "mlp"] = "linear"
    """`linear` is least squares, and `mlp` the original's decoder, trained once for each subset."""
    permutations: Annotated[int, Field(ge=4, le=100_000)] | None = None
    """Sample this many orders. Default: exact for `linear`, which allows 16 concepts; 8 orders for `mlp`."""

    @property
    def _permutations(self) -> int | None:
        if self.permutations is None and self.decoder == "mlp":
            return _MLP_PERMUTATIONS
        return self.permutations

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        count = concept_set.count
        if self._permutations is None and count > MOST_EXACT_PLAYERS:
            raise InputError(
                f"{self.name}: exact values for the {count} concepts of {concept_set} need 2^{count} subsets; "
                f"the limit is {MOST_EXACT_PLAYERS} concepts. Sample them instead, with for example permutations=200."
            )
        subsets = min(count * (self._permutations or 0), 2**count)
        if count > _MOST_SAMPLED_CONCEPTS or subsets > _MOST_DECODERS[self.decoder]:
            raise InputError(
                f"{self.name}: {concept_set} would need {subsets:,} {self.decoder} decoders for {count} concepts. "
                f"Use fewer `permutations` or at most {_MOST_SAMPLED_CONCEPTS} concepts, "
                "or rank them with sobol or tcav."
            )
        super().check_set(context, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        if self._permutations:
            design = Design.sampled(encoder.count, self._permutations, context.random("orders"))
        else:
            design = Design.exact(encoder.count)
        parts: list[Steps[Any]] = [self._with_baselines(context, encoder), self._credit(context, encoder, design)]
        (predictions, by_chance), (credit, worth) = yield from together(parts)
        gain = self._model_gain(context, predictions)
        credit[~gain.performance.known] = np.nan
        summed_gain = gain.size * np.nansum(gain.performance.possible)

        errors = ratio(design.standard_errors(worth), summed_gain)
        draws = gain.share_of(credit)
        order_noise = np.random.default_rng(context.random.seed_for("order noise")).normal(size=draws[1:].shape)
        draws[1:] += order_noise * errors  # so that the intervals cover both sources of error
        estimates = [gain.estimate(column, events=1 / max(encoder.count, 2)) for column in draws.T]
        # The values add up to completeness(all) - completeness(none), so random directions share that difference.
        worth_of_none = worth[~design.subsets.any(1)][0]
        of_none = float(ratio(worth_of_none - gain.chance * np.nansum(gain.performance.possible), summed_gain))
        chance = self._chance(
            context, encoder, list(gain.completeness_by_chance(by_chance) - of_none), best=1 - of_none
        )
        even_share = chance.level / encoder.count

        total = Result.of(
            "total",
            gain.estimate(gain.share_of(credit.sum(1))),
            baseline=chance,
            better="higher",
            meaning="The completeness that all the concepts add to having none; their Shapley values share it out.",
            undefined=gain.undefined,
        )
        results = [total]
        for concept in highest_first(draws[0]):
            name = encoder.names[concept]
            result = Result.of(
                f"value/{name}",
                estimates[concept],
                baseline=Chance(level=even_share, is_tested=False),
                better="neither",
                meaning=f"The completeness that concept {name} adds, on average over the sets of others.",
                undefined=gain.undefined,
                concept=name,
            )
            results.append(result)

        def importance_on(is_used: Array) -> dict[int | None, Array]:
            is_used = is_used & gain.performance.known
            importance: dict[int | None, Array] = {}
            if context.task.has_one_class:
                for label in np.unique(context.labels[is_used]).tolist():
                    importance[label] = ratio(credit[is_used & (context.labels == label)].sum(0), summed_gain)
            return importance | {None: ratio(credit[is_used].sum(0), summed_gain)}

        importance = importance_on(np.ones(len(credit), bool))
        table = {
            "concept": encoder.names,
            "value": draws[0],
            "low": [estimate.low for estimate in estimates],
            "high": [estimate.high for estimate in estimates],
            "baseline": even_share,
            "standard_error": errors,
        }
        return Outcome(
            title="ConceptSHAP",
            results=results,
            table=pd.DataFrame(table),
            extra_tables={"classes": class_table(context.task, encoder, importance)}
            if context.task.has_one_class
            else {},
            charts=[_CHART],
            rank_by={"classes": "value"},
            warnings=[*self._overlap_warnings(context), *gain.warnings],
            conventions=self._conventions(context) | gain.conventions | {"permutations": self._permutations or "exact"},
            importance=importance,
            importance_on=importance_on,
        )

    def _credit(self, context: Context, encoder: Encoder, design: Design) -> Steps[tuple[Array, Array]]:
        """Each sample's Shapley values for its credit, and each subset's total credit."""
        head = context.model.head(encoder.layer)
        task = context.task
        if self.decoder == "mlp":
            trained = yield from together(
                self._trained_surrogate(context, encoder, subset) for subset in design.subsets
            )
        else:
            moments = yield from LeastSquares.fit(context, encoder)
        if self.decoder == "linear" and head.affine:
            state = yield Pass(context.data, lambda batch: {"means": Rows(encoder.codes(batch).mean())}, encoder.needs)
            return folded_credit(context, task.performance(context.labels), state["means"], moments, head, design)

        performance = task.performance(context.labels)

        def outputs_of(subset: int, batch: Batch) -> torch.Tensor:
            if self.decoder == "mlp":
                return trained[subset](batch)
            return decoding_surrogate(head, encoder, moments.decoder(design.subsets[subset]))(batch)

        def update(batch: Batch) -> dict[str, Contribution]:
            predictions = [task.predict(outputs_of(subset, batch)) for subset in range(len(design.subsets))]
            credit = np.nan_to_num(performance.credit(torch.stack(predictions), batch.samples))
            return {"values": Rows(credit.T @ design.coefficients), "worth": Sum(credit.sum(1))}

        state = yield Pass(context.data, update, encoder.needs, inputs=head.needs_inputs)
        return state["values"], state["worth"]
