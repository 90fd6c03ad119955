"""The commands that measure: run and accuracy."""

import os
from pathlib import Path
from typing import Annotated, Any

import typer

from conceptgauge.cli.output import Out, save_and_show
from conceptgauge.files.writing import check_new_folder


def run(config: Annotated[Path, typer.Argument(metavar="CONFIG", help="A TOML file.")], out: Out) -> None:
    """Evaluate a model as a config describes.

    For several processes: torchrun --nproc-per-node N -m conceptgauge run CONFIG --out DIR
    """
    leading = os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ
    if leading:
        check_new_folder(out)
    from conceptgauge.config import load_job

    with load_job(config) as job:
        report = job.run()
    if leading:
        save_and_show(report, out)


def accuracy(
    predicted: Annotated[Path, typer.Option(metavar="FILE", help="A table of predicted concepts.")],
    truth: Annotated[Path, typer.Option(metavar="FILE", help="A table of true concepts.")],
    out: Out,
    id: Annotated[str, typer.Option(metavar="COLUMN", help="The column that names each sample.")] = "id",
    group: Annotated[str | None, typer.Option(metavar="COLUMN", help="Resample its samples together.")] = None,
    categorical: Annotated[
        list[str] | None, typer.Option(metavar="CONCEPT", help="Its numbers are categories.")
    ] = None,
    continuous: Annotated[list[str] | None, typer.Option(metavar="CONCEPT", help="Its numbers are amounts.")] = None,
    scale: Annotated[str, typer.Option(metavar="auto|probability|logit", help="Of binary concepts' scores.")] = "auto",
    seed: Annotated[int, typer.Option(help="For the intervals.")] = 0,
) -> None:
    """Score saved concept predictions against true labels."""
    check_new_folder(out)
    from conceptgauge.table_evaluation import evaluate_tables

    types = dict.fromkeys(categorical or (), "categorical") | dict.fromkeys(continuous or (), "continuous")
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    save_and_show(evaluate_tables(predicted, truth, **options), out)
