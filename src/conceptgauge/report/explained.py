"""The single predictions that a page lets its reader open, from the tables of `contributions`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from conceptgauge.report.concept_tables import name_in
from conceptgauge.report.descriptions import tables_by_set
from conceptgauge.report.examples import Examples, SetExamples
from conceptgauge.scores.metric_results import MetricResults

_MOST_PARTS = 10
_LARGEST_CONCEPTS = 10


@dataclass(frozen=True, kw_only=True)
class Case:
    """One prediction: output = rest + its parts + others + error. A part is a concept, its contribution and amount."""

    sample: int
    strongest_of: str | None
    """The concept that it is shown for, if the metric did not choose it."""
    prediction: str | None
    label: str | None
    target: str | None
    versus: str | None
    """None for the mean of the other classes."""
    output: float
    rest: float
    others: float
    error: float
    parts: Sequence[tuple[str, float, float]]


@dataclass(frozen=True, kw_only=True)
class Explained:
    """One metric's cases on one concept set, the wrong ones first. `wrong` of the `total` are, if there are labels."""

    id: str
    set: str
    wrong: int | None
    total: int
    cases: Sequence[Case]
    places: Mapping[tuple[int, str], tuple[SetExamples, int, int]]
    """By sample and concept: where the examples show that pair."""


def explained_of(metrics: Mapping[str, MetricResults], examples: Examples) -> list[Explained]:
    """For each metric and set that stored predictions to show."""
    return [_explained(id, name, metrics[id], examples) for id, name in examples.explained if id in metrics]


def _explained(id: str, name: str, metric: MetricResults, examples: Examples) -> Explained:
    tables = tables_by_set(metric)[name]
    chosen, strongest = examples.explained[id, name], examples.sets[name]
    reasons: list[tuple[int, str | None]] = [(sample, None) for sample in dict.fromkeys(chosen.samples[:, 0].tolist())]
    for concept in map(name_in, tables[""].nlargest(_LARGEST_CONCEPTS, "size")["concept"]):
        own = strongest.samples[strongest.names.index(concept)].tolist()
        reasons += [(sample, concept) for sample in own if sample >= 0]
    samples, largest = tables["samples"].set_index("sample"), tables["largest"]
    largest = largest[largest["sample"].isin([sample for sample, _ in reasons])]
    parts_of = dict(list(largest.groupby("sample")))

    places = {}
    wanted = set(map(name_in, largest["concept"]))
    for source in (strongest, chosen):
        for row in (row for row, concept in enumerate(source.names) if concept in wanted):
            for place in source.places(row):
                places[int(source.samples[row, place]), source.names[row]] = (source, row, place)
    conventions = next(result for result in metric if result.set == name).conventions
    samples = samples.assign(versus=conventions.get("versus"))
    wrong = None
    if "label" in samples:
        is_wrong = samples["label"].notna() & (samples["label"] != samples["prediction"])
        wrong = int(is_wrong.sum())
        if conventions.get("against_label"):
            samples["versus"] = samples["label"].where(is_wrong)
    return Explained(
        id=id,
        set=name,
        wrong=wrong,
        total=len(samples),
        cases=[_case(sample, concept, samples.loc[sample], parts_of[sample]) for sample, concept in reasons],
        places=places,
    )


def _case(sample: int, strongest_of: str | None, row: pd.Series, largest: pd.DataFrame) -> Case:
    shown = largest.head(_MOST_PARTS)
    shown = shown[shown["contribution"] != 0]
    parts = zip(map(str, shown["concept"]), shown["contribution"].tolist(), shown["amount"].tolist(), strict=True)
    return Case(
        sample=sample,
        strongest_of=strongest_of,
        prediction=name_in(row["prediction"]),
        label=name_in(row.get("label")),
        target=name_in(row["target"]),
        versus=name_in(row["versus"]),
        output=float(row["output"]),
        rest=float(row["rest"]),
        others=float(row["others"] + largest["contribution"].iloc[_MOST_PARTS:].sum()),
        error=float(row["error"]),
        parts=list(parts),
    )
