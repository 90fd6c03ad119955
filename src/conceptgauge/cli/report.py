"""`conceptgauge report`: render saved runs again, and compare them."""

import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from conceptgauge.cli.output import Out
from conceptgauge.errors import InputError
from conceptgauge.files.writing import check_new_folder, new_folder


def report(
    runs: Annotated[list[Path], typer.Argument(metavar="RUN...", help="Run folders. The first is the reference.")],
    out: Out,
) -> None:
    """Render a run again, or compare runs, with figures and tables for a paper.

    Figures are written as SVG and PDF, and tables as LaTeX and Markdown. The concept sets of a single run are
    compared in DIR/comparison.
    """
    check_new_folder(out)
    from conceptgauge.report.comparison import Comparison, compare
    from conceptgauge.report.matching import matches
    from conceptgauge.report.record import Report
    from conceptgauge.report.summary import summary_text

    reports = {name: Report.load(run) for name, run in zip(_names(runs), runs, strict=True)}
    parts: dict[str, Report | Comparison] = {"": compare(reports) if len(runs) > 1 else next(iter(reports.values()))}
    if len(runs) == 1 and any(match.comparable for match in matches(reports)):
        parts["comparison"] = compare(reports)
    with warnings.catch_warnings(record=True) as caught, new_folder(out) as scratch:
        warnings.simplefilter("always", UserWarning)
        for subfolder, part in parts.items():
            part.export(scratch / subfolder)
    notes = [*(text for part in parts.values() for text in part.warnings), *(str(each.message) for each in caught)]
    for text in dict.fromkeys(notes):
        print(f"warning: {text}", file=sys.stderr)
    for subfolder, part in parts.items():
        summary = summary_text(part.results) if isinstance(part, Report) else repr(part)
        print(f"{summary}\n\nReport: {out / subfolder / 'report.html'}\n")


def _names(runs: Sequence[Path]) -> list[str]:
    """Each folder's name, with as many of its parents as it takes to tell them apart."""
    paths = [run.resolve() for run in runs]
    if twice := [run for run, path in zip(runs, paths, strict=True) if paths.count(path) > 1]:
        raise InputError(f"{twice[0]} is given twice. Give each run once.")
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(paths):
        depth += 1
    return [Path(*path.parts[-depth:]).as_posix() for path in paths]
