"""Total Sobol indices of concepts (Fel et al. 2023)."""

from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Array,
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Result,
    Rows,
    State,
    Steps,
    as_floats,
    count_of,
    defined_mean,
    interval,
)
from conceptgauge.metrics.influence.formulas import sobol_total
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.metrics.listing import class_table, highest_first

_BITS = 30
_MOST_CONCEPTS = 512
_CHART = Dots(label="concept", value="value", axis="total Sobol index", baseline_name="an even share", keep="highest")


class Sobol(MaskingMetric):
    """The share of a class output's variance that each concept takes part in, when all are scaled at random.

    For each sample it is Jansen's total index, with masks that are uniform from 0 to 1. The score is their mean.

    Example:
        >>> report = cg.testing.toy_case().evaluate(cg.Sobol(points=16))
        >>> len(report["sobol"].table)
        5
    """

    name: ClassVar[str] = "sobol"
    ranks_concepts: ClassVar[bool] = True

    points: Annotated[int, Field(ge=8, le=2**16)] = 128
    """Points of the scrambled Sobol design, rounded up to a power of 2. Each costs one head pass for each concept."""

    @property
    def _log_points(self) -> int:
        return (self.points - 1).bit_length()

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.count > _MOST_CONCEPTS:
            raise InputError(
                f"{self.name} takes at most {_MOST_CONCEPTS} concepts; {concept_set} has {concept_set.count}. Use tcav."
            )
        super().check_set(context, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        key = ("sobol", encoder, self.decoder, self.target, self.output, self._log_points)
        state = yield from context.work.once(key, lambda: self._indices(context, encoder))
        totals = state["totals"]
        is_defined = ~np.isnan(totals[:, 0])
        draws = context.bootstrap.means(totals)
        even_share = float(draws[0].mean())
        results = []
        for concept in highest_first(draws[0]):
            name = encoder.names[concept]
            result = Result.of(
                f"total_index/{name}",
                context.bootstrap.estimate(draws[:, concept], bounds=(0, np.inf), among=is_defined),
                baseline=Chance(level=even_share, is_tested=False),
                better="neither",
                meaning=f"The share of the variation in the {self._followed(context)} "
                f"that concept {name} takes part in.",
                undefined="The output does not depend on any concept, or is saturated.",
                concept=name,
            )
            results.append(result)

        def importance_on(is_used: Array) -> dict[int | None, Array]:
            importance: dict[int | None, Array] = {}
            for target in np.unique(state["targets"][is_used]).tolist():
                importance[target] = defined_mean(totals[is_used & (state["targets"] == target)], axis=0)
            return importance | {None: defined_mean(totals[is_used], axis=0)}

        importance = importance_on(np.ones(len(totals), bool))
        warnings = []
        if not is_defined.all():
            warnings.append(f"Left out {count_of((~is_defined).sum(), 'sample')} with a constant or saturated output.")
        low, high = interval(draws, context.bootstrap.units_in(is_defined), bounds=(0, np.inf))
        conventions = {"points": 2**self._log_points, "estimator": "Jansen", "baseline": "an even share"}
        return Outcome(
            title="Sobol indices",
            results=results,
            table=pd.DataFrame(
                {"concept": encoder.names, "value": draws[0], "low": low, "high": high, "baseline": even_share}
            ),
            extra_tables={"classes": class_table(context.task, encoder, importance)},
            charts=[_CHART],
            rank_by={"classes": "value"},
            warnings=warnings,
            conventions=self._conventions(encoder) | conventions,
            importance=importance,
            importance_on=importance_on,
        )

    def _indices(self, context: Context, encoder: Encoder) -> Steps[State]:
        """Each sample's total indices, and its explained target."""
        from scipy.stats import qmc  # slow to import

        count = encoder.count
        sampler = qmc.Sobol(2 * count, bits=_BITS, rng=context.random("sobol"))
        design = (sampler.random_base2(self._log_points) * 2**_BITS).astype(np.int64)

        def update(batch: Batch, targets: Tensor, masked: Masked) -> dict[str, Contribution]:
            # Each sample gets its own digital shift, so the design's error averages out, and shows in the interval.
            shifts = [context.random("shift", sample).integers(2**_BITS, size=2 * count) for sample in batch.samples]
            a, b = torch.as_tensor((design[:, None] ^ np.stack(shifts)) / 2**_BITS).split(count, dim=2)
            at_a = as_floats(masked(a)).T
            totals = []
            for concept in range(count):
                mixed = torch.where(torch.arange(count) == concept, b, a)
                totals.append(sobol_total(at_a, as_floats(masked(mixed)).T))
            return {"totals": Rows(np.stack(totals, axis=1)), "targets": Rows(targets)}

        return self._masked_pass(context, encoder, update)
