"""The commands that help to set a run up: init, layers and cache."""

from importlib import resources
from pathlib import Path
from typing import Annotated

import typer

from conceptgauge.errors import InputError, count_of
from conceptgauge.files.cache import CacheFolder, default_folder
from conceptgauge.files.writing import write_atomically


def init(
    path: Annotated[Path, typer.Argument(metavar="[FILE]", help="Where to write it.")] = Path("config.toml"),
) -> None:
    """Write a commented starter config."""
    if path.exists():
        raise InputError(f"{path} already exists. Nothing is overwritten: give another file name.")
    write_atomically(path, resources.files("conceptgauge.cli").joinpath("starter.toml").read_bytes())
    print(f"Wrote {path}. Edit it, then: conceptgauge run {path} --out runs/first")


def layers(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="timm:NAME, hf:NAME, file.py:function, or a config.")],
    shape: Annotated[
        str | None, typer.Option(metavar="C,H,W", help="One input's shape. Default: the model's own, else 3,224,224.")
    ] = None,
    depth: Annotated[int | None, typer.Option(min=1, help="Only this many levels of names.")] = None,
) -> None:
    """List a model's layers and their output shapes."""
    from conceptgauge.cli.layer_list import describe_layers

    print(describe_layers(source, shape, depth))


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove every entry.")] = False,
    trim: Annotated[
        float | None, typer.Option(min=0, metavar="GB", help="Remove the oldest entries, down to this size.")
    ] = None,
    folder: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Default: $CONCEPTGAUGE_CACHE, else the user's cache folder.")
    ] = None,
) -> None:
    """Show the cache's place and size, or shrink it."""
    store = CacheFolder(folder or default_folder())
    if clear or trim is not None:
        store.trim(0 if clear else int((trim or 0) * 1e9))
    entries = store.entries()
    print(
        f"{store.folder}: {count_of(len(entries), 'file')}, "
        f"{sum(entry.st_size for entry in entries.values()) / 1e9:.3f} GB"
    )
