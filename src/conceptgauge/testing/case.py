"""`Case`: a model, data and concepts to try a metric on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from conceptgauge.concepts.units import Units
from conceptgauge.core import Concepts, Context, Data, Encoder, Metric
from conceptgauge.engine.run_setup import Settings
from conceptgauge.job.job import Job
from conceptgauge.models.model import Model
from conceptgauge.models.tasks import TaskName
from conceptgauge.report.record import Report
from conceptgauge.testing.toys import byte_tokens, sentences, squares, toy_language_model, toy_network


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    """A model, data and one concept set to try a metric on.

    Args:
        model: A `Model` whose source is a module.
        data: The evaluated samples. A few dozen are enough.
        concepts: The concept set.
        fit_data: Separate samples to fit on.

    Examples:
        >>> model = cg.Model(torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Linear(3, 2)))
        >>> case = cg.testing.Case(model=model, data=cg.Data(torch.rand(20, 4)), concepts=cg.Units("0"))
        >>> len(case.evaluate(cg.Sobol()).results)
        3
    """

    model: Model
    data: Data
    concepts: Concepts
    fit_data: Data | None = None

    def evaluate(self, *metrics: Metric, batch_size: int = 7) -> Report:
        """The report of some metrics."""
        return self._job(metrics, batch_size).run()

    @contextmanager
    def opened(self) -> Iterator[tuple[Context, Encoder]]:
        """A block with what `measure_set` receives, to try a metric's steps one at a time."""
        with self._job((), None).open() as (_, context, sets):
            (concept_set,) = sets.values()
            yield context, context.work.finish(concept_set.fitted())

    def _job(self, metrics: Sequence[Metric], batch_size: int | None) -> Job:
        concepts = {self.concepts.layer or self.concepts.kind: self.concepts}
        settings = Settings(batch_size=batch_size, device="cpu", progress=False)
        return Job(self.model, self.data, self.fit_data, concepts, metrics, settings)


def toy_case(task: TaskName = "classification", *, concepts: Concepts | None = None) -> Case:
    """A small network on 24 pictures of red and green squares, and 24 more to fit on.

    The pictures have labels, the concepts `red`, `green` and `large`, two landmarks, two masks, and pairs that differ
    in `large`. The layers are `early` (5 x 8 x 8), `late` (6 x 4 x 4), `bottleneck` (3) and `classifier`.

    Args:
        task: `classification` (2 outputs), `binary` (1), `multilabel` (3) or `regression` (1).
        concepts: The concept set. Default: the units of `early`.

    Examples:
        >>> cg.testing.toy_case("regression").data
        Data(24 samples; labels, concepts, landmarks, masks, groups)
    """
    return Case(
        model=Model(toy_network(task=task), task=task),
        data=squares(24, seed=0, task=task),
        fit_data=squares(24, seed=1, task=task),
        concepts=concepts or Units("early"),
    )


def toy_language_case(concepts: Concepts | None = None) -> Case:
    """A tiny language model on 48 short texts, and 48 more to fit on. Its layer `early` has 5 channels."""
    return Case(
        model=Model(toy_language_model(), task="next_token", tokenizer=byte_tokens),
        data=sentences(48, seed=0),
        fit_data=sentences(48, seed=1),
        concepts=concepts or Units("early"),
    )
