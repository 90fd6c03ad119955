"""What a page holds. A run and a comparison both become a `Document`, which is rendered or exported."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from conceptgauge.report.browser import Browser
from conceptgauge.report.conclusion import Conclusion
from conceptgauge.report.descriptions import family_of
from conceptgauge.report.differences import Difference
from conceptgauge.report.gallery import Gallery
from conceptgauge.report.overview import Overview
from conceptgauge.report.plots import Dot, Plot, Scale
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.summary import verdict_text
from conceptgauge.report.tables import ShownTable
from conceptgauge.report.text_lines import width_of
from conceptgauge.scores.outcome import Mark
from conceptgauge.scores.result import Result

if TYPE_CHECKING:
    from conceptgauge.report.figures.files import Drawing

_LONGEST_CAVEATS = 350
"""In ems."""
_TONES = {
    "better than chance": "good",
    "worse than chance": "bad",
    "above chance": "notable",
    "below chance": "notable",
}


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
    concepts: str = ""
    """How many concepts its set has, if the run says."""

    @property
    def dot(self) -> Dot:
        """Its result, as a gauge or a chart draws it."""
        return Dot.of(self.result, self.label, self.series)


@dataclass(frozen=True)
class Row:
    """One line of the scorecard: entries side by side, on one scale."""

    entries: Sequence[Entry]

    @cached_property
    def scale(self) -> Scale:
        """The axis that its entries share."""
        return Scale.of_gauges([entry.result for entry in self.entries])

    def shared(self, attribute: str) -> Any:
        """What all the results agree on, or None."""
        values = {getattr(entry.result, attribute) for entry in self.entries}
        return values.pop() if len(values) == 1 else None


@dataclass(frozen=True, kw_only=True, eq=False)
class Section:
    """All about one metric. `warnings` maps each text to the sets or runs it is about; to none if it is about all."""

    name: str
    """The stem of its exported files."""
    title: str
    lead: Result
    headlines: Mapping[str, Result]
    """By concept set, or by side."""
    results: Sequence[Result]
    """All of a run's; in a comparison, the first side's."""
    rows: Sequence[Row]
    warnings: dict[str, list[str]]
    scores: ShownTable
    plots: Sequence[Plot]
    galleries: Sequence[Gallery] = ()
    legend: Mapping[Mark, str] = field(default_factory=dict)
    fold_galleries: bool = True
    tables: Sequence[ShownTable] = ()
    subgroups: pd.DataFrame | None = None
    """In a run: its rows of `Report.subgroups`, if it has any."""
    differences: pd.DataFrame | None = None
    """In a comparison: each side's differences from the first."""
    moved: Sequence[str] = ()
    """In a comparison: a sentence for each pair of sides between which concepts moved."""

    @property
    def conventions(self) -> dict[str, Mapping[str, Any]]:
        """By set or side; once, under no name, if all agree."""
        conventions = {name: result.conventions for name, result in self.headlines.items()}
        first = next(iter(conventions.values()))
        if all(repr(other) == repr(first) for other in conventions.values()):
            return {"": first}
        return conventions

    @property
    def meanings(self) -> dict[str, str]:
        """The sentence of each kind of score. Of `value/red`, `value/blue` and so on, the first stands for all."""
        first: dict[str, Result] = {}
        for result in self.results:
            first.setdefault(family_of(result), result)
        return {result.score: result.meaning for result in first.values()}

    @property
    def caveats(self) -> list[str]:
        """What the scorecard says under the results, for exports to carry along."""
        warnings = [f"({', '.join(names)}) {text}".removeprefix("() ") for text, names in self.warnings.items()]
        note = self.lead.conventions.get("note")
        return [str(note), *warnings] if note else warnings


@dataclass(frozen=True, kw_only=True)
class Document:
    """`examples` are the galleries that stood for the `browser` in version 1."""

    title: str
    compares: bool
    series: Mapping[str, int]
    warnings: Sequence[str]
    sections: Sequence[Section]
    runs: Mapping[str, Provenance]
    sides: ShownTable | None = None
    """In a comparison: what each side is."""
    tradeoffs: Sequence[Plot] = ()
    """In a comparison: the models' performance against chosen scores. In a sweep: what each method keeps."""
    conclusions: Sequence[Conclusion] = ()
    sweep: ShownTable | None = None
    """With several concept sets: methods against metrics."""
    sweep_rows: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The same with intervals, as `Report.sweep` gives it."""
    examples: Sequence[Gallery] = ()
    browser: Browser | None = None
    overview: Overview | None = None
    is_excerpt: bool = False
    """Whether it holds only some of a run's metrics, so that a missing dimension says nothing."""

    @cached_property
    def by_dimension(self) -> dict[int, list[Section]]:
        """The sections, which are in the order of their dimensions."""
        return {number: list(own) for number, own in groupby(self.sections, lambda section: section.lead.dimension)}

    @property
    def entries(self) -> list[Entry]:
        """All on the scorecard."""
        return [entry for section in self.sections for row in section.rows for entry in row.entries]

    @property
    def plots(self) -> list[Plot]:
        """All that the page draws."""
        return [*self.tradeoffs, *(plot for section in self.sections for plot in section.plots)]

    def in_brief(self, caveats: Sequence[str] = ()) -> list[str]:
        """These caveats and its own warnings, as many as a caption has room for."""
        texts = [*caveats, *self.warnings]
        count = sum(length <= _LONGEST_CAVEATS for length in accumulate(map(width_of, texts)))
        return texts[:count] + ["The methods text has further caveats."] * (count < len(texts))

    @cached_property
    def drawings(self) -> "dict[Plot, Drawing]":
        """Its plots, drawn once for the page and the exported files."""
        from conceptgauge.report.figures.files import Drawing

        return {plot: Drawing(plot, place) for place, plot in enumerate(self.plots)}


def verdict_of(result: Result) -> Verdict | None:
    """The result's verdict, with the tone in which a page shows it."""
    if result.verdict is None:
        return None
    return Verdict(_TONES.get(result.verdict, "unclear"), verdict_text(result))


def gather_warnings(results: Mapping[str, Iterable[Result]]) -> dict[str, list[str]]:
    """Each warning, with the sets or runs that it is about; with none if it is about all."""
    about: dict[str, list[str]] = {}
    for name, side in results.items():
        for text in dict.fromkeys(text for result in side for text in result.warnings):
            about.setdefault(text, []).append(name)
    return {text: names if len(names) < len(results) else [] for text, names in about.items()}
