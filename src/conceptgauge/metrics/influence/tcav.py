"""Testing with concept activation vectors (Kim et al. 2018)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from conceptgauge.core import (
    ONE_OR_MORE,
    Array,
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    Examples,
    Features,
    Gradient,
    InputError,
    Metric,
    Needs,
    Outcome,
    Pass,
    Result,
    Rows,
    Spool,
    Spooled,
    Steps,
    Widening,
    defined_mean,
    holm,
    interval,
)
from conceptgauge.metrics.importance import directional_derivatives
from conceptgauge.metrics.influence.classifiers import fit_dual, mean_difference
from conceptgauge.metrics.influence.formulas import positive_share
from conceptgauge.metrics.influence.tcav_inputs import TargetInputs
from conceptgauge.metrics.influence.tcav_products import ExampleSpace, gradient_is_constant
from conceptgauge.metrics.influence.tcav_scores import (
    Finding,
    RepeatedVectors,
    Test,
    default_test,
    mean_vector_finding,
    repeated_draws,
    t_test,
)
from conceptgauge.metrics.listing import MOST_NAMED_RESULTS

Findings: TypeAlias = Iterator[tuple[int, int, Finding]]
"""Each finding with its target and its concept."""

_WIDENING = Widening(share=True, saturates=True)
_ORIGINAL_RUNS = 500
_CONSTANT = "The gradient is the same for all inputs, so each vector can only score 0 or 1. Try an earlier layer."
_DEPENDENT_RUNS = "All runs share one concept set, so this t-test calls meaningless concepts significant far too often."
_NO_TEST = "These concepts have no examples to test against a pool, so there is no p-value."


class TCAV(Metric):
    """The share of a class's inputs whose logit rises along a concept's vector, with a calibrated test.

    Under `multilabel` a target's inputs are those that have its label. Under `regression` they are all the inputs,
    and the output itself is differentiated.

    Example:
        >>> report = cg.testing.toy_case(concepts=cg.CAVs("early")).evaluate(cg.TCAV(target=1))
        >>> list(report["tcav"].table.columns[1:6])
        ['concept', 'target', 'score', 'low', 'high']
    """

    name: ClassVar[str] = "tcav"
    dimension: ClassVar[int] = 4
    needs_model: ClassVar[bool] = True
    ranks_concepts: ClassVar[bool] = True

    target: Annotated[Sequence[int | str] | int | str, ONE_OR_MORE] | None = None
    """Classes, by index or name. Their labelled inputs are used, or all if there are no labels. Default: each label."""
    output: Literal["logit", "log_probability"] = "logit"
    """What is differentiated. The two can differ in sign."""
    vector: Literal["mean", "logistic", "svm"] = "mean"
    """For CAVs: the difference of means, or a classifier's weights over repeated random sets."""
    runs: Annotated[int, Field(ge=2)] | None = None
    """How many random sets. Default: 500 for classifiers and t-tests; otherwise the whole pool, once."""
    regularization: PositiveFloat = 0.01
    """For classifiers: the weight of half the squared norm against the mean loss."""
    test: Test = "welch"
    """`welch` is calibrated. `one_sample` (the paper's) and `two_sample` (its code's) are not, and warn."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The significance level, after Holm's correction over all concepts, layers and targets."""

    @property
    def _runs(self) -> int | None:
        if self.runs is None and (self.vector, self.test) != ("mean", "welch"):
            return _ORIGINAL_RUNS
        return self.runs

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.task.require(self.name, self.output)
        inputs = self._inputs(context)
        if inputs.goes_by_labels:
            context.require.labels(self.name)
        if not (inputs.goes_by_labels and context.data.is_dataset):
            inputs.by_target()

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if self._runs and not concept_set.has_examples:
            raise InputError(
                f"{self.name}: vector, runs and test need examples, and {concept_set} is not of the kind 'cavs'."
            )
        if concept_set.known is not None:
            self._require_directions(concept_set.known, str(concept_set))

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """Holm's correction is over all the concept sets."""
        outcomes = yield from super().measure_run(context, sets)
        p_values = [outcome.table["p_value"] for outcome in outcomes.values()]
        ends = np.cumsum([len(values) for values in p_values])
        adjusted = np.split(holm(np.concatenate(p_values)), ends[:-1])
        return {
            name: self._with_verdicts(outcome, p_holm)
            for (name, outcome), p_holm in zip(outcomes.items(), adjusted, strict=True)
        }

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        self._require_directions(encoder, f"the concept set at {encoder.layer}")
        inputs = self._inputs(context)
        examples = encoder.examples
        gradients = [Gradient(encoder.layer, target, self.output) for target in inputs.gradient_targets]

        def update(batch: Batch) -> dict[str, Contribution]:
            kept: dict[str, Contribution] = {"samples": Rows(batch.samples)}
            for gradient in gradients:
                if examples is None:
                    kept[str(gradient.target)] = Rows(directional_derivatives(encoder, batch, gradient))
                    continue
                slopes = batch.gradient(gradient)
                if not examples.flattened:
                    slopes = Features(slopes.total()[:, None])
                kept[str(gradient.target)] = Spooled(slopes, inputs.uses(gradient.target, batch.samples))
            return kept

        needs = Needs(gradients=gradients)
        if examples is None:
            needs |= encoder.needs
        only = None if context.data.is_dataset else np.concatenate(list(inputs.by_target().values()))
        state = yield Pass(context.data, update, needs, only=only)

        samples_of = inputs.by_target()
        kept_for = {target: state.get(str(target), state.get("given")) for target in samples_of}
        warnings: list[str] = []
        if examples is None:
            derivatives = {
                target: kept_for[target][np.searchsorted(state["samples"], samples)]
                for target, samples in samples_of.items()
            }
            findings = _of_directions(context, samples_of, derivatives, warnings)
        else:
            space = ExampleSpace(examples, encoder.layer.device)
            findings = self._of_examples(context, examples, space, samples_of, kept_for, warnings)
        return self._outcome(context, encoder, samples_of, list(findings), warnings)

    def _inputs(self, context: Context) -> TargetInputs:
        given: Any = self.target
        if given is None:
            return TargetInputs(context, None)
        return TargetInputs(context, list(dict.fromkeys(map(context.task.index, given))))

    def _require_directions(self, encoder: Encoder, title: str) -> None:
        if encoder.coder.directions is None and encoder.coder.decoder is None:
            raise InputError(f"{self.name} needs vectors or a decoder, and {title} has neither.")

    def _of_examples(
        self,
        context: Context,
        examples: Examples,
        space: ExampleSpace,
        samples_of: Mapping[int, Array],
        gradients: Mapping[int, Spool],
        warnings: list[str],
    ) -> Findings:
        sides = list(zip(examples.positives, examples.negatives, strict=True))
        repeated = []
        if self._runs:
            repeated = [self._repeated_vectors(context, space.gram(), *groups, self._runs) for groups in sides]
        if self.test != "welch":
            warnings.append(_DEPENDENT_RUNS)
        for target, samples in samples_of.items():
            if gradient_is_constant(gradients[target], samples):
                warnings.append(_CONSTANT)
            products = space.products(gradients[target], samples)
            weights = context.bootstrap.weights[:, samples]
            for concept, (positives, pool) in enumerate(sides):
                if repeated:
                    finding = self._repeated_finding(products, positives, pool, weights, *repeated[concept])
                else:
                    finding = mean_vector_finding(products, positives, pool, weights, context.random.seed_for("tcav"))
                yield target, concept, finding

    def _repeated_vectors(
        self, context: Context, gram: Array, concept: Array, pool: Array, runs: int
    ) -> tuple[RepeatedVectors, RepeatedVectors | None]:
        """The concept's vectors, and for the two-sample test those of one random set against another."""

        def fit(members: Array, signs: Array) -> tuple[Array, Array]:
            if self.vector == "mean":
                return mean_difference(gram, members, signs)
            return fit_dual(gram, members, signs, self.vector, self.regularization)

        largest_set = max(len(pool) // 2, 1) if self.test == "two_sample" else len(pool)
        size = min(len(concept), largest_set)
        vectors = RepeatedVectors.fit(gram, concept, pool, size, runs, fit, context.random("random sets"))
        if self.test != "two_sample" or len(pool) < 2:
            return vectors, None
        return vectors, RepeatedVectors.fit(gram, None, pool, size, runs, fit, context.random("random pairs"))

    def _repeated_finding(
        self,
        products: Array,
        concept: Array,
        pool: Array,
        weights: Array,
        vectors: RepeatedVectors,
        random_vectors: RepeatedVectors | None,
    ) -> Finding:
        derivatives = vectors.derivatives(products)
        test = default_test(products, concept, pool)
        if self.test != "welch":
            random_scores = (random_vectors.derivatives(products) > 0).mean(1) if random_vectors else None
            test["statistic"], test["p_value"] = t_test((derivatives > 0).mean(1), random_scores)
        # The sets are equally large, so permuting membership makes a vector as likely as its opposite.
        baseline = float((derivatives != 0).mean() / 2)
        return Finding(repeated_draws(derivatives, weights), baseline, accuracy=vectors.accuracy, **test)

    def _outcome(
        self,
        context: Context,
        encoder: Encoder,
        samples_of: Mapping[int, Array],
        findings: list[tuple[int, int, Finding]],
        warnings: list[str],
    ) -> Outcome:
        bootstrap = context.bootstrap
        table = _table(context, encoder, samples_of, findings)
        results = []
        for row in _listed_rows(table):
            target, concept, finding = findings[row]
            name = encoder.names[concept]
            target_name = context.task.names[target]
            among = np.isin(np.arange(len(context.data)), samples_of[target])
            followed = f"the {context.task.word_for(self.output)} of class {target_name}"
            if not context.task.has_probabilities:
                followed = f"output {target_name}"
            result = Result.of(
                f"tcav/{name}" if len(samples_of) == 1 else f"tcav/{name}/{target_name}",
                bootstrap.estimate(finding.draws, bounds=(0, 1), among=among, widening=_WIDENING),
                baseline=finding.baseline,
                better="neither",
                meaning=f"The share of inputs for which more of {name!r} would raise {followed}.",
                undefined="The derivative is zero for every input: the gradient or the concept's vector is zero.",
                concept=name,
            )
            results.append(result)

        scores = table["score"].to_numpy().reshape(len(samples_of), -1)
        importance: dict[int | None, Array] = dict(zip(samples_of, scores, strict=True))
        importance[None] = defined_mean(scores, axis=0)
        conventions: dict[str, Any] = {"output": self.output, "vector": "the concept's direction, at every position"}
        if encoder.examples:
            conventions |= {
                "vector": self.vector,
                "layer": "flattened" if encoder.examples.flattened else "mean token",
                "runs": self._runs,
                "test": self.test,
                "correction": "holm",
            }
        return Outcome(
            title="TCAV",
            results=results,
            table=table,
            warnings=warnings,
            conventions=conventions,
            importance=importance,
        )

    def _with_verdicts(self, outcome: Outcome, p_holm: Array) -> Outcome:
        is_tested = ~np.isnan(p_holm)
        significant = pd.Series(p_holm < self.alpha, dtype="boolean").mask(~is_tested)
        results = outcome.results
        caption = "There is no significance test."
        if is_tested.any():
            caption = "Filled: significant after Holm's correction."
        if is_tested.any() and self.test == "welch":
            caption += " The test is of the mean derivative, so it can disagree with the interval."
        chart = Dots(
            label="{concept}, class {target}" if outcome.table["target"].nunique() > 1 else "concept",
            value="score",
            axis="TCAV score",
            significant="significant" if is_tested.any() else "",
            caption=caption,
        )
        table = outcome.table.assign(p_holm=p_holm, significant=significant)
        return replace(outcome, results=results, table=table, charts=[chart])


def _of_directions(
    context: Context, samples_of: Mapping[int, Array], derivatives_of: Mapping[int, Array], warnings: list[str]
) -> Findings:
    warnings.append(_NO_TEST)
    for target, samples in samples_of.items():
        derivatives = derivatives_of[target]
        rounding = np.abs(derivatives).max() * 1e-5
        if len(samples) > 1 and rounding > 0 and np.ptp(derivatives, axis=0).max() <= rounding:
            warnings.append(_CONSTANT)
        weights = context.bootstrap.weights[:, samples]
        # A random direction is as likely as its opposite, so it scores half of the inputs that respond at all.
        baseline = float(derivatives.any(1).mean() / 2)
        for concept, of_concept in enumerate(derivatives.T):
            yield target, concept, Finding(positive_share(of_concept[None], weights), baseline)


def _table(
    context: Context, encoder: Encoder, samples_of: Mapping[int, Array], findings: list[tuple[int, int, Finding]]
) -> pd.DataFrame:
    targets, concepts, by_row = zip(*findings, strict=True)
    units_of = {target: context.bootstrap.units_in(samples) for target, samples in samples_of.items()}
    draws = np.stack([finding.draws for finding in by_row], axis=1)
    low, high = interval(draws, [units_of[target] for target in targets], bounds=(0, 1), widening=_WIDENING)
    table = pd.DataFrame(
        {
            "concept": [encoder.names[concept] for concept in concepts],
            "target": [context.task.names[target] for target in targets],
            "score": draws[0],
            "low": low,
            "high": high,
        }
    )
    for column in ("baseline", "statistic", "p_value", "effect_size", "accuracy"):
        table[column] = [getattr(finding, column) for finding in by_row]
    table["n"] = [len(samples_of[target]) for target in targets]
    return table


def _listed_rows(table: pd.DataFrame) -> list[int]:
    """The rows that are also results: the highest scores, and among equal ones the highest statistics."""
    order = np.lexsort((-np.nan_to_num(table["statistic"]), -table["score"].to_numpy()))
    return list(order[:MOST_NAMED_RESULTS].tolist())
