"""What `conceptgauge layers` prints."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from conceptgauge.config import load_job
from conceptgauge.data.dataset import Data
from conceptgauge.engine.run_setup import open_run
from conceptgauge.engine.sources import LiveSource, SavedSource, Source
from conceptgauge.errors import InputError
from conceptgauge.models.image_settings import image_defaults
from conceptgauge.models.loading import build_module
from conceptgauge.models.model import Model
from conceptgauge.models.sites import Site


def describe_layers(source: str, shape: str | None, depth: int | None) -> str:
    """The list of a model's layers, from its source or from a config."""
    if source.lower().endswith(".toml"):
        with load_job(Path(source)) as job, open_run(job.model, job.data, settings=job.settings) as setup:
            return _describe(setup.source, depth)
    module, _ = build_module(Model(source))
    inputs: Any
    if shape is not None:
        try:
            inputs = torch.rand(2, *map(int, shape.replace("x", ",").split(",")))
        except (ValueError, RuntimeError) as error:
            raise InputError(f"--shape takes whole numbers, as in 3,224,224; got {shape!r}.") from error
    elif getattr(module, "main_input_name", None) == "input_ids":
        inputs = ["One short sentence stands in for the data."] * 2
    else:
        size = image_defaults(module).framing.size or (224, 224)
        inputs = Data([Image.effect_noise(size[::-1], 64) for _ in range(2)], size=size)
    with open_run(module, inputs) as setup:
        return _describe(setup.source, depth)


def _describe(source: Source, depth: int | None) -> str:
    if isinstance(source, LiveSource):
        return _table(source, depth)
    assert isinstance(source, SavedSource)
    return "\n".join(f"{name}: {_reading(source, Site(name))}" for name in source.names)


def _table(source: LiveSource, depth: int | None) -> str:
    network = source.network
    calls = Counter(call.module for call in network.trial.calls)
    outputs = {call.module: call.output for call in reversed(network.trial.calls)}
    rows = [("layer", "type", "output", "read as")]
    for name, module in network.module.named_modules():
        if name and module in calls and (depth is None or name.count(".") < depth):
            site, note = Site(name, call=0), f"; called {calls[module]} times" * (calls[module] > 1)
            try:
                shape = " x ".join(map(str, site.tensor_in(outputs[module]).shape))
            except InputError:
                rows.append((name, type(module).__name__, type(outputs[module]).__name__, "needs `output`"))
            else:
                rows.append((name, type(module).__name__, shape, _reading(source, site) + note))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]
    return "\n".join(
        [*lines, f"\nShapes are for a batch of {network.trial.samples}. Class outputs: {network.task.count or 'none'}."]
    )


def _reading(source: Source, site: Site) -> str:
    try:
        layout = source.layer(site).layout
    except InputError:
        return "ambiguous or refused"
    places = f"{layout.grid[0]} x {layout.grid[1]} maps" if layout.grid else "tokens" if layout.padded else "no maps"
    return f"{layout.channels} channels, {places}" + f", {layout.prefix} set aside" * bool(layout.prefix)
