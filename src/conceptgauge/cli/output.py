"""What the commands share: the --out option, and how a run ends."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

if TYPE_CHECKING:
    from conceptgauge.report.record import Report

Out: TypeAlias = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the results.")]


def save_and_show(report: "Report", out: Path) -> None:
    """Save the run folder; print warnings to stderr and the summary to stdout."""
    from conceptgauge.report.summary import summary_text

    report.save(out)
    for warning in report.warnings:
        print(f"warning: {warning}", file=sys.stderr)
    print(f"{summary_text(report.results)}\n\nReport: {out / 'report.html'}")
