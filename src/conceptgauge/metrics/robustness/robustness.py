"""`Robustness`: the similarity of an explanation before and after a change."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import BeforeValidator, PositiveInt

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Curves,
    InputError,
    Metric,
    Outcome,
    Pass,
    Result,
    Rows,
    State,
    Steps,
    together,
)
from conceptgauge.errors import count_of, suggestion
from conceptgauge.metrics.robustness import input_changes
from conceptgauge.metrics.robustness.chance import chance_of, keep_for_chance
from conceptgauge.metrics.robustness.changes import Change, SimpleChange
from conceptgauge.metrics.robustness.comparing import CleanExplanation
from conceptgauge.metrics.robustness.explanations import OF_CONCEPTS, OF_MODEL, Explainer
from conceptgauge.metrics.robustness.formulas import Measure, row_similarities, unit_vectors
from conceptgauge.metrics.robustness.perturbation import Kind, Perturbation
from conceptgauge.metrics.robustness.refits import find_rivals, retrained_contexts
from conceptgauge.metrics.shared.directions import MOST_MATCHED
from conceptgauge.metrics.shared.importance import require_importance
from conceptgauge.scores.bootstrap import Estimate
from conceptgauge.utilities.arrays import Array, defined_mean, ratio
from conceptgauge.utilities.options import load_object


def _as_explanation(given: Any) -> Any:
    if not isinstance(given, str) or given in OF_CONCEPTS + OF_MODEL:
        return given
    if ".py:" not in given:
        raise ValueError(f"there is no explanation {given!r}. {suggestion(given, OF_CONCEPTS + OF_MODEL)}")
    return load_object(given)


def _as_perturbation(given: Any) -> Any:
    if isinstance(given, str):
        given = {"kind": given}
    if isinstance(given, Mapping):
        return Perturbation(**given)
    return given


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
    def needs_concepts(self) -> bool:
        return self.explanation in OF_CONCEPTS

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
            unit_vectors(np.ones((1, concept_set.count)), self.measure, self.k)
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
        is_matched = [self._needs_matching(concept_set) for concept_set in sets]
        changes: list[Sequence[Change]] = []  # strengths x draws
        if perturbation.kind in ("refit", "checkpoints"):
            changes.append((yield from find_rivals(perturbation, explainer, sets, is_matched)))
        else:
            for strength in perturbation._strengths:
                changes.append(
                    [SimpleChange(perturbation, explainer, strength, draw) for draw in range(perturbation._draws)]
                )

        def update(batch: Batch) -> dict[str, Contribution]:
            return self._compare(explainer, changes, batch)

        state = yield Pass(context.data, update, explainer.needs(), inputs=perturbation.kind != "refit")
        if not sets:
            return {"": self._outcome(context, state, 0, [], is_matched=False)}
        return {
            concept_set.name: self._outcome(
                context, state, place, list(encoders[place].warnings), is_matched=is_matched[place]
            )
            for place, concept_set in enumerate(sets)
        }

    def _unit_warnings(self, context: Context) -> list[str]:
        if self._change._cause != "input":
            return []
        return input_changes.unit_warnings(context.model.sample(2), self._change.kind)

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

    def _compare(self, explainer: Explainer, changes: list[Sequence[Change]], batch: Batch) -> dict[str, Contribution]:
        """What to keep of a batch. The names end in the place of the concept set."""
        perturbation = self._change
        explanations = explainer.of_trace(batch) if explainer.encoders else explainer.of_inputs(batch.inputs, None)
        cleans = [CleanExplanation(explainer.context, batch, one, self.measure, self.k) for one in explanations]
        shape = (len(cleans), len(batch.samples), len(changes), len(changes[0]))
        similarity = np.empty(shape)
        prediction_changed = np.empty(shape)
        kept: dict[str, Contribution] = {}
        for level, strength in enumerate(perturbation._strengths):
            for draw, change in enumerate(changes[level]):
                for place, changed in enumerate(change(batch, explanations)):
                    before, after = cleans[place].vectors_of(changed, perturbation.kind, strength)
                    similarity[place, :, level, draw] = row_similarities(before, after)
                    prediction_changed[place, :, level, draw] = cleans[place].prediction_changed(changed)
                    kept |= keep_for_chance(f"{place} {level}", batch, draw, before, after)
        for place in range(len(cleans)):
            kept[f"similarity {place}"] = Rows(similarity[place])
            kept[f"changed {place}"] = Rows(prediction_changed[place])
        if cleans[0].predictions is not None:
            kept["predictions"] = Rows(cleans[0].predictions)
        return kept

    def _outcome(self, context: Context, state: State, place: int, warnings: list[str], *, is_matched: bool) -> Outcome:
        perturbation = self._change
        similarities = state[f"similarity {place}"]
        results: list[Result] = []
        rows = []
        for level, strength in enumerate(perturbation._strengths):
            bounds = (0 if self.measure == "top_k" else -1, 1)
            chance = chance_of(f"{place} {level}", state, perturbation._draws, bounds)
            mean = context.bootstrap.mean(
                defined_mean(similarities[:, level], axis=1), bounds=(1, 1) if strength == 0 else bounds
            )
            worst = Estimate(float(np.nanmin(similarities[:, level])) if mean.n else np.nan, n=mean.n)
            changed = context.bootstrap.share(state[f"changed {place}"][:, level].mean(1))
            at_strength = self._similarity_results(strength, mean, worst, chance)
            if changed.n:
                at_strength.append(self._prediction_result(context, strength, changed, state["predictions"]))
            results = at_strength + results  # the strongest change leads
            row = {
                "strength": np.nan if strength is None else strength,
                "similarity": mean.value,
                "low": mean.low,
                "high": mean.high,
                "baseline": chance.level,
                "baseline_low": max(chance.low, bounds[0]),
                "baseline_high": min(chance.high, bounds[1]),
                "worst": worst.value,
                "changed_predictions": changed.value,
                "n": mean.n,
            }
            rows.append(row)

        if lost := int(np.isnan(similarities).any((1, 2)).sum()):
            warnings.append(
                f"For {count_of(lost, 'sample')} an explanation is zero or constant; those comparisons are left out."
            )
        is_unchanged = (np.abs(similarities[:, -1] - 1) < 1e-12).all()
        if is_unchanged and perturbation._strengths[-1] != 0 and self.measure == "cosine":
            warnings.append(f"No explanation changed at all. Check that {perturbation.kind} can reach it.")
        chart = Curves(
            x="strength",
            y="similarity",
            x_axis=f"strength of the {perturbation.kind.replace('_', ' ')}",
            y_axis="similarity",
            baseline_name="different samples",
        )
        return Outcome(
            title="Robustness",
            results=results,
            table=pd.DataFrame(rows),
            charts=[chart],
            warnings=warnings + self._unit_warnings(context),
            conventions=self._conventions(is_matched=is_matched),
        )

    def _score_name(self, score: str, strength: float | None) -> str:
        if len(self._change._strengths) > 1:
            return f"{score}/{strength:g}"
        return score

    def _similarity_results(
        self, strength: float | None, mean: Estimate, worst: Estimate, chance: Chance
    ) -> list[Result]:
        cause = self._change.kind.replace("_", " ")
        if strength is not None:
            cause += f" of {strength:g}"
        empty = "zero" if self.measure == "cosine" else "constant"
        undefined = f"Every explanation is {empty}, before or after the change."
        return [
            Result.of(
                self._score_name("similarity", strength),
                mean,
                baseline=chance,
                better="higher",
                meaning=f"How alike a sample's explanation is before and after the change ({cause}); "
                "chance is one sample's before and another's after.",
                undefined=undefined,
            ),
            Result.of(
                self._score_name("worst", strength),
                worst,
                baseline=chance.level,
                better="higher",
                meaning="The lowest similarity of any sample.",
                undefined=undefined,
                no_interval="A minimum has no interval: more samples can only lower it.",
            ),
        ]

    def _prediction_result(
        self, context: Context, strength: float | None, changed: Estimate, predictions: Array
    ) -> Result:
        counts = np.unique(predictions, axis=0, return_counts=True)[1]
        two_samples_agree = ratio((counts * (counts - 1)).sum(), len(predictions) * (len(predictions) - 1))
        prediction = "the predicted class" if context.task.has_one_class else "any predicted label"
        return Result.of(
            self._score_name("changed_predictions", strength),
            changed,
            baseline=Chance(level=1 - float(two_samples_agree), is_tested=False),
            better="neither",
            meaning=f"How often the change also changes {prediction}, when a different explanation is to be expected.",
        )

    def _conventions(self, *, is_matched: bool) -> dict[str, Any]:
        explanation: Any = self.explanation
        if not isinstance(explanation, str):
            explanation = getattr(explanation, "__qualname__", type(explanation).__qualname__)
        conventions: dict[str, Any] = {
            "explanation": explanation,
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
