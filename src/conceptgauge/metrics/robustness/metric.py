"""`Robustness`: the similarity of an explanation before and after a change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PositiveInt

from conceptgauge.arrays import Array, as_array, as_floats, defined_mean, ratio
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.importance import require_importance
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows, State, Sum
from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.functional.similarities import Measure, mean_over_pairs, unit_vectors
from conceptgauge.metrics.base import Metric
from conceptgauge.metrics.robustness import changes, input_changes
from conceptgauge.metrics.robustness.explanations import OF_CONCEPTS, OF_MODEL, Explainer, Explanation
from conceptgauge.metrics.robustness.perturbation import Kind, Perturbation
from conceptgauge.models.network import TRIAL_SAMPLES
from conceptgauge.options import load_object, plain
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import Estimate


def _as_explanation(given: Any) -> Any:
    if not isinstance(given, str) or given in OF_CONCEPTS + OF_MODEL:
        return given
    if ".py:" not in given:
        raise ValueError(f"there is no explanation {given!r}. {suggestion(given, OF_CONCEPTS + OF_MODEL)}")
    return load_object(given)


def _as_perturbation(given: Any) -> Any:
    options: Any = {"kind": given} if isinstance(given, str) else given
    return Perturbation(**options) if isinstance(options, Mapping) else given


class Robustness(Metric):
    """How similar an explanation stays when the input, the model, or the way that it is run changes a little."""

    name: ClassVar[str] = "robustness"
    dimension: ClassVar[int] = 6

    perturbation: Annotated[Perturbation | Kind, BeforeValidator(_as_perturbation)] = Perturbation("gaussian_noise")
    """A `Perturbation` (in a config, a table of its options), or just its kind."""
    explanation: Annotated[
        Literal["scores", "maps", "importance", "attention", "saliency"] | Callable[..., Any],
        BeforeValidator(_as_explanation),
    ] = "scores"
    """Of a concept set: `scores`, `maps` or `importance`. Of the model: `attention`, `saliency`, or a function
    (model, inputs, classes)."""
    measure: Measure = "cosine"
    """`cosine`, `spearman` or `top_k` overlap."""
    k: PositiveInt = 5
    """For `top_k`."""
    match: bool | None = None
    """For `refit` and `checkpoints`: pair the concepts up first. Default: if they are discovered or have no names."""

    @property
    def _uses_concepts(self) -> bool:
        return self.explanation in OF_CONCEPTS

    @property
    def _change(self) -> Perturbation:
        assert isinstance(self.perturbation, Perturbation)
        return self.perturbation

    def _check(self, run: Run, sets: Sequence[ConceptSet]) -> None:
        kind, sample = self._change.kind, run.network.sample(TRIAL_SAMPLES)
        if self.explanation in ("importance", "saliency"):
            run.network.require_classes(f"The explanation {self.explanation!r}")
        if self._change._cause == "input" and kind != "edit":
            input_changes.changeable(sample, kind)
        if kind == "refit" and (not sets or any(each.known(run) for each in sets)):
            raise InputError(
                f"{self.name}: `refit` needs concepts that are fitted: cavs, probe or discovered. "
                "List those sets in its `concepts`."
            )
        for other in changes.retrained_runs(run, self._change):
            for each in sets:
                ConceptSet(each.name, each.concepts, other)
        tokenwise = False
        for each in sets:
            if self.explanation == "maps" and not each.layout.padded:
                each.require_maps(f"{self.name} of maps")
            if self.explanation == "importance" and (encoder := each.known(run)):
                require_importance(encoder)
            if self.explanation != "maps":
                unit_vectors(np.ones((1, each.count)), self.measure, self.k)
            tokenwise |= self.explanation == "maps" and each.layout.padded
        if not sets:
            (found,) = Explainer(self.explanation, run, []).of_inputs(sample, None)
            if found.values.shape[:1] != (TRIAL_SAMPLES,):
                raise InputError(
                    "The explanation must have one row for each sample; "
                    f"for 2 it has shape {tuple(found.values.shape)}."
                )
            tokenwise = found.tokens is not None
        if tokenwise and kind == "edit":
            raise InputError(
                f"{self.name}: after an edit the tokens no longer correspond. "
                "Use the explanation 'scores' or 'importance'."
            )

    def _measure_all(self, run: Run, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """All sets together, so that a perturbed copy goes through the model once."""
        change = self._change
        explainer = Explainer(self.explanation, run, (yield from run.together(each.fitted(run) for each in sets)))
        unordered: list[bool] = []
        if change.kind in ("refit", "checkpoints"):
            loose = [
                e.given_names is None or s.concepts.kind == "discovered"
                for s, e in zip(sets, explainer.encoders, strict=True)
            ]
            unordered = loose if self.match is None else [self.match] * len(sets)
            rivals = yield from changes.rival_explainers(change, explainer, sets)
            plan = [(yield from changes.rival_changes(explainer, rivals, unordered))]
        else:
            plan = [
                [changes.simple_change(change, explainer, s, draw) for draw in range(change._draws)]
                for s in change._strengths
            ]

        def update(batch: Batch) -> dict[str, Contribution]:
            clean = explainer.of_trace(batch.trace) if sets else explainer.of_inputs(batch.inputs, None)
            vectors = [self._unit_vectors(run, batch, each, each.values) for each in clean]
            scores = np.empty((len(clean), 2, len(batch.samples), len(plan), len(plan[0])))
            for level, (strength, draws) in enumerate(zip(change._strengths, plan, strict=True)):
                for draw, changed in enumerate(draws):
                    for s, after in enumerate(changed(batch, clean)):
                        scores[s, :, :, level, draw] = self._compare(run, batch, clean[s], vectors[s], after, strength)
            found: dict[str, Contribution] = {}
            for s, own in enumerate(vectors):
                defined = ~np.isnan(own[:, 0])
                found |= {
                    f"similarity {s}": Rows(scores[s, 0]),
                    f"changed {s}": Rows(scores[s, 1]),
                    f"defined {s}": Rows(defined),
                }
                found[f"total {s}"] = Sum(own[defined].sum(0))
            return found if clean[0].predicted is None else found | {"predicted": Rows(clean[0].predicted)}

        state = yield Pass(run.data, update, explainer.needs(), inputs=change.kind != "refit")
        notes = [list(encoder.warnings) for encoder in explainer.encoders] or [[]]
        names = [each.name for each in sets] or [""]
        return {
            name: self._summary(run, state, s, notes[s], bool(unordered and unordered[s]))
            for s, name in enumerate(names)
        }

    def _unit_vectors(self, run: Run, batch: Batch, form: Explanation, values: Any) -> Array:
        array = as_floats(values)
        if (broken := ~np.isfinite(array).reshape(len(array), -1).all(1)).any():
            raise InputError(
                f"The explanation has NaN or infinity for {listing(map(run.data.id, batch.samples[broken].tolist()))}."
            )
        if form.tokens is None:
            return unit_vectors(array, self.measure, self.k)
        # Texts differ in length, so each one's own tokens go into a row of one fixed length.
        rows = np.zeros((len(array), array.shape[1] * max(run.network.model.max_length, array.shape[2])))
        for row, own, real in zip(rows, array, as_array(form.tokens), strict=True):
            entries = own[:, real].T.reshape(1, -1)
            row[: entries.size] = (
                np.nan
                if self.measure == "top_k" and entries.size <= self.k
                else unit_vectors(entries, self.measure, self.k)[0]
            )
        return rows

    def _compare(
        self, run: Run, batch: Batch, clean: Explanation, vectors: Array, after: Explanation, strength: float | None
    ) -> Array:
        """2 x samples: the similarity, and whether the prediction changed."""
        values, kind = after.values, self._change.kind
        if values.shape != clean.values.shape:
            raise InputError(
                f"The explanation's shape changed from {tuple(clean.values.shape)} to {tuple(values.shape)}."
            )
        if clean.spatial and kind in input_changes.GEOMETRIC and strength != 0:
            values, seen = input_changes.warp_back(
                values, kind, strength or 0, run.network.trial.image_size or values.shape[2:]
            )
            if not seen.any():
                raise InputError(
                    f"After a {kind} of {strength}, no cell of the map stays in view. Use a smaller strength."
                )
            values, vectors = values[:, :, seen], self._unit_vectors(run, batch, clean, clean.values[:, :, seen])
        similarity = np.clip(np.einsum("nd,nd->n", vectors, self._unit_vectors(run, batch, clean, values)), -1, 1)
        if clean.predicted is None or after.predicted is None:
            return np.stack([similarity, similarity * np.nan])
        return np.stack([similarity, as_array(clean.predicted != after.predicted)])

    def _summary(self, run: Run, state: State, s: int, warnings: list[str], matched: bool) -> Outcome:
        change, similarities = self._change, state[f"similarity {s}"]
        baseline = mean_over_pairs(state[f"total {s}"], int(state[f"defined {s}"].sum()))
        classes = np.bincount(state.get("predicted", np.zeros(0, int)))
        differing = 1 - float(ratio((classes * (classes - 1)).sum(), classes.sum() * (classes.sum() - 1)))
        results, rows = list[Result](), []
        for level, strength in enumerate(change._strengths):
            own, suffix = similarities[:, level], f"/{strength:g}" if len(change._strengths) > 1 else ""
            mean = run.bootstrap.mean(defined_mean(own, axis=1), bounds=(0 if self.measure == "top_k" else -1, 1))
            worst = Estimate(float(np.nanmin(own)) if mean.n else np.nan, n=mean.n)
            changed = run.bootstrap.share(state[f"changed {s}"][:, level].mean(1))
            cause = change.kind.replace("_", " ") + ("" if strength is None else f" of {strength:g}")
            undefined = (
                f"Every explanation is {'zero' if self.measure == 'cosine' else 'constant'}, "
                "before or after the change."
            )
            level_results = [
                Result.of(
                    f"similarity{suffix}",
                    mean,
                    baseline=baseline,
                    better="higher",
                    meaning=(
                        f"How alike a sample's explanation is before and after the change ({cause}); "
                        "chance is two different samples."
                    ),
                    undefined=undefined,
                ),
                Result.of(
                    f"worst{suffix}",
                    worst,
                    baseline=baseline,
                    better="higher",
                    meaning="The lowest similarity of any sample.",
                    undefined=undefined,
                    no_interval="A minimum has no interval: more samples can only lower it.",
                ),
                Result.of(
                    f"changed_predictions{suffix}",
                    changed,
                    baseline=differing,
                    better="neither",
                    meaning=(
                        "How often the change also changes the predicted class, "
                        "when a different explanation is to be expected."
                    ),
                ),
            ]
            results[:0] = level_results[: 3 if changed.n else 2]  # the strongest change leads
            row = {
                "strength": np.nan if strength is None else strength,
                "similarity": mean.value,
                "low": mean.low,
                "high": mean.high,
            }
            rows.append(
                row | {"baseline": baseline, "worst": worst.value, "changed_predictions": changed.value, "n": mean.n}
            )
        if lost := int(np.isnan(similarities).any((1, 2)).sum()):
            warnings.append(
                f"For {count_of(lost, 'sample')} an explanation is zero or constant; those comparisons are left out."
            )
        if change._strengths[-1] != 0 and (np.abs(similarities[:, -1] - 1) < 1e-12).all() and self.measure == "cosine":
            warnings.append(f"No explanation changed at all. Check that {change.kind} can reach it.")
        conventions = {
            "explanation": plain(self.explanation),
            "measure": self.measure,
            "cause": change._cause,
            "perturbation": change.kind,
        }
        conventions |= {"draws": change._draws, "baseline": "all pairs of different samples"}
        conventions |= {"k": self.k} if self.measure == "top_k" else {}
        conventions |= {"matching": "Hungarian, on the scores' correlation"} if matched else {}
        return Outcome(results=results, table=pd.DataFrame(rows), warnings=warnings, conventions=conventions)
