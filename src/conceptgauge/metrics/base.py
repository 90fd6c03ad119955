"""`Metric`: validated parameters, and the measurement."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, ClassVar

from pydantic import Field

from conceptgauge.arrays import Array, as_array
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Contribution, State
from conceptgauge.errors import InputError
from conceptgauge.models.trace import Needs
from conceptgauge.options import ONE_OR_MORE, Options
from conceptgauge.results import Outcome

MOST_NAMED_RESULTS = 20
"""A metric with a value for each concept lists this many as results; its table has them all."""

_HOW_TO_GET = {
    "labels": "class labels: give `labels`, or use a folder with a subfolder for each class",
    "concepts": "concept labels: give `concepts`, or use a format that has them, such as cub",
    "landmarks": "landmarks: give `landmarks`, or use a format that has them, such as cub or COCO keypoints",
    "masks": "masks: give `masks`, or use a format that has them, such as coco or broden",
    "boxes": "boxes: give `boxes`, or use a format that has them, such as cub",
}


class Metric(Options):
    """The base of all metrics.

    A metric of your own subclasses it, sets `name` and `dimension`, declares its parameters as fields, and defines
    `update` and `compute`.
    """

    name: ClassVar[str]
    dimension: ClassVar[int]
    annotations: ClassVar[tuple[str, ...]] = ()
    """What the data must have: any of labels, concepts, landmarks, masks and boxes."""
    needs_outputs: ClassVar[bool] = False
    """Whether `update` reads the model's outputs."""

    id: Annotated[str, Field(pattern=r"^\w[\w.-]*$", max_length=60)] | None = None
    """Names the results and their table. Default: the metric's name. A metric that is used twice needs one."""
    concepts: Annotated[Sequence[str], ONE_OR_MORE, Field(min_length=1)] | None = None
    """The concept sets to run on. Default: all."""

    def update(self, batch: "Scored") -> Mapping[str, Contribution]:
        """What to keep of one batch, as `Rows` and `Sum`s by name."""
        raise InputError(f"{type(self).__name__} needs an update(self, batch) method.")

    def compute(self, state: State, context: "Context") -> Outcome:
        """The results, from what `update` kept of all batches."""
        raise InputError(f"{type(self).__name__} needs a compute(self, state, context) method.")

    @property
    def _id(self) -> str:
        return self.id or self.name

    @property
    def _uses_concepts(self) -> bool:
        return True

    def _check(self, run: Run, sets: Sequence[ConceptSet]) -> None:
        """Refuse, before any pass, what cannot be measured."""
        for annotation in self.annotations:
            self._require(run, annotation)
        if self.needs_outputs:
            run.network.require_classes(self.name, at_least=1)
        for concept_set in sets:
            self._check_set(run, concept_set)

    def _check_set(self, run: Run, concept_set: ConceptSet) -> None:
        return

    def _require(self, run: Run, annotation: str) -> None:
        if not run.data.has(annotation):
            raise InputError(f"{self.name} needs what the data lacks, {_HOW_TO_GET.get(annotation, annotation)}.")

    def _measure_all(self, run: Run, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome]]:
        """An outcome for each concept set, by name. Metrics that tie their sets together override this."""
        outcomes = yield from run.together(self._outcome(run, concept_set) for concept_set in sets)
        return {concept_set.name: outcome for concept_set, outcome in zip(sets, outcomes, strict=True)}

    def _outcome(self, run: Run, concept_set: ConceptSet) -> Steps[Outcome]:
        def measure() -> Steps[Outcome]:
            encoder = yield from concept_set.fitted(run)
            outcome = yield from self._measure_set(run, concept_set, encoder)
            overlap = run.overlap_warnings() if encoder.fitted_on_fit_data else []
            return replace(outcome, warnings=[*encoder.warnings, *outcome.warnings, *overlap])

        return run.once(("outcome", self._id, concept_set.name), measure)

    def _measure_set(self, run: Run, concept_set: ConceptSet, encoder: Encoder) -> Steps[Outcome]:
        return self._measure(run, encoder)

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        """Metrics that need more than one plain pass override this."""
        needs = Needs((encoder.site,), outputs=self.needs_outputs)
        state = yield Pass(run.data, lambda batch: self.update(Scored(batch, encoder)), needs)
        return self.compute(state, Context(run, encoder))


class Scored:
    """One batch as `Metric.update` sees it, in NumPy arrays that are shared and must not be changed."""

    def __init__(self, batch: Batch, encoder: Encoder) -> None:
        self._batch, self._encoder = batch, encoder
        self.samples: Array = batch.samples
        """Indices into the data."""

    @property
    def scores(self) -> Array:
        """samples x concepts."""
        return as_array(self._encoder.scores(self._batch.trace))

    @property
    def maps(self) -> Array:
        """samples x concepts x rows x columns."""
        return as_array(self._encoder.maps(self._batch.trace))

    @property
    def outputs(self) -> Array:
        """samples x classes, as logits. The metric must set `needs_outputs`."""
        return as_array(self._batch.outputs)

    @property
    def labels(self) -> Array:
        """Class indices; negative where unknown."""
        return self._batch.labels


class Context:
    """What `Metric.compute` can use besides the merged state."""

    def __init__(self, run: Run, encoder: Encoder) -> None:
        self._run = run
        self.data, self.bootstrap, self.names = run.data, run.bootstrap, encoder.names

    def random(self, *labels: object) -> Any:
        """A NumPy generator that depends only on the run's seed and the labels."""
        return self._run.random(*labels)
