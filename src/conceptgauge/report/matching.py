"""Which results can be set side by side."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

from conceptgauge.errors import InputError, listing
from conceptgauge.report.differences import mean_result
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result
from conceptgauge.utilities.options import plain


@dataclass(frozen=True, eq=False)
class Run:
    """One metric's results on one concept set of one run."""

    provenance: Provenance
    metric: MetricResults
    set: str

    @cached_property
    def results(self) -> dict[str, Result]:
        """By score. Concept 3 of one set is not concept 3 of another, so scores of unnamed concepts are left out."""
        of_set = [result for result in self.metric if result.set == self.set]
        return {result.score: result for result in of_set if not is_unnamed(result.concept, result.set)}

    @property
    def headline(self) -> Result:
        """The first result on its concept set."""
        return next(result for result in self.metric if result.set == self.set)

    @property
    def settings(self) -> dict[str, Any]:
        """Its conventions, and its parameters: some, such as a perturbation's strength, are no convention."""
        listed = [entry for entry in self.provenance.config.get("metrics", ()) if isinstance(entry, Mapping)]
        given = next((entry for entry in listed if entry.get("id") == self.headline.id), {})
        settings = plain({**_flat(given), **self.headline.conventions})
        return {key: value for key, value in settings.items() if key not in ("concepts", "note", "held_out")}


@dataclass(frozen=True, eq=False)
class Side:
    """One metric's results on one concept set, in one run or in several that differ in their seeds."""

    name: str
    runs: Sequence[Run]

    @property
    def set(self) -> str:
        """The name of its concept set."""
        return self.runs[0].set

    @property
    def headline(self) -> Result:
        """That of its first run."""
        return self.runs[0].headline

    @cached_property
    def scores(self) -> dict[str, list[Result]]:
        """Each run's result, for the scores that all runs have."""
        shared = [score for score in self.runs[0].results if all(score in run.results for run in self.runs)]
        return {score: [run.results[score] for run in self.runs] for score in shared}

    @cached_property
    def results(self) -> dict[str, Result]:
        """The mean over the runs, by score."""
        return {score: mean_result(results) for score, results in self.scores.items()}

    def shares_data_with(self, other: "Side") -> bool:
        """Whether all runs of both sides are known to be on the same data."""
        first, *others = (run.provenance for run in (*self.runs, *other.runs))
        data = first.fingerprints.get("data")
        return all(run is first or bool(data and data == run.fingerprints.get("data")) for run in others)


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
        """Whether any two sides have a score in common."""
        return any(a.results.keys() & b.results.keys() for a, b in combinations(self.sides, 2))

    @property
    def label(self) -> str:
        """What a warning calls it."""
        return self.sides[0].headline.id + (f" [{self.set}]" if self.set else "")


def matches(reports: Mapping[str, Sequence[Report]]) -> list[Match]:
    """Sides against each other, or a lone side's concept sets. A match may have only one side."""
    by_metric: dict[tuple[str, str], list[Side]] = {}
    for name, runs in reports.items():
        for id, metric, own in _measured_by_all(name, runs):
            own_runs = [Run(report.provenance, report[id], own) for report in runs]
            by_metric.setdefault((id, metric), []).append(Side(name if len(reports) > 1 else own, own_runs))
    found = []
    for sides in by_metric.values():
        if len({side.name for side in sides}) == len(sides):  # one set each, so their names need not agree
            found.append(Match(sides))
        else:
            found += [Match([s for s in sides if s.set == own]) for own in dict.fromkeys(s.set for s in sides)]
    return sorted(found, key=lambda match: match.sides[0].headline.dimension)


def _measured_by_all(name: str, runs: Sequence[Report]) -> list[tuple[str, str, str]]:
    """The id, metric and concept set of all that a side's runs measured, which must be the same in each."""
    measured = [dict.fromkeys((result.id, result.metric, result.set) for result in run.results) for run in runs]
    for place, own in enumerate(measured[1:], 2):
        if unshared := sorted(own.keys() ^ measured[0].keys()):
            labels = [f"{id} [{concept_set}]" if concept_set else id for id, _, concept_set in unshared]
            raise InputError(
                f"The runs of {name!r} must have the same metrics and concept sets, but only one of its runs 1 and "
                f"{place} has {listing(labels)}."
            )
    return list(measured[0])


def is_unnamed(concept: str | None, concept_set: str) -> bool:
    """A set's unnamed concepts go by their numbers. Without a set, a concept is the data's, and the same for all."""
    return bool(concept_set) and concept is not None and concept.isdigit()


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    nested = {key: value for key, value in settings.items() if isinstance(value, Mapping)}
    inner = {f"{key}.{part}": item for key, value in nested.items() for part, item in value.items()}
    return {key: value for key, value in settings.items() if key not in nested} | inner
