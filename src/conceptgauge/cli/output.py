"""What the commands share: the --out option, and how a run ends."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from conceptgauge.errors import printable

if TYPE_CHECKING:
    from conceptgauge.report.record import Report

Out: TypeAlias = Annotated[Path, typer.Option(metavar="DIR", help="A new or empty folder for the results.")]


def save_and_show(report: "Report", out: Path) -> None:
    """Save the run folder; print warnings to stderr and the summary to stdout, also if saving fails."""
    from conceptgauge.report.summary import summary_text

    try:
        report.save(out)
    finally:
        for warning in _merged_warnings(report):
            print(printable(f"warning: {warning}"), file=sys.stderr)
        if report.provenance.choices:
            print(printable("\n".join(report.provenance.choices.notes)), end="\n\n")
        print(printable(summary_text(report.results)), flush=True)
    print(printable(f"\nReport: {out / 'report.html'}"))


def _merged_warnings(report: "Report") -> list[str]:
    """A warning that several metrics give is shown once, after all their names."""
    givers: dict[tuple[str, str], dict[str, None]] = {}
    for result in report.results:
        for text in result.warnings:
            givers.setdefault((f" [{result.set}]" if result.set else "", text), {})[result.id] = None
    own = [f"{', '.join(ids)}{concept_set}: {text}" for (concept_set, text), ids in givers.items()]
    return [*report.provenance.warnings, *own]
