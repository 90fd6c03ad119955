"""Which results can be set side by side, and what makes that unfair."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from conceptgauge.errors import listing
from conceptgauge.options import plain
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.results import MetricResults, Result


@dataclass(frozen=True, eq=False)
class Side:
    """One metric's results on one concept set of one run."""

    name: str
    provenance: Provenance
    metric: MetricResults
    set: str

    @cached_property
    def results(self) -> dict[str, Result]:
        """By score. Concept 3 of one set is not concept 3 of another, so scores of unnamed concepts are left out."""
        of_set = [result for result in self.metric if result.set == self.set]
        return {result.score: result for result in of_set if not _of_unnamed_concept(result)}

    @property
    def headline(self) -> Result:
        return next(result for result in self.metric if result.set == self.set)

    @property
    def settings(self) -> dict[str, Any]:
        """Its conventions, and its parameters: some, such as a perturbation's strength, are no convention."""
        listed = [entry for entry in self.provenance.config.get("metrics", ()) if isinstance(entry, Mapping)]
        given = next((entry for entry in listed if entry.get("id") == self.headline.id), {})
        settings = plain({**_flat(given), **self.headline.conventions})
        return {key: value for key, value in settings.items() if key not in ("concepts", "note")}

    def shares_data_with(self, other: "Side") -> bool:
        data = self.provenance.fingerprints.get("data")
        return self.provenance is other.provenance or bool(data and data == other.provenance.fingerprints.get("data"))


@dataclass(frozen=True, eq=False)
class Match:
    """The sides that ran one metric."""

    sides: Sequence[Side]

    @property
    def set(self) -> str:
        """The concept set's name, if all sides have the same."""
        return self.sides[0].set if len({side.set for side in self.sides}) == 1 else ""

    @property
    def comparable(self) -> bool:
        return any(a.results.keys() & b.results.keys() for a, b in combinations(self.sides, 2))

    @property
    def label(self) -> str:
        return self.sides[0].headline.id + (f" [{self.set}]" if self.set else "")


def matches(reports: Mapping[str, Report]) -> list[Match]:
    """Runs against each other, or a lone run's concept sets. A match may have only one side."""
    by_metric: dict[tuple[str, str], list[Side]] = {}
    for name, report in reports.items():
        for id, metric, own in dict.fromkeys((r.id, r.metric, r.set) for r in report.results):
            side = Side(name if len(reports) > 1 else own, report.provenance, report[id], own)
            by_metric.setdefault((id, metric), []).append(side)
    found = []
    for sides in by_metric.values():
        if len({side.name for side in sides}) == len(sides):  # one set each, so their names need not agree
            found.append(Match(sides))
        else:
            found += [Match([s for s in sides if s.set == own]) for own in dict.fromkeys(s.set for s in sides)]
    return sorted(found, key=lambda match: match.sides[0].headline.dimension)


def cautions(reports: Mapping[str, Report], found: Sequence[Match]) -> Iterator[str]:
    """Each way in which the sides differ, other than in the model or the concepts."""
    (first, reference), *others = ((name, report.provenance) for name, report in reports.items())
    for name, own in others:
        for key, consequence in (("data", "results may differ for that reason alone"), ("fit_data", "so do the fits")):
            prints = own.fingerprints.get(key), reference.fingerprints.get(key)
            if all(prints) and prints[0] != prints[1]:
                yield f"The {key} of {name} and {first} differ, in samples, labels or preprocessing: {consequence}."
    for match in (match for match in found if match.comparable):
        for side in match.sides[1:]:
            if changes := _changes(side.settings, match.sides[0].settings):
                pair = f"{side.name} and {match.sides[0].name}"
                yield f"{match.label}: the conventions of {pair} differ: {listing(changes)}."
    if len(reports) > 1 and (lonely := [f"{m.label} of {m.sides[0].name}" for m in found if len(m.sides) == 1]):
        yield f"No other run has these, so they are not compared: {listing(lonely)}."


def _changes(settings: Mapping[str, Any], reference: Mapping[str, Any]) -> list[str]:
    changes = []
    for key in {**reference, **settings}:
        if key in ("task", "performance") and (key not in settings or key not in reference):
            continue  # the first release did not state these
        if settings.get(key) != reference.get(key):
            changes.append(f"{key} ({settings.get(key)} against {reference.get(key)})")
    return changes


def _of_unnamed_concept(result: Result) -> bool:
    """A set's unnamed concepts go by their numbers. Without a set, a concept is the data's, and the same for all."""
    return bool(result.set) and result.concept is not None and result.concept.isdigit()


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: value for key, value in settings.items() if isinstance(value, Mapping)}
    inner = {f"{key}.{part}": item for key, value in nested.items() for part, item in value.items()}
    return {key: value for key, value in settings.items() if key not in nested} | inner
