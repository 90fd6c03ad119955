"""`compare`: runs, or one run's concept sets, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations, starmap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, listing
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.report.comparison_document import comparison_document
from conceptgauge.report.differences import Difference, difference_of_runs, mean_result
from conceptgauge.report.document import Document
from conceptgauge.report.export import figures_of, write_exports
from conceptgauge.report.fairness import cautions, obstacle, sides_frame
from conceptgauge.report.matching import Match, Side, matches
from conceptgauge.report.page import notebook_frame, render_page, write_page
from conceptgauge.report.record import Report
from conceptgauge.report.summary import differences_text, frame_text
from conceptgauge.report.tradeoffs import Tradeoff, tradeoff_of
from conceptgauge.scores.result import Result

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NUMBERS = ("value", "versus_value", "difference", "low", "high")


def compare(
    reports: Mapping[str, Report | Sequence[Report]], *, accuracy_against: str | Sequence[str] = ()
) -> "Comparison":
    """Set runs side by side, with 95% intervals on their differences. The first is the reference.

    With a single side, its concept sets are compared. Intervals are paired where two results were resampled alike:
    on the same data, with the same seed. The concepts that moved are named, with a correction for their number.

    Args:
        reports: The sides, by the names to show. Each is a run, or a list of runs that differ in their training
            seeds, whose variation then is in the intervals. Results are matched by metric, id and score.
        accuracy_against: Scores to draw the models' accuracy against, with a point for each side and each of its
            runs. Each is a metric's id, for its headline, or `id:score`. Every run must have measured that accuracy.

    Returns:
        A comparison with a `.table` of differences, a table of its `.sides`, and its `.warnings`. It has `save`,
        `export` and `figures`, as a report has.

    Raises:
        InputError: If no score occurs twice, or the runs of a side measured different things, or a chart has no point.

    Examples:
        >>> truth = pd.DataFrame({"id": range(100), "striped": [0, 1] * 50})
        >>> old = cg.evaluate_tables(truth.assign(striped=[0, 1, 1, 1] * 25), truth)
        >>> new = cg.evaluate_tables(truth, truth)
        >>> cg.compare({"old": old, "new": new}).table[["score", "difference", "verdict"]].head(1)
           score  difference verdict
        0  error       -0.25  better
    """
    sides = _as_sides(reports)
    found = matches(sides)
    if not any(match.comparable for match in found):
        raise InputError(
            f"There is nothing to compare in {listing(reports) or 'no reports'}: it takes two runs, or two concept "
            "sets of one run, that have the same score of a metric with the same id."
        )
    choices = [accuracy_against] if isinstance(accuracy_against, str) else accuracy_against
    if not isinstance(choices, Sequence) or not all(isinstance(choice, str) for choice in choices):
        raise InputError(f"accuracy_against takes a metric's id, 'id:score', or a list of those; got {choices!r}.")
    return Comparison(sides, found, [tradeoff_of(sides, choice) for choice in dict.fromkeys(choices)])


def _as_sides(reports: Any) -> dict[str, list[Report]]:
    usage = "compare takes reports by name, as in {'old': cg.Report.load('runs/old'), 'new': [first, second, third]}."
    if not isinstance(reports, Mapping):
        raise InputError(usage)
    sides = {}
    for name, given in reports.items():
        runs = list(given) if isinstance(given, Sequence) else [given]
        if not (isinstance(name, str) and name and runs and all(isinstance(run, Report) for run in runs)):
            raise InputError(usage)
        if len(set(map(id, runs))) < len(runs):
            raise InputError(f"{name!r} lists one run twice, which would understate the variation between runs.")
        sides[name] = runs
    return sides


class Comparison:
    """What `compare` returns. `table` has a row for each score and each pair of sides: `name` minus `versus`.

    `sides` says what is compared: each side's concept sets, with their number of runs, layer, kind and size.
    """

    def __init__(
        self, reports: Mapping[str, Sequence[Report]], found: Sequence[Match], tradeoffs: Sequence[Tradeoff]
    ) -> None:
        self._tradeoffs = tradeoffs
        self._runs = {name: [report.provenance for report in runs] for name, runs in reports.items()}
        self._tables = {match: _differences(match) for match in found if match.comparable}
        self.table: pd.DataFrame = pd.concat(self._tables.values(), ignore_index=True)
        self.sides: pd.DataFrame = sides_frame(list(self._tables))
        self.warnings: list[str] = list(dict.fromkeys([*cautions(self._runs, found), *self._gaps(found)]))
        self.warnings += [f"{tradeoff.title}: {text}" for tradeoff in tradeoffs for text in tradeoff.left_out]

    def __repr__(self) -> str:
        return f"{frame_text(self._stated_sides)}\n\n{differences_text(self.table)}"

    @property
    def _stated_sides(self) -> pd.DataFrame:
        return self.sides.loc[:, (self.sides != "").any()]

    def _repr_html_(self) -> str:
        return notebook_frame(render_page(self._document()))

    def save(self, folder: str | Path) -> None:
        """Write `report.html` and `differences.csv` into a new or empty folder."""
        with new_folder(Path(folder)) as scratch:
            self._write(self._document(), scratch)

    def export(self, folder: str | Path) -> None:
        """As `save`, with figures as SVG and PDF, tables as LaTeX and Markdown, and a methods paragraph."""
        with new_folder(Path(folder)) as scratch:
            self._write(document := self._document(), scratch)
            write_exports(document, scratch)

    def figures(self) -> "dict[str, Figure]":
        """Every chart as a new matplotlib figure, as `Report.figures` gives them."""
        return figures_of(self._document())

    def _write(self, document: Document, folder: Path) -> None:
        write_page(document, folder)
        (folder / "differences.csv").write_bytes(csv_bytes(self.table))
        if self._tradeoffs:
            points = pd.concat(tradeoff.frame() for tradeoff in self._tradeoffs)
            (folder / "accuracy_against.csv").write_bytes(csv_bytes(points))

    def _document(self) -> Document:
        return comparison_document(self._runs, self._tables, self._stated_sides, self.warnings, self._tradeoffs)

    def _gaps(self, found: Sequence[Match]) -> Iterator[str]:
        # A table's concepts are never paired, and a score without an interval has nothing to pair.
        resampled = set()
        for match in self._tables:
            for side in match.sides:
                resampled |= {(result.id, result.score) for result in side.results.values() if result.interval}
        is_resampled = [key in resampled for key in zip(self.table["id"], self.table["score"], strict=True)]
        unpaired = self.table[~self.table["paired"] & self.table["low"].notna() & np.array(is_resampled)]
        for (name, versus), rows in unpaired.groupby(["name", "versus"], sort=False):
            yield (
                f"{name} and {versus} were not resampled alike (other data, or another seed), so they are treated "
                f"as independent in {listing(rows['id'].unique())}."
            )
        if skipped := [match.label for match in found if len(match.sides) > 1 and match not in self._tables]:
            yield f"Not compared, since they share no score or only those of unnamed concepts: {listing(skipped)}."


def _differences(match: Match) -> pd.DataFrame:
    """Between each pair of sides: the scores in the metric's order, and then the further concepts that moved."""
    rows = [row for versus, side in combinations(match.sides, 2) for row in _rows(match, side, versus)]
    scores = dict.fromkeys(score for side in match.sides for score in side.results)
    places = {score: place for place, score in enumerate(scores)}
    rows.sort(key=lambda row: places.get(row["score"], len(places)))
    return pd.DataFrame(rows).astype(dict.fromkeys(_NUMBERS, float))


def _rows(match: Match, side: Side, versus: Side) -> list[dict[str, Any]]:
    """The scores that both sides have, and then the further concepts of their tables that moved."""
    scores = [(runs, versus.scores[score]) for score, runs in side.scores.items() if score in versus.scores]
    listed = [runs[0].concept for runs, _ in scores if runs[0].concept is not None]
    concepts = []
    for score, runs in side.drawn_scores.items():
        if score in versus.drawn_scores and runs[0].concept not in listed and score not in side.results:
            concepts.append((runs, versus.drawn_scores[score]))
    same_data = side.shares_data_with(versus)

    def row_of(runs: list[Result], other: list[Result]) -> dict[str, Any]:
        result = mean_result(runs)
        among = 1 if result.concept is None else len(listed) + len(concepts)
        gap = difference_of_runs(runs, other, same_data=same_data, among=among)
        if reason := obstacle(side, versus, result.concept):
            gap = Difference(gap.value, reason=reason)
        numbers = (result.value, mean_result(other).value, gap.value, *(gap.interval or (None, None)))
        return {
            "dimension": result.dimension,
            "id": result.id,
            "set": match.set,
            "score": result.score,
            "name": side.name,
            "versus": versus.name,
            **dict(zip(_NUMBERS, numbers, strict=True)),
            "paired": gap.paired,
            "better": result.better,
            "verdict": gap.verdict,
            "reason": gap.reason or "",
            "concept": result.concept or "",
        }

    moved = [row for row in starmap(row_of, concepts) if row["verdict"] not in ("", "unclear")]
    moved.sort(key=lambda row: -abs(row["difference"]))
    return [*starmap(row_of, scores), *moved]
