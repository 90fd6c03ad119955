"""TCAV's options, the inputs of each target, and its passes."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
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
    exact,
    together,
)
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Spooled
from conceptgauge.metrics.influence.active import strongest_latents
from conceptgauge.metrics.influence.tcav.examples import ExampleVectors, Test
from conceptgauge.metrics.influence.tcav.score import Influence, positive_share, tcav_outcome
from conceptgauge.metrics.influence.tcav.significance import DirectionTest, RankTest
from conceptgauge.metrics.shared.directions import direction_rows
from conceptgauge.metrics.shared.importance import directional_derivatives
from conceptgauge.protocol.chance.directions import random_directions, shuffled_label_directions
from conceptgauge.protocol.chance.spread import sample_deviations
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ONE_OR_MORE
from conceptgauge.utilities.tensors import blocks

_ORIGINAL_RUNS = 500
_RANDOM_DIRECTIONS = 20  # of each kind
_ROUNDING = 1e-5
_FEW_BYTES = 2**20  # the first few gradients nearly always show that they differ
_CONSTANT = "The gradient is the same for all inputs, so each vector can only score 0 or 1. Try an earlier layer."
_DEPENDENT_RUNS = "All runs share one concept set, so this t-test calls meaningless concepts significant far too often."
_NO_TEST = "These concepts have neither examples nor vectors to test, so there is no p-value and no verdict."
_NOT_CHECKED = "The examples have no class labels, so whether they differ from the pool in class was not checked."


class TCAV(Metric):
    """The share of a class's inputs whose logit rises along a concept's vector, with a calibrated test.

    Under `multilabel` a target's inputs are those that have its label. Under `regression` they are all the inputs,
    and the output itself is differentiated. Under `next_token` a target is a token, whose log-probability
    after each text is.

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
    """What is differentiated. The two can differ in sign. Left out under `next_token`, it is `log_probability`."""
    vector: Literal["mean", "logistic", "svm"] = "mean"
    """For CAVs: the difference of means, or a classifier's weights over repeated random sets."""
    runs: Annotated[int, Field(ge=2, le=10_000)] | None = None
    """How many random sets. Default: 500 for classifiers and t-tests; otherwise the whole pool, once."""
    regularization: PositiveFloat = 0.01
    """For classifiers: the weight of half the squared norm against the mean loss."""
    test: Test = "welch"
    """`welch` is calibrated. `one_sample` (the paper's) and `two_sample` (its code's) are not, and warn."""
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.05
    """The significance level, after Holm's correction over all concepts, layers and targets."""
    latents: Annotated[int, Field(ge=1, le=1_048_576)] = 2048
    """For a sparse dictionary: at most this many of the latents that are active in the inputs, the strongest."""

    @property
    def _runs(self) -> int | None:
        if self.runs is None and (self.vector, self.test) != ("mean", "welch"):
            return _ORIGINAL_RUNS
        return self.runs

    @property
    def depends_on(self) -> Mapping[str, str]:
        changes = {"concept_sign": "The score says whether more of a concept raises the output."}
        if self.output == "logit":
            changes["logit_shift"] = "A classifier's logit is differentiated as it is, as in the paper."
        return changes

    def _output(self, context: Context) -> Literal["logit", "log_probability"]:
        """Much of a token's logit is shared by the whole vocabulary, and so means nothing."""
        if context.task.name == "next_token" and "output" not in self.model_fields_set:
            return "log_probability"
        return self.output

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        context.task.require(self.name, self._output(context))
        self._targets(context)
        if _goes_by_labels(context):
            context.require.labels(self.name)
        if not (_goes_by_labels(context) and context.data.is_dataset):
            self._samples_of(context)

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if self._runs and not concept_set.has_examples:
            raise InputError(
                f"{self.name}: vector, runs and test need examples, and {concept_set} is not of the kind 'cavs'."
            )
        if concept_set.known is not None:
            self._require_directions(concept_set.known, str(concept_set))

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        if encoder.coder.is_sparse:
            return (yield from self._of_latents(context, encoder))
        self._require_directions(encoder, f"the concept set at {encoder.layer}")
        output = self._output(context)
        warnings: list[str] = []
        conventions: dict[str, Any] = {"output": output, "correction": "holm"}
        if encoder.examples is None:
            parts: list[Steps[Any]] = [self._gradients(context, encoder), _meaningless_directions(context, encoder)]
            state, (meaningless, test) = yield from together(parts)
            samples_of = self._samples_of(context)
            influences = _along_directions(context, state, samples_of, meaningless, test, warnings)
            conventions |= {"vector": "the concept's direction, at every position", "test": "cosine"}
            if isinstance(test, RankTest):
                conventions["test"] = "rank"
                if obstacle := self._too_many_tests(encoder.count * len(samples_of), len(meaningless)):
                    influences = (replace(own, chance=replace(own.chance, obstacle=obstacle)) for own in influences)
                    warnings.append(obstacle)
        else:
            state = yield from self._gradients(context, encoder)
            samples_of = self._samples_of(context)
            vectors = ExampleVectors(context, encoder.examples, self.test)
            influences = self._along_examples(vectors, state, samples_of, warnings)
            layer = "flattened" if encoder.examples.flattened else "mean token"
            conventions |= {"vector": self.vector, "layer": layer, "runs": self._runs, "test": self.test}
        outcome = tcav_outcome(context, encoder.names, samples_of, influences, output, self.alpha)
        return replace(outcome, warnings=[*warnings, *outcome.warnings], conventions=conventions)

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        outcomes = yield from super().measure_run(context, sets)
        encoders = yield from together(concept_set.fitted() for concept_set in sets)
        pools = {own.name: fit.meaningless for own, fit in zip(sets, encoders, strict=True) if fit.meaningless}
        tests = sum(len(outcomes[name].table) for name in pools)  # the correction is over all sets
        for name, pool in pools.items():
            if len(pools) > 1 and (warning := self._too_many_tests(tests, len(pool.vectors))):
                outcomes[name] = replace(outcomes[name], warnings=[*outcomes[name].warnings, warning])
        return outcomes

    def _too_many_tests(self, tests: int, pool: int) -> str:
        """A sentence if even the first rank in a meaningless `pool` would not survive the correction."""
        if tests < self.alpha * (1 + pool):
            return ""
        return (
            f"Among {pool:,} unrelated words, none of {tests:,} tests can pass Holm's correction. "
            f"Give fewer words or a `target`, or at least {math.ceil(tests / self.alpha):,} `unrelated` words."
        )

    def _of_latents(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        """The strongest latents are scored as directions. The others have no importance."""
        samples = np.concatenate(list(self._samples_of(context).values()))
        latents, active = yield from strongest_latents(context, encoder, samples, self.latents)
        coder = LinearCoder(direction_rows(self.name, encoder)[latents])
        names = [encoder.names[latent] for latent in latents]
        outcome = yield from self.measure_set(
            context, Encoder(layer=encoder.layer, coder=coder, count=len(names), given_names=names)
        )

        def importance_on(is_used: Array) -> dict[int | None, Array]:
            assert outcome.importance_on is not None
            importance = {}
            for target, values in outcome.importance_on(is_used).items():
                importance[target] = np.full(encoder.count, np.nan, np.float32)
                importance[target][latents] = values
            return importance

        note = f"Of {encoder.count:,} latents, {active:,} are active in the inputs, and {len(latents):,} were scored."
        importance = importance_on(np.ones(len(context.data), bool))
        return replace(outcome, importance=importance, importance_on=importance_on, warnings=[*outcome.warnings, note])

    def _gradients(self, context: Context, encoder: Encoder) -> Steps[State]:
        targets, output = self._targets(context), self._output(context)
        gradients = {Gradient(encoder.layer, target, output): [target] for target in targets}
        if _goes_by_labels(context) and context.task.has_one_class:  # one backward pass serves every target
            gradients = {Gradient(encoder.layer, "given", output): list(targets)}

        def update(batch: Batch) -> dict[str, Contribution]:
            kept: dict[str, Contribution] = {"samples": Rows(batch.samples)}
            for gradient, served in gradients.items():
                is_used = np.ones(len(batch.samples), bool)
                if _goes_by_labels(context):
                    is_used = np.asarray(context.data.in_classes(served, batch.samples).any(1))
                slopes = batch.gradient(gradient)
                if encoder.examples is None:
                    kept[f"derivatives {gradient.target}"] = Rows(directional_derivatives(encoder, batch, gradient))
                if encoder.examples is None or not encoder.examples.flattened:
                    slopes = Features(slopes.total()[:, None])
                kept[f"gradients {gradient.target}"] = Spooled(slopes, is_used)
            return kept

        needs = Needs(gradients=list(gradients))
        if encoder.examples is None:
            needs |= encoder.needs
        only = None if context.data.is_dataset else np.concatenate(list(self._samples_of(context).values()))
        state: State = yield Pass(context.data, update, needs, only=only)
        return state

    def _along_examples(
        self, vectors: ExampleVectors, state: State, samples_of: Mapping[int, Array], warnings: list[str]
    ) -> Iterator[Influence]:
        if self._runs:
            vectors.repeat(self._runs, self.vector, self.regularization)
        if self.test != "welch":
            warnings.append(_DEPENDENT_RUNS)
        for target, samples in samples_of.items():
            gradients = _kept_for(state, "gradients", target)
            if _is_constant(gradients, samples.tolist()):
                warnings.append(_CONSTANT)
            yield vectors.influence(gradients, samples.tolist())
        if vectors.is_confounded.isna().any():
            warnings.append(_NOT_CHECKED)

    def _targets(self, context: Context) -> Sequence[int]:
        given: Any = self.target
        return list(dict.fromkeys(map(context.task.index, given or ()))) or range(context.task.count)

    def _samples_of(self, context: Context) -> dict[int, Array]:
        """A target is scored on the inputs that have it as a label, or without such labels on all."""
        task = context.task
        if not _goes_by_labels(context):
            if not self.target and task.name != "regression":
                raise InputError("tcav needs a `target` class, because the data has no labels.")
            return dict.fromkeys(self._targets(context), np.arange(len(context.data)))
        labels = context.labels
        samples_of = {}
        for target in self._targets(context):
            samples = np.flatnonzero(labels == target if task.has_one_class else labels[:, target] == 1)
            if len(samples):
                samples_of[target] = samples
            elif self.target:
                raise InputError(f"tcav: the data has no sample of the target class {task.names[target]!r}.")
        if not samples_of:
            raise InputError("tcav: no sample of the data has any of the model's labels.")
        return samples_of

    def _require_directions(self, encoder: Encoder, title: str) -> None:
        if encoder.coder.directions is None and encoder.coder.decoder is None:
            raise InputError(f"{self.name} needs vectors or a decoder, and {title} has neither.")


def _goes_by_labels(context: Context) -> bool:
    return context.data.has("labels") and context.task.name not in ("regression", "next_token")


def _kept_for(state: State, name: str, target: int) -> Any:
    return state.tensors.get(f"{name} {target}", state.tensors.get(f"{name} given"))


def _is_constant(gradients: Spool, samples: list[int]) -> bool:
    first = gradients.get(samples[0]).flatten()
    rounding = _ROUNDING * first.abs().max()
    if len(samples) == 1 or rounding == 0:
        return False
    return all(block.sub_(first).abs_().max() <= rounding for _, block in gradients.blocks(samples[1:], _FEW_BYTES))


def _meaningless_directions(
    context: Context, encoder: Encoder
) -> Steps[tuple[Tensor, DirectionTest | RankTest | None]]:
    """Some of each kind; and the test against them, if the concepts have directions and the layer has several."""
    if encoder.meaningless is not None and encoder.coder.directions is not None:
        return encoder.meaningless.vectors, RankTest(encoder.coder.directions, encoder.meaningless.vectors)
    positions = Positions(context, encoder.layer, class_token=True)
    of_data = yield from shuffled_label_directions(positions, _RANDOM_DIRECTIONS, "tcav")
    uniform = random_directions(context, encoder.layer, _RANDOM_DIRECTIONS, "tcav")
    meaningless = torch.cat([uniform, of_data.to(uniform.dtype).where(of_data.any(), -uniform)])
    if encoder.coder.directions is None or encoder.layer.channels == 1:
        return meaningless, None
    return meaningless, DirectionTest(encoder.coder.directions, (yield from sample_deviations(positions)))


def _along_directions(
    context: Context,
    state: State,
    samples_of: Mapping[int, Array],
    meaningless: Tensor,
    direction_test: DirectionTest | RankTest | None,
    warnings: list[str],
) -> Iterator[Influence]:
    """A meaningless direction often scores 0 or 1, so the test is of something sharper: the inputs' mean gradient."""
    if direction_test is None:
        warnings.append(_NO_TEST)
    for target, samples in samples_of.items():
        rows = np.searchsorted(state["samples"], samples)
        derivatives = _kept_for(state, "derivatives", target)[rows]
        rounding = _ROUNDING * derivatives.abs().max()
        if len(samples) > 1 and rounding > 0 and (derivatives.amax(0) - derivatives.amin(0)).max() <= rounding:
            warnings.append(_CONSTANT)
        weights = context.resamples.weights[:, samples]
        concepts = blocks(derivatives.shape[1], len(samples), context.device)
        draws = torch.cat([positive_share(derivatives.T[block, None], weights) for block in concepts], dim=1)

        gradients = torch.cat(
            [block.clone() for _, block in _kept_for(state, "gradients", target).blocks(samples.tolist())]
        )
        of_random = gradients @ meaningless.T
        # A random direction is as likely as its opposite, so it scores half of the inputs that respond at all.
        chance = Chance.from_draws(exact(of_random > 0).mean(0), level=exact(of_random.any(1)).mean() / 2)
        cosines, test = draws[0] * torch.nan, (np.full(draws.shape[1], np.nan),) * 2
        if direction_test is not None:
            cosines, test = direction_test(exact(gradients).sum(0))
        chance = replace(chance, test=test, is_tested=direction_test is not None)
        yield Influence(draws, derivatives > 0, chance, test, cosines)
