"""Filling in the charts that a metric asks for, from its tables."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from conceptgauge.report.descriptions import charts_of, split, tables_by_set, title_of
from conceptgauge.report.plots import CurvePlot, Dot, DotPlot, GridPlot, Line, Plot
from conceptgauge.scores.charts import LABEL_COLUMN, Chart, Curves, Dots, Grid
from conceptgauge.scores.metric_results import MetricResults

_NUMBERED = ("concept", "unit", "class")
"""The columns whose bare numbers get their heading before them."""
_DOTS_OF_LONG_TABLE = 12
_LONGEST_WHOLE_TABLE = 16
_MOST_DOTS = 200
_MOST_LINES = 40
_MOST_RANKS = 200
_MOST_GRID_ROWS = 20
_MOST_GRID_COLUMNS = 40


def plots_of(metric: MetricResults, series: Mapping[str, int]) -> list[Plot]:
    """The curves that the concept sets share, then each set's dots, then its other charts.

    `series` gives each concept set its colour.
    """
    lead = metric.results[0]
    title = title_of(metric, lead)
    shared_curves: dict[Curves, dict[str, list[pd.DataFrame]]] = {}
    dot_plots: list[DotPlot] = []
    other_plots: list[Plot] = []
    for concept_set, tables in tables_by_set(metric).items():
        charts = charts_of(metric, concept_set, tables)
        stem = file_stem(lead.id, concept_set)
        heading = subtitled(title, concept_set)
        for chart in charts:
            table = tables[chart.table]
            if isinstance(chart, Dots):
                colours = _line_colours(charts, tables, chart.label)
                dot_plots.append(_dot_plot(chart, table, stem, heading, colours, series.get(concept_set, 0)))
            elif isinstance(chart, Grid):
                other_plots.append(_grid_plot(chart, table, stem, heading))
            elif chart.lines:
                lines = {name: [rows] for name, rows in split(table, chart.lines).items()}
                if lines:
                    other_plots.append(curve_plot(chart, lines, stem, heading, _places(lines)))
            elif len(table) > 1:
                shared_curves.setdefault(chart, {})[concept_set] = [table]
    curve_plots = [curve_plot(chart, lines, lead.id, title, series) for chart, lines in shared_curves.items()]
    return [*curve_plots, *_on_shared_axes([plot for plot in dot_plots if plot.dots]), *other_plots]


def file_stem(*parts: str) -> str:
    """The parts that are not empty, as one name."""
    return "_".join(filter(None, parts))


def subtitled(title: str, concept_set: str) -> str:
    """The title, and the concept set if there is one."""
    return " \u00b7 ".join(filter(None, (title, concept_set)))


def _sentences(*parts: str) -> str:
    return " ".join(filter(None, parts))


def _places(names: Mapping[str, object]) -> dict[str, int]:
    return {name: place for place, name in enumerate(names)}


def numbers_in(table: pd.DataFrame, column: str | float) -> pd.Series:
    """A column, or a constant, as floats. What is missing, infinite or no number becomes NaN."""
    if not isinstance(column, str):
        return pd.Series(column, index=table.index, dtype=float)
    if column not in table:
        return pd.Series(np.nan, index=table.index)
    values = pd.to_numeric(table[column], errors="coerce").astype(float)
    return values.where(np.isfinite(values))


def _numbers(chart: Curves | Dots, table: pd.DataFrame, **columns: str | float) -> pd.DataFrame:
    """These columns under new names, with the chart's interval, its chance level and that's band."""
    columns |= {"low": chart.low, "high": chart.high, "baseline": chart.baseline}
    for limit in ("low", "high"):  # a constant level has no band
        columns[f"baseline_{limit}"] = f"{chart.baseline}_{limit}" if isinstance(chart.baseline, str) else np.nan
    return pd.DataFrame({name: numbers_in(table, column) for name, column in columns.items()})


def curve_plot(
    chart: Curves, tables: Mapping[str, Sequence[pd.DataFrame]], stem: str, title: str, series: Mapping[str, int]
) -> CurvePlot:
    """A line for each name, in the colour that `series` gives it. Several runs' tables give their mean."""
    names = list(tables)[:_MOST_LINES]
    note = ""
    if len(names) < len(tables):
        note = f"The first {len(names)} of {len(tables):,} lines."
    return CurvePlot(
        name=file_stem(stem, chart.name or "curve"),
        title=title,
        caption=_sentences(chart.caption, note),
        x_axis=chart.x_axis,
        y_axis=chart.y_axis,
        lines=[Line(name, _mean_points(chart, tables[name]), series.get(name, 0)) for name in names],
        baseline=chart.baseline_name,
    )


def _mean_points(chart: Curves, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Undefined wherever a run is, since a mean over other runs at each point would be no curve."""
    if len(tables) == 1:
        return _points(chart, tables[0])
    by_place = pd.concat([_points(chart, table) for table in tables]).groupby("x")
    return by_place.mean().where(by_place.count() >= len(tables)).reset_index()


def _points(chart: Curves, table: pd.DataFrame) -> pd.DataFrame:
    """Without an x, values and chance levels fall each on its own: the best is set against the best by chance."""
    if chart.x is not None:
        return _numbers(chart, table, x=chart.x, y=chart.y).dropna(subset="x").sort_values("x")
    # A geometric spread keeps the steep start of the curve.
    ranks = np.unique(np.geomspace(1, len(table), _MOST_RANKS).round().astype(int))
    points = pd.DataFrame({"x": ranks.astype(float), "low": np.nan, "high": np.nan})
    for name, values in _numbers(chart, table, y=chart.y).drop(columns=["low", "high"]).items():
        points[name] = values.sort_values(ascending=False).to_numpy()[ranks - 1]
    return points


def _line_colours(charts: Sequence[Chart], tables: Mapping[str, pd.DataFrame], column: str) -> dict[str, int]:
    """The colour of each value of a column, if a chart has a line for each."""
    for chart in charts:
        if isinstance(chart, Curves) and chart.lines and chart.lines == column:
            return _places(split(tables[chart.table], column))
    return {}


def _dot_plot(
    chart: Dots, table: pd.DataFrame, stem: str, title: str, colours: Mapping[str, int], series: int
) -> DotPlot:
    rows, note = _chosen_rows(chart, table)
    numbers = _numbers(chart, rows, value=chart.value, other=chart.other).to_dict("records")
    dots = []
    for label, hollow, row in zip(_labels(chart.label, rows), _hollow(chart, rows), numbers, strict=True):
        dots.append(Dot(label, hollow=hollow, series=colours.get(label, series), **row))
    return DotPlot(
        name=file_stem(stem, chart.name),
        title=title,
        caption=_sentences(note, chart.caption),
        axis=chart.axis,
        dots=dots,
        baseline=chart.baseline_name,
        other=chart.other_name or chart.other,
        hollow="not beyond chance",
    )


def _chosen_rows(chart: Dots, table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """The rows to draw, and a note on how they were chosen."""
    if chart.rows is not None:
        table = table.iloc[list(chart.rows)]
    dropped = ""
    undefined = numbers_in(table, chart.value).isna()
    if chart.drop_undefined and undefined.any():
        table = table[~undefined.to_numpy()]
        dropped = f"{undefined.sum():,} more have no {chart.axis}."
    note = ""
    if chart.rows is None and chart.keep != "all":
        table, note = _by_value(chart, table)
    elif len(table) > _MOST_DOTS:
        note = f"The first {_MOST_DOTS} of {len(table):,}."
        table = table.head(_MOST_DOTS)
    return table, _sentences(note, dropped)


def _by_value(chart: Dots, table: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    values = numbers_in(table, chart.value).to_numpy()
    ranked = table.iloc[np.argsort(-values, kind="stable")]  # undefined values go last
    if len(ranked) <= _LONGEST_WHOLE_TABLE:
        return ranked, ""
    defined = int(np.isfinite(values).sum())
    if chart.keep == "highest" or defined <= _DOTS_OF_LONG_TABLE:
        return ranked.head(_DOTS_OF_LONG_TABLE), f"The {_DOTS_OF_LONG_TABLE} highest of {len(ranked):,}."
    places = np.linspace(0, defined - 1, _DOTS_OF_LONG_TABLE).round().astype(int)
    note = f"{_DOTS_OF_LONG_TABLE} of {defined:,} with a value, evenly spread from the highest to the lowest."
    return ranked.iloc[places], note


def _labels(pattern: str, table: pd.DataFrame) -> list[str]:
    """The name of each row, from one column or from a text with columns in braces."""
    # Texts and columns take turns, with a text at each end.
    parts = ["", pattern, ""] if pattern in table else LABEL_COLUMN.split(pattern)
    opening, *separators, ending = parts[::2]
    labels = []
    for cells in table.reindex(columns=parts[1::2]).astype(object).to_numpy():
        label = ""
        for place, cell in enumerate(cells):
            if pd.isna(cell) is True:  # of a list, isna gives an array
                continue
            if place == 0:
                label += opening or (f"{parts[1]} " if parts[1] in _NUMBERED and str(cell).isdecimal() else "")
            elif label:
                label += separators[place - 1]
            label += str(cell)
            if place == len(cells) - 1:
                label += ending
        labels.append(label or "unnamed")
    return labels


def _hollow(chart: Dots, table: pd.DataFrame) -> list[bool]:
    if not chart.significant or table[chart.significant].isna().all():
        return [False] * len(table)
    # A column that mixes None with booleans comes back from a run folder as text.
    passed = table[chart.significant].astype(object).isin([True, "True"])
    return list((~passed).tolist())


def _on_shared_axes(plots: Sequence[DotPlot]) -> list[DotPlot]:
    """Charts with the same axis title get the same range, so that they can be compared by eye."""
    dots: dict[str, list[Dot]] = {}
    for plot in plots:
        dots.setdefault(plot.axis, []).extend(plot.dots)
    return [replace(plot, neighbours=dots[plot.axis]) for plot in plots]


def _grid_plot(chart: Grid, table: pd.DataFrame, stem: str, title: str) -> GridPlot:
    cells = pd.DataFrame({"row": _labels(chart.row, table), "column": _labels(chart.column, table), "members": ""})
    cells["count"] = numbers_in(table, chart.count).to_numpy()
    if chart.members:
        cells["members"] = table[chart.members].astype(object).fillna("").map(str).to_numpy()
    all_rows = cells["row"].unique()
    rows = all_rows[:_MOST_GRID_ROWS]
    cells = cells[cells["row"].isin(rows)]
    cells = cells[~cells.duplicated(["row", "column"])]
    all_columns = cells.groupby("column")["count"].sum().sort_values(ascending=False, kind="stable").index
    columns = all_columns[:_MOST_GRID_COLUMNS]
    notes = []
    if len(rows) < len(all_rows):
        notes.append(f"The first {len(rows)} of {len(all_rows):,} rows.")
    if len(columns) < len(all_columns):
        notes.append(f"The {len(columns)} fullest of {len(all_columns):,} columns.")

    def spread(values: str) -> pd.DataFrame:
        return cells.pivot(index="row", columns="column", values=values).reindex(index=rows, columns=columns)

    return GridPlot(
        name=file_stem(stem, chart.name or chart.table or "grid"),
        title=title,
        caption=_sentences(chart.caption, *notes),
        counts=spread("count").fillna(0),
        members=spread("members").fillna(""),
    )
