"""Setting a run up, and putting everything back afterwards."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat, PositiveInt
from torch import nn

from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, digests
from conceptgauge.engine import processes
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.run import Run
from conceptgauge.engine.sweep import load_inputs
from conceptgauge.errors import InputError
from conceptgauge.files.cache import DEFAULT_GIGABYTES, CacheFolder, default_folder
from conceptgauge.models.borrowing import borrowed, choose_device, exact_arithmetic, seeded_globals
from conceptgauge.models.feeding import Feeder
from conceptgauge.models.loading import build_module
from conceptgauge.models.model import Model
from conceptgauge.models.network import Network, Precision
from conceptgauge.options import Options
from conceptgauge.stats import seed_for

_CPU_BATCH, _ACCELERATOR_BATCH = 16, 64
_REUSED_BYTES = 31 * 2**20  # glibc maps fresh pages for any larger tensor, which slows a ResNet by a seventh


class Settings(Options):
    """How a run is carried out."""

    seed: int = 0
    """All randomness comes from this and from each sample's index."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes an accelerator if there is one."""
    batch_size: PositiveInt | None = None
    """Results do not depend on it. Default: 64 on an accelerator; on a CPU 16, or 8 for large layers."""
    precision: Precision = "full"
    """`bfloat16` or `float16` run the model under autocast, which is faster on a GPU and changes results a little."""
    cache: bool | Path | str = False
    """Keep the model's work on disk for later runs: true, false or a folder. It is on by default in a config."""
    cache_gb: PositiveFloat = DEFAULT_GIGABYTES
    """The cache's size cap, in gigabytes."""
    progress: bool = True
    """Show progress bars in a terminal or notebook."""


@contextmanager
def open_run(
    model: Model | nn.Module | str, data: Any, fit_data: Any = None, settings: Settings | None = None
) -> Iterator[Run]:
    """Borrow the model and try it on one batch. On leaving, it and the global generators are as they were."""
    settings = settings or Settings()
    model = model if isinstance(model, Model) else Model(model)
    with ExitStack() as resources:
        device_name = resources.enter_context(processes.joined(settings.device))
        with seeded_globals(seed_for(settings.seed, "model"), torch.device("cpu")), torch.inference_mode(False):
            module = build_module(model)
        device = choose_device(device_name, module)
        resources.enter_context(exact_arithmetic(device))
        resources.enter_context(seeded_globals(seed_for(settings.seed, "run"), device))
        resources.enter_context(borrowed(module, device))
        feeder = Feeder(model, module, device)
        evaluated = _framed(data, "data", feeder)
        fitted = evaluated if fit_data is data else None if fit_data is None else _framed(fit_data, "fit_data", feeder)

        def sample(count: int) -> Inputs:
            return load_inputs(evaluated, np.arange(count) % min(len(evaluated), 2))

        # Once glibc has freed a block of this size, it keeps that much for reuse from batch to batch.
        torch.empty(_REUSED_BYTES, dtype=torch.uint8)
        network = Network(model, module, feeder, sample, settings.precision)
        renumbered = _in_models_classes(evaluated, network)
        if fitted is not None:
            fitted = (
                renumbered if fitted is evaluated else _in_classes_of(_in_models_classes(fitted, network), renumbered)
            )
        folder = (
            None if settings.cache is False else default_folder() if settings.cache is True else Path(settings.cache)
        )
        yield Run(
            network,
            renumbered,
            fitted,
            seed=settings.seed,
            batch_size=settings.batch_size or _default_batch_size(network),
            cache=None if folder is None else CacheFolder(folder.expanduser(), settings.cache_gb),
            progress=Progress(settings.progress),
            resources=resources,
        )


def _default_batch_size(network: Network) -> int:
    if network.device.type != "cpu":
        return _ACCELERATOR_BATCH
    trial = network.trial
    outputs = [call.output for call in trial.calls if isinstance(call.output, torch.Tensor)]
    largest = max((output.numel() * output.element_size() for output in outputs), default=0)
    return _CPU_BATCH if _CPU_BATCH * largest / trial.samples < _REUSED_BYTES else _CPU_BATCH // 2


def _framed(given: Any, name: str, feeder: Feeder) -> Data:
    data = given if isinstance(given, Data) else Data(given)
    if not len(data):
        raise InputError(f"The {name} is empty: it has no samples.")
    is_image = isinstance(data.item(0), Image.Image)
    data = data.framed_by(feeder.image_defaults.framing) if is_image else data
    first = np.zeros(1, np.int64)
    if data.is_dataset and digests(load_inputs(data, first)) != digests(load_inputs(data, first)):
        feeder.notes[f"The {name} gives a different input each time it is read. Turn its random augmentation off."] = (
            None
        )
    return data


def _in_models_classes(data: Data, network: Network) -> Data:
    """Number the data's classes as the model does, if their names say how."""
    names = network.class_names
    if names is None and data.class_names and len(data.class_names) != network.classes:
        names = [str(index) for index in range(network.classes)]  # folders named by class index
    elif names is None and data.class_names and set(data.class_names) == set(map(str, range(network.classes))):
        names = sorted(data.class_names, key=int)
    return _renumbered(data, names) or data


def _in_classes_of(fitted: Data, evaluated: Data) -> Data:
    return _renumbered(fitted, evaluated.class_names) or fitted


def _renumbered(data: Data, names: list[str] | None) -> Data | None:
    if not names or not data.class_names or names == data.class_names:
        return None
    index = {name.casefold(): position for position, name in enumerate(names)}
    order = [index.get(name.casefold()) for name in data.class_names]
    return None if None in order else data.with_classes(names, np.array(order))
