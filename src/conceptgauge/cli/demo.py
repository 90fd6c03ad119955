"""The demo command."""

import sys
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from conceptgauge.files.writing import check_new_folder

_FOLDER = "conceptgauge-demo"


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help=f"A new or empty folder. Default: {_FOLDER}, numbered if taken.")
    ] = None,
    seed: Annotated[int, typer.Option(help="For the data, the training and the intervals.")] = 0,
) -> None:
    """Train small models with planted faults, and show which metric catches which.

    It takes about a minute, and downloads nothing.
    """
    out = out or _unused_folder()
    check_new_folder(out)
    from conceptgauge.demo.pipeline import run_demo

    summary = run_demo(out, seed=seed, say=lambda step: print(step, file=sys.stderr))
    print(f"{summary}\n\nReport: {out / 'report.html'}")


def _unused_folder() -> Path:
    folders = (Path(f"{_FOLDER}-{number}" if number > 1 else _FOLDER) for number in count(1))
    return next(folder for folder in folders if not folder.exists() and not folder.is_symlink())
