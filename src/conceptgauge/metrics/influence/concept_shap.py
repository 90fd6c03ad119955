"""ConceptSHAP: each concept's Shapley value for completeness (Yeh et al. 2020)."""

from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
import torch
from pydantic import Field

from conceptgauge.arrays import Array, as_array, ratio
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine import processes
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows, Sum
from conceptgauge.errors import InputError
from conceptgauge.functional.shapley import MOST_EXACT_PLAYERS, Design
from conceptgauge.metrics.base import MOST_NAMED_RESULTS
from conceptgauge.metrics.influence.completeness import AT_CHANCE, AccuracyMetric, correct
from conceptgauge.metrics.influence.decoding import Classify, LeastSquares, decoded_logits, score_like
from conceptgauge.models.heads import Affine
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import generator

_MOST_SAMPLED_CONCEPTS, _MOST_TRAINED_DECODERS, _MLP_PERMUTATIONS = 200, 2000, 8
_LOGITS_AT_ONCE = 2**19


class ConceptSHAP(AccuracyMetric):
    """Each concept's Shapley value for completeness, the decoder fitted anew for each subset; also for each class."""

    name: ClassVar[str] = "concept_shap"

    decoder: Literal["linear", "mlp"] = "linear"
    """`linear` is least squares, and `mlp` the original's decoder, trained once for each subset."""
    permutations: Annotated[int, Field(ge=4, le=100_000)] | None = None
    """Sample this many orders. Default: exact for `linear`, which allows 16 concepts; 8 orders for `mlp`."""

    @property
    def _permutations(self) -> int | None:
        return self.permutations or (_MLP_PERMUTATIONS if self.decoder == "mlp" else None)

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        count = concept_set.count
        if self._permutations is None and count > MOST_EXACT_PLAYERS:
            raise InputError(
                f"{self.name}: exact values for the {count} concepts of {concept_set} need 2^{count} "
                "subsets; the limit is "
                f"{MOST_EXACT_PLAYERS} concepts. Sample them instead, with for example permutations=200."
            )
        subsets = min(count * (self._permutations or 0), 2**count)
        if count > _MOST_SAMPLED_CONCEPTS or subsets > (_MOST_TRAINED_DECODERS if self.decoder == "mlp" else 2**18):
            raise InputError(
                f"{self.name}: {concept_set} would need {subsets:,} {self.decoder} decoders for {count} "
                "concepts. Use fewer "
                f"`permutations` or at most {_MOST_SAMPLED_CONCEPTS} concepts, or rank them with sobol or tcav."
            )
        super()._check_set(run, concept_set)

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        orders = self._permutations
        design = Design.sampled(encoder.count, orders, run.random("orders")) if orders else Design.exact(encoder.count)
        parts: list[Steps[Any]] = [self._with_baselines(run, encoder), self._credit(run, encoder, design)]
        (own, randoms), (credit, right_by_subset) = yield from run.together(parts)
        yardstick, labels = self._yardstick(run, own.model), run.data.labels
        credit[labels < 0] = np.nan
        margin = float(np.nansum(yardstick.model - yardstick.chance))
        margin = margin if margin > 1e-9 else 0
        errors = ratio(design.standard_errors(right_by_subset), margin)
        draws = yardstick.draws(credit)
        draws[1:] += generator(run.seed, "order noise").normal(size=draws[1:].shape) * errors  # both sources of error
        # Values add up to completeness(all) - completeness(none), so random directions share that difference.
        by_chance = np.nansum(np.mean([correct(each.concepts, labels) for each in randoms], axis=0))
        baseline = float(ratio(by_chance - right_by_subset[~design.subsets.any(1)][0], margin))

        estimates = [yardstick.estimate(column, events=1 / max(encoder.count, 2)) for column in draws.T]
        table = pd.DataFrame(
            {
                "concept": encoder.names,
                **{key: [getattr(e, key) for e in estimates] for key in ("value", "low", "high")},
            }
        )
        total = Result.of(
            "total",
            yardstick.estimate(yardstick.draws(credit.sum(1))),
            baseline=baseline,
            better="higher",
            meaning="The completeness that all the concepts add to having none; their Shapley values share it out.",
            undefined=AT_CHANCE,
        )
        results = [
            Result.of(
                f"value/{encoder.names[concept]}",
                estimates[concept],
                baseline=baseline / encoder.count,
                better="neither",
                meaning=(
                    f"The completeness that concept {encoder.names[concept]} adds, on average over the sets of others."
                ),
                undefined=AT_CHANCE,
            )
            for concept in np.argsort(-draws[0], kind="stable")[:MOST_NAMED_RESULTS]
        ]
        by_class = {
            label: ratio(credit[labels == label].sum(0), margin) for label in np.unique(labels[labels >= 0]).tolist()
        }
        rows = [
            (run.class_name(label), *entry)
            for label, values in by_class.items()
            for entry in zip(encoder.names, values, strict=True)
        ]
        return Outcome(
            results=[total, *results],
            table=table.assign(baseline=baseline / encoder.count, standard_error=errors),
            extra_tables={"classes": pd.DataFrame(rows, columns=["class", "concept", "value"])},
            warnings=[*self._overlap(run), *yardstick.warnings],
            conventions=self._conventions(run) | {"chance": yardstick.chance, "permutations": orders or "exact"},
            importance={**by_class, None: draws[0]},
        )

    def _credit(self, run: Run, encoder: Encoder, design: Design) -> Steps[tuple[Array, Array]]:
        """Each sample's Shapley values for being classified right, and the number right for each subset."""
        head, site = run.head(encoder.site), encoder.site
        classifiers: list[Classify] = []
        if self.decoder == "mlp":
            classifiers = yield from run.together(
                self._classifier(run, encoder, "mlp", subset) for subset in design.subsets
            )
        else:
            moments = yield from LeastSquares.fit(run, encoder)

        def scores_of(batch: Batch) -> Any:
            features = batch.trace.features(site)
            return features.with_values(encoder.coder.encode(features.values))

        if not classifiers and head.affine:
            state = yield Pass(run.data, lambda batch: {"means": Rows(scores_of(batch).mean())}, encoder.needs)
            run.check_labels(run.data.labels)
            return _folded_credit(run, state["means"], moments, head.affine, design)

        def each_subset(batch: Batch) -> Iterator[torch.Tensor]:
            rest, scores, like = head.bind(batch.loaded_inputs), scores_of(batch), score_like(run, encoder)
            if classifiers:
                return (classify(batch.trace.features(site), rest) for classify in classifiers)
            return (decoded_logits(scores, moments.decoder(subset, like), head, rest) for subset in design.subsets)

        def update(batch: Batch) -> dict[str, Contribution]:
            right = (
                as_array(torch.stack([logits.argmax(1) for logits in each_subset(batch)], dim=1))
                == batch.labels[:, None]
            )
            return {"credit": Rows(right @ design.coefficients), "right": Sum(right.sum(0))}

        state = yield Pass(run.data, update, encoder.needs, inputs=head.needs_inputs)
        return state["credit"], state["right"]


def _folded_credit(
    run: Run, mean_scores: Array, moments: LeastSquares, head: Affine, design: Design
) -> tuple[Array, Array]:
    """With an affine head, a subset's logits are a small matrix product, and the head itself never runs."""
    weight, labels = as_array(head.weight).astype(np.float64), run.data.labels
    standardised = (mean_scores - moments.mean_score) * moments.inverse_spread
    to_logits = np.vstack([moments.cross @ weight, moments.mean_activation @ weight + as_array(head.bias)])
    to_logits_there = torch.as_tensor(to_logits.T).to(head.weight.dtype).to(head.weight.device).contiguous()
    credit, right_by_subset = np.zeros(mean_scores.shape), np.zeros(len(design.subsets), np.int64)
    budget = _LOGITS_AT_ONCE * (1 if head.weight.device.type == "cpu" else 256)
    starts = range(0, len(design.subsets), step := max(budget // (8 * mean_scores.size), 1))
    with run.progress.bar("Subsets", len(starts[processes.rank() :: processes.world_size()])) as advance:
        for start in starts[processes.rank() :: processes.world_size()]:
            chosen = slice(start, start + step)
            rows = np.ones((len(design.subsets[chosen]), len(labels), len(to_logits)))
            np.matmul(standardised, moments.inverses(design.subsets[chosen]), out=rows[:, :, :-1])
            right = _is_top_class(
                rows.reshape(-1, len(to_logits)), np.tile(labels, len(rows)), to_logits_there, budget
            ).reshape(len(rows), -1)
            credit += right.T @ design.coefficients[chosen]
            right_by_subset[chosen] = right.sum(1)
            advance(1)
    for total in (credit, right_by_subset):
        processes.add_up(torch.from_numpy(total))
    return credit, right_by_subset


def _is_top_class(rows: Array, labels: Array, to_logits: torch.Tensor, budget: int) -> Array:
    """Whether `to_logits @ row` has its first maximum at the label. A maximum is far cheaper than its index."""
    step, found = max(budget // len(to_logits), 1), []
    pieces = torch.as_tensor(rows).to(to_logits.dtype).to(to_logits.device).split(step)
    for piece, classes in zip(pieces, torch.as_tensor(labels, device=to_logits.device).split(step), strict=True):
        logits, place = to_logits @ piece.T, classes.clamp(min=0)[None]
        own = logits.gather(0, place)[0]
        rival = logits.scatter_(0, place, -torch.inf).amax(0)
        right = own > rival
        if (tied := own == rival).any():
            right[tied] = place[0, tied] < logits[:, tied].argmax(0)
        found.append(right & (classes >= 0))
    return as_array(torch.cat(found))
