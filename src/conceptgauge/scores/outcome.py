"""`Outcome`: what a metric finds on one concept set, with its tables and the samples worth looking at."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import InitVar, dataclass, field, replace
from typing import Any, Literal, TypeAlias, get_args

import pandas as pd

from conceptgauge.errors import InputError, suggestion
from conceptgauge.scores.charts import Chart
from conceptgauge.scores.families import corrected_verdicts, listed_results
from conceptgauge.scores.result import Result
from conceptgauge.scores.score import Score, table_of
from conceptgauge.scores.verdicts import Verdicts
from conceptgauge.utilities.arrays import Array

Mark: TypeAlias = Literal["point", "landmark", "region", "mask", "note"]
NO_INTERVALS = "The run was made without intervals."
_TEST_COLUMNS = ("p_value", "p_holm", "significant", "beyond_chance")
_UNCERTAINTY_COLUMN = re.compile(r"(.+_)?(low|high|baseline)")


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


@dataclass(frozen=True, eq=False)
class Formula:
    """How a score follows from the samples' weights, so that the run can measure it on any subset of them.

    Args:
        score: The score on all samples.
        under: From draws x samples of weights, which are bytes on the run's device, to the score's draws.
        known: Marks the samples that it rests on, with a column for each row if the score has rows.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     places, resamples = torch.arange(24.0).double(), context.resamples
        ...     score = cg.core.Score("sum", resamples.sums(places), resamples.among(), better="lower", meaning="")
        >>> formula = cg.core.Formula(score, lambda weights: weights.double() @ places, places >= 0)
    """

    score: Score
    under: Callable[[Any], Any]
    known: Any


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """All that one metric found on one concept set, and how to show it.

    Args:
        scores: What was measured. The first is the headline. Results, corrections and verdicts follow from them.
        columns: The main table, by heading. A `Score` stands for its value, interval and chance level.
        results: Ready-made results in place of `scores`. They are left as they are.
        table: A ready-made main table in place of `columns`.
        verdict_columns: From the corrected `Verdicts` of each named family to more columns of the main table.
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
        sample_maps: From `contributions`: where the concepts of the predictions that the page shows are strong.
        formulas: For the data's subgroups, which get the headline if it has a `Formula`, and any score with rows that
            has one.
        concept_count: How many concepts the set holds, if each has several channels.

    Examples:
        >>> draws = np.random.default_rng(0).normal([0.7, 0.1], 0.01, size=(301, 2))
        >>> names, sampling = ["wing", "beak"], cg.core.Sampling(100, 100)
        >>> size = cg.core.Score("size", draws, sampling, for_each=names, chance=1, better="lower", meaning="The size.")
        >>> mean = size.mean("mean_size", "The mean size.")
        >>> outcome = cg.Outcome(scores=[mean, size], columns={"concept": names, "size": size})
        >>> [result.score for result in outcome.results], list(outcome.table)
        (['mean_size', 'size/wing', 'size/beak'], ['concept', 'size', 'low', 'high', 'baseline'])
    """

    scores: Sequence[Score] = field(default=(), repr=False)
    columns: InitVar[Mapping[str, Any] | None] = None
    results: Sequence[Result] = ()
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    verdict_columns: Callable[[Mapping[str, Verdicts]], Mapping[str, Any]] | None = None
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
    sample_maps: Mapping[str, Any] = field(default_factory=dict, repr=False)
    formulas: Sequence[Formula] = field(default=(), repr=False)
    concept_count: int | None = None

    def __post_init__(self, columns: Mapping[str, Any] | None) -> None:
        self._check_description()
        if columns is not None:
            object.__setattr__(self, "table", table_of(columns))
        if self.scores and not self.results:
            for name, value in self._judged(corrected_verdicts([self.scores])).items():
                object.__setattr__(self, name, value)

    def _judged(self, verdicts: Mapping[Score, Verdicts]) -> dict[str, Any]:
        """The fields that depend on the verdicts."""
        table = self.table
        if self.verdict_columns is not None:
            by_family = {
                family: Verdicts.joined([verdicts[score] for score in self.scores if score.family == family])
                for family in {score.family for score in self.scores if score.family}
            }
            table = table.assign(**self.verdict_columns(by_family))
        return {"results": listed_results(self.scores, verdicts), "table": table}

    def _check_description(self) -> None:
        charts = () if self.charts is None else self.charts
        if not isinstance(charts, Sequence) or not all(isinstance(chart, Chart) for chart in charts):
            raise InputError("An outcome's charts must be a list of Dots, Curves and Grid objects.")
        for mark in self.legend:
            if mark not in get_args(Mark):
                raise InputError(f"An outcome's legend has no mark {mark!r}. {suggestion(str(mark), get_args(Mark))}")
        texts = [self.title, *self.legend.values(), *self.rank_by, *self.rank_by.values()]
        if not all(isinstance(text, str) for text in texts):
            raise InputError("An outcome's title, legend and rank_by must hold text.")


def corrected_together(outcomes: Mapping[str, Outcome]) -> dict[str, Outcome]:
    """Final outcomes, in which a named family is corrected over all of them. They no longer hold their draws."""
    sharing = {name: outcome for name, outcome in outcomes.items() if any(score.family for score in outcome.scores)}
    judged = {}
    if len(sharing) > 1:
        verdicts = corrected_verdicts([outcome.scores for outcome in sharing.values()])
        judged = {name: outcome._judged(verdicts) for name, outcome in sharing.items()}
    return {name: replace(outcome, scores=(), **judged.get(name, {})) for name, outcome in outcomes.items()}


def without_verdicts(outcome: Outcome) -> Outcome:
    """A final outcome, with no test in its results or its table."""
    results = [replace(result, finding="untested", p_value=None) for result in outcome.results]
    tests = [column for column in _TEST_COLUMNS if column in outcome.table]
    return replace(outcome, results=results, table=outcome.table.assign(**dict.fromkeys(tests, math.nan)))


def values_alone(outcome: Outcome) -> Outcome:
    """A final outcome of a run without intervals. Not every metric skips its draws, so what they gave is taken out."""

    def emptied(table: pd.DataFrame) -> pd.DataFrame:
        columns = [column for column in table if isinstance(column, str) and _UNCERTAINTY_COLUMN.fullmatch(column)]
        return table.assign(**dict.fromkeys(columns, math.nan)) if columns else table

    outcome = without_verdicts(outcome)
    results = []
    for result in outcome.results:
        reason = result.reason if result.value is None else NO_INTERVALS
        bare = replace(result, interval=None, replicates=(), baseline=None, baseline_interval=None, best=None)
        results.append(replace(bare, reason=reason))
    tables = {name: emptied(table) for name, table in outcome.extra_tables.items()}
    return replace(outcome, results=results, table=emptied(outcome.table), extra_tables=tables, exhibits={})
