"""Setting a run up, and putting everything back afterwards."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import torch
from PIL import Image
from pydantic import Field, PositiveFloat
from torch import nn

from conceptgauge.data.batches import reads_at_random, trial_samples
from conceptgauge.data.dataset import Data, as_data
from conceptgauge.data.inputs import Inputs
from conceptgauge.engine import class_names
from conceptgauge.engine.context import Setup
from conceptgauge.engine.distributed import Sharing, met, own_device
from conceptgauge.engine.fingerprints import content_digest
from conceptgauge.engine.progress import Progress
from conceptgauge.engine.sources import LiveSource, SavedSource, Source
from conceptgauge.engine.text_setup import fitted_texts, keep_to_context
from conceptgauge.errors import InputError
from conceptgauge.files.cache import DEFAULT_GIGABYTES, CacheFolder, default_folder
from conceptgauge.models.assumptions.texts import check_words_are_known, place_padding
from conceptgauge.models.borrowed_state import borrowed, choose_device, exact_arithmetic, seeded_globals
from conceptgauge.models.fast_paths import plain_torch
from conceptgauge.models.loading import build_module, own_class_names
from conceptgauge.models.model import SAVED, Model
from conceptgauge.models.model_inputs import Feeder
from conceptgauge.models.network import Network, Precision
from conceptgauge.models.output_signs import with_task_found
from conceptgauge.models.tokens import TrainingTexts
from conceptgauge.utilities.options import Count, Options, plain
from conceptgauge.utilities.seeds import seed_for

_CPU_BATCH = 16
_ACCELERATOR_BATCH = 64
_BATCH_OF_ROWS = 256
_SHARE_OF_A_LAYER = 1 / 64  # of a card's memory, since a backward pass holds dozens of layers
_REUSED_BYTES = 31 * 2**20  # glibc maps fresh pages for any larger tensor, which slows a ResNet by a seventh


class Settings(Options):
    """How a run is carried out."""

    seed: int = 0
    """All randomness comes from this and from each sample's index."""
    intervals: bool = True
    """False gives the values alone, as for a training loop: no intervals, chance, verdicts, rivals or examples."""
    device: str = "auto"
    """`cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes an accelerator if there is one."""
    batch_size: Count | None = None
    """The most samples, or changed versions of them, that the model gets at once. It moves results only by
    rounding. Default: 64 on an accelerator, or up to 256 images on a large card; on a CPU 16, or 8 for large layers;
    and 256 for tables of features."""
    precision: Precision = "full"
    """`bfloat16` or `float16` run the model under autocast, which is faster on a GPU and changes results a little."""
    cache: bool | Path | str = False
    """Keep the model's work on disk for later runs: true, false or a folder. It is on by default in a config."""
    cache_gb: PositiveFloat = DEFAULT_GIGABYTES
    """The cache's size cap, in gigabytes."""
    progress: bool = True
    """Show progress bars in a terminal or notebook, and how long a long run will take."""
    workers: Annotated[int, Field(ge=0, le=1_024)] = 0
    """Processes that read the inputs ahead of the model. With 0, a `Dataset` is read in the main thread, and files in
    threads, or for an accelerator on Linux in processes."""
    processes: Sharing = "auto"
    """Under `torchrun`, or in a process group: `shared` divides the work among the ranks, and `alone` does not. `auto`
    divides it if all ranks ask for the same job within five seconds. A config's default is `shared`."""


def as_model(model: Model | nn.Module | str | None) -> Model:
    """None stands for saved activations."""
    if isinstance(model, Model):
        return model
    return Model(SAVED if model is None else model)


@contextmanager
def open_run(
    model: Model | nn.Module | str | None,
    data: Any,
    fit_data: Any = None,
    settings: Settings | None = None,
    request: Any = None,
    training_texts: TrainingTexts | None = None,
) -> Iterator[Setup]:
    """Borrow the model and try it on one batch. On leaving, it and the global generators are as they were.

    `request` is whatever else processes must agree on to share the run. `training_texts` are the concepts'.
    """
    settings = settings or Settings()
    model = as_model(model)
    is_saved = model.source == SAVED
    with ExitStack() as resources:
        device_name = own_device(settings.device)
        with seeded_globals(seed_for(settings.seed, "model"), torch.device("cpu")), torch.inference_mode(False):
            module, loading_notes = (nn.Identity(), []) if is_saved else build_module(model)
        device = choose_device(device_name, module)
        resources.enter_context(exact_arithmetic(device))
        resources.enter_context(seeded_globals(seed_for(settings.seed, "run"), device))
        resources.enter_context(borrowed(module, device))
        resources.enter_context(plain_torch())

        feeder = Feeder(model, module, device)
        feeder.notes.update(dict.fromkeys(loading_notes))
        fits_on_data = fit_data is data
        if training_texts is not None and feeder.predicts_tokens:
            keep_to_context(feeder, model, training_texts)
        data = _framed(data, "data", feeder)
        if fit_data is not None and not fits_on_data:
            fit_data = _framed(fit_data, "fit_data", feeder)

        # Once glibc has freed a block of this size, it keeps that much for reuse from batch to batch.
        torch.empty(_REUSED_BYTES, dtype=torch.uint8)
        source: Source
        can_pad = True
        if is_saved:
            source = SavedSource(model, data, device)
        else:
            network, data = _tried(model, module, feeder, data, settings.precision)
            can_pad = place_padding(network, data)
            source = LiveSource(network, _cache(settings, resources))
            if fit_data is not None and data.framing.is_grey:
                fit_data = _in_grey(fit_data)

        output_names = class_names.names_of_outputs(source.task, model.class_names, own_class_names(module))
        data = class_names.as_the_task_reads(data, source.task, output_names)
        if fits_on_data:
            fit_data = data
        elif fit_data is not None:
            fit_data = class_names.as_the_task_reads(fit_data, source.task, output_names)
            fit_data = class_names.renumbered(fit_data, data.class_names)
        batch_size = settings.batch_size or _default_batch_size(source, data)
        if not can_pad:
            batch_size = 1

        def job_digest() -> str:
            weights = source.fingerprint
            return content_digest([weights, plain(model), data, fit_data, settings.seed, batch_size, request])

        process_notes = resources.enter_context(met(settings.processes, job_digest))
        yield Setup(
            source=source,
            task=class_names.with_target_names(source.task, output_names, data),
            data=data,
            fit_data=fit_data,
            seed=settings.seed,
            batch_size=batch_size,
            workers=settings.workers,
            progress=Progress(settings.progress),
            resources=resources,
            notes=process_notes,
            head_rows=settings.batch_size,
            intervals=settings.intervals,
        )


def _tried(model: Model, module: nn.Module, feeder: Feeder, data: Data, precision: Precision) -> tuple[Network, Data]:
    """The network after its trial batch, and the data: in grey, if the model takes its images only in that form."""
    try:
        return with_task_found(Network(model, module, feeder, data, precision), data), data
    except InputError as error:
        if not isinstance(data.item(0), Image.Image):
            raise
        grey = _in_grey(data)
        try:
            network = with_task_found(Network(model, module, feeder, grey, precision), grey)
        except InputError as error_in_grey:
            if _takes_one_channel(module):
                raise error_in_grey from None
            raise error from error.__cause__
    feeder.notes["The model takes one channel, so its images are read as greyscale."] = None
    return network, grey


def _takes_one_channel(module: nn.Module) -> bool:
    """Going by its first convolution. It only decides which of two errors is shown."""
    channels = (part.in_channels for part in module.modules() if isinstance(part, nn.Conv2d))
    return next(channels, None) == 1


def _in_grey(data: Data) -> Data:
    return data.framed_by(replace(data.framing, is_grey=True))


def _cache(settings: Settings, resources: ExitStack) -> CacheFolder | None:
    if settings.cache is False:
        return None
    folder = default_folder() if settings.cache is True else Path(settings.cache)
    return resources.enter_context(closing(CacheFolder(folder.expanduser(), settings.cache_gb)))


def _default_batch_size(source: Source, data: Data) -> int:
    usual = _CPU_BATCH if source.device.type == "cpu" else _ACCELERATOR_BATCH
    if _are_plain_rows(source.load(data, trial_samples(data, 1))):
        usual = _BATCH_OF_ROWS
    if not isinstance(source, LiveSource):
        return usual
    trial = source.network.trial
    outputs = [call.output for call in trial.calls if isinstance(call.output, torch.Tensor)]
    largest = max((output.numel() * output.element_size() for output in outputs), default=0) / trial.samples
    if source.device.type == "cpu":
        return next((size for size in (usual, _CPU_BATCH) if size * largest < _REUSED_BYTES), _CPU_BATCH // 2)
    # Python's work is the same for a batch of any size. Processes must agree on one, whatever their cards.
    if source.device.type == "cuda" and trial.image_size and "WORLD_SIZE" not in os.environ:
        room = torch.cuda.get_device_properties(source.device).total_memory * _SHARE_OF_A_LAYER
        return next((size for size in (4 * usual, 2 * usual) if size * largest < room), usual)
    return usual


def _are_plain_rows(inputs: Inputs) -> bool:
    """Rows of whole numbers may be token ids, on which a model works far longer."""
    parts = inputs.values() if isinstance(inputs, dict) else [inputs]
    return all(isinstance(part, torch.Tensor) and part.ndim <= 2 and part.is_floating_point() for part in parts)


def _framed(given: Any, name: str, feeder: Feeder) -> Data:
    """The data, with its images framed as the model's own settings say, and its texts fitted to the model."""
    data = as_data(given)
    if not len(data):
        raise InputError(f"The {name} is empty: it has no samples.")
    if isinstance(data.item(0), Image.Image):
        data = data.framed_by(feeder.default_framing(data.framing))
        data.check_frames()
    elif feeder.has_transform:
        raise InputError(f"The model's `transform` is for image files and Pillow images, and the {name} has none.")
    if reads_at_random(data):
        note = f"The {name} gives a different input each time it is read. Turn its random augmentation off."
        feeder.notes[note] = None
    check_words_are_known(data, name, feeder)
    return fitted_texts(data, name, feeder)
