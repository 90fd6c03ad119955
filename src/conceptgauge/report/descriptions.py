"""What a metric says about showing its results, and the guesses where it says nothing."""

import re
from collections.abc import Sequence

import pandas as pd

from conceptgauge.report.literature import ABBREVIATIONS
from conceptgauge.scores.charts import Chart, Dots
from conceptgauge.scores.metric_results import Description, MetricResults, chart_fault
from conceptgauge.scores.result import Result

_INTERVAL_COLUMNS = ("low", "high", "baseline")


def description_of(metric: MetricResults, concept_set: str) -> Description:
    """The description of one concept set's outcome; an empty one if there is none."""
    return metric.descriptions.get(concept_set, Description())


def is_simulated(result: Result) -> bool:
    """Whether the result comes from simulated participants."""
    return result.conventions.get("simulated") is True


def title_of(metric: MetricResults, result: Result) -> str:
    """The metric's title, with its id if it was given one. It travels into figures, so it says what is simulated."""
    title = description_of(metric, result.set).title or result.metric or result.id
    if result.metric not in ("", result.id):
        title += f": {result.id}"
    if is_simulated(result) and "simulated" not in title.lower():
        title += " (simulated)"
    return title


def readable(name: str) -> str:
    """A name in code, such as `mean_iou`, in words. Any other name stays as it is."""
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        return name
    return " ".join(ABBREVIATIONS.get(word, word) for word in name.split("_"))


def score_name(score: str, concept: str | None = None) -> str:
    """For a reader: `total_index/4` is "total index, concept 4". A concept's own name stays as it is."""
    family, _, case = score.partition("/")
    if case.isdigit() and case == concept:
        case = f"concept {case}"
    return ", ".join(filter(None, (readable(family), case)))


def family_of(result: Result) -> str:
    """What `value/red` and `value/blue` have in common: they are one kind of score, for different concepts."""
    if not result.concept or "/" in result.score:
        return result.score.partition("/")[0]
    if result.score.endswith(result.concept):
        return result.score.removesuffix(result.concept)
    return result.score.removeprefix(result.concept)


def split(table: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """The rows for each value of a column, in the order in which the values first occur."""
    return {str(name): rows for name, rows in table.groupby(column, sort=False, observed=True)}


def by_set(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """The rows of each concept set."""
    if "set" not in table:
        return {"": table}
    return split(table, "set")


def tables_by_set(metric: MetricResults) -> dict[str, dict[str, pd.DataFrame]]:
    """Each concept set's tables that have rows, by name. The main table's name is empty, and headings are text."""
    tables: dict[str, dict[str, pd.DataFrame]] = {result.set: {} for result in metric}
    for name, table in {"": metric.table, **metric.extra_tables}.items():
        for concept_set, rows in by_set(with_text_headings(table)).items():
            if len(rows):
                tables.setdefault(concept_set, {})[name] = rows
    return tables


def with_text_headings(table: pd.DataFrame) -> pd.DataFrame:
    """The table as a chart sees it: each heading is text, as in a saved run, and occurs once."""
    renamed = table.rename(columns=str)
    return renamed.loc[:, ~renamed.columns.duplicated()]


def charts_of(metric: MetricResults, concept_set: str, tables: dict[str, pd.DataFrame]) -> Sequence[Chart]:
    """The charts that can be drawn from one concept set's tables: those asked for, or else a guess."""
    asked_for = description_of(metric, concept_set).charts
    if asked_for is not None:
        return [chart for chart in asked_for if chart_fault(chart, tables) is None]
    if "" in tables and len(tables[""]) > 1 and (guess := guessed_dots(tables[""])):
        return [guess]
    return []


def guessed_dots(table: pd.DataFrame) -> Dots | None:
    """Dots named by the first column of names, for the column `value`, the one before `low`, or the first of floats."""
    columns = [column for column in table.columns if column != "set"]
    labels = [column for column in columns if table[column].dtype.kind == "O" or column in ("concept", "unit")]
    floats = [column for column in columns if table[column].dtype.kind == "f"]
    values = [column for column in floats if column not in (*_INTERVAL_COLUMNS, *labels)]
    if not labels or not values:
        return None
    if "value" in values:
        value = "value"
    elif "low" in columns:
        value = columns[columns.index("low") - 1]
    else:
        value = values[0]
    if value not in values:
        return None  # an interval must not be drawn around the wrong column
    label = labels[0]
    if "landmark" in columns and label != "landmark":
        label = f"{{{label}}}: {{landmark}}"
    significant = "significant" if "significant" in columns else ""
    return Dots(label=label, value=value, axis=readable(value), significant=significant)


def ranking_column(metric: MetricResults, name: str, table: pd.DataFrame) -> str | None:
    """The column whose highest rows stand for a long table, if there is one. The main table's `name` is empty."""
    descriptions = list(metric.descriptions.values()) or [Description()]
    candidates = [description.rank_by[name] for description in descriptions if name in description.rank_by]
    if not candidates:
        candidates = _drawn_columns(descriptions, name, table)
    if len(set(candidates)) == 1 and candidates[0] in table and table[candidates[0]].dtype.kind in "fiu":
        return candidates[0]
    return None


def _drawn_columns(descriptions: Sequence[Description], name: str, table: pd.DataFrame) -> list[str]:
    columns = []
    for description in descriptions:
        for chart in description.charts or ():
            if isinstance(chart, Dots) and chart.table == name:
                columns.append(chart.value)
        if description.charts is None and name:
            columns.append("value")
        elif description.charts is None and (guess := guessed_dots(with_text_headings(table))):
            columns.append(guess.value)
    return columns
