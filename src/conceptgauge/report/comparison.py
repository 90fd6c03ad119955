"""`compare`: runs, or one run's concept sets, side by side."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import pandas as pd

from conceptgauge.errors import InputError, listing
from conceptgauge.files.writing import csv_bytes, new_folder
from conceptgauge.report.comparison_document import comparison_document
from conceptgauge.report.differences import difference
from conceptgauge.report.document import Document
from conceptgauge.report.export import write_exports
from conceptgauge.report.matching import Match, cautions, matches
from conceptgauge.report.page import notebook_frame, render_page, write_page
from conceptgauge.report.record import Report
from conceptgauge.report.summary import differences_text

_NUMBERS = ("value", "versus_value", "difference", "low", "high")


def compare(reports: Mapping[str, Report]) -> "Comparison":
    """Set runs side by side, with 95% intervals on their differences. The first is the reference.

    With a single run, its concept sets are compared. Intervals are paired where two results were resampled alike:
    on the same data, with the same seed. They are not corrected for the number of comparisons.

    Args:
        reports: The runs, by the names to show. Results are matched by metric, id and score.

    Returns:
        A comparison with a `.table` of differences and its `.warnings`. It has `save` and `export`, as a report has.

    Raises:
        InputError: If no score occurs twice.

    Example:
        >>> truth = pd.DataFrame({"id": range(100), "striped": [0, 1] * 50})
        >>> old = cg.evaluate_tables(truth.assign(striped=[0, 1, 1, 1] * 25), truth)
        >>> new = cg.evaluate_tables(truth, truth)
        >>> cg.compare({"old": old, "new": new}).table[["score", "difference", "verdict"]].head(1)
           score  difference verdict
        0  error       -0.25  better
    """
    if not isinstance(reports, Mapping) or not all(
        isinstance(name, str) and name and isinstance(report, Report) for name, report in reports.items()
    ):
        raise InputError("compare takes reports by name, as in {'old': cg.Report.load('runs/old'), 'new': report}.")
    found = matches(reports)
    if not any(match.comparable for match in found):
        raise InputError(
            f"There is nothing to compare in {listing(reports) or 'no reports'}: it takes two runs, or two concept "
            "sets of one run, that have the same score of a metric with the same id."
        )
    return Comparison(reports, found)


class Comparison:
    """What `compare` returns. `table` has a row for each score and each pair of sides: `name` minus `versus`."""

    def __init__(self, reports: Mapping[str, Report], found: Sequence[Match]) -> None:
        self._runs = {name: report.provenance for name, report in reports.items()}
        self._tables = {match: pd.DataFrame(_rows(match)) for match in found if match.comparable}
        self._tables = {match: rows.astype(dict.fromkeys(_NUMBERS, float)) for match, rows in self._tables.items()}
        self.table: pd.DataFrame = pd.concat(self._tables.values(), ignore_index=True)
        self.warnings: list[str] = list(dict.fromkeys([*cautions(reports, found), *self._gaps(found)]))

    def __repr__(self) -> str:
        return differences_text(self.table)

    def _repr_html_(self) -> str:
        return notebook_frame(render_page(self._document()))

    def save(self, folder: str | Path) -> None:
        """Write `report.html` and `differences.csv` into a new or empty folder."""
        with new_folder(Path(folder)) as scratch:
            self._write(self._document(), scratch)

    def export(self, folder: str | Path) -> None:
        """As `save`, with figures as SVG and PDF, and tables as LaTeX and Markdown."""
        with new_folder(Path(folder)) as scratch:
            self._write(document := self._document(), scratch)
            write_exports(document, scratch)

    def _write(self, document: Document, folder: Path) -> None:
        write_page(document, folder)
        (folder / "differences.csv").write_bytes(csv_bytes(self.table))

    def _document(self) -> Document:
        return comparison_document(self._runs, self._tables, self.table, self.warnings)

    def _gaps(self, found: Sequence[Match]) -> Iterator[str]:
        unpaired = self.table[~self.table["paired"] & self.table["low"].notna()]
        for (name, versus), rows in unpaired.groupby(["name", "versus"], sort=False):
            yield (
                f"{name} and {versus} were not resampled alike (other data, or another seed), so they are treated "
                f"as independent in {listing(rows['id'].unique())}."
            )
        if skipped := [match.label for match in found if len(match.sides) > 1 and match not in self._tables]:
            yield f"Not compared, since they share no score or only those of unnamed concepts: {listing(skipped)}."


def _rows(match: Match) -> Iterator[dict[str, Any]]:
    for score in dict.fromkeys(score for side in match.sides for score in side.results):
        for first, second in combinations([side for side in match.sides if score in side.results], 2):
            result, versus = second.results[score], first.results[score]
            gap = difference(result, versus, same_data=second.shares_data_with(first))
            numbers = (result.value, versus.value, gap.value, *(gap.interval or (None, None)))
            yield {
                "dimension": result.dimension,
                "id": result.id,
                "set": match.set,
                "score": score,
                "name": second.name,
                "versus": first.name,
                **dict(zip(_NUMBERS, numbers, strict=True)),
                "paired": gap.paired,
                "better": result.better,
                "verdict": gap.verdict,
                "reason": gap.reason or "",
            }
