"""`conceptgauge check`: fail a build whose explanation got worse."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from conceptgauge.errors import InputError, printable

_LIMIT = "ID[:SCORE]=VALUE"


def check(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="A run folder, or one for each training seed.")],
    against: Annotated[
        list[Path] | None, typer.Option(metavar="RUN", help="The older run. Repeatable, for training seeds.")
    ] = None,
    tolerance: Annotated[
        float, typer.Option(help="The loss allowed: absolute for a bounded score, and else a share of the old value.")
    ] = 0.01,
    at_least: Annotated[list[str] | None, typer.Option(metavar=_LIMIT, help="A lower limit. Repeatable.")] = None,
    at_most: Annotated[list[str] | None, typer.Option(metavar=_LIMIT, help="An upper limit. Repeatable.")] = None,
) -> None:
    """Hold a run against limits and against an older run. The status is 1 if it fails."""
    from conceptgauge.report import checks

    result = checks.check(
        runs, against=against or None, tolerance=tolerance, at_least=_limits(at_least), at_most=_limits(at_most)
    )
    for warning in result.warnings:
        print(printable(f"warning: {warning}"), file=sys.stderr)
    print(printable(repr(result)))
    raise typer.Exit(0 if result.passed else 1)


def _limits(arguments: Sequence[str] | None) -> dict[str, float]:
    limits: dict[str, float] = {}
    for argument in arguments or ():
        key, _, value = argument.rpartition("=")
        if key in limits:
            raise InputError(f"{key} has two limits on the same side. Keep one.")
        try:
            limits[key] = float(value)
        except ValueError:
            raise InputError(f"Write a limit as {_LIMIT}, such as fidelity:agreement=0.8; got {argument!r}.") from None
    return limits
