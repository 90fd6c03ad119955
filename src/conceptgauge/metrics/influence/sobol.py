"""Total Sobol indices of concepts (Fel et al. 2023)."""

from collections.abc import Mapping
from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from scipy import sparse
from torch import Tensor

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
    Result,
    Rows,
    State,
    Steps,
    as_floats,
    interval,
)
from conceptgauge.errors import count_of
from conceptgauge.metrics.influence.active import ActiveLatents, MeansByTarget
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.metrics.influence.sobol_formulas import sobol_total
from conceptgauge.metrics.shared.listing import class_table, highest_first
from conceptgauge.utilities.arrays import Array, ratio

_BITS = 30
_MOST_CONCEPTS = 512
_CHART = Dots(label="concept", value="value", axis="total Sobol index", baseline_name="an even share", keep="highest")


class Sobol(MaskingMetric):
    """The share of a class output's variance that each concept takes part in, when all are scaled at random.

    For each sample it is Jansen's total index, with masks that are uniform from 0 to 1. The score is their mean.
    Of a sparse dictionary, each sample's strongest active latents are scaled. One that is not active has the index 0.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Sobol(points=16))
        >>> len(report["sobol"].table)
        5
    """

    name: ClassVar[str] = "sobol"
    ranks_concepts: ClassVar[bool] = True

    points: Annotated[int, Field(ge=8, le=2**16)] = 128
    """Points of the scrambled Sobol design, rounded up to a power of 2. Each costs one head pass for each concept."""
    latents: Annotated[int, Field(ge=1, le=4096)] = 64
    """For a sparse dictionary: at most this many of a sample's active latents are scaled, the strongest."""

    @property
    def _log_points(self) -> int:
        return (self.points - 1).bit_length()

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.count > _MOST_CONCEPTS and not concept_set.is_sparse:
            raise InputError(
                f"{self.name} takes at most {_MOST_CONCEPTS} concepts; {concept_set} has {concept_set.count}. Use tcav."
            )
        super().check_set(context, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        key = ("sobol", encoder, self.decoder, self.target, self.output, self._log_points, self.latents)
        state = yield from context.work.once(key, lambda: self._indices(context, encoder))
        totals = state["totals"]
        is_defined = state["is_defined"]
        listed = np.arange(encoder.count)
        if encoder.coder.is_sparse and totals.nnz:
            listed = np.unique(totals.indices)
        names = [encoder.names[concept] for concept in listed]
        weights = context.bootstrap.weights
        draws = ratio(weights @ totals[:, listed], (weights @ is_defined)[:, None])
        even_share = float(draws[0].mean())
        results = []
        for concept in highest_first(draws[0]):
            name = names[concept]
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

        def importance_on(is_used: Array) -> Mapping[int | None, Array]:
            importance = MeansByTarget(totals, state["targets"], is_used, is_defined)
            return importance if encoder.coder.is_sparse else dict(importance)

        importance = importance_on(np.ones(len(is_defined), bool))
        warnings = []
        if capped := int(state["is_capped"].sum()):
            warnings.append(
                f"In {count_of(capped, 'sample')}, only the {self.latents} strongest active latents were scaled. "
                "The others count as 0 there; raise `latents` to include them."
            )
        if not is_defined.all():
            warnings.append(f"Left out {count_of((~is_defined).sum(), 'sample')} with a constant or saturated output.")
        low, high = interval(draws, context.bootstrap.units_in(is_defined), bounds=(0, np.inf))
        conventions = {"points": 2**self._log_points, "estimator": "Jansen", "baseline": "an even share"}
        if encoder.coder.is_sparse:
            conventions["latents"] = self.latents
        return Outcome(
            title="Sobol indices",
            results=results,
            table=pd.DataFrame({"concept": names, "value": draws[0], "low": low, "high": high, "baseline": even_share}),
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

        count = self.latents if encoder.coder.is_sparse else encoder.count
        sampler = qmc.Sobol(2 * count, bits=_BITS, rng=context.random("sobol"))
        design = (sampler.random_base2(self._log_points) * 2**_BITS).astype(np.int64)

        def update(batch: Batch, targets: Tensor, masked: Masked) -> dict[str, Contribution]:
            # Each sample gets its own digital shift, so the design's error averages out, and shows in the interval.
            shifts = [context.random("shift", sample).integers(2**_BITS, size=2 * count) for sample in batch.samples]
            a, b = torch.as_tensor((design[:, None] ^ np.stack(shifts)) / 2**_BITS).split(count, dim=2)
            active = ActiveLatents.of(batch, encoder) if encoder.coder.is_sparse else None
            scaled = min(count, active.latents.shape[1]) if active else count
            a, b = a[..., :scaled], b[..., :scaled]
            at_a = as_floats(masked(a)).T
            indices = []
            for concept in range(scaled):
                mixed = torch.where(torch.arange(scaled) == concept, b, a)
                indices.append(sobol_total(at_a, as_floats(masked(mixed)).T))
            totals = np.nan_to_num(np.stack(indices, axis=1))
            return {
                "totals": Rows(active.by_latent(totals) if active else sparse.csr_array(totals)),
                "is_defined": Rows(~np.isnan(indices[0])),
                "is_capped": Rows(active.counts > count if active else np.zeros(len(totals), bool)),
                "targets": Rows(targets),
            }

        return self._masked_pass(context, encoder, update)
