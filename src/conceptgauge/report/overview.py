"""A table of several runs' scores that opens a page, such as the demo's faults. A run folder stores it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

from conceptgauge.report.plots import Dot, Scale
from conceptgauge.scores.result import Result


@dataclass(frozen=True, kw_only=True)
class Column:
    """One run. `link` leads to its page from the folder in which the overview was first written, and is not stored."""

    title: str
    note: str
    link: str = ""


@dataclass(frozen=True, kw_only=True)
class Reading:
    """One run's result, and what its difference from the first column's shows, if anything."""

    result: Result
    verdict: str = ""
    difference: str = ""
    is_framed: bool = False

    @property
    def dot(self) -> Dot:
        """Its result, as a gauge draws it."""
        return Dot.of(self.result)


@dataclass(frozen=True, kw_only=True)
class OverviewRow:
    """One row, with a reading for each column."""

    title: str
    note: str
    readings: Sequence[Reading]

    @property
    def scale(self) -> Scale:
        """The axis that its readings share."""
        return Scale.of_gauges([reading.result for reading in self.readings])


@dataclass(frozen=True, kw_only=True)
class Overview:
    """`lead` stands above the table beside the `pictures` (base64 PNG, by caption), and `note` under it."""

    title: str
    lead: str
    columns: Sequence[Column]
    scores: Sequence[OverviewRow]
    note: str
    pictures: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)
    """Further pages by title. Like a column's link, they are not stored."""

    def __post_init__(self) -> None:
        if not self.columns or any(len(score.readings) != len(self.columns) for score in self.scores):
            raise ValueError("an overview needs a reading for each column")

    def without_links(self) -> Self:
        """For a page that may be written elsewhere, from where they would lead nowhere."""
        return replace(self, columns=[replace(column, link="") for column in self.columns], links={})
