"""What a page holds. A run and a comparison both become a `Document`, which is rendered or exported."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd

from conceptgauge.report.charts import Chart, Dot, Scale
from conceptgauge.report.differences import Difference
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.tables import Table
from conceptgauge.results import Result


class Verdict(NamedTuple):
    """`tone` is good, bad, notable or unclear."""

    tone: str
    text: str


@dataclass(frozen=True)
class Entry:
    """One result on the scorecard. In a comparison, `difference` is from the first entry of its row."""

    label: str
    result: Result
    verdict: Verdict | None
    series: int
    difference: Difference | None = None

    @property
    def dot(self) -> Dot:
        return Dot.of(self.result, self.label, self.series)


@dataclass(frozen=True)
class Row:
    """One line of the scorecard: entries side by side, on one scale."""

    title: str
    entries: Sequence[Entry]

    @cached_property
    def scale(self) -> Scale:
        return Scale.around([0, *(number for entry in self.entries for number in entry.dot.numbers)])

    def shared(self, attribute: str) -> Any:
        """What all the results agree on, or None."""
        values = {getattr(entry.result, attribute) for entry in self.entries}
        return values.pop() if len(values) == 1 else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Section:
    """All about one metric. `warnings` maps each text to the sets or runs it is about; to none if it is about all."""

    lead: Result
    title: str
    rows: Sequence[Row]
    warnings: Mapping[str, Sequence[str]]
    scores: Table
    charts: Sequence[Chart]
    conventions: Mapping[str, Mapping[str, Any]]
    meanings: Mapping[str, str]
    galleries: Sequence[Gallery] = ()
    tables: Sequence[Table] = ()


@dataclass(frozen=True, kw_only=True)
class Document:
    """`summary` holds the tables that cover all metrics; they are exported, and the scorecard shows their gist."""

    title: str
    compares: bool
    series: Mapping[str, int]
    warnings: Sequence[str]
    sections: Sequence[Section]
    summary: Sequence[Table]
    runs: Mapping[str, Provenance]
    examples: Sequence[Gallery] = ()


def verdict_of(result: Result, table: pd.DataFrame) -> Verdict | None:
    """How the result stands against chance. TCAV goes by its corrected test, where it has one."""
    if result.metric == "tcav" and (significant := _tcav_test(result, table)) is not None:
        return Verdict("notable", "significant") if significant else Verdict("unclear", "not significant")
    if result.interval is None or result.baseline is None:
        return None
    if result.interval[0] - 1e-9 <= result.baseline <= result.interval[1] + 1e-9:
        return Verdict("unclear", "within chance")
    if result.better == "neither":
        return Verdict("notable", "above chance" if result.interval[0] > result.baseline else "below chance")
    return Verdict("good", "better than chance") if result.beats_baseline else Verdict("bad", "worse than chance")


def _tcav_test(result: Result, table: pd.DataFrame) -> bool | None:
    if not {"set", "concept", "target", "significant"} <= set(table.columns):
        return None
    own = table[table["set"] == result.set]
    names = "tcav/" + own["concept"].astype(str)
    if own["target"].nunique() > 1:
        names += "/" + own["target"].astype(str)
    found = own["significant"][names == result.score].dropna()
    return bool(found.iloc[0]) if len(found) == 1 else None


def gather_warnings(results: Mapping[str, Iterable[Result]]) -> dict[str, list[str]]:
    about: dict[str, list[str]] = {}
    for name, own in results.items():
        for text in dict.fromkeys(text for result in own for text in result.warnings):
            about.setdefault(text, []).append(name)
    return {text: names if len(names) < len(results) else [] for text, names in about.items()}


def gather_conventions(results: Mapping[str, Result]) -> dict[str, Mapping[str, Any]]:
    """By name; once, under no name, if all agree."""
    conventions = {name: result.conventions for name, result in results.items()}
    first = next(iter(conventions.values()))
    return {"": first} if all(repr(own) == repr(first) for own in conventions.values()) else conventions


def gather_meanings(results: Iterable[Result]) -> dict[str, str]:
    """The sentence of each kind of score. Of `value/red`, `value/blue` and so on, the first stands for all."""
    first: dict[str, Result] = {}
    for result in results:
        first.setdefault(result.score.partition("/")[0], result)
    return {result.score: result.meaning for result in first.values()}
