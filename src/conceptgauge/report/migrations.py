"""Version 1 run folders, which store no descriptions: the first release chose titles and charts by a metric's name.

This is the only module of `report` that knows a metric by name. It describes what that release wrote, so a new
metric needs nothing here.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from conceptgauge.report.descriptions import guessed_dots, tables_by_set
from conceptgauge.scores.charts import Chart, Curves, Dots, Grid
from conceptgauge.scores.metric_results import Description, MetricResults
from conceptgauge.scores.outcome import Mark
from conceptgauge.scores.result import Result
from conceptgauge.scores.verdicts import Finding

OLDER_VERDICTS = (
    "Verdicts marked (version 1) are of the older kind: they take an estimated chance level as exact, and so call too "
    "much better than chance. Run the evaluation again for calibrated verdicts."
)
_TITLES = {
    "concept_accuracy": "Concept accuracy",
    "intervention": "Intervention",
    "part_distance": "Part distance",
    "part_consistency": "Part consistency",
    "part_purity": "Part purity",
    "redundancy": "Redundancy",
    "tcav": "TCAV",
    "cace": "Causal concept effect",
    "completeness": "Completeness",
    "fidelity": "Fidelity",
    "concept_shap": "ConceptSHAP",
    "sobol": "Sobol indices",
    "deletion": "Deletion",
    "insertion": "Insertion",
    "unit_iou": "Unit IoU",
    "net2vec": "Net2Vec",
    "robustness": "Robustness",
    "part_stability": "Part stability",
    "utility": "Utility",
    "simulated_utility": "Simulated utility",
}
_LEGENDS: dict[str, dict[Mark, str]] = {
    "part_distance": {
        "point": "predicted point",
        "landmark": "landmark",
        "note": "Concepts from the nearest to the farthest, each on its first images, not its best.",
    },
    "unit_iou": {
        "region": "where the unit is above its threshold",
        "mask": "the concept's mask",
        "note": "The best units on their strongest images, with the activation below.",
    },
}
_SCORES_OF_CONCEPTS = ("tcav", "cace", "sobol", "concept_shap")
_ON_LANDMARK = "{concept}: {landmark}"
_CACE_ROWS = 12


def _dots(label: str, value: str, axis: str, baseline_name: str, **more: Any) -> Dots:
    return Dots(label=label, value=value, axis=axis, baseline_name=baseline_name, **more)


def _curves(x: str | None, y: str, x_axis: str, y_axis: str, baseline_name: str, **more: Any) -> Curves:
    return Curves(x=x, y=y, x_axis=x_axis, y_axis=y_axis, baseline_name=baseline_name, **more)


_LEARNING = _curves(
    "k", "accuracy", "examples seen", "accuracy at predicting the model", "", table="curve", lines="condition"
)
_SHARING = Grid(
    table="landmarks",
    row="class",
    column="landmark",
    count="count",
    members="concepts",
    caption="How many of a class's concepts sit on each landmark. A count above 1 is redundant.",
)
_CHARTS: dict[str, list[Chart]] = {
    "intervention": [_curves("corrected", "accuracy", "corrections", "task accuracy", "another sample's labels")],
    "part_distance": [_dots(_ON_LANDMARK, "distance", "distance, as a share of the diagonal", "shuffled points")],
    "part_consistency": [_dots(_ON_LANDMARK, "rate", "share of images in which the landmark is hit", "shuffled peaks")],
    "part_purity": [_dots(_ON_LANDMARK, "purity", "purity", "shuffled patches")],
    "part_stability": [_dots("concept", "stability", "stability", "shuffled peaks")],
    "redundancy": [_dots("class", "redundancy", "redundancy", "shuffled points"), _SHARING],
    "concept_shap": [_dots("concept", "value", "Shapley value", "a random direction", keep="highest")],
    "sobol": [_dots("concept", "value", "total Sobol index", "an even share", keep="highest")],
    "deletion": [_curves("concepts", "output", "concepts removed", "the class's {output}", "random order")],
    "insertion": [_curves("concepts", "output", "concepts added", "the class's {output}", "random order")],
    "unit_iou": [
        _curves(None, "iou", "units, from the best to the worst", "IoU", "shuffled masks"),
        _dots("{unit}: {concept}", "iou", "IoU with the best concept", "shuffled masks", keep="highest"),
    ],
    "net2vec": [
        _dots(
            "concept",
            "iou",
            "IoU",
            "shuffled masks",
            other="best_unit_iou",
            other_name="best single unit",
            keep="highest",
        )
    ],
    "robustness": [
        _curves("strength", "similarity", "strength of the {perturbation}", "similarity", "different samples")
    ],
    "utility": [_dots("condition", "utility", "utility", "no explanation", baseline=1.0, keep="all"), _LEARNING],
    "simulated_utility": [
        _dots("condition", "utility", "simulated utility", "no explanation", baseline=1.0, keep="all"),
        _LEARNING,
    ],
}


def from_version_1(metric: MetricResults) -> MetricResults:
    """Add what version 1 left unsaid: the descriptions, and each result's `concept` and kind of verdict."""
    tables = tables_by_set(metric)
    results = []
    descriptions = {}
    for result in metric:
        own_tables = tables[result.set]
        completed = _completed(result, own_tables.get("", pd.DataFrame()))
        results.append(replace(completed, older_verdict=True))
        if result.set not in descriptions:
            descriptions[result.set] = _description(result, own_tables)
    return replace(metric, results=tuple(results), descriptions=descriptions)


def _has(table: pd.DataFrame, *columns: str) -> bool:
    return len(table) > 0 and set(columns) <= set(table.columns)


def _completed(result: Result, table: pd.DataFrame) -> Result:
    if result.metric not in _SCORES_OF_CONCEPTS or "/" not in result.score:
        return result
    result = replace(result, concept=result.score.partition("/")[2])
    if result.metric != "tcav" or not _has(table, "concept", "target"):
        return result
    scores = "tcav/" + table["concept"].astype(str)
    if table["target"].nunique() > 1:
        scores += "/" + table["target"].astype(str)
    rows = table[scores == result.score].to_dict("records")
    if len(rows) != 1:
        return result
    significant = rows[0].get("significant")
    if not pd.isna(significant):
        is_above = (result.value or 0) > (result.baseline or 0)
        side: Finding = "above" if is_above else "below"
        result = replace(result, finding=side if significant in (True, "True") else "within")
    return replace(result, concept=str(rows[0]["concept"]))


def _description(headline: Result, tables: Mapping[str, pd.DataFrame]) -> Description:
    rank_by = {}
    for name, table in tables.items():
        for column in ("value", "iou"):
            if name and column in table and table[column].dtype.kind == "f":
                rank_by[name] = column
    return Description(
        title=_TITLES.get(headline.metric, ""),
        charts=_charts(headline, tables.get("", pd.DataFrame())),
        legend=_LEGENDS.get(headline.metric, {}),
        rank_by=rank_by,
        fold_exhibits=headline.metric != "part_distance",
    )


def _charts(headline: Result, table: pd.DataFrame) -> tuple[Chart, ...] | None:
    """None where the release guessed a chart, as it did for a user's metric."""
    if headline.metric == "concept_accuracy":
        return tuple(_accuracy_charts(table))
    if headline.metric == "tcav" and _has(table, "concept", "target", "score"):
        return (_tcav_chart(table, headline.conventions.get("test")),)
    if headline.metric == "cace" and _has(table, "concept", "from", "to", "class", "effect", "observational"):
        return (_cace_chart(table),)
    if headline.metric not in _CHARTS:
        return None
    charts: list[Chart] = []
    for chart in _CHARTS[headline.metric]:
        if isinstance(chart, Curves):
            charts.append(_with_conventions(chart, headline.conventions))
        elif isinstance(chart, Grid):
            charts.append(chart)
        elif len(table) > 1 and (dots := _fitting(chart, table)):
            charts.append(dots)
    return tuple(charts)


def _fitting(chart: Dots, table: pd.DataFrame) -> Dots | None:
    """A user's metric may have had a built-in one's name, and another table."""
    return chart if _has(table, *chart.columns) else guessed_dots(table)


def _with_conventions(chart: Curves, conventions: Mapping[str, Any]) -> Curves:
    words = {key: str(conventions.get(key, key)).replace("_", " ") for key in ("output", "perturbation")}
    return chart.model_copy(update={"x_axis": chart.x_axis.format(**words), "y_axis": chart.y_axis.format(**words)})


def _accuracy_charts(table: pd.DataFrame) -> Iterator[Dots]:
    for column, axis in {"f1": "F1", "rmse": "root mean squared error"}.items():
        if _has(table, "concept", column):
            limits = {part: f"{column}_{part}" for part in ("low", "high", "baseline")}
            yield _dots("concept", column, axis, "a constant answer", name=column, drop_undefined=True, **limits)


def _tcav_chart(table: pd.DataFrame, test: str | None) -> Dots:
    label = "concept"
    if table["target"].nunique() > 1:
        label = "{concept}, class {target}"
    if "significant" not in table or table["significant"].isna().all():
        return _dots(label, "score", "TCAV score", "chance", caption="There is no significance test.")
    caption = "Filled: significant after Holm's correction."
    if test == "welch":
        caption += " The test is of the mean derivative, so it can disagree with the interval."
    return _dots(label, "score", "TCAV score", "chance", caption=caption, significant="significant")


def _cace_chart(table: pd.DataFrame) -> Dots:
    rows = _largest_effects(table.reset_index(drop=True))
    return _dots(
        "{concept}: {from} \u2192 {to}, class {class}",
        "effect",
        "change in probability",
        "no effect",
        other="observational",
        other_name="observational",
        rows=rows,
        caption=f"{len(rows)} of {len(table):,} rows: for each change, the class with the largest differences.",
    )


def _largest_effects(table: pd.DataFrame) -> list[int]:
    """For each change of a concept, the row of the class with the largest differences."""
    change_columns = ["concept", "from", "to"]
    pairs = table[table["from"] != "(others)"]
    changes = list(zip(pairs["concept"], pairs["from"], pairs["to"], strict=True))
    place_of = {change: place for place, change in enumerate(changes)}
    # A change and its reverse say the same; the one listed first stays.
    listed_first = [place_of[name, a, b] <= place_of.get((name, b, a), len(changes)) for name, a, b in changes]
    pairs = pairs.loc[listed_first]
    # The observational difference counts too: where it is large and the effect is not, the data is confounded.
    size = pairs[["effect", "observational"]].astype(float).abs().sum(axis=1)
    # Two classes tie but for rounding. The last one, usually the positive, then stands for both.
    size += 1e-5 * pairs.groupby(change_columns).cumcount().clip(upper=1)
    ranked = pairs.assign(size=size).sort_values("size", ascending=False).drop_duplicates(change_columns)
    rows_of_a_concept = max(_CACE_ROWS // max(pairs["concept"].nunique(), 1), 1)
    shown = ranked.groupby("concept").head(rows_of_a_concept).head(2 * _CACE_ROWS)
    order = {concept: place for place, concept in enumerate(shown["concept"].unique())}
    return list(shown.sort_values("concept", key=lambda names: names.map(order), kind="stable").index.tolist())
