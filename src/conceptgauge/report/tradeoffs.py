"""The models' own performance against another score, with a point for each side of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.report.descriptions import score_name, title_of
from conceptgauge.report.differences import mean_result
from conceptgauge.report.dimensions import TASK_METRIC
from conceptgauge.report.metric_plots import file_stem
from conceptgauge.report.plots import Dot, Point, PointPlot
from conceptgauge.report.record import Report
from conceptgauge.scores.result import Result


@dataclass(frozen=True)
class Method:
    """One concept set of one side, with the chosen score and the model's performance in each of its runs."""

    side: str
    label: str
    scores: Sequence[Result]
    performances: Sequence[Result]


@dataclass(frozen=True)
class Tradeoff:
    """All points of one chart. `left_out` says which sides have none, and why."""

    title: str
    methods: Sequence[Method]
    left_out: Sequence[str]

    def plot(self, series: Mapping[str, int]) -> PointPlot:
        """A side keeps the colour that `series` gives it, unless it has several points."""
        score, performance = self.methods[0].scores[0], self.methods[0].performances[0]
        is_by_side = all(method.label in series for method in self.methods)
        points = []
        for place, method in enumerate(self.methods):
            runs = [(x.value, y.value) for x, y in zip(method.scores, method.performances, strict=True)]
            point = Point(
                label=method.label,
                x=Dot.of(mean_result(method.scores)),
                y=Dot.of(mean_result(method.performances)),
                runs=[(x, y) for x, y in runs if x is not None and y is not None and len(runs) > 1],
                series=series[method.label] if is_by_side else place,
            )
            points.append(point)
        caption = ""
        if any(point.runs for point in points):
            caption = "A filled point is the mean over its runs, and its bars reach to the mean of their limits."
        return PointPlot(
            name=file_stem(performance.score, "against", score.id, score.score),
            title=self.title,
            caption=" ".join([caption, *self.left_out]).strip(),
            x_axis=_axis(score),
            y_axis=_axis(performance),
            points=points,
        )

    def frame(self) -> pd.DataFrame:
        """A row for each run of each method."""
        rows = []
        for method in self.methods:
            for run, (score, performance) in enumerate(zip(method.scores, method.performances, strict=True), 1):
                row: dict[str, Any] = {"name": method.side, "set": score.set, "run": run, "id": score.id}
                row |= {"score": score.score, "value": score.value}
                row["low"], row["high"] = score.interval or (None, None)
                row |= {"task_score": performance.score, "task_value": performance.value}
                row["task_low"], row["task_high"] = performance.interval or (None, None)
                rows.append(row)
        return pd.DataFrame(rows)


def tradeoff_of(sides: Mapping[str, Sequence[Report]], choice: str) -> Tradeoff:
    """`choice` is a metric's id, for its headline, or `id:score`."""
    id, score = _chosen_score(sides, choice)
    methods = []
    left_out = []
    for name, runs in sides.items():
        performances = [_performance(name, run) for run in runs]
        scores = [result for run in runs if id in run for result in run[id] if result.score == score]
        concept_sets = list(dict.fromkeys(result.set for result in scores))
        if not concept_sets:
            left_out.append(f"{name} has no {score}, so it is left out.")
        for concept_set in concept_sets:
            label = name
            if len(concept_sets) > 1:
                label = f"{name}: {concept_set}" if len(sides) > 1 else concept_set
            own = [result for result in scores if result.set == concept_set]
            if len(own) == len(runs) and all(result.value is not None for result in (*own, *performances)):
                methods.append(Method(name, label, own, performances))
            else:
                left_out.append(f"{label} is left out, since a run of it has no value.")
    if not methods:
        raise InputError(f"There is nothing to draw against {choice!r}. {' '.join(left_out)}")
    if len(kinds := {method.performances[0].score for method in methods}) > 1:
        raise InputError(
            f"The sides' tasks are scored differently, by {listing(sorted(kinds))}, so they share no axis."
        )
    run = sides[methods[0].side][0]
    titles = [title_of(run[result.id], result) for result in (methods[0].performances[0], methods[0].scores[0])]
    return Tradeoff(" against ".join(titles), methods, left_out)


def _axis(result: Result) -> str:
    name = score_name(result.score, result.concept)
    return name if result.better == "neither" else f"{name} ({result.better} is better)"


def _chosen_score(sides: Mapping[str, Sequence[Report]], choice: str) -> tuple[str, str]:
    results = [result for runs in sides.values() for run in runs for result in run.results]
    for result in results:
        if choice in (result.id, f"{result.id}:{result.score}"):
            return result.id, result.score
    names = [result.id for result in results]
    if any(choice.startswith(f"{id}:") for id in names):
        names = [f"{result.id}:{result.score}" for result in results if choice.startswith(f"{result.id}:")]
    raise InputError(f"No run has the metric or score {choice!r}. {suggestion(choice, dict.fromkeys(names))}")


def _performance(name: str, run: Report) -> Result:
    for result in run.results:
        if result.metric == TASK_METRIC:
            return result
    raise InputError(f"A run of {name!r} lacks the metric {TASK_METRIC}, which the chart needs. Add it to every run.")
