"""`conceptgauge report`: render saved runs again, and compare them."""

import glob
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from conceptgauge.cli.output import NoSamples, Out
from conceptgauge.errors import InputError
from conceptgauge.files.writing import new_folder


def report(
    runs: Annotated[
        list[Path],
        typer.Argument(metavar="RUN...", help="Run folders, each alone or as NAME=RUN. The first is the reference."),
    ],
    out: Out,
    accuracy_against: Annotated[
        list[str] | None,
        typer.Option(metavar="ID[:SCORE]", help="In a comparison, draw task accuracy against this score. Repeatable."),
    ] = None,
    concept: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A concept, a range such as 100-199, or a label, for one run's browser and galleries. Repeatable.",
        ),
    ] = None,
    no_samples: NoSamples = False,
) -> None:
    """Render a run again, or compare runs, with figures and tables for a paper.

    Figures and galleries are written as SVG and PDF, and tables and a methods paragraph as LaTeX and Markdown. The
    concept sets of a single run are compared in DIR/comparison. Runs with the same NAME are training seeds of one
    side, and RUN may then be a pattern, as in 'old=runs/old_*' 'new=runs/new_*'.
    """
    from conceptgauge.report.comparison import Comparison, compare
    from conceptgauge.report.matching import matches
    from conceptgauge.report.record import Report
    from conceptgauge.report.summary import summary_text

    reports = {name: [Report.load(run) for run in side] for name, side in _sides(runs).items()}
    if no_samples:
        reports = {name: [run.without_samples() for run in side] for name, side in reports.items()}
    first, *others = (run for side in reports.values() for run in side)
    if others and concept:
        raise InputError("--concept is for a single run, since a comparison has no concept browser.")
    parts: dict[str, Report | Comparison] = {} if others else {"": first}
    if others or accuracy_against or any(match.comparable for match in matches(reports)):
        parts["" if others else "comparison"] = compare(reports, accuracy_against=accuracy_against or ())
    with warnings.catch_warnings(record=True) as caught, new_folder(out) as scratch:
        warnings.simplefilter("always", UserWarning)
        for subfolder, part in parts.items():
            if isinstance(part, Report):
                part.export(scratch / subfolder, concepts=concept or ())
            else:
                part.export(scratch / subfolder)
    notes = [*(text for part in parts.values() for text in part.warnings), *(str(each.message) for each in caught)]
    for text in dict.fromkeys(notes):
        print(f"warning: {text}", file=sys.stderr)
    for subfolder, part in parts.items():
        summary = summary_text(part.results) if isinstance(part, Report) else repr(part)
        print(f"{summary}\n\nReport: {out / subfolder / 'report.html'}\n")


def _sides(arguments: Sequence[Path]) -> dict[str, list[Path]]:
    """The run folders of each side, by its name."""
    runs = [named for argument in arguments for named in _named_runs(argument)]
    paths = [run.resolve() for _, run in runs]
    for (_, run), path in zip(runs, paths, strict=True):
        if paths.count(path) > 1:
            raise InputError(f"{run} is given twice. Give each run once.")
    folder_names = iter(_names([path for (name, _), path in zip(runs, paths, strict=True) if not name]))
    given_names = {name for name, _ in runs}
    sides: dict[str, list[Path]] = {}
    for name, run in runs:
        if not name and (name := next(folder_names)) in given_names:
            raise InputError(f"{run} has the name of another side. Give it one too, as in {name}={run}.")
        sides.setdefault(name, []).append(run)
    return sides


def _named_runs(argument: Path) -> list[tuple[str, Path]]:
    """The name is empty if none is given. A folder may have = in its own name, as sweeps often do."""
    name, _, pattern = str(argument).partition("=")
    if argument.exists() or not name or not pattern or Path(name).name != name:
        return [("", argument)]
    run = Path(pattern).expanduser()
    if run.exists():
        return [(name, run)]
    folders = [Path(found) for found in sorted(glob.glob(str(run))) if Path(found).is_dir()]  # noqa: PTH207
    if not folders:
        raise InputError(f"{argument}: there is no folder {pattern}.")
    return [(name, folder) for folder in folders]


def _names(paths: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as it takes to tell them apart."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]
