"""`Context`: all that a metric or a concept kind sees of a run."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from torch import nn

from conceptgauge.data.batches import trial_samples
from conceptgauge.data.dataset import Data
from conceptgauge.engine import copies
from conceptgauge.engine.embedder import Embedder
from conceptgauge.engine.live_model import LiveModel
from conceptgauge.engine.passes import Batch, Pass
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.randomness import Randomness
from conceptgauge.engine.requirements import Requirements
from conceptgauge.engine.resamples import Resamples
from conceptgauge.engine.scheduler import Scheduler
from conceptgauge.engine.sources import LiveSource, Source
from conceptgauge.engine.state import State
from conceptgauge.engine.sweep import Sweeper
from conceptgauge.engine.work import Work
from conceptgauge.errors import count_of
from conceptgauge.models.layout import Layer
from conceptgauge.models.model_inputs import Feeder
from conceptgauge.models.network import Network
from conceptgauge.models.sites import AxisOrder, Site
from conceptgauge.models.tasks import Task
from conceptgauge.models.trace import Needs
from conceptgauge.models.trial import TRIAL_SAMPLES
from conceptgauge.models.weights import load_weights
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.utilities.arrays import Array


@dataclass(frozen=True, eq=False)
class Setup:
    """What a run is made of. Only the engine and its callers see this."""

    source: Source
    task: Task
    data: Data
    fit_data: Data | None
    seed: int
    batch_size: int
    workers: int
    progress: Progress
    resources: ExitStack
    notes: list[str]
    """What the report should say about how the run was carried out."""
    head_rows: int | None = None
    """The user's own batch size, which also holds for the rest of the model after a layer."""
    intervals: bool = True
    embedders: dict[Any, Embedder] = field(default_factory=dict)
    """The run's image-text models, which a run of a retrained model shares."""


class Context:
    """One model, or its saved activations, on one data set.

    Attributes:
        data: The evaluated data.
        fit_data: Separate samples to fit on, or None.
        task: What the outputs and labels mean.
        device: Where the activations are, and where a formula should run.
        random: Seeded random numbers.
        require: Checks that refuse with a clear message.
        work: Computations that are shared between metrics or between processes.
        has_model: False if the run has only saved activations.
        intervals: False if only the values are wanted. `resamples` then has one row, and whatever a metric makes of
            chance is dropped, so it may skip that.
        metrics: The run's metrics by id, for an option that names one.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     len(context.data), context.task.name
        (24, 'classification')
    """

    def __init__(self, setup: Setup, metrics: Mapping[str, Any] | None = None) -> None:
        source = setup.source
        self._setup = setup
        self._model = LiveModel(source, setup.head_rows) if isinstance(source, LiveSource) else None
        self._sweeper = Sweeper(source, setup.batch_size, setup.workers, setup.progress, setup.resources, setup.notes)
        self._sweeps_done: dict[Data, int] = {}
        self.data = setup.data
        self.fit_data = setup.fit_data
        self.task = setup.task
        self.device = source.device
        self.has_model = self._model is not None
        self.intervals = setup.intervals
        self.metrics: Mapping[str, Any] = metrics or {}
        self.random = Randomness(setup.seed, 0, source.device)
        self.require = Requirements(setup.data, setup.fit_data, setup.task, self._model)
        self.work = Work(Scheduler(self._sweep, self._lateness), setup.progress, setup.resources, source.device)

    @property
    def model(self) -> LiveModel:
        """The model. A metric that uses it sets `needs_model`."""
        return self.require.model("A metric")

    @property
    def bootstrap(self) -> Bootstrap:
        """The resamples of `data`, in NumPy. Use it after a pass over the data, which finds copies to draw as one."""

        def make() -> Bootstrap:
            originals = self._originals()
            if originals is not None and self._are_features():
                originals = None
            bootstrap = Bootstrap(len(self.data), self._setup.seed, groups=self.data.groups, originals=originals)
            return bootstrap.resampling(self.intervals)

        return self.work.remembered(("bootstrap", len(self.digests(self.data))), make)

    @property
    def resamples(self) -> Resamples:
        """The same on the device."""
        return self.work.remembered(("resamples", self.bootstrap), lambda: Resamples(self.bootstrap, self.device))

    @property
    def copy_warnings(self) -> list[str]:
        """A sentence if the samples that were read hold copies."""
        originals = self._originals()
        if originals is None:
            return []
        return copies.copy_warning(originals, self.data.groups, are_features=self._are_features())

    @property
    def labels(self) -> Array:
        """The data's labels, checked against the model's outputs."""

        def read() -> Array:
            labels = self.data.labels
            self.task.check_labels(labels)
            return labels

        return self.work.remembered("labels", read)

    def layer(
        self,
        layer: str,
        *,
        call: int | None = None,
        output: int | str | None = None,
        layout: AxisOrder | None = None,
        grid: tuple[int, int] | None = None,
    ) -> Layer:
        """A layer by its name. The arguments are those of `Concepts`."""
        return self._setup.source.layer(Site(layer, call, output, layout, grid))

    def embedder(self, source: Any) -> Embedder:
        """An image-text model, from `hf:NAME` or a user's object. It embeds each photo and text once in a run."""
        setup, key = self._setup, source if isinstance(source, str) else id(source)
        if key not in setup.embedders:
            cache = setup.source.cache if isinstance(setup.source, LiveSource) else None
            setup.embedders[key] = Embedder(source, self.work, self.device, cache)
        return setup.embedders[key]

    def trial(self, needs: Needs) -> Batch:
        """A batch of the data's first two samples, to try something on before the long pass."""
        source = self._setup.source
        samples = trial_samples(self.data, TRIAL_SAMPLES)
        loaded = source.load(self.data, samples)
        if isinstance(source, LiveSource):
            trace = source.network.trace(source.network.feeder.prepare(loaded), needs)
            return Batch(trace, self.data, samples, loaded)
        return Batch(source.trace(loaded, needs, None, None), self.data, samples)

    def digests(self, data: Data) -> Mapping[int, bytes]:
        """By sample: a digest of each input that has been through a pass. Equal inputs have equal ones."""
        return self._sweeper.digests.get(data, {})

    def overlap_warnings(self) -> list[str]:
        """A warning if fit_data contains evaluated samples. Call it after passes over both."""
        if self.fit_data is None:
            return []
        fitted_on = set(self.digests(self.fit_data).values())
        shared = sum(digest in fitted_on for digest in self.digests(self.data).values())
        if not shared:
            return []
        return [
            f"fit_data contains {count_of(shared, 'evaluated sample')} of {len(self.data):,}, "
            "so the score is not fully held out."
        ]

    @property
    def is_held_out(self) -> bool:
        """False if fit_data contains enough evaluated samples to sway a verdict. Ask after passes over both."""
        if self.fit_data is None or not self.overlap_warnings():
            return True
        if self.fit_data is self.data:
            return False
        evaluated, fitted_on = self.digests(self.data).values(), self.digests(self.fit_data).values()
        return not copies.overlap_matters(evaluated, fitted_on, are_features=self._are_features())

    def redrawn(self, draw: int) -> Self:
        """This run with other random numbers, and with resampled indices to fit on."""
        other = copy.copy(self)
        other.random = replace(self.random, draw=draw)
        return other

    def with_model(self, checkpoint: nn.Module | Path | str) -> "Context":
        """A run of a retrained model on the same data, from a module or from a file with its state dict."""
        own_module = self.model.module
        source = self._setup.source
        assert isinstance(source, LiveSource)
        if isinstance(checkpoint, nn.Module):
            module = checkpoint
        else:
            module = copy.deepcopy(own_module)
            load_weights(module, Path(checkpoint))
        self.work.borrow(module)
        model = source.network.model.model_copy(update={"heads": {}})
        feeder = Feeder(model, module, source.device, source.network.feeder.rules)
        network = Network(model, module, feeder, self.data, source.network.precision, like=source.task)
        return Context(replace(self._setup, source=LiveSource(network, source.cache)))

    def _originals(self) -> Array | None:
        return copies.find_originals(len(self.data), self.digests(self.data))

    def _are_features(self) -> bool:
        return copies.are_rows_of_features(self._setup.source.load(self.data, trial_samples(self.data, 1)))

    def _lateness(self, data: Data) -> int:
        if data is self.data:
            return 2
        return int(data is self.fit_data)

    def _sweep(self, passes: Sequence[Pass], keeps_going: bool) -> list[State | Exception]:
        data = passes[0].data
        title = ("Examples", "Fit data", "Data")[self._lateness(data)]
        self._sweeps_done[data] = self._sweeps_done.get(data, 0) + 1
        if self._sweeps_done[data] > 1:
            title += f", pass {self._sweeps_done[data]}"
        unread = {own for own in (self.data, self.fit_data) if own is not None and own not in self._sweeps_done}
        return self._sweeper.sweep(passes, title, sum(map(len, unread)), keeps_going=keeps_going)
