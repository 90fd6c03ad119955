"""Testing with concept activation vectors (Kim et al. 2018)."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, TypeAlias

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from conceptgauge.core import (
    Batch,
    ConceptSet,
    Context,
    Contribution,
    Encoder,
    Features,
    Gradient,
    InputError,
    LinearCoder,
    Metric,
    Needs,
    Outcome,
    Pass,
    Rows,
    State,
    Steps,
)
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Spooled
from conceptgauge.metrics.influence.active import among_all, strongest_latents
from conceptgauge.metrics.influence.classifiers import fit_dual, mean_difference
from conceptgauge.metrics.influence.tcav_classes import NOT_CHECKED, class_checks
from conceptgauge.metrics.influence.tcav_directions import DirectionScores
from conceptgauge.metrics.influence.tcav_inputs import TargetInputs
from conceptgauge.metrics.influence.tcav_outcome import tcav_outcome
from conceptgauge.metrics.influence.tcav_products import ExampleSpace, gradient_is_constant
from conceptgauge.metrics.influence.tcav_scores import (
    Finding,
    RepeatedVectors,
    Test,
    default_test,
    mean_vector_finding,
    permuted_chance,
    repeated_draws,
    t_test,
)
from conceptgauge.metrics.shared.directions import direction_rows
from conceptgauge.protocol.encoder import Examples
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ONE_OR_MORE

Findings: TypeAlias = Iterator[tuple[int, int, Finding]]
"""Each finding with its target and its concept."""

_ORIGINAL_RUNS = 500
_CONSTANT = "The gradient is the same for all inputs, so each vector can only score 0 or 1. Try an earlier layer."
_DEPENDENT_RUNS = "All runs share one concept set, so this t-test calls meaningless concepts significant far too often."
_NO_TEST = "These concepts have neither examples nor vectors to test, so there is no p-value and no verdict."


class TCAV(Metric):
    """The share of a class's inputs whose logit rises along a concept's vector, with a calibrated test.

    Under `multilabel` a target's inputs are those that have its label. Under `regression` they are all the inputs,
    and the output itself is differentiated. Under `next_token` a target is a token, whose logit after each text is.

    Examples:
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
    latents: PositiveInt = 2048
    """For a sparse dictionary: at most this many of the latents that are active in the inputs, the strongest."""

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

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        if not encoder.coder.is_sparse:
            return (yield from self._measure_all(context, encoder))
        samples = np.concatenate(list(self._inputs(context).by_target().values()))
        latents, active = yield from strongest_latents(context, encoder, samples, self.latents)
        rows = direction_rows(self.name, encoder)
        names = [encoder.names[latent] for latent in latents]
        chosen = Encoder(layer=encoder.layer, coder=LinearCoder(rows[latents]), count=len(latents), given_names=names)
        outcome = yield from self._measure_all(context, chosen)
        note = f"Of {encoder.count:,} latents, {active:,} are active in the inputs, and {len(latents):,} were scored."
        return replace(among_all(outcome, latents, encoder.count), warnings=[*outcome.warnings, note])

    def _measure_all(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        self._require_directions(encoder, f"the concept set at {encoder.layer}")
        inputs = self._inputs(context)
        examples = encoder.examples
        directions = DirectionScores(context, encoder, inputs)
        gradients = [Gradient(encoder.layer, target, self.output) for target in inputs.gradient_targets]

        def update(batch: Batch) -> dict[str, Contribution]:
            kept: dict[str, Contribution] = {"samples": Rows(batch.samples)}
            for gradient in gradients:
                if examples is None:
                    kept |= directions.keep(batch, gradient)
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
        warnings: list[str] = []
        if examples is None:
            findings = _of_directions(directions, state, samples_of, warnings)
        else:
            space = ExampleSpace(examples, encoder.layer.device)
            spools = {target: state.get(str(target), state.get("given")) for target in samples_of}
            findings = self._of_examples(context, examples, space, samples_of, spools, warnings)
        outcome = tcav_outcome(context, encoder, samples_of, findings, context.task.word_for(self.output), self.alpha)
        return replace(outcome, warnings=[*warnings, *outcome.warnings], conventions=self._conventions(encoder))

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
        seed = context.random.seed_for("tcav")
        repeated = []
        if self._runs:
            repeated = [self._repeated_vectors(context, space.gram(), *groups, self._runs) for groups in sides]
        if self.test != "welch":
            warnings.append(_DEPENDENT_RUNS)
        checks = class_checks(examples)
        for target, samples in samples_of.items():
            if gradient_is_constant(gradients[target], samples):
                warnings.append(_CONSTANT)
            products = space.products(gradients[target], samples)
            weights = context.bootstrap.weights[:, samples]
            projections = products.mean(0, dtype=np.float64)
            for concept, (positives, pool) in enumerate(sides):
                if repeated:
                    finding = self._repeated_finding(products, positives, pool, weights, seed, *repeated[concept])
                else:
                    finding = mean_vector_finding(products, positives, pool, weights, seed)
                yield target, concept, replace(finding, within_class=checks[concept].test(projections))
        if any(check.is_confounded is None for check in checks):
            warnings.append(NOT_CHECKED)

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
        seed: int,
        vectors: RepeatedVectors,
        random_vectors: RepeatedVectors | None,
    ) -> Finding:
        derivatives = vectors.derivatives(products)
        test = default_test(products, concept, pool)
        # The sets are equally large, so permuting membership makes a vector as likely as its opposite.
        chance = replace(permuted_chance(products, concept, pool, seed), level=float((derivatives != 0).mean() / 2))
        chance = chance.tested_by(test["statistic"], test["p_value"])
        if self.test != "welch":
            random_scores = (random_vectors.derivatives(products) > 0).mean(1) if random_vectors else None
            test["statistic"], test["p_value"] = t_test((derivatives > 0).mean(1), random_scores)
        rises = (derivatives > 0).mean(0)
        return Finding(repeated_draws(derivatives, weights), rises, chance, accuracy=vectors.accuracy, **test)

    def _conventions(self, encoder: Encoder) -> dict[str, Any]:
        conventions: dict[str, Any] = {"output": self.output, "correction": "holm"}
        if encoder.examples is None:
            return conventions | {"vector": "the concept's direction, at every position", "test": "cosine"}
        return conventions | {
            "vector": self.vector,
            "layer": "flattened" if encoder.examples.flattened else "mean token",
            "runs": self._runs,
            "test": self.test,
        }


def _of_directions(
    scores: DirectionScores, state: State, samples_of: Mapping[int, Array], warnings: list[str]
) -> Findings:
    if scores.encoder.coder.directions is None:
        warnings.append(_NO_TEST)
    for target, samples in samples_of.items():
        derivatives = scores.derivatives(state, target, samples)
        rounding = np.abs(derivatives).max() * 1e-5
        if len(samples) > 1 and rounding > 0 and np.ptp(derivatives, axis=0).max() <= rounding:
            warnings.append(_CONSTANT)
        for concept, finding in enumerate(scores.findings(state, target, samples)):
            yield target, concept, finding
