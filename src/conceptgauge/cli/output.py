"""What the commands share: some options, and how a run ends."""

import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

import typer

from conceptgauge.errors import InputError, printable
from conceptgauge.files.writing import check_new_folder

if TYPE_CHECKING:
    from conceptgauge.report.record import Report


def is_leading() -> bool:
    """Of several processes, one writes the results."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


def _possible_folder(out: Path) -> Path:
    """Only trying shows every reason why a folder cannot be made, such as a dead link or a name that is too long."""
    if not is_leading():
        return out
    check_new_folder(out)
    target = Path(os.path.realpath(out))
    nearest = next(place for place in (target, *target.parents) if os.path.lexists(place))
    try:
        with tempfile.TemporaryDirectory(dir=nearest, prefix=".") as trial:
            (trial / target.relative_to(nearest)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot create {out}: {error.strerror or error}.") from error
    return out


Out: TypeAlias = Annotated[
    Path, typer.Option(metavar="DIR", help="A new or empty folder for the results.", callback=_possible_folder)
]
Seed: TypeAlias = Annotated[int, typer.Option(help="The seed of all random draws.")]
NoSamples: TypeAlias = Annotated[
    bool, typer.Option("--no-samples", help="Leave out all pictures, texts and file names of samples.")
]
Subgroups: TypeAlias = Annotated[
    list[str] | None,
    typer.Option("--subgroup", metavar="COLUMN", help="Score each of its subgroups, such as each sex. Repeatable."),
]


def save_and_show(report: "Report", out: Path) -> None:
    """Save the run folder; print warnings to stderr and the summary to stdout, also if saving fails."""
    from conceptgauge.report.conclusion import conclusions_text
    from conceptgauge.report.summary import summary_text

    try:
        report.save(out)
    finally:
        for warning in _merged_warnings(report):
            print(printable(f"warning: {warning}"), file=sys.stderr)
        for paragraph in conclusions_text(report._conclusions):
            print(printable(paragraph), end="\n\n")
        if report.provenance.choices:
            print(printable("\n".join(report.provenance.choices.notes)), end="\n\n")
        print(printable(summary_text(report.results)), flush=True)
        if len(verdicts := report.subgroups["verdict"]):
            counts = (f"{(verdicts == verdict).sum():,} {verdict}" for verdict in ("worse", "better", "unclear"))
            print(f"\nScores of subgroups, against the other subgroups: {', '.join(counts)}. See subgroups.csv.")
    print(printable(f"\nReport: {out / 'report.html'}"))


def _merged_warnings(report: "Report") -> list[str]:
    """A warning that several metrics give is shown once, after all their names."""
    givers: dict[tuple[str, str], dict[str, None]] = {}
    for result in report.results:
        for text in result.warnings:
            givers.setdefault((f" [{result.set}]" if result.set else "", text), {})[result.id] = None
    own = [f"{', '.join(ids)}{concept_set}: {text}" for (concept_set, text), ids in givers.items()]
    return [*report.provenance.warnings, *own]
