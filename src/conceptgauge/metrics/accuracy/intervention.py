"""Test-time intervention on a concept bottleneck (Koh et al. 2020)."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import PositiveInt

from conceptgauge.arrays import Array, as_array
from conceptgauge.concepts.base import ConceptSet, trial_features
from conceptgauge.concepts.coders import Identity
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.functional.influence import curve_area
from conceptgauge.functional.predictions import Scale, decide_scale
from conceptgauge.labels import VALUE_SEPARATOR, ConceptLabels
from conceptgauge.metrics.accuracy.matching import Matching, match_labels
from conceptgauge.metrics.base import Metric
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT, share_interval

_MOST_STEPS = 32
_SHUFFLES = 10  # with one, the baseline would be as noisy as the value that is held against it


class Intervention(Metric):
    """Task accuracy as 0, 1, 2, ... concepts of a bottleneck are set to their true values, in random orders.

    A concept without a label keeps the model's own value.
    """

    name: ClassVar[str] = "intervention"
    dimension: ClassVar[int] = 1
    annotations: ClassVar[tuple[str, ...]] = ("labels", "concepts")

    by: Literal["concept", "group"] = "concept"
    """Correct one concept at a time, or one group. By default a group is the part of a name before `::`."""
    groups: Mapping[str, Sequence[str]] | None = None
    """The concepts of each group; it implies `by = "group"`. Concepts in no group are never corrected."""
    orders: PositiveInt = 5
    """Random orders for each sample. The curve is their mean."""
    scale: Scale = "auto"
    """Probabilities are set to 0 or 1; logits to their 5th or 95th percentile on fit_data."""

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        run.require_labels(self.name, run.data)
        encoder = concept_set.known(run)
        if encoder is None or not isinstance(encoder.coder, Identity) or np.prod(concept_set.layout.extent) != 1:
            raise InputError(
                f"{self.name} needs the units of a bottleneck layer, one for each concept, "
                f"and {concept_set} is not that. "
                "List the sets that it is for in its `concepts`."
            )
        matching = match_labels(encoder, run.data.concepts)
        self._group_of(matching.truth)
        self._scale(run, matching, as_array(trial_features(run, encoder.site).mean()))
        run.head(encoder.site)

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        matching, head = match_labels(encoder, run.data.concepts), run.head(encoder.site)
        source = run.data if run.fit_data is None else run.fit_data
        state = yield Pass(
            source, lambda batch: {"scores": Rows(encoder.scores(batch.trace))}, encoder.needs, keep=True
        )
        scale = self._scale(run, matching, state["scores"])
        truth, warnings = _true_values(matching, state["scores"], scale)
        group_of = np.full(encoder.count, -1)
        group_of[matching.columns[matching.columns >= 0]] = self._group_of(matching.truth)[matching.columns >= 0]
        groups = int(group_of.max()) + 1
        counts = np.unique(np.linspace(0, groups, min(groups, _MOST_STEPS) + 1).round().astype(int))
        donors = {  # orders x samples: whose labels are written
            "true": np.tile(np.arange(len(truth)), (self.orders, 1)),
            "shuffled": np.stack([run.random("shuffled labels", n).permutation(len(truth)) for n in range(_SHUFFLES)]),
        }

        def update(batch: Batch) -> dict[str, Rows]:
            own, labels = batch.trace.features(encoder.site).values, batch.labels
            rest = head.bind(batch.loaded_inputs)
            shape = (max(self.orders, _SHUFFLES), groups)
            turns = np.stack([run.random("order", s).random(shape).argsort(1) for s in batch.samples], axis=1)
            turn_of = np.where(group_of >= 0, turns[:, :, group_of], groups)  # orders x samples x units
            curves = {}
            for name, rows in donors.items():
                values = torch.as_tensor(truth[rows[:, batch.samples]]).to(own.dtype).to(own.device)
                due = torch.as_tensor(turn_of[: len(rows)] < counts[:, None, None, None], device=own.device)
                corrected = due & ~values.isnan()
                versions = torch.where(corrected, values, own[:, 0]).flatten(0, 1)[:, :, None]
                right = as_array(head.on_versions(rest, versions).argmax(2)) == labels
                curves[name] = Rows(np.where(labels < 0, np.nan, right.reshape(len(counts), len(rows), -1).mean(1)).T)
            return curves

        state = yield Pass(run.data, update, encoder.needs, inputs=head.needs_inputs)
        run.check_labels(run.data.labels)
        curves, known = state["true"], ~np.isnan(state["true"][:, 0])
        draws, shuffled = run.bootstrap.means(curves), np.nanmean(state["shuffled"], axis=0)
        low, high = share_interval(draws, run.bootstrap.units_in(known))
        scores = {
            "corrected_accuracy": (
                run.bootstrap.share(curves[:, -1]),
                shuffled[-1],
                "The task accuracy with every concept corrected.",
            ),
            "gain": (
                run.bootstrap.counted(draws[:, -1] - draws[:, 0], step=1 / known.sum(), bounds=(-1, 1), among=known),
                shuffled[-1] - shuffled[0],
                "How much the task accuracy rises when every concept is set to its true value.",
            ),
            "area": (
                run.bootstrap.counted(curve_area(draws, counts), step=0.5 / known.sum(), bounds=UNIT, among=known),
                curve_area(shuffled, counts),
                "The mean task accuracy along the curve, from no corrections to all.",
            ),
        }
        return Outcome(
            results=[
                Result.of(name, value, baseline=float(chance), better="higher", meaning=text)
                for name, (value, chance, text) in scores.items()
            ],
            table=pd.DataFrame(
                {"corrected": counts, "accuracy": draws[0], "low": low, "high": high, "baseline": shuffled}
            ),
            warnings=[*matching.warnings, *warnings],
            conventions={
                "by": "group" if self.groups else self.by,
                "scale": scale,
                "orders": f"mean of {self.orders}",
                "matched_by": matching.by,
                "baseline": f"another sample's concept labels, over {_SHUFFLES} shuffles",
            },
        )

    def _scale(self, run: Run, matching: Matching, scores: Array) -> str:
        scale = decide_scale(scores[:, matching.columns[_discrete(matching)]], self.scale)[0]
        if scale == "logit" and _discrete(matching).any():
            run.require_fit_data(f"The bottleneck holds logits, so what {self.name} writes for true and false")
        return scale

    def _group_of(self, labels: ConceptLabels) -> Array:
        """For each score, the index of its group; -1 for none."""
        if self.groups is None:
            titles = {name: name.partition(VALUE_SEPARATOR)[0] if self.by == "group" else name for name in labels.names}
        else:
            titles = {name: title for title, members in self.groups.items() for name in members}
        if unknown := [name for name in titles if name not in labels.names]:
            raise InputError(
                f"{self.name}: the groups name the unknown concept {unknown[0]!r}. "
                f"{suggestion(unknown[0], labels.names)}"
            )
        if not titles:
            raise InputError(f"{self.name}: the groups hold no concept.")
        order = list(dict.fromkeys(titles.values()))
        return np.array(
            [order.index(titles[c.name]) if c.name in titles else -1 for c in labels.concepts for _ in c.score_names]
        )


def _discrete(matching: Matching) -> Array:
    kinds = [concept.type != "continuous" for concept in matching.truth.concepts for _ in concept.score_names]
    return np.asarray(np.array(kinds) & (matching.columns >= 0))


def _true_values(matching: Matching, scores: Array, scale: str) -> tuple[Array, list[str]]:
    """samples x units: what a correction writes; NaN where it writes nothing."""
    targets, warnings = matching.truth.targets(), []
    if scale == "logit":
        discrete = _discrete(matching)
        false, true = np.percentile(scores[:, matching.columns], [5, 95], axis=0)
        weak = discrete & (((true < 0) & (targets == 1).any(0)) | ((false > 0) & (targets == 0).any(0)))
        if weak.any() and scores.min() < 0:
            names = listing(np.array(matching.truth.score_names)[weak], 4)
            warnings.append(f"The 5th and 95th percentiles have one sign for {names}, so correcting them does little.")
        targets = np.where(discrete, false + targets * (true - false), targets)
    values = np.full((len(targets), scores.shape[1]), np.nan)
    values[:, matching.columns[matching.columns >= 0]] = targets[:, matching.columns >= 0]
    return values, warnings
