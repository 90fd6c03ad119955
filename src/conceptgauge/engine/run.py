"""`Run`: what a metric or a concept set works with."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import ExitStack, closing
from typing import Any, Self, TypeVar

import numpy as np
import torch
from torch import nn

from conceptgauge import stats
from conceptgauge.arrays import Array
from conceptgauge.data.dataset import Data
from conceptgauge.engine.cache import CachedNetwork
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.scheduler import Scheduler
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import State
from conceptgauge.engine.sweep import Sweeper
from conceptgauge.errors import InputError, count_of, suggestion
from conceptgauge.files.cache import CacheFolder
from conceptgauge.models.borrowing import borrowed
from conceptgauge.models.feeding import Feeder
from conceptgauge.models.heads import Head
from conceptgauge.models.network import Network
from conceptgauge.models.sites import Site

T = TypeVar("T")


class Run:
    """One model on one data set."""

    def __init__(
        self,
        network: Network,
        data: Data,
        fit_data: Data | None,
        *,
        seed: int,
        batch_size: int,
        cache: CacheFolder | None,
        progress: Progress,
        resources: ExitStack,
    ) -> None:
        self.network, self.data, self.fit_data = network, data, fit_data
        self.seed, self.batch_size, self.progress = seed, batch_size, progress
        self.draw = 0
        """Above 0 when concepts are fitted again, to see how much they vary."""
        self.cached = CachedNetwork(network, cache)
        self.bootstrap = stats.Bootstrap(len(data), seed, groups=data.groups)
        self.metrics: dict[str, Any] = {}
        """The run's metrics by id, for those that build on another."""
        self._cache, self._resources = cache, resources
        self._sweeper = Sweeper(network, self.cached, batch_size, progress, self._new_spool)
        self._scheduler = Scheduler(self._sweep, lambda other: 2 if other is data else 1 if other is fit_data else 0)
        self._memory: dict[Hashable, Any] = {}
        self._sweeps: dict[Data, int] = {}

    def require_fit_data(self, user: str) -> Data:
        if self.fit_data is None:
            raise InputError(f"{user} is fitted on separate data. Give fit_data (a [fit_data] table in a config).")
        return self.fit_data

    def random(self, *labels: object) -> np.random.Generator:
        """A generator that depends only on the run's seed and the labels, such as a purpose and a sample's index."""
        return stats.generator(self.seed, self.draw, *labels)

    def torch_random(self, *labels: object) -> torch.Generator:
        return torch.Generator().manual_seed(stats.seed_for(self.seed, self.draw, *labels))

    def resampled(self, count: int, *labels: object) -> Array:
        """The indices to fit on: each one once, or a bootstrap sample when fitting again."""
        return self.random("resample", *labels).integers(count, size=count) if self.draw else np.arange(count)

    def execute(self, steps: Steps[T]) -> T:
        return self._scheduler.execute(steps)

    def together(self, parts: Iterable[Steps[T]]) -> Steps[list[T]]:
        return self._scheduler.together(parts)

    def once(self, key: Hashable, make: Callable[[], Steps[T]]) -> Steps[T]:
        return self._scheduler.once((self.draw, key), make)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._memory:
            self._memory[key] = make()
        value: T = self._memory[key]
        return value

    def head(self, site: Site) -> Head:
        return self.remembered(("head", site), lambda: Head(self.network, site))

    def refit(self, draw: int) -> Self:
        """This run with other randomness, and with resampled examples."""
        other = copy.copy(self)
        other.draw = draw
        return other

    def borrow(self, module: nn.Module) -> None:
        """Hold a module in evaluation mode on the run's device until the run ends."""
        self._resources.enter_context(borrowed(module, self.network.device))

    def on(self, module: nn.Module) -> "Run":
        """A run of another model, such as a retrained one, on the same data."""
        network = self.network
        self.borrow(module)
        feeder = Feeder(network.model, module, network.device)
        other = Network(
            network.model.model_copy(update={"heads": {}}), module, feeder, network.sample, network.precision
        )
        settings: dict[str, Any] = {"seed": self.seed, "batch_size": self.batch_size, "progress": self.progress}
        return Run(other, self.data, self.fit_data, cache=self._cache, resources=self._resources, **settings)

    @property
    def cache_problems(self) -> list[str]:
        return [self._cache.problem] if self._cache and self._cache.problem else []

    def contents(self, data: Data) -> dict[int, bytes]:
        """A digest of each input that has been through a pass."""
        return self._sweeper.contents.get(data, {})

    def fingerprint(self, data: Data) -> str:
        """A hash of the inputs that were read, as the model saw them, and of their annotations; masks only by name."""
        samples = sorted(self.contents(data))
        digest = hashlib.sha256(b"".join(self.contents(data)[sample] for sample in samples))
        if samples:
            digest.update(data.labels_at(np.array(samples)).tobytes())
        if data.has("concepts") and not data.is_dataset:
            digest.update(f"{data.concepts.concepts}".encode() + data.concepts.values.tobytes())
        for sample in samples if data.has("landmarks") and not data.is_dataset else ():
            digest.update(data.landmarks_at(sample).tobytes())
        digest.update(f"{data.mask_source and list(data.mask_source.names)}".encode())
        return digest.hexdigest()

    def overlap_warnings(self) -> list[str]:
        """For a score that should be held out. Call it after passes over both data sets."""
        fitted = set(self.contents(self.fit_data).values()) if self.fit_data is not None else set()
        shared = sum(content in fitted for content in self.contents(self.data).values())
        text = (
            f"fit_data contains {count_of(shared, 'evaluated sample')} of {len(self.data):,}, "
            "so the score is not fully held out."
        )
        return [text] if shared else []

    def class_name(self, index: int) -> str:
        """The name of one of the model's outputs."""
        return self._output_names[index]

    def class_index(self, target: int | str) -> int:
        names = self._output_names
        if isinstance(target, str) and target not in names:
            raise InputError(f"The model has no class {target!r}. {suggestion(target, names)}")
        if isinstance(target, int) and not 0 <= target < len(names):
            raise InputError(
                f"The model has {len(names)} outputs, so there is no class {target}. Classes count from 0."
            )
        return names.index(target) if isinstance(target, str) else target

    def require_labels(self, user: str, data: Data) -> None:
        """Refuse labels that cannot be compared with the model's predictions."""
        self.network.require_classes(user)
        where = "data" if data is self.data else "fit_data"
        if not data.has("labels"):
            raise InputError(f"{user} needs class labels, and the {where} has none.")
        if data.class_names and len(data.class_names) != self.network.classes:
            raise InputError(
                f"{user} compares labels with predictions, "
                f"but the {where} has {count_of(len(data.class_names), 'class')} and "
                f"the model has {self.network.classes} outputs. Give the model class_names that include the data's."
            )
        if not data.is_dataset:
            self.check_labels(data.labels)

    def check_labels(self, labels: Array) -> None:
        if labels.max() >= self.network.classes:
            raise InputError(
                f"The data has the label {labels.max()}, but the model's classes are 0 to {self.network.classes - 1}."
            )
        if labels.max() < 0:
            raise InputError("Every class label in the data is missing.")

    @property
    def _output_names(self) -> Sequence[str]:
        def names() -> Sequence[str]:
            count, of_data = self.network.classes, self.data.class_names or ()
            return self.network.class_names or (
                of_data if len(of_data) == count else [str(index) for index in range(count)]
            )

        return self.remembered("output names", names)

    def _new_spool(self) -> Spool:
        return self._resources.enter_context(closing(Spool()))

    def _sweep(self, passes: Sequence[Pass]) -> list[State]:
        data = passes[0].data
        self._sweeps[data] = count = self._sweeps.get(data, 0) + 1
        title = "Data" if data is self.data else "Fit data" if data is self.fit_data else "Examples"
        return self._sweeper.sweep(passes, title if count == 1 else f"{title}, pass {count}")
