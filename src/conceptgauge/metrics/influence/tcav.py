"""Testing with concept activation vectors (Kim et al. 2018)."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import pandas as pd
from pydantic import Field, PositiveFloat

from conceptgauge.arrays import Array, defined_mean
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder, Examples
from conceptgauge.concepts.importance import directional_derivatives
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, Rows, Spooled, State
from conceptgauge.errors import InputError
from conceptgauge.metrics.base import MOST_NAMED_RESULTS, Metric
from conceptgauge.metrics.influence.classifiers import fit_dual, mean_difference
from conceptgauge.metrics.influence.tcav_products import ExampleSpace, gradient_is_constant
from conceptgauge.metrics.influence.tcav_scores import (
    Finding,
    RepeatedVectors,
    Test,
    default_test,
    mean_vector_finding,
    positive_share,
    repeated_draws,
    t_test,
)
from conceptgauge.models.layout import Features
from conceptgauge.models.trace import Gradient, Needs
from conceptgauge.options import ONE_OR_MORE
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import holm, seed_for, share_interval

_ORIGINAL_RUNS = 500
_CONSTANT = "The gradient is the same for all inputs, so each vector can only score 0 or 1. Try an earlier layer."
_DEPENDENT_RUNS = "All runs share one concept set, so this t-test calls meaningless concepts significant far too often."
_NO_TEST = "These concepts have no examples to test against a pool, so there is no p-value."


class TCAV(Metric):
    """The share of a class's inputs whose logit rises along a concept's vector, with a calibrated test."""

    name: ClassVar[str] = "tcav"
    dimension: ClassVar[int] = 4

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
        return self.runs or (None if (self.vector, self.test) == ("mean", "welch") else _ORIGINAL_RUNS)

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        run.network.require_classes(self.name, at_least=1 if self.output == "logit" else 2)
        if run.data.has("labels"):
            run.require_labels(self.name, run.data)
        if not run.data.is_dataset or not run.data.has("labels"):
            self._inputs_by_target(run)
        if self._runs and concept_set.concepts.kind != "cavs":
            raise InputError(
                f"{self.name}: vector, runs and test need examples, and {concept_set} is not of the kind 'cavs'."
            )
        encoder = concept_set.known(run)
        if encoder and encoder.coder.directions is None and encoder.coder.decoder is None:
            raise InputError(f"{self.name} needs vectors or a decoder, and {concept_set} has neither.")

    def _targets(self, run: Run) -> list[int] | None:
        given: Any = self.target
        return None if given is None else list(dict.fromkeys(run.class_index(target) for target in given))

    def _inputs_by_target(self, run: Run) -> dict[int, Array]:
        targets = self._targets(run)
        if not run.data.has("labels"):
            if not targets:
                raise InputError(f"{self.name} needs a `target` class, because the data has no labels.")
            return dict.fromkeys(targets, np.arange(len(run.data)))
        labels = run.data.labels
        run.check_labels(labels)
        inputs = {
            target: np.flatnonzero(labels == target) for target in targets or np.unique(labels[labels >= 0]).tolist()
        }
        if absent := [run.class_name(target) for target, samples in inputs.items() if not len(samples)]:
            raise InputError(f"{self.name}: the data has no sample of the target class {absent[0]!r}.")
        return inputs

    def _measure_all(self, run: Run, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        outcomes = yield from super()._measure_all(run, sets)
        ends = np.cumsum([len(outcome.table) for outcome in outcomes.values()])
        adjusted = np.split(
            holm(np.concatenate([outcome.table["p_value"] for outcome in outcomes.values()])), ends[:-1]
        )
        for (name, outcome), values in zip(outcomes.items(), adjusted, strict=True):
            significant = pd.Series(values < self.alpha, dtype="boolean").mask(np.isnan(values))
            outcomes[name] = replace(outcome, table=outcome.table.assign(p_holm=values, significant=significant))
        return outcomes

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        labelled, targets, examples = run.data.has("labels"), self._targets(run), encoder.examples
        # With labels, one backward pass serves every target: each input takes its own class.
        wanted: Sequence[Any] = ["given"] if labelled else targets or ()
        gradients = {str(target): Gradient(encoder.site, target, self.output) for target in wanted}

        def update(batch: Batch) -> dict[str, Contribution]:
            found: dict[str, Contribution] = {"samples": Rows(batch.samples)}
            keep = np.isin(batch.labels, targets) if labelled and targets else None
            for key, gradient in gradients.items():
                slopes = batch.trace.gradient(gradient)
                if examples is None:
                    found[key] = Rows(directional_derivatives(encoder, batch.trace.features(encoder.site), slopes))
                else:
                    found[key] = Spooled(slopes if examples.flattened else Features(slopes.total()[:, None]), keep)
            return found

        only = None if run.data.is_dataset else np.concatenate(list(self._inputs_by_target(run).values()))
        needs = Needs((encoder.site,) if examples is None else (), gradients=tuple(gradients.values()))
        state = yield Pass(run.data, update, needs, only=only)
        warnings: list[str] = []
        findings = (
            self._of_directions(run, state, warnings)
            if examples is None
            else self._of_examples(run, examples, state, warnings)
        )
        return self._summary(run, encoder, list(findings), warnings)

    def _of_directions(self, run: Run, state: State, warnings: list[str]) -> Iterator[tuple[int, int, Finding]]:
        warnings.append(_NO_TEST)
        for target, samples in self._inputs_by_target(run).items():
            derivatives = state.get(str(target), state.get("given"))[np.searchsorted(state["samples"], samples)]
            if len(samples) > 1 and 0 < np.abs(derivatives).max() * 1e-5 >= np.ptp(derivatives, axis=0).max():
                warnings.append(_CONSTANT)
            weights = run.bootstrap.weights[:, samples]
            for concept, own in enumerate(derivatives.T):
                # A random direction is as likely as its opposite, so it scores half of the inputs that respond at all.
                yield target, concept, Finding(positive_share(own[None], weights), float(derivatives.any(1).mean() / 2))

    def _of_examples(
        self, run: Run, examples: Examples, state: State, warnings: list[str]
    ) -> Iterator[tuple[int, int, Finding]]:
        space = ExampleSpace(examples, run.network.device)
        sides = list(zip(examples.positives, examples.negatives, strict=True))
        repeated = [self._repeated_vectors(run, space.gram(), *each) for each in sides] if self._runs else []
        warnings.extend([_DEPENDENT_RUNS] * (self.test != "welch"))
        for target, samples in self._inputs_by_target(run).items():
            gradients = state.get(str(target), state.get("given"))
            warnings.extend([_CONSTANT] * gradient_is_constant(gradients, samples))
            products, weights = space.products(gradients, samples), run.bootstrap.weights[:, samples]
            for concept, (own, pool) in enumerate(sides):
                if not repeated:
                    yield target, concept, mean_vector_finding(products, own, pool, weights, seed_for(run.seed, "tcav"))
                    continue
                vectors, random_vectors = repeated[concept]
                derivatives, test = vectors.derivatives(products), default_test(products, own, pool)
                if self.test != "welch":
                    random_scores = (random_vectors.derivatives(products) > 0).mean(1) if random_vectors else None
                    test["statistic"], test["p_value"] = t_test((derivatives > 0).mean(1), random_scores)
                # The sets are equally large, so permuting membership makes a vector as likely as its opposite.
                baseline = float((derivatives != 0).mean() / 2)
                yield (
                    target,
                    concept,
                    Finding(repeated_draws(derivatives, weights), baseline, accuracy=vectors.accuracy, **test),
                )

    def _repeated_vectors(
        self, run: Run, gram: Array, concept: Array, pool: Array
    ) -> tuple[RepeatedVectors, RepeatedVectors | None]:
        def fit(members: Array, signs: Array) -> tuple[Array, Array]:
            if self.vector == "mean":
                return mean_difference(gram, members, signs)
            return fit_dual(gram, members, signs, self.vector, self.regularization)

        assert self._runs is not None
        paired = self.test == "two_sample"
        size = min(len(concept), max(len(pool) // 2, 1) if paired else len(pool))
        vectors = RepeatedVectors.fit(gram, concept, pool, size, self._runs, fit, run.random("random sets"))
        against = paired and len(pool) >= 2
        return vectors, RepeatedVectors.fit(
            gram, None, pool, size, self._runs, fit, run.random("random pairs")
        ) if against else None

    def _summary(
        self, run: Run, encoder: Encoder, findings: list[tuple[int, int, Finding]], warnings: list[str]
    ) -> Outcome:
        inputs = self._inputs_by_target(run)
        among = {target: np.isin(np.arange(len(run.data)), samples) for target, samples in inputs.items()}
        units = {target: run.bootstrap.units_in(chosen) for target, chosen in among.items()}
        draws = np.stack([finding.draws for _, _, finding in findings], axis=1)
        low, high = share_interval(draws, [units[target] for target, _, _ in findings])
        # The score saturates as a vector turns, which plain percentiles follow and a standard error does not.
        below, above = np.quantile(draws[1:], [0.025, 0.975], axis=0)
        low, high = np.where(below < low, below, low), np.where(above > high, above, high)
        table = pd.DataFrame(
            {
                "concept": [encoder.names[c] for _, c, _ in findings],
                "target": [run.class_name(t) for t, _, _ in findings],
            }
        )
        table = table.assign(score=draws[0], low=low, high=high)
        for column in ("baseline", "statistic", "p_value", "effect_size", "accuracy"):
            table[column] = [getattr(finding, column) for _, _, finding in findings]
        table["n"] = [len(inputs[target]) for target, _, _ in findings]
        results = []
        for row in np.lexsort((-np.nan_to_num(table["statistic"]), -draws[0]))[:MOST_NAMED_RESULTS]:
            target, concept, finding = findings[row]
            name, goal = encoder.names[concept], run.class_name(target)
            result = Result.of(
                f"tcav/{name}" if len(inputs) == 1 else f"tcav/{name}/{goal}",
                replace(run.bootstrap.estimate(finding.draws, among=among[target]), low=low[row], high=high[row]),
                baseline=finding.baseline,
                better="neither",
                meaning=(
                    f"The share of inputs for which more of {name!r} would raise the "
                    f"{self.output.replace('_', '-')} of class {goal}."
                ),
                undefined="The derivative is zero for every input: the gradient or the concept's vector is zero.",
            )
            results.append(result)
        scores = draws[0].reshape(len(inputs), -1)
        conventions: dict[str, Any] = {"output": self.output, "vector": "the concept's direction, at every position"}
        if encoder.examples:
            layer = "flattened" if encoder.examples.flattened else "mean token"
            conventions |= {
                "vector": self.vector,
                "layer": layer,
                "runs": self._runs,
                "test": self.test,
                "correction": "holm",
            }
        importance = dict(zip([*inputs, None], [*scores, defined_mean(scores, axis=0)], strict=True))
        return Outcome(results=results, table=table, warnings=warnings, conventions=conventions, importance=importance)
