"""What differs between the sides of a comparison, and where that makes it unfair."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from conceptgauge.errors import listing
from conceptgauge.report.matching import Match, Side
from conceptgauge.report.provenance import Provenance, SetFacts, facts_of


def sides_frame(found: Sequence[Match]) -> pd.DataFrame:
    """A row for each side and concept set: its number of runs, layer, kind and number of concepts."""
    sides = {(side.name, side.set): side for match in found for side in match.sides}
    with_sets = {name for name, concept_set in sides if concept_set}
    rows = []
    for (name, concept_set), side in sides.items():
        if concept_set or name not in with_sets:
            rows.append((name, concept_set, len(side.runs), *facts_of_side(side)))
    return pd.DataFrame(rows, columns=["name", "set", "runs", *SetFacts._fields])


def facts_of_side(side: Side) -> SetFacts:
    """Where the side's runs differ, each value is named."""
    each_run = [facts_of(run.provenance, run.set) for run in side.runs]
    return SetFacts(*(" or ".join(dict.fromkeys(values)) for values in zip(*each_run, strict=True)))


def obstacle(side: Side, versus: Side, concept: str | None = None) -> str | None:
    """Why a difference in one concept's score, or in that of all, gets no verdict: a side could win unfairly."""
    for own in (side, versus):
        if any(run.headline.conventions.get("held_out") is False for run in own.runs):
            return f"{own.name} was fitted on the samples that it is scored on, so there is no verdict."
    scored = [run.labels_scored for run in (*side.runs, *versus.runs)]
    same_data = side.shares_data_with(versus)
    unlike = []
    for name in dict.fromkeys(name for counts in scored for name in counts):
        amounts = {counts.get(name, 0) for counts in scored}
        if concept in (None, name) and len(amounts) > 1 and (same_data or 0 in amounts):
            unlike.append(name)
    if not unlike:
        return None
    return (
        f"{side.name} and {versus.name} were not scored on the same labels of {listing(unlike)}. Leaving out "
        "the hard ones would win, so there is no verdict. Give both the same concepts and samples."
    )


def cautions(runs: Mapping[str, Sequence[Provenance]], found: Sequence[Match]) -> Iterator[str]:
    """Each way in which a difference may come from something other than what is being compared."""
    yield from _other_data(runs)
    for match in (match for match in found if match.comparable):
        first, *others = match.sides  # if any two differ, one of them differs from the first
        for side in others:
            if changes := _changes(side.runs[0].settings, first.runs[0].settings):
                yield f"{match.label}: the conventions of {side.name} and {first.name} differ: {listing(changes)}."
        for side in others:
            yield from _unlike_sets(side, first, match.set)
            if reason := obstacle(side, first):
                yield reason
        for side in match.sides:
            yield from _unlike_runs(side)
    if len(runs) > 1 and (lonely := [f"{m.label} of {m.sides[0].name}" for m in found if len(m.sides) == 1]):
        yield f"No other run has these, so they are not compared: {listing(lonely)}."
    yield from _seeds(runs)


def _other_data(runs: Mapping[str, Sequence[Provenance]]) -> Iterator[str]:
    first, *others = runs
    for key, consequence in (("data", "results may differ for that reason alone"), ("fit_data", "so do the fits")):
        prints = {name: {run.fingerprints.get(key) for run in side} for name, side in runs.items()}
        for name in others:
            if all(prints[name] | prints[first]) and prints[name] != prints[first]:
                yield f"The {key} of {name} and {first} differ, in samples, labels or preprocessing: {consequence}."


def _changes(own: Mapping[str, object], other: Mapping[str, object]) -> list[str]:
    changes = []
    for key in {**other, **own}:
        if key in ("task", "performance") and (key not in own or key not in other):
            continue  # the first release did not state these
        if own.get(key) != other.get(key):
            changes.append(f"{key} ({own.get(key)} against {other.get(key)})")
    return changes


def _unlike_sets(side: Side, versus: Side, shared_name: str) -> Iterator[str]:
    own, other = facts_of_side(side), facts_of_side(versus)
    where = f"In {shared_name}, " if shared_name else ""
    if own.concepts and other.concepts and own.concepts != other.concepts:
        yield (
            f"{where}{side.name} has {own.concepts} concepts and {versus.name} has {other.concepts}, so the comparison "
            "is unfair: more concepts keep more of a layer and offer more to choose from, even at random. "
            "Give both the same number, or go by each one's verdict against chance."
        )
    if own.layer and other.layer and own.layer != other.layer:
        also = f", and their kinds differ too ({own.kind} against {other.kind})" if own.kind != other.kind else ""
        yield (
            f"{where}{side.name} is at layer {own.layer} and {versus.name} at {other.layer}{also}. "
            "A difference may come from the layer, so it is no fair test of how the concepts were found."
        )


def _unlike_runs(side: Side) -> Iterator[str]:
    first, *others = side.runs
    for run in others:
        own, other = (facts_of(each.provenance, each.set)._asdict() for each in (run, first))
        if changes := _changes(run.settings, first.settings) + _changes(own, other):
            yield f"The runs of {side.name} differ in more than their seeds: {listing(changes)}."


def _seeds(runs: Mapping[str, Sequence[Provenance]]) -> Iterator[str]:
    lone = [name for name, side in runs.items() if len(side) == 1]
    if len(runs) == 1:
        if lone and runs[lone[0]][0].config.get("concepts"):
            yield (
                "There is one run, so training seeds and the seeds of fitted concepts are not in the intervals: "
                "a verdict is about these concept sets, not about their methods."
            )
    elif len(lone) == len(runs):
        yield (
            "Each side has one run, so training seeds are not in the intervals: a verdict says that these trained "
            "models differ, not that their methods do. Give three or more runs for each side."
        )
    elif lone:
        yield (
            f"There is one run of {listing(lone)}, whose own training seeds are not in the intervals. Against a side "
            "with several runs, it is taken to vary as those do. A verdict is about that trained model, not its method."
        )
    for name, side in runs.items():
        models = {run.fingerprints.get("model") for run in side}
        if len(side) > 1 and len(models) == 1 and all(models):
            yield f"The runs of {name} are all of one model, so its training seeds are not in the intervals."
