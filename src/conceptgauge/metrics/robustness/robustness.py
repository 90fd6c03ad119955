"""`Robustness`: the similarity of an explanation before and after a change."""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Annotated, Any, ClassVar, Literal

import pandas as pd
import torch
from pydantic import BeforeValidator
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Curves,
    Formula,
    InputError,
    Metric,
    Outcome,
    Pass,
    Sampling,
    Score,
    State,
    Steps,
    Widening,
    as_floats,
    exact,
    ratio,
    table_of,
    together,
)
from conceptgauge.data.batches import reads_at_random
from conceptgauge.errors import count_of
from conceptgauge.metrics.robustness import input_changes
from conceptgauge.metrics.robustness.changes import SimpleChange
from conceptgauge.metrics.robustness.comparison import Comparison
from conceptgauge.metrics.robustness.explanations import OF_CONCEPTS, Explainer, as_explanation
from conceptgauge.metrics.robustness.perturbation import Kind, Perturbation, as_perturbation
from conceptgauge.metrics.robustness.refits import find_refits, retrained_contexts
from conceptgauge.metrics.robustness.similarity import Measure, chance_of_pairs, check_measure
from conceptgauge.metrics.shared.directions import MOST_MATCHED
from conceptgauge.metrics.shared.importance import require_importance
from conceptgauge.utilities.options import Count, plain
from conceptgauge.utilities.tensors import weighted_means

_MAY_MISS = ("dropout", "precision", "weight_noise")
"""These can miss a layer, which is then not robust to them but untried."""
_COLUMNS = [
    "strength", "similarity", "low", "high", "baseline", "baseline_low", "baseline_high", "worst",
    "changed_predictions", "n",
]  # fmt: skip


class Robustness(Metric):
    """How similar an explanation stays when the input, the model, or the way that it is run changes a little.

    The score is the mean similarity of a sample's explanation before and after.
    Chance is that of one sample's before and another's after.

    Examples:
        >>> noise = cg.Perturbation("gaussian_noise", strength=[0, 0.1])
        >>> report = cg.testing.toy_case().evaluate(cg.Robustness(perturbation=noise, explanation="maps"))
        >>> round(report["robustness"]["similarity/0"].value, 6)
        1.0
    """

    name: ClassVar[str] = "robustness"
    dimension: ClassVar[int] = 6

    perturbation: Annotated[Perturbation | Kind, BeforeValidator(as_perturbation)] = Perturbation("gaussian_noise")
    """A `Perturbation` (in a config, a table of its options), or just its kind."""
    explanation: Annotated[
        Literal["scores", "maps", "importance", "attention", "saliency"] | Callable[..., Any],
        BeforeValidator(as_explanation),
    ] = "scores"
    """Of a concept set: `scores`, `maps` or `importance`. Of the model: `attention`, `saliency`, or a function
    (model, inputs, classes)."""
    measure: Measure = "cosine"
    """`cosine`, `spearman` or `top_k` overlap."""
    k: Count = 5
    """For `top_k`."""
    match: bool | None = None
    """For `refit` and `checkpoints`: pair the concepts up first. Default: if they are discovered or have no names."""

    @property
    def needs_concepts(self) -> bool:
        return self.explanation in OF_CONCEPTS

    @property
    def depends_on(self) -> Mapping[str, str]:
        changes = {"layer_shift": "Explanations are compared as they are, so a large shared part makes all alike."}
        if self.explanation != "importance":
            changes["concept_scale"] = "Concepts with large scores weigh most in the comparison."
            if self.measure != "cosine":
                changes["concept_sign"] = "Concepts are ranked by their signed scores."
        if self.explanation not in ("scores", "maps", "attention"):
            changes["logit_shift"] = "The explanation is that of one logit."
        if self._change.kind in ("gaussian_noise", "uniform_noise", "typos", "dropout"):
            changes["repeated_samples"] = "Each repeat gets noise of its own, which is more evidence."
            changes["unlabelled_samples"] = "It reads no labels, so those samples and their noise are evidence too."
        return changes

    @property
    def _takes_transcoders(self) -> bool:
        return self.explanation != "importance"

    @property
    def _change(self) -> Perturbation:
        assert isinstance(self.perturbation, Perturbation)
        return self.perturbation

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        kind = self._change.kind
        if kind != "refit" or self.explanation not in ("scores", "maps"):
            context.require.model(f"{self.name} under {kind!r}")
        if self.explanation in ("importance", "saliency"):
            user = f"{self.name} of the explanation {self.explanation!r}"
            context.task.require(user, "prediction")
            context.task.require_explained(user, "Choose another explanation, or give a model with one output.")
        if kind == "typos" and not isinstance(context.data.item(0), str):
            raise InputError(f"{self.name}: the perturbation 'typos' needs inputs that are texts.")
        if kind in ("edit", "typos") and reads_at_random(context.data):
            raise InputError(
                f"{self.name}: the data gives a different input each time it is read, which would count as the effect "
                f"of the {kind}. Turn its random augmentation off."
            )
        if self._change._cause == "input" and kind not in ("edit", "typos"):
            input_changes.changeable(context.model.sample(2), kind)
        if kind == "refit" and (not sets or any(concept_set.known for concept_set in sets)):
            raise InputError(
                f"{self.name}: `refit` needs concepts that are fitted: cavs, probe or discovered. "
                "List those sets in its `concepts`."
            )
        for other in retrained_contexts(context, self._change):
            for concept_set in sets:
                concept_set.within(other)
        if not sets:
            (explanation,) = Explainer(self.explanation, context, []).of_inputs(context.model.sample(2), None)
            shape = tuple(explanation.values.shape)
            if shape[:1] != (2,):
                raise InputError(f"The explanation must have one row for each sample; for 2 it has shape {shape}.")
            if explanation.tokens is not None:
                self._refuse_edits()

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.count > MOST_MATCHED and self._needs_matching(concept_set):
            raise InputError(
                f"{self.name} matches at most {MOST_MATCHED:,} concepts, and {concept_set} has {concept_set.count:,}. "
                "Set match=False, or use dictionary_stability."
            )
        if self.explanation != "maps":
            check_measure(self.measure, self.k, concept_set.count)
        elif concept_set.layer.is_padded:
            self._refuse_edits()
        else:
            concept_set.require_maps(f"{self.name} of maps")
        if self.explanation == "importance" and concept_set.known:
            require_importance(concept_set.known)

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """All sets together, so that a perturbed copy goes through the model once."""
        perturbation = self._change
        encoders = yield from together(concept_set.fitted() for concept_set in sets)
        explainer = Explainer(self.explanation, context, encoders)
        matched = [place for place, concept_set in enumerate(sets) if self._needs_matching(concept_set)]
        refits = yield from find_refits(perturbation, explainer, sets, matched)

        def update(batch: Batch) -> dict[str, Contribution]:
            clean = explainer.of_trace(batch) if sets else explainer.of_inputs(batch.inputs, None)
            kept: dict[str, Contribution] = {}
            comparisons = [Comparison(context, batch, *one, self.measure, self.k) for one in enumerate(clean)]
            for strength, draw in product(perturbation._strengths, range(perturbation._draws)):
                change = refits[draw] if refits else SimpleChange(perturbation, explainer, strength, draw)
                for comparison, changed in zip(comparisons, change(batch, clean), strict=True):
                    kept |= comparison.kept(changed, perturbation.kind, strength, draw)
            return kept

        state = yield Pass(context.data, update, explainer.needs(), inputs=perturbation.kind != "refit")
        names = [concept_set.name for concept_set in sets] or [""]
        return {name: self._outcome(context, state, place, place in matched) for place, name in enumerate(names)}

    def _refuse_edits(self) -> None:
        if self._change.kind in ("edit", "typos"):
            raise InputError(
                f"{self.name}: after an edit the tokens no longer correspond. "
                "Use the explanation 'scores' or 'importance'."
            )

    def _needs_matching(self, concept_set: ConceptSet) -> bool:
        if self._change.kind not in ("refit", "checkpoints"):
            return False
        if self.match is None:
            return not concept_set.has_fixed_order
        return self.match

    def _outcome(self, context: Context, state: State, place: int, is_matched: bool) -> Outcome:
        perturbation = self._change
        own = [self._by_draw(state, f"own {place} {strength}") for strength in perturbation._strengths]
        unchanged = self._unchanged(own[-1])
        scores: list[Score] = []
        rows = []
        for strength in perturbation._strengths:
            label = f"{place} {strength}"
            similarity, worst = self._similarity_scores(context, state, label, strength)
            if perturbation.kind in _MAY_MISS and unchanged:
                similarity = replace(similarity, chance=replace(similarity.baseline, obstacle=unchanged))
            at_strength = [similarity, worst]
            row = {"strength": as_floats(strength), "similarity": similarity, "worst": worst.value}
            if "predictions" in state:
                at_strength.append(self._prediction_score(context, state, label, strength))
                row["changed_predictions"] = at_strength[-1].value
            scores = at_strength + scores  # the strongest change leads
            rows.append(table_of(row | {"n": similarity.sampling.n}))
        by_sample = own[-1].nanmean(0)
        warnings = []
        if lost := int(torch.cat(own).isnan().any(0).sum()):
            warnings.append(
                f"Left out {count_of(lost, 'sample')} whose explanation is zero or constant, before and after a change."
            )
        if unchanged:
            warnings.append(unchanged)
        if perturbation._cause == "input":
            warnings += input_changes.unit_warnings(context.model.sample(2), perturbation.kind)
        chart = Curves(
            x="strength",
            y="similarity",
            x_axis=f"strength of the {perturbation.kind.replace('_', ' ')}",
            y_axis="similarity",
            baseline_name="different samples",
        )
        return Outcome(
            title="Robustness",
            scores=scores,
            formulas=[Formula(scores[0], lambda weights: weighted_means(weights, by_sample), by_sample.isfinite())],
            table=pd.concat(rows, ignore_index=True).reindex(columns=_COLUMNS),
            charts=[chart],
            warnings=warnings,
            conventions=self._conventions(is_matched=is_matched),
        )

    def _by_draw(self, state: State, name: str) -> Tensor:
        return torch.stack([state.tensors[f"{name} {draw}"] for draw in range(self._change._draws)])

    def _score_name(self, score: str, strength: float | None) -> str:
        if len(self._change._strengths) > 1:
            return f"{score}/{strength:g}"
        return score

    def _similarity_scores(self, context: Context, state: State, label: str, strength: float | None) -> list[Score]:
        cause = self._change.kind.replace("_", " ")
        if strength is not None:
            cause += f" of {strength:g}"
        empty = "zero" if self.measure == "cosine" else "constant"
        bounds = (0 if self.measure == "top_k" else -1, 1)
        own = self._by_draw(state, f"own {label}")
        totals = self._by_draw(state, f"totals {label}")
        by_sample = own.nanmean(0)
        sampling = context.resamples.among(by_sample.isfinite())
        mean = Score(
            self._score_name("similarity", strength),
            context.resamples.means(by_sample),
            sampling,
            chance=chance_of_pairs(own, totals, state.tensors[f"witnesses {label}"], sampling.units, bounds),
            bounds=(1, 1) if strength == 0 else bounds,
            better="higher",
            meaning=f"How alike a sample's explanation is before and after the change ({cause}); "
            "chance is one sample's before and another's after.",
            undefined=f"Every explanation is {empty}, before and after the change.",
        )
        worst = Score(
            self._score_name("worst", strength),
            own.flatten().sort().values[0],  # NaN is sorted last
            Sampling(units=0, n=mean.sampling.n),
            chance=mean.baseline.level,
            better="higher",
            meaning="The lowest similarity of any sample.",
            undefined=mean.undefined,
            no_interval="A minimum has no interval: more samples can only lower it.",
        )
        return [mean, worst]

    def _prediction_score(self, context: Context, state: State, label: str, strength: float | None) -> Score:
        predictions = state["predictions"]
        counts = Counter(map(bytes, predictions)).values()
        two_samples_agree = ratio(sum(math.perm(count, 2) for count in counts), math.perm(len(predictions), 2))
        prediction = "the predicted class" if context.task.has_one_class else "any predicted label"
        return Score(
            self._score_name("changed_predictions", strength),
            context.resamples.means(exact(self._by_draw(state, f"changed {label}")).mean(0)),
            context.resamples.among(),
            chance=Chance(level=1 - float(two_samples_agree), is_tested=False),
            bounds=(0, 1),
            widening=Widening(share=True),
            better="neither",
            meaning=f"How often the change also changes {prediction}, when a different explanation is to be expected.",
        )

    def _unchanged(self, own: Tensor) -> str:
        """A sentence if even the strongest change, whose similarities are `own`, moved nothing."""
        rounding = max(1e-12, 4 * torch.finfo(own.dtype).eps)
        if (own > 1 - rounding).all() and self._change._strengths[-1] != 0 and self.measure == "cosine":
            return f"No explanation changed at all. Check that {self._change.kind} can reach it."
        return ""

    def _conventions(self, *, is_matched: bool) -> dict[str, Any]:
        conventions: dict[str, Any] = {
            "explanation": plain(self.explanation),
            "measure": self.measure,
            "cause": self._change._cause,
            "perturbation": self._change.kind,
            "draws": self._change._draws,
            "baseline": "one sample's explanation before, another's after",
        }
        if self.measure == "top_k":
            conventions["k"] = self.k
        if is_matched:
            conventions["matching"] = "Hungarian, on the scores' correlation in other samples"
        return conventions
