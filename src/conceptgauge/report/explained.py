"""The single predictions that a page lets its reader open, from the tables of `contributions` to its script's data."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from conceptgauge.report.concept_tables import name_in
from conceptgauge.report.descriptions import tables_by_set
from conceptgauge.report.examples import Examples
from conceptgauge.scores.metric_results import MetricResults

_MOST_PARTS = 10
_LARGEST_CONCEPTS = 10


def explained_of(metrics: Mapping[str, MetricResults], examples: Examples) -> list[dict[str, Any]]:
    """For each metric and set that stored predictions to show."""
    return [_explained(id, name, metrics[id], examples) for id, name in examples.explained if id in metrics]


def _explained(id: str, name: str, metric: MetricResults, examples: Examples) -> dict[str, Any]:
    """The `cases`, the wrong ones first. `wrong` of the `total` are, if there are labels.

    A case that the metric did not choose is shown as the `strongest_of` a concept.
    """
    tables = tables_by_set(metric)[name]
    chosen, strongest = examples.explained[id, name], examples.sets[name]
    reasons: list[tuple[int, str | None]] = [(sample, None) for sample in dict.fromkeys(chosen.samples[:, 0].tolist())]
    for concept in map(name_in, tables[""].nlargest(_LARGEST_CONCEPTS, "size")["concept"]):
        own = strongest.samples[strongest.names.index(concept)].tolist()
        reasons += [(sample, concept) for sample in own if sample >= 0]
    samples, largest = tables["samples"].set_index("sample"), tables["largest"]
    largest = largest[largest["sample"].isin([sample for sample, _ in reasons])]
    parts_of = dict(list(largest.groupby("sample")))

    shown: dict[int, dict[str, list[Any]]] = {sample: {} for sample, _ in reasons}
    wanted = set(map(name_in, largest["concept"]))
    for source in (strongest, chosen):
        for row in (row for row, concept in enumerate(source.names) if concept in wanted):
            for place, sample in enumerate(source.samples[row].tolist()):
                if sample in shown:
                    shown[sample][source.names[row]] = examples.for_page(source, row, place)
    conventions = next(result for result in metric if result.set == name).conventions
    samples = samples.assign(versus=conventions.get("versus"))
    wrong = None
    if "label" in samples:
        is_wrong = samples["label"].notna() & (samples["label"] != samples["prediction"])
        wrong = int(is_wrong.sum())
        if conventions.get("against_label"):
            samples["versus"] = samples["label"].where(is_wrong)
    cases = []
    for sample, concept in reasons:
        breakdown = _breakdown(samples.loc[sample], parts_of[sample], shown[sample])
        text = None if examples.samples[sample].rest is None else examples.samples[sample].excerpt([])
        cases.append({"sample": sample, "strongest_of": concept, **breakdown, "text": text})
    return {"id": id, "set": name, "wrong": wrong, "total": len(samples), "cases": cases}


def _breakdown(row: pd.Series, largest: pd.DataFrame, examples: Mapping[str, list[Any]]) -> dict[str, Any]:
    """One prediction: output = rest + parts + others + error. `versus` is None for the mean of the other classes.

    A part is a concept, its contribution, its amount, and an example that shows it on this sample.
    """
    parts = []
    for part in largest.head(_MOST_PARTS).to_dict("records"):
        if part["contribution"] != 0:
            concept = str(part["concept"])
            parts.append([concept, part["contribution"], part["amount"], examples.get(concept)])
    return {
        **{name: name_in(row.get(name)) for name in ("prediction", "label", "target", "versus")},
        "output": float(row["output"]),
        "rest": float(row["rest"]),
        "others": float(row["others"] + largest["contribution"].iloc[_MOST_PARTS:].sum()),
        "error": float(row["error"]),
        "parts": parts,
    }
