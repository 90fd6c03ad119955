"""What a metric finds: results, their tables, and the samples worth looking at."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias, get_args

import pandas as pd

from conceptgauge.arrays import Array
from conceptgauge.charts import Chart, Curves, Dots
from conceptgauge.errors import InputError, suggestion
from conceptgauge.stats import Estimate, holm
from conceptgauge.verdicts import ALPHA, Better as Better, Chance, Finding, in_words, judge

Mark: TypeAlias = Literal["point", "landmark", "region", "mask", "note"]


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One named score of one metric on one concept set. A metric makes one with `Result.of`.

    Args:
        id: The name of this use of the metric. The run fills in `id`, `metric`, `dimension` and `set`.
        metric: The metric's own name.
        dimension: Which of the seven dimensions it belongs to, from 1.
        set: The concept set; empty for a metric that uses none.
        score: The score's name.
        value: The number. It, `interval` and `baseline` are None where undefined.
        interval: The 95% interval, as (low, high).
        baseline: The chance level.
        n: How many samples, pairs or participants it rests on.
        better: Whether `higher` or `lower` is better, or `neither`.
        meaning: What the number means, in a sentence.
        reason: Why the value, the interval or the baseline is undefined, if one is.
        warnings: What a reader should know before trusting it.
        conventions: The choices made where sources differ, by name. A model's results have its `task` here.
        replicates: The value in each bootstrap resample.
        pairing: Results with the same text here were resampled alike.
        concept: The name of the concept that the score is about, if it is about one. Unnamed concepts go by their
            numbers, and are not compared between concept sets.
        baseline_interval: The band that holds 95% of the values where there is nothing to find; None if the chance
            level is exact.
        p_value: That of the test against chance, corrected where the metric tests many concepts.
        finding: The test's outcome, which `verdict` puts in words. If None, the interval is held against the baseline.
        older_verdict: Whether it comes from a version 1 run, whose verdicts took an estimated chance level as exact.

    Examples:
        >>> result = cg.Result(
        ...     score="size", value=0.6, interval=(0.5, 0.7), baseline=0.2, n=100, better="higher", meaning="The size."
        ... )
        >>> result.beats_baseline
        True
    """

    id: str = ""
    metric: str = ""
    dimension: int = 0
    set: str = ""
    score: str
    value: float | None
    interval: tuple[float, float] | None
    baseline: float | None
    n: int
    better: Better
    meaning: str
    reason: str | None = None
    warnings: tuple[str, ...] = ()
    conventions: Mapping[str, Any] = field(default_factory=dict)
    replicates: tuple[float | None, ...] = field(default=(), repr=False)
    pairing: str = field(default="", repr=False)
    concept: str | None = None
    baseline_interval: tuple[float, float] | None = None
    p_value: float | None = None
    finding: Finding | None = None
    older_verdict: bool = False

    @classmethod
    def of(
        cls,
        score: str,
        estimate: Estimate,
        *,
        baseline: Chance | float | None,
        better: Better,
        meaning: str,
        undefined: str = "No sample has a defined value.",
        no_interval: str = "There is no interval: it needs at least two independent samples.",
        no_baseline: str = "The baseline is undefined on these samples.",
        concept: str | None = None,
    ) -> Self:
        """A result from an estimate. NaN becomes None, with the matching one of the three reasons.

        Args:
            score: The score's name.
            estimate: The value with its interval, as `context.bootstrap` gives it.
            baseline: A `Chance`, or a number if the chance level is exact.
            better: Whether `higher` or `lower` is better, or `neither`.
            meaning: What the number means, in a sentence.
            undefined: The reason to give if the value is undefined.
            no_interval: The reason to give if there is no interval.
            no_baseline: The reason to give if the chance level is undefined.
            concept: The name of the concept that the score is about, if it is about one.
        """
        level = baseline.level if isinstance(baseline, Chance) else baseline
        value, low, high, chance = map(_finite, (estimate.value, estimate.low, estimate.high, level))
        interval = None if value is None or low is None or high is None else (low, high)
        reasons = []
        if interval is None:
            reasons.append(no_interval)
        if chance is None:
            reasons.append(no_baseline)
        if value is None:
            reasons = [undefined]
        result = cls(
            score=score,
            value=value,
            interval=interval,
            baseline=chance,
            n=estimate.n,
            better=better,
            meaning=meaning,
            reason=" ".join(reasons) or None,
            replicates=tuple(map(_finite, estimate.replicates)) if interval else (),
            pairing=estimate.pairing,
            concept=concept,
        )
        if not isinstance(baseline, Chance):
            return result
        judgement = judge(value, interval, baseline, better)
        return replace(
            result,
            baseline_interval=baseline.band,
            p_value=judgement.p_value,
            finding=judgement.finding,
            warnings=(judgement.note,) if judgement.note else (),
        )

    @property
    def verdict(self) -> str | None:
        """`better than chance`, `worse than chance`, `above chance`, `below chance`, `within chance` or `cannot tell`.

        It is None for a score that is not tested.
        """
        finding = self.finding
        if finding is None:
            level = math.nan if self.baseline is None else self.baseline
            finding = judge(self.value, self.interval, Chance(level=level), self.better).finding
        return in_words(finding, self.better)

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the verdict is better than chance; or above or below it, if neither is better. None without one."""
        if self.verdict is None:
            return None
        return self.verdict in ("better than chance", "above chance", "below chance")


def corrected(results: Sequence[Result]) -> list[Result]:
    """The `results` of one score for many concepts, with their verdicts corrected for their number by Holm's method.

    Examples:
        >>> chance = cg.core.Chance(level=0)
        >>> result = cg.Result.of("a", cg.core.Estimate(2, 0.1, 3.9), baseline=chance, better="neither", meaning="A.")
        >>> result.verdict, cg.core.corrected([result] * 20)[0].verdict
        ('above chance', 'within chance')
    """
    adjusted = holm([math.nan if result.p_value is None else result.p_value for result in results])
    changed = []
    for result, p_value in zip(results, adjusted.tolist(), strict=True):
        if result.p_value is not None:
            result = replace(result, p_value=p_value, finding=result.finding if p_value < ALPHA else "within")
        changed.append(result)
    return changed


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    """A sample of the evaluated data to show, and what to draw on it.

    Args:
        sample: Its index in the data.
        caption: A few words under the picture.
        heat: A concept's map, as rows x columns. The picture is dimmed where it is low.
        threshold: With `heat`: outline the region above this value instead.
        mask: The index of a mask concept to shade.
        point: A predicted point, as (x, y) in input pixels.
        landmark: The landmark that `point` is joined to.

    Examples:
        >>> exhibits = {"wing": [cg.core.Exhibit(sample=3, caption="strongest", heat=np.eye(7))]}
    """

    sample: int
    caption: str = ""
    heat: Array | None = None
    threshold: float | None = None
    mask: int | None = None
    point: tuple[float, float] | None = None
    landmark: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """All that one metric found on one concept set, and how to show it.

    Args:
        results: The scores. The first is the headline.
        table: The main table, often with a row for each concept.
        extra_tables: More tables by name, which are saved as `<id>_<name>.csv`.
        warnings: Sentences that apply to every result.
        conventions: The choices made where sources differ, which apply to every result.
        exhibits: Rows of samples to show, by title.
        importance: One number for each concept, by target and under None for all targets. Deletion and insertion
            test this ranking, if the metric sets `ranks_concepts`.
        importance_on: From a boolean mask of the data's samples to the `importance` on those alone. With it, a
            ranking is tested on samples that did not choose it; without it, that test gives no verdict.
        title: The heading of its section. Default: the metric's name.
        charts: `Dots`, `Curves` and `Grid`s of the tables. Default: dots, if the main table has a column of names.
            Where there is nothing to draw, the headlines of the concept sets are drawn.
        legend: What the exhibits' `point`, `landmark`, `region` and `mask` stand for, and a `note` on their choice.
        rank_by: By a table's name ("" for the main table), the column whose highest rows the page keeps if the table
            is long. Default: the column that its `Dots` draw.
        fold_exhibits: Whether the page may fold away all but the first rows of exhibits.

    Examples:
        >>> result = cg.Result(
        ...     score="size", value=0.4, interval=(0.3, 0.5), baseline=1, n=100, better="lower", meaning="The size."
        ... )
        >>> outcome = cg.Outcome(
        ...     title="Concept size",
        ...     results=[result],
        ...     table=pd.DataFrame({"concept": ["wing", "beak"], "size": [0.7, 0.1]}),
        ...     charts=[cg.core.Dots(label="concept", value="size", axis="share of the image")],
        ... )
        >>> outcome.results[0].beats_baseline
        True
    """

    results: Sequence[Result]
    table: pd.DataFrame
    extra_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    conventions: Mapping[str, Any] = field(default_factory=dict)
    exhibits: Mapping[str, Sequence[Exhibit]] = field(default_factory=dict)
    importance: Mapping[int | None, Array] = field(default_factory=dict)
    title: str = ""
    charts: Sequence[Chart] | None = None
    legend: Mapping[Mark, str] = field(default_factory=dict)
    rank_by: Mapping[str, str] = field(default_factory=dict)
    fold_exhibits: bool = True
    importance_on: Callable[[Array], Mapping[int | None, Array]] | None = None

    def __post_init__(self) -> None:
        charts = () if self.charts is None else self.charts
        if not isinstance(charts, Sequence) or not all(isinstance(chart, Chart) for chart in charts):
            raise InputError("An outcome's charts must be a list of Dots, Curves and Grid objects.")
        for mark in self.legend:
            if mark not in get_args(Mark):
                raise InputError(f"An outcome's legend has no mark {mark!r}. {suggestion(str(mark), get_args(Mark))}")
        texts = [self.title, *self.legend.values(), *self.rank_by, *self.rank_by.values()]
        if not all(isinstance(text, str) for text in texts):
            raise InputError("An outcome's title, legend and rank_by must hold text.")


@dataclass(frozen=True, kw_only=True)
class Description:
    """The part of an `Outcome` that says how to show it. A run folder stores it."""

    title: str = ""
    charts: tuple[Chart, ...] | None = None
    legend: Mapping[Mark, str] = field(default_factory=dict)
    rank_by: Mapping[str, str] = field(default_factory=dict)
    fold_exhibits: bool = True

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        """The description that an outcome gives."""
        return cls(
            title=outcome.title,
            charts=None if outcome.charts is None else tuple(outcome.charts),
            legend=dict(outcome.legend),
            rank_by=dict(outcome.rank_by),
            fold_exhibits=bool(outcome.fold_exhibits),
        )


def chart_fault(chart: Chart, tables: Mapping[str, pd.DataFrame]) -> str | None:
    """Why a chart cannot be drawn from one concept set's tables, if it cannot. The main table's name is empty."""
    if chart.table not in tables:
        return f"there is no extra table {chart.table!r}"
    table = tables[chart.table]
    headings = [str(heading) for heading in table.columns]
    for column in chart.columns:
        if column not in headings:
            return f"its table has no column {column!r}"
    for column in _number_columns(chart):
        cells = table.iloc[:, headings.index(column)].dropna()
        if len(cells) and pd.to_numeric(cells, errors="coerce").isna().all():
            return f"its column {column!r} holds no numbers"
    if isinstance(chart, Dots) and chart.rows and max(chart.rows) >= len(table):
        return f"its table has no row {max(chart.rows)}"
    return None


def _number_columns(chart: Chart) -> list[str]:
    if isinstance(chart, Dots):
        return [chart.value]
    if isinstance(chart, Curves):
        return [column for column in (chart.x, chart.y) if column]
    return [chart.count]


def chart_faults(outcome: Outcome) -> list[str]:
    """A sentence for each chart that cannot be drawn from the outcome's tables."""
    tables = {"": outcome.table, **outcome.extra_tables}
    faults = []
    for chart in outcome.charts or ():
        if fault := chart_fault(chart, tables):
            faults.append(f"A chart is not drawn, because {fault}.")
    return faults


@dataclass(frozen=True, eq=False)
class MetricResults:
    """The results of one metric over all concept sets. Index it by `score`, or by `set, score`.

    Args:
        results: The results of all concept sets.
        table: The main tables of all concept sets, one under the other, with the set's name in the column `set`.
        extra_tables: The extra tables by name, joined in the same way.
        descriptions: How to show the results, for each concept set.
    """

    results: tuple[Result, ...]
    table: pd.DataFrame
    extra_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    descriptions: Mapping[str, Description] = field(default_factory=dict)

    @classmethod
    def gather(cls, outcomes: Mapping[str, Outcome], *, id: str, metric: str, dimension: int) -> Self:
        """Join the outcomes of each concept set, and label their results and rows."""
        results = []
        extra_tables: dict[str, dict[str, pd.DataFrame]] = {}
        for name, outcome in outcomes.items():
            shared_warnings = [*outcome.warnings, *chart_faults(outcome)]
            for result in outcome.results:
                labelled = replace(result, id=id, metric=metric, dimension=dimension, set=name)
                warnings = tuple(dict.fromkeys([*shared_warnings, *result.warnings]))
                conventions = {**outcome.conventions, **result.conventions}
                results.append(_storable(replace(labelled, warnings=warnings, conventions=conventions)))
            for title, table in outcome.extra_tables.items():
                extra_tables.setdefault(title, {})[name] = table
        return cls(
            tuple(results),
            _stack({name: outcome.table for name, outcome in outcomes.items()}),
            {title: _stack(tables) for title, tables in extra_tables.items()},
            {name: Description.of(outcome) for name, outcome in outcomes.items()},
        )

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    def __getitem__(self, key: str | tuple[str, str]) -> Result:
        name, score = key if isinstance(key, tuple) else (None, key)
        sets = list(dict.fromkeys(result.set for result in self))
        if name is not None and name not in sets:
            raise InputError(f"There is no concept set {name!r}. {suggestion(name, sets)}")
        candidates = [result for result in self if name in (None, result.set)]
        found = [result for result in candidates if result.score == score]
        if not found:
            scores = dict.fromkeys(result.score for result in candidates)
            raise InputError(f"There is no score {score!r}. {suggestion(score, scores)}")
        if len(found) > 1:
            raise InputError(f"Several concept sets have {score!r}; name one, as in [{found[0].set!r}, {score!r}].")
        return found[0]


def _storable(result: Result) -> Result:
    """With a plain type, since `concept` is often a cell of a table."""
    return replace(result, concept=None if pd.isna(result.concept) else str(result.concept))


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    labelled = [
        table.assign(set=name)[["set", *table.columns.drop("set", errors="ignore")]] for name, table in tables.items()
    ]
    return pd.concat(labelled, ignore_index=True)
