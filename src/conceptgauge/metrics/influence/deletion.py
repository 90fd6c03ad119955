"""Deletion and insertion curves, which test a ranking of concepts against a random order."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt
from torch import Tensor

from conceptgauge.arrays import Array, as_floats
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows
from conceptgauge.errors import InputError, suggestion
from conceptgauge.functional.influence import curve_area
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.influence.concept_shap import ConceptSHAP
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.metrics.influence.sobol import Sobol
from conceptgauge.metrics.influence.tcav import TCAV
from conceptgauge.models.trace import Needs
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import bootstrap_interval

_RANKERS = (Sobol, TCAV, ConceptSHAP)
_RANDOM_ORDERS = 4


class RankingTest(MaskingMetric):
    deletes: ClassVar[bool]

    ranking: str | Sequence[int | str] = "sobol"
    """The id of a `sobol`, `tcav` or `concept_shap` metric (run with its defaults if absent); or all the concepts,
    best first."""
    steps: PositiveInt = 20
    """At most this many steps along the curve."""

    def _ranker(self, run: Run) -> Metric | None:
        if not isinstance(self.ranking, str):
            return None
        defaults: dict[str, Metric] = {
            "sobol": Sobol(id=f"{self._id}.sobol", decoder=self.decoder, target=self.target, output=self.output),
            "tcav": TCAV(id=f"{self._id}.tcav", target=self.target),
            "concept_shap": ConceptSHAP(id=f"{self._id}.shap"),
        }
        known = defaults | {id: metric for id, metric in run.metrics.items() if isinstance(metric, _RANKERS)}
        if self.ranking not in known:
            raise InputError(
                f"{self.name}: no metric {self.ranking!r} ranks concepts. {suggestion(self.ranking, known)}"
            )
        return known[self.ranking]

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        super()._check_set(run, concept_set)
        if ranker := self._ranker(run):
            ranker._check(run, [concept_set])
        elif len(set(self.ranking)) != concept_set.count or len(self.ranking) != concept_set.count:
            raise InputError(
                f"{self.name}: the ranking must list each of the {concept_set.count} concepts of {concept_set} once."
            )

    def _measure_set(self, run: Run, concept_set: ConceptSet, encoder: Encoder) -> Steps[Outcome]:
        importance: Mapping[int | None, Array]
        if ranker := self._ranker(run):

            def keep() -> Steps[Any]:
                return (yield Pass(run.data, lambda _: {}, Needs((encoder.site,), outputs=True), keep=True))

            ranked, _ = yield from run.together([ranker._outcome(run, concept_set), keep()])
            importance = ranked.importance
        else:
            importance = {None: -np.argsort([_index_of(concept, encoder) for concept in self.ranking])}
        count = encoder.count
        counts = np.unique(np.linspace(0, count, min(count, self.steps) + 1).round().astype(int))

        def update(batch: Batch, classes: Tensor, masked: Masked) -> dict[str, Contribution]:
            noise = np.stack(
                [run.random("order", s).random((1 + _RANDOM_ORDERS // 2, count)) for s in batch.samples], axis=1
            )
            values = np.nan_to_num([importance.get(label, importance[None]) for label in classes.tolist()], nan=-np.inf)
            # Ties, which TCAV has many of, fall at random. Random orders come with their reverses.
            orders = [np.lexsort((noise[0], -values)), *noise[1:].argsort(2), *(-noise[1:]).argsort(2)]
            curves = []
            for order in orders:
                reached = order.argsort(1) < counts[:, None, None]
                curves.append(as_floats(masked(torch.as_tensor(reached != self.deletes))).T)
            return {"ranked": Rows(curves[0]), "random": Rows(np.mean(curves[1:], axis=0))}

        state = yield from self._masked_pass(run, encoder, update)
        draws = run.bootstrap.means(state["ranked"])
        low, high = bootstrap_interval(draws, run.bootstrap.units)
        area, random_area = curve_area(state["ranked"], counts), curve_area(state["random"], counts)
        verb = "removed" if self.deletes else "added"
        results = [
            Result.of(
                "gain",
                run.bootstrap.mean((random_area - area) * (1 if self.deletes else -1)),
                baseline=0,
                better="higher",
                meaning="By how much the area under the curve is better with this ranking than with a random order.",
            ),
            Result.of(
                "area",
                run.bootstrap.mean(area),
                baseline=float(random_area.mean()),
                better="lower" if self.deletes else "higher",
                meaning=f"The class's mean {self.output} while the concepts are {verb}, the highest ranked first.",
            ),
        ]
        table = pd.DataFrame(
            {"concepts": counts, "output": draws[0], "low": low, "high": high, "baseline": state["random"].mean(0)}
        )
        conventions = {
            "ranking": self.ranking if ranker else "given",
            "area": "mean of trapezoids",
            "baseline": "random orders",
        }
        return Outcome(results=results, table=table, conventions=self._conventions(encoder) | conventions)


class Deletion(RankingTest):
    """A class's output as concepts are set to zero, the highest ranked first. A good ranking makes it fall fast."""

    name: ClassVar[str] = "deletion"
    deletes: ClassVar[bool] = True


class Insertion(RankingTest):
    """A class's output as concepts are restored from zero, the highest ranked first. A good ranking makes it rise
    fast."""

    name: ClassVar[str] = "insertion"
    deletes: ClassVar[bool] = False


def _index_of(concept: int | str, encoder: Encoder) -> int:
    if isinstance(concept, int) and 0 <= concept < encoder.count:
        return concept
    if concept not in encoder.names:
        raise InputError(f"The ranking has the unknown concept {concept!r}. {suggestion(str(concept), encoder.names)}")
    return encoder.names.index(str(concept))
