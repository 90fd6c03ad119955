"""Total Sobol indices of concepts (Fel et al. 2023)."""

from typing import Annotated, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.arrays import as_floats, defined_mean
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows
from conceptgauge.errors import InputError, count_of
from conceptgauge.functional.influence import sobol_total
from conceptgauge.metrics.base import MOST_NAMED_RESULTS
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import NON_NEGATIVE, bootstrap_interval

_BITS, _MOST_CONCEPTS = 30, 512


class Sobol(MaskingMetric):
    """The share of a class output's variance that each concept takes part in, when all are scaled at random."""

    name: ClassVar[str] = "sobol"

    points: Annotated[int, Field(ge=8, le=2**16)] = 128
    """Points of the scrambled Sobol design, rounded up to a power of 2. Each costs one head pass for each concept."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        if concept_set.count > _MOST_CONCEPTS:
            raise InputError(
                f"{self.name} takes at most {_MOST_CONCEPTS} concepts; {concept_set} has {concept_set.count}. Use tcav."
            )
        super()._check_set(run, concept_set)

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        from scipy.stats import qmc  # slow to import

        count = encoder.count
        sampler = qmc.Sobol(2 * count, bits=_BITS, rng=run.random("sobol"))
        design = (sampler.random_base2((self.points - 1).bit_length()) * 2**_BITS).astype(np.int64)

        def update(batch: Batch, classes: Tensor, masked: Masked) -> dict[str, Contribution]:
            # Each sample gets its own digital shift, so the design's error averages out, and shows in the interval.
            shifts = np.stack(
                [run.random("shift", sample).integers(2**_BITS, size=2 * count) for sample in batch.samples]
            )
            a, b = torch.as_tensor((design[:, None] ^ shifts) / 2**_BITS).split(count, dim=2)
            at_a, column = as_floats(masked(a)).T, torch.arange(count)
            totals = [
                sobol_total(at_a, as_floats(masked(torch.where(column == concept, b, a))).T) for concept in range(count)
            ]
            return {"totals": Rows(np.stack(totals, axis=1)), "classes": Rows(classes)}

        state = yield from self._masked_pass(run, encoder, update)
        totals, classes = state["totals"], state["classes"]
        defined, draws = ~np.isnan(totals[:, 0]), run.bootstrap.means(totals)
        low, high = bootstrap_interval(draws, run.bootstrap.units_in(defined), NON_NEGATIVE)
        even_share = float(draws[0].mean())
        results = [
            Result.of(
                f"total_index/{encoder.names[concept]}",
                run.bootstrap.estimate(draws[:, concept], bounds=NON_NEGATIVE, among=defined),
                baseline=even_share,
                better="neither",
                meaning=(
                    f"The share of the variation in the class's {self.output} that concept "
                    f"{encoder.names[concept]} takes part in."
                ),
                undefined="The output does not depend on any concept.",
            )
            for concept in np.argsort(-draws[0], kind="stable")[:MOST_NAMED_RESULTS]
        ]
        by_class = {label: defined_mean(totals[classes == label], axis=0) for label in np.unique(classes).tolist()}
        rows = [
            (run.class_name(label), *entry)
            for label, values in by_class.items()
            for entry in zip(encoder.names, values, strict=True)
        ]
        return Outcome(
            results=results,
            table=pd.DataFrame(
                {"concept": encoder.names, "value": draws[0], "low": low, "high": high, "baseline": even_share}
            ),
            extra_tables={"classes": pd.DataFrame(rows, columns=["class", "concept", "value"])},
            warnings=[f"Left out {count_of((~defined).sum(), 'sample')} whose output depends on no concept."]
            * (not defined.all()),
            conventions=self._conventions(encoder)
            | {"points": len(design), "estimator": "Jansen", "baseline": "an even share"},
            importance={**by_class, None: draws[0]},
        )
