"""`Metric`: validated parameters, early checks, and the measurement."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

from pydantic import Field

from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Pass, Steps, as_steps
from conceptgauge.engine.scheduler import together
from conceptgauge.engine.state import Contribution, State
from conceptgauge.errors import InputError
from conceptgauge.models.trace import Needs
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.short_form import Scored, ScoredContext
from conceptgauge.scores.outcome import Outcome, corrected_together, values_alone, without_verdicts
from conceptgauge.utilities.options import ONE_OR_MORE, Options

_FOR_TRANSCODERS = (
    *("reconstruction", "loss_recovered", "duplicates", "dictionary_stability", "sparse_probing", "unit_agreement"),
    *("concept_accuracy", "leakage", "naming", "unit_iou", "net2vec", "redundancy", "locality"),
    *("part_distance", "part_consistency", "part_purity", "part_stability"),
)
"""These know what a transcoder predicts, or read the codes alone, as does every metric in the short form."""


class Metric(Options):
    """The base of all metrics. A metric sets `name` and `dimension`, and declares its parameters as fields.

    In the short form, it defines `update` and `compute`, for one pass over the concept scores. In the full form it
    defines `measure_set`, which may yield any number of passes, and perhaps `check_set`.

    Examples:
        >>> class MeanScore(cg.Metric):
        ...     name, dimension = "mean_score", 3
        ...     def update(self, batch):
        ...         return {"means": cg.Rows(batch.scores.mean(1))}
        ...     def compute(self, state, context):
        ...         estimate = context.bootstrap.mean(state["means"])
        ...         result = cg.Result.of("mean", estimate, baseline=0, better="neither", meaning="The mean score.")
        ...         return cg.Outcome(results=[result], table=pd.DataFrame())
        >>> cg.testing.toy_case().evaluate(MeanScore())["mean_score"]["mean"].n
        24
    """

    name: ClassVar[str]
    dimension: ClassVar[int]
    annotations: ClassVar[tuple[str, ...]] = ()
    """What the data must have: any of labels, concepts, landmarks, masks and boxes."""
    needs_outputs: ClassVar[bool] = False
    """Whether it reads the model's outputs."""
    needs_model: ClassVar[bool] = False
    """Whether it takes gradients, reads the inputs or runs the model, so that saved activations are not enough."""
    supported_tasks: ClassVar[tuple[str, ...] | None] = None
    """The tasks under which it makes sense. Default: all."""
    ranks_concepts: ClassVar[bool] = False
    """Whether its outcomes have an `importance`, which deletion and insertion can test."""
    if TYPE_CHECKING:  # Read-only to a type checker, so that a subclass may give either a dict or a property.

        @property
        def depends_on(self) -> Mapping[str, str] | None: ...

    else:
        depends_on: ClassVar[Mapping[str, str] | None] = None
        """The changes that move it by its definition, each with one sentence that says why; a property if its options
        matter. The changes are logit_shift, concept_scale, concept_sign, concept_order, layer_shift, hidden_labels,
        unlabelled_samples, repeated_samples and joined_texts. Once this is set, even to `{}`, `check_metric` fails
        on any other dependence. Until then it warns."""

    id: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=60)] | None = None
    """Names the results and their table. Default: the metric's name. A metric that is used twice needs one."""
    concepts: Annotated[Sequence[str], ONE_OR_MORE, Field(min_length=1)] | None = None
    """The concept sets to run on. Default: all."""

    @property
    def result_id(self) -> str:
        """The name of its results: its `id`, or else its `name`."""
        return self.id or self.name

    @property
    def needs_concepts(self) -> bool:
        """Whether it runs on concept sets. A metric that does not defines `measure_run`."""
        return True

    @property
    def uses_fit_data(self) -> bool:
        """Whether it fits or chooses something on fit_data. If so, results warn where that holds evaluated samples."""
        return False

    def update(self, batch: Scored) -> Mapping[str, Contribution]:
        """In the short form: what to keep of one batch, as `Rows` and `Sum`s by name."""
        raise InputError(f"{type(self).__name__} needs an update(self, batch) or measure_set method.")

    def compute(self, state: State, context: ScoredContext) -> Outcome:
        """In the short form: the results, from what `update` kept of all batches."""
        raise InputError(f"{type(self).__name__} needs a compute(self, state, context) method.")

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        """Before any pass: raise an `InputError` if the run cannot be measured."""

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        """Before any pass: raise an `InputError` if this concept set cannot be measured."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome] | Outcome:
        """Yield passes, and return the outcome for one concept set. Default: `update` and `compute`."""
        needs = Needs([encoder.layer], outputs=self.needs_outputs)
        state = yield Pass(context.data, lambda batch: self.update(Scored(batch, encoder, context.task)), needs)
        return self.compute(state, ScoredContext(context, encoder))

    def measure_run(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """Yield passes, and return the outcomes by concept set, or one under "". Default: each set on its own."""

        def measure(concept_set: ConceptSet) -> Steps[Outcome]:
            encoder = yield from concept_set.fitted()
            return (yield from self._measured(context, encoder))

        outcomes = yield from together(map(measure, sets))
        return corrected_together({own.name: outcome for own, outcome in zip(sets, outcomes, strict=True)})

    def check_needs(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        """Run all its checks. A metric that builds on this one calls this, and then `outcome_of`."""
        task = context.task
        transcoders = [own for own in sets if own.known is not None and own.known.target is not None]
        if transcoders and not self._takes_transcoders:
            raise InputError(
                f"{self.name} needs concepts that lie in the layer that they read, and {transcoders[0]} is a "
                "transcoder, which predicts another. List the other sets in its `concepts`."
            )
        if self.needs_model:
            context.require.model(self.name)
        for annotation in self.annotations:
            context.require.annotation(self.name, annotation)
        if self.needs_outputs:
            task.require(self.name)
        if self.supported_tasks is not None and task.name not in self.supported_tasks:
            supported = " and ".join(map(repr, self.supported_tasks))
            raise InputError(f"{self.name} is not defined for the task {task.name!r}, only for {supported}.")
        self.check_run(context, sets)
        for concept_set in sets:
            self.check_set(context, concept_set)

    def outcome_of(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        """What a run of this metric on these concepts alone would give. It is measured once, whoever asks."""

        def measure() -> Steps[Outcome]:
            own = type(self)
            if own.measure_set is Metric.measure_set and own.update is Metric.update and encoder.concept_set:
                outcomes = yield from self.outcomes_of(context, [encoder.concept_set] if self.needs_concepts else [])
            else:
                outcome = yield from self._measured(context, encoder)
                outcomes = self._finished(context, {"": outcome}, {"": encoder})
            return next(iter(outcomes.values()))

        return context.work.once(("outcome", id(self), encoder), measure)

    def outcomes_of(self, context: Context, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """What a run gives for these concept sets."""
        steps: Any = self.measure_run(context, sets)
        outcomes: Any = yield from as_steps(steps)
        is_mapping = isinstance(outcomes, Mapping) and len(outcomes) > 0
        if not is_mapping or not all(isinstance(outcome, Outcome) for outcome in outcomes.values()):
            raise InputError(f"{self.name}: measure_run must return an Outcome for each concept set, or one under ''.")
        encoders = yield from together(concept_set.fitted() for concept_set in sets)
        return self._finished(context, outcomes, dict(zip([own.name for own in sets], encoders, strict=True)))

    @property
    def _takes_transcoders(self) -> bool:
        return self.name in _FOR_TRANSCODERS or type(self).update is not Metric.update

    def _measured(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        def measure() -> Steps[Outcome]:
            outcome = yield from as_steps(self.measure_set(context, encoder))
            if not isinstance(outcome, Outcome):
                raise InputError(f"{self.name} must return an Outcome; it returned {type(outcome).__name__}.")
            return outcome

        return context.work.once(("measured", id(self), encoder), measure)

    def _finished(
        self, context: Context, outcomes: Mapping[str, Outcome], encoders: Mapping[str, Encoder]
    ) -> dict[str, Outcome]:
        """Every outcome passes through here: it is corrected, states the task, and warns of what its concepts do."""
        finished = {}
        for name, outcome in corrected_together(outcomes).items():
            encoder = encoders.get(name)
            warnings = [*(encoder.warnings if encoder else ()), *outcome.warnings]
            if self.uses_fit_data or (encoder and encoder.fitted_on_fit_data):
                warnings += context.overlap_warnings()
                if not context.is_held_out:  # the convention tells a comparison to give no verdict either
                    outcome = replace(without_verdicts(outcome), conventions={**outcome.conventions, "held_out": False})
                    warnings.append("There is no verdict, since a fit beats chance on its own samples.")
            if not context.intervals:
                outcome = values_alone(outcome)
            conventions = {"task": context.task.name, **outcome.conventions}
            finished[name] = replace(outcome, warnings=list(dict.fromkeys(warnings)), conventions=conventions)
        return finished
