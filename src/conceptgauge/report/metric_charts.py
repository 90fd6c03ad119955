"""The charts of each metric, from its tables. A metric of the user's own gets what its table allows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from conceptgauge.report.charts import Chart, Curves, Dot, Dots, Grid, Line
from conceptgauge.report.dimensions import title_of
from conceptgauge.results import MetricResults, Result

_DOTS, _CLASSES, _MOST_POINTS = 12, 20, 200


@dataclass(frozen=True)
class _DotPlan:
    label: str
    value: str
    axis: str
    baseline: str = "chance"
    other: str = ""
    other_name: str = ""


@dataclass(frozen=True)
class _CurvePlan:
    x: str
    y: str
    x_axis: str
    y_axis: str
    baseline: str


_DOT_PLANS = {
    "part_distance": _DotPlan("concept", "distance", "distance, as a share of the diagonal", "shuffled points"),
    "part_consistency": _DotPlan("concept", "rate", "share of images in which the landmark is hit", "shuffled peaks"),
    "part_purity": _DotPlan("concept", "purity", "purity", "shuffled patches"),
    "part_stability": _DotPlan("concept", "stability", "stability", "shuffled peaks"),
    "redundancy": _DotPlan("class", "redundancy", "redundancy", "shuffled points"),
    "tcav": _DotPlan("concept", "score", "TCAV score"),
    "cace": _DotPlan("concept", "effect", "change in probability", "no effect", "observational", "observational"),
    "concept_shap": _DotPlan("concept", "value", "Shapley value", "a random direction"),
    "sobol": _DotPlan("concept", "value", "total Sobol index", "an even share"),
    "unit_iou": _DotPlan("unit", "iou", "IoU with the best concept", "shuffled masks"),
    "net2vec": _DotPlan("concept", "iou", "IoU", "shuffled masks", "best_unit_iou", "best single unit"),
    "utility": _DotPlan("condition", "utility", "utility", "no explanation"),
    "simulated_utility": _DotPlan("condition", "utility", "simulated utility", "no explanation"),
}
_CURVE_PLANS = {
    "intervention": _CurvePlan("corrected", "accuracy", "corrections", "task accuracy", "another sample's labels"),
    "deletion": _CurvePlan("concepts", "output", "concepts removed", "the class's {output}", "random order"),
    "insertion": _CurvePlan("concepts", "output", "concepts added", "the class's {output}", "random order"),
    "robustness": _CurvePlan(
        "strength", "similarity", "strength of the {perturbation}", "similarity", "different samples"
    ),
    "unit_iou": _CurvePlan("rank", "iou", "units, from the best to the worst", "IoU", "shuffled masks"),
}
_UTILITIES = ("utility", "simulated_utility")
_LEARNING = _CurvePlan("k", "accuracy", "examples seen", "accuracy at predicting the model", "")
_ACCURACY_COLUMNS = {"f1": "F1", "rmse": "root mean squared error"}


def charts_of(metric: MetricResults, series: Mapping[str, int]) -> list[Chart]:
    """`series` gives each concept set its colour."""
    lead, parts = metric.results[0], by_set(metric.table)
    leads = {result.set: result for result in reversed(metric.results)}
    charts: list[Chart] = [*curves_of(lead, parts, series)]
    plots = [
        plot
        for name, table in parts.items()
        for plot in _dot_charts(leads.get(name, lead), name, table, series.get(name, 0))
    ]
    for plot in plots:
        alike = [dot for other in plots if other.axis == plot.axis for dot in other.dots]
        charts.append(replace(plot, span=[number for dot in alike for number in dot.numbers]))
    if lead.metric == "redundancy" and _has(shared := metric.extra_tables.get("landmarks"), "count", "concepts"):
        charts += [_sharing(lead, name, table) for name, table in by_set(shared).items()]
    if lead.metric in _UTILITIES and _has(curve := metric.extra_tables.get("curve"), "condition", "k", "accuracy"):
        groups = _split(curve, "condition")
        colours = {name: place for place, name in enumerate(groups)}
        charts.append(_curves(_names(lead, "", "curve"), _LEARNING, groups, colours))
    return charts


def curves_of(
    lead: Result, tables: Mapping[str, pd.DataFrame], series: Mapping[str, int], *, set: str = ""
) -> list[Curves]:
    """One chart with a line for each table, if the metric has a curve."""
    plan = _CURVE_PLANS.get(lead.metric)
    if plan and plan.x == "rank":
        tables = {name: _ranked(table) for name, table in tables.items() if _has(table, "iou", "baseline")}
    if plan:
        words = {key: str(lead.conventions.get(key, key)).replace("_", " ") for key in ("output", "perturbation")}
        plan = replace(plan, x_axis=plan.x_axis.format(**words), y_axis=plan.y_axis.format(**words))
    drawn = {name: table for name, table in tables.items() if plan and _has(table, plan.x, plan.y) and len(table) > 1}
    return [_curves(_names(lead, set, "curve"), plan, drawn, series)] if plan and drawn else []


def value_column(metric: str, table: pd.DataFrame) -> str | None:
    """The column that the rows are ranked by, if there is one."""
    plan = _dot_plan(metric, table)
    return plan.value if plan else None


def by_set(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return _split(table, "set") if "set" in table else {"": table}


def _split(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    return {str(name): rows for name, rows in table.groupby(column, sort=False)}


def _has(table: pd.DataFrame | None, *columns: str) -> bool:
    return table is not None and len(table) > 0 and set(columns) <= set(table.columns)


def _numbers(table: pd.DataFrame, column: str) -> pd.Series:
    if column not in table or table[column].dtype.kind not in "fiu":
        return pd.Series(np.nan, index=table.index)
    return table[column].astype(float).replace([np.inf, -np.inf], np.nan)


def _names(lead: Result, name: str, part: str) -> dict[str, str]:
    return {
        "name": "_".join(filter(None, (lead.id, name, part))),
        "title": " \u00b7 ".join(filter(None, (title_of(lead), name))),
    }


def _curves(
    names: Mapping[str, str], plan: _CurvePlan, tables: Mapping[str, pd.DataFrame], series: Mapping[str, int]
) -> Curves:
    columns = {"x": plan.x, "y": plan.y, "low": "low", "high": "high", "baseline": "baseline"}
    lines = []
    for name, table in tables.items():
        points = pd.DataFrame({key: _numbers(table, column) for key, column in columns.items()})
        lines.append(Line(name, points.dropna(subset="x").sort_values("x"), series.get(name, 0)))
    return Curves(**names, x_axis=plan.x_axis, y_axis=plan.y_axis, lines=lines, baseline=plan.baseline)


def _ranked(table: pd.DataFrame) -> pd.DataFrame:
    """Both columns in falling order, each on its own: the best unit is set against the best by chance."""
    ranked = pd.DataFrame({column: -np.sort(-_numbers(table, column).to_numpy()) for column in ("iou", "baseline")})
    # A geometric spread keeps the steep start of the curve.
    places = np.unique(np.geomspace(1, len(table), _MOST_POINTS).round().astype(int))
    return ranked.iloc[places - 1].assign(rank=places)


def _dot_plan(metric: str, table: pd.DataFrame) -> _DotPlan | None:
    if (plan := _DOT_PLANS.get(metric)) and _has(table, plan.label, plan.value):
        return plan
    if metric in _CURVE_PLANS or metric == "concept_accuracy":
        return None
    columns = [column for column in table.columns if column != "set"]
    labels = [column for column in columns if table[column].dtype.kind == "O" or column in ("concept", "unit")]
    values = [c for c in columns if table[c].dtype.kind == "f" and c not in ("low", "high", "baseline", *labels)]
    if not labels or not values:
        return None
    if "low" not in columns:
        value = "value" if "value" in values else values[0]
    elif (value := "value" if "value" in values else columns[columns.index("low") - 1]) not in values:
        return None  # an interval must not be drawn around the wrong column
    return _DotPlan(labels[0], value, str(value))


def _dot_charts(lead: Result, name: str, table: pd.DataFrame, series: int) -> Iterator[Dots]:
    if lead.metric == "concept_accuracy":
        for column, axis in _ACCURACY_COLUMNS.items():
            own = table.rename(columns={f"{column}_{part}": part for part in ("low", "high", "baseline")})
            if _has(own, "concept", column) and len(own := own[own[column].notna()]):
                plan = _DotPlan("concept", column, axis, "a constant answer")
                rows, caption = _chosen(lead, own, plan)
                caption += f" {len(table) - len(own):,} more have no {axis}." * (len(own) < len(table))
                yield _dots(_names(lead, name, column), plan, rows, caption.strip(), series)
    elif (found := _dot_plan(lead.metric, table)) and (len(table) > 1 or lead.metric in ("tcav", "cace")):
        rows, caption = _chosen(lead, table, found)
        if lead.metric == "tcav":
            caption = f"{caption} {_test_note(rows, lead.conventions.get('test'))}".strip()
        yield _dots(_names(lead, name, ""), found, rows, caption, series)


def _test_note(table: pd.DataFrame, test: str | None) -> str:
    if not (_has(table, "significant") and table["significant"].notna().any()):
        return "There is no significance test."
    scope = " The test is of the mean derivative, so it can disagree with the interval." if test == "welch" else ""
    return f"Filled: significant after Holm's correction.{scope}"


def _chosen(lead: Result, table: pd.DataFrame, plan: _DotPlan) -> tuple[pd.DataFrame, str]:
    """The rows to draw, with their labels, and a caption that says how they were chosen."""
    table = table.assign(_label=_labels(lead.metric, table, plan))
    if lead.metric == "cace" and _has(table, "from", "to", "class"):
        return _largest_effects(table)
    if lead.metric in _UTILITIES:  # in the order and colours of the learning curves
        return table.assign(baseline=lead.baseline, _series=range(len(table))), ""
    table = table.iloc[np.argsort(-_numbers(table, plan.value).to_numpy(), kind="stable")]
    defined = table[_numbers(table, plan.value).notna()]
    if len(table) <= _DOTS + 4:
        return table, ""
    if len(defined) <= _DOTS or lead.metric in ("unit_iou", "net2vec", "sobol", "concept_shap"):
        return table.head(_DOTS), f"The {_DOTS} highest of {len(table):,}."
    places = np.linspace(0, len(defined) - 1, _DOTS).round().astype(int)
    return defined.iloc[
        places
    ], f"{_DOTS} of {len(defined):,} with a value, evenly spread from the highest to the lowest."


def _labels(metric: str, table: pd.DataFrame, plan: _DotPlan) -> Sequence[str]:
    rows = table.to_dict("records")
    if metric == "cace" and _has(table, "from", "to", "class"):
        return [f"{row['concept']}: {row['from']} \u2192 {row['to']}, class {row['class']}" for row in rows]
    if metric == "tcav" and _has(table, "target") and table["target"].nunique() > 1:
        return [f"{row['concept']}, class {row['target']}" for row in rows]
    partner = "concept" if metric == "unit_iou" else "landmark"
    named = table[[key for key in dict.fromkeys((plan.label, partner)) if key in table]]
    return [
        ": ".join(map(str, compress(names, known))) or "unnamed"
        for names, known in zip(named.astype(object).to_numpy(), named.notna().to_numpy(), strict=True)
    ]


def _largest_effects(table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    pairs = table[table["from"] != "(others)"]
    changes = list(zip(pairs["concept"], pairs["from"], pairs["to"], strict=True))
    place_of = {change: place for place, change in enumerate(changes)}
    # A change and its reverse say the same; the one listed first stays.
    pairs = pairs[[place_of[name, a, b] <= place_of.get((name, b, a), len(changes)) for name, a, b in changes]]
    # The observational difference counts too: where it is large and the effect is not, the data is confounded.
    size = _numbers(pairs, "effect").abs().fillna(0) + _numbers(pairs, "observational").abs().fillna(0)
    # Two classes tie but for rounding. The last one, usually the positive, then stands for both.
    rank = size + 1e-5 * pairs.groupby(["concept", "from", "to"]).cumcount().clip(upper=1)
    ranked = pairs.assign(rank=rank).sort_values("rank", ascending=False).drop_duplicates(["concept", "from", "to"])
    each = ranked.groupby("concept").head(max(_DOTS // max(pairs["concept"].nunique(), 1), 1))
    shown = each.head(2 * _DOTS)
    order = {concept: place for place, concept in enumerate(shown["concept"].unique())}
    caption = f"{len(shown)} of {len(table):,} rows: for each change, the class with the largest differences."
    return shown.sort_values("concept", key=lambda names: names.map(order), kind="stable"), caption


def _dots(names: Mapping[str, str], plan: _DotPlan, table: pd.DataFrame, caption: str, series: int) -> Dots:
    numbers = [_numbers(table, column).tolist() for column in (plan.value, "low", "high", "baseline", plan.other)]
    tested = _has(table, "significant") and table["significant"].notna().any()
    passed = table["significant"].isin([True]) if tested else pd.Series(True, index=table.index)
    dots = [
        Dot(label, value, low, high, baseline, other, hollow=bool(hollow), series=own)
        for label, hollow, own, value, low, high, baseline, other in zip(
            table["_label"], ~passed, table.get("_series", [series] * len(table)), *numbers, strict=True
        )
    ]
    return Dots(
        name=names["name"],
        title=names["title"],
        caption=caption,
        axis=plan.axis,
        dots=dots,
        baseline=plan.baseline,
        other=plan.other_name,
        hollow="not significant",
    )


def _sharing(lead: Result, name: str, table: pd.DataFrame) -> Grid:
    classes = table["class"].unique()
    shown = table[table["class"].isin(classes[:_CLASSES])].drop_duplicates(["class", "landmark"])
    columns = shown.groupby("landmark")["count"].sum().sort_values(ascending=False, kind="stable").index

    def spread(values: str) -> pd.DataFrame:
        return shown.pivot(index="class", columns="landmark", values=values).reindex(classes[:_CLASSES])[columns]

    caption = "How many of a class's concepts sit on each landmark. A count above 1 is redundant."
    if len(classes) > _CLASSES:
        caption += f" The first {_CLASSES} of {len(classes):,} classes."
    return Grid(
        **_names(lead, name, "landmarks"),
        caption=caption,
        counts=spread("count").fillna(0).astype(int),
        members=spread("concepts").fillna(""),
    )
