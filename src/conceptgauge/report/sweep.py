"""Several concept sets side by side: seeds averaged, and the smallest set that is enough."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.report.descriptions import split, title_of
from conceptgauge.report.differences import difference_of_runs, mean_result
from conceptgauge.report.dimensions import ACTIVITY, KEEPING
from conceptgauge.report.metric_plots import curve_plot, file_stem
from conceptgauge.report.plots import Plot
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.tables import ShownTable, table_of
from conceptgauge.scores.charts import Curves
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result

_ENOUGH = -0.05
_SET_COLUMNS = ["set", "method", "layer", "count", "l0", "seeds"]
_TYPES = {"l0": float, "value": float, "low": float, "high": float, "spread": float, "enough": bool}
_AXES = {"count": "number of concepts", "l0": "active concepts at a position (L0)"}


def headlines_of(metrics: Mapping[str, MetricResults]) -> dict[str, dict[str, Result]]:
    """By concept set and then by id: each metric's first result."""
    headlines: dict[str, dict[str, Result]] = {}
    for id, metric in metrics.items():
        for result in metric:
            headlines.setdefault(result.set, {}).setdefault(id, result)
    return headlines


def sweep_of(metrics: Mapping[str, MetricResults], provenance: Provenance) -> pd.DataFrame:
    """A row for each headline and set, with the sets that differ only in their seed as one. Empty for a lone set."""
    headlines = {name: own for name, own in headlines_of(metrics).items() if name}
    activity = {
        result.set: result.value
        for metric in metrics.values()
        for result in metric
        if (result.metric, result.score) == ACTIVITY
    }
    rows = []
    competing: dict[tuple[str, ...], list[tuple[dict[str, Any], list[Result]]]] = {}
    for id in metrics if len(headlines) > 1 else ():
        for names in _by_seed([name for name in headlines if id in headlines[name]], provenance):
            runs = [headlines[name][id] for name in names]
            mean, options = mean_result(runs), provenance.options_of(names[0])
            low, high = mean.interval or (None, None)
            row = {
                "set": names[0],
                "method": options.get("method") or options.get("kind", ""),
                "layer": provenance.layers.get(names[0], options.get("layer") or ""),
                "count": provenance.concept_counts.get(names[0]),
                "l0": np.array([activity.get(name) for name in names], float).mean(),
                "seeds": len(names),
                "id": id,
                "score": mean.score,
                "value": mean.value,
                "low": low,
                "high": high,
                "spread": pd.Series([run.value for run in runs], dtype=float).std(skipna=False),
                "enough": False,
            }
            rows.append(row)
            if mean.metric in KEEPING and mean.value is not None:
                competing.setdefault((row["method"], row["layer"], id), []).append((row, runs))
    for candidates in competing.values():
        if len(candidates) > 1:
            _smallest_enough(candidates, provenance)["enough"] = True
    columns = [*_SET_COLUMNS, "id", "score", "value", "low", "high", "spread", "enough"]
    return pd.DataFrame(rows, columns=columns).astype(_TYPES)


def _by_seed(names: Iterable[str], provenance: Provenance) -> list[list[str]]:
    """The sets, in groups that differ only in the seed of their fit."""
    groups: dict[str, list[str]] = {}
    seen = set()
    for name in names:
        options = dict(provenance.options_of(name))
        seed = options.pop("seed", None)
        is_new_fit = options.get("kind") == "discovered" and (repr(options), seed) not in seen
        seen.add((repr(options), seed))
        groups.setdefault(repr(options) if is_new_fit else name, []).append(name)
    return list(groups.values())


def _smallest_enough(candidates: Sequence[tuple[dict[str, Any], list[Result]]], provenance: Provenance) -> Any:
    """The smallest row that is surely within 0.05 of the best one, or else the best."""
    best, best_runs = max(candidates, key=lambda candidate: candidate[0]["value"])
    goes_by_l0 = all(provenance.is_wide(row["set"]) and row["l0"] >= 0 for row, _ in candidates)
    size = "l0" if goes_by_l0 else "count"
    for row, runs in sorted(candidates, key=lambda candidate: candidate[0][size] or 0):
        interval = difference_of_runs(runs, best_runs, same_data=True).interval
        if row is best or (interval and interval[0] >= _ENOUGH):
            return row
    return best


def sweep_table(sweep: pd.DataFrame) -> ShownTable:
    """Methods against metrics: a row for each set, and a column for each headline."""
    table = sweep[~sweep.duplicated("set")][_SET_COLUMNS].set_index("set")
    table = table.drop(columns=[column for column in ("layer", "l0", "seeds") if table[column].nunique() < 2])
    if sweep["enough"].any():
        enough_on = sweep[sweep["enough"]].groupby("set")["id"].agg(", ".join)
        table["enough on"] = enough_on.reindex(table.index, fill_value="")
    for id, rows in split(sweep, "id").items():
        table[f"{id}: {rows['score'].iloc[0]}"] = rows.set_index("set")["value"]
    return table_of("sweep", table.reset_index())


def sweep_plots(sweep: pd.DataFrame, metrics: Mapping[str, MetricResults]) -> list[Plot]:
    """What each method keeps, over its number of concepts; and over L0, where that is another number."""
    if sweep.empty:
        return []
    names = sweep["method"] + " at " + sweep["layer"] if sweep["layer"].nunique() > 1 else sweep["method"]
    colours = {name: place for place, name in enumerate(names.unique())}
    plots: list[Plot] = []
    for id, rows in split(sweep.assign(line=names), "id").items():
        lead = metrics[id].results[0]
        for x in _AXES if lead.metric in KEEPING else ():
            lines = {name: [own] for name, own in split(rows.dropna(subset=[x, "value"]), "line").items()}
            is_new = x == "count" or not np.allclose(rows["l0"], rows["count"].astype(float), rtol=0.01)
            if is_new and any(own[x].round(2).nunique() > 1 for (own,) in lines.values()):
                chart = Curves(x=x, y="value", x_axis=_AXES[x], y_axis=lead.score.replace("_", " "), name=x)
                title = f"{title_of(metrics[id], lead)} by the {_AXES[x]}"
                plots.append(curve_plot(chart, lines, file_stem("sweep", id), title, colours))
    return plots
