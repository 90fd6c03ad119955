"""`Score`: a formula's finished draws. Its interval, verdict, results and columns all follow from them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError
from conceptgauge.scores.bootstrap import Estimate, Sampling
from conceptgauge.scores.chance import Chance
from conceptgauge.scores.intervals import UNBOUNDED, Bounds, Widening
from conceptgauge.scores.result import Result
from conceptgauge.scores.verdicts import Better, Verdicts, Veto, judge
from conceptgauge.utilities.arrays import Array, as_array, as_floats, defined_mean

MOST_LISTED = 20


@dataclass(frozen=True, eq=False)
class Score:
    """One quantity under each resample, or one for each of several rows, such as concepts. NaN is undefined.

    Args:
        name: Its results' name. A row's result is `name/label`.
        draws: Its value under each row of the resamples' weights, with the observed one first; and with `for_each`,
            a column for each row. A tensor is fetched from its device.
        sampling: What the draws rest on: `context.resamples.among()`, with a mask if that is not all the samples.
        better: Whether `higher` or `lower` is better, or `neither`.
        meaning: What the number means, in a sentence; or a function from a row's index to one.
        chance: A `Chance`, or a number if the chance level is exact.
        bounds: The lowest and highest values that it can have.
        best: The value of a perfect explanation, if its chance does not say and it is not the better of the `bounds`.
        widening: What else its interval must allow for.
        for_each: The rows' labels. Their verdicts are corrected together by Holm's method, listed or not.
        listed: How many rows become results, the highest first. Scores of one name share these places.
        rank: What is highest, if not the value: arrays with an entry for each row. Later ones break ties.
        suffix: Ends each row's name, to tell apart scores of one name.
        are_concepts: Whether the labels name concepts, which a comparison can match up.
        family: Scores with the same family are corrected together, over all the metric's concept sets.
        veto: A second test that some rows must pass.
        undefined: The reason to give if a value is undefined.
        no_interval: The reason to give if there is no interval.
        no_baseline: The reason to give if the chance level is undefined.
        warnings: What a reader of its results should know.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     draws = context.resamples.means(torch.arange(24.0))
        ...     sampling = context.resamples.among()
        >>> cg.core.Score("place", draws, sampling, chance=3, better="higher", meaning="The place.").result.verdict
        'better than chance'
    """

    name: str
    draws: Any
    sampling: Sampling
    _: KW_ONLY
    better: Better
    meaning: str | Callable[[int], str]
    chance: Chance | float | None = None
    bounds: Bounds = UNBOUNDED
    best: float | None = None
    widening: Widening | None = None
    for_each: Sequence[str] | None = None
    listed: int = MOST_LISTED
    rank: Sequence[Any] = ()
    suffix: str = ""
    are_concepts: bool = True
    family: str = ""
    veto: Veto | None = None
    undefined: str = "No sample has a defined value."
    no_interval: str = "There is no interval: it needs at least two independent samples."
    no_baseline: str = "The baseline is undefined on these samples."
    warnings: Sequence[str] = ()

    def __post_init__(self) -> None:
        draws = np.atleast_1d(as_floats(self.draws))
        rows = () if self.for_each is None else (len(self.for_each),)
        if draws.shape[1:] != rows:
            raise InputError(
                f"The score {self.name!r} needs draws of resamples, with a column for each of `for_each` if it has "
                f"that; got shape {draws.shape}."
            )
        object.__setattr__(self, "draws", draws)

    @property
    def value(self) -> Any:
        """The observed value, or an array with each row's."""
        return self.draws[0]

    @cached_property
    def limits(self) -> tuple[Array, Array]:
        """The lower and upper 95% limits."""
        return self.sampling.limits(self.draws, self.bounds, self.widening)

    @cached_property
    def baseline(self) -> Chance:
        """Its chance, within its bounds. The level is NaN if it has none."""
        chance = self.chance
        if not isinstance(chance, Chance):
            chance = Chance(level=as_floats(chance)[()])
        return replace(chance, bounds=self.bounds) if chance.bounds == UNBOUNDED else chance

    @cached_property
    def verdicts(self) -> Verdicts:
        """Each row's test against chance, before any correction."""
        low, high = (self.value, self.value) if self.sampling.is_exact else self.limits
        return judge(self.value, low, high, self.baseline, self.better)

    @property
    def result(self) -> Result:
        """The result of a score without rows, for a metric whose warnings depend on it."""
        return self.result_at(0, self.verdicts)

    @cached_property
    def rank_keys(self) -> Array:
        """keys x rows, for `np.lexsort` to put the highest row first."""
        return -np.array([as_floats(key) for key in reversed(self.rank or [self.value])])

    def mean(self, name: str, meaning: str, sampling: Sampling | None = None) -> Self:
        """The mean over the rows that are defined, with its chance made alike. It rests on `sampling`, if given."""
        chance = self.baseline
        if chance.draws is not None:
            chance = replace(Chance.from_draws(defined_mean(chance.draws, axis=1)), is_shuffled=chance.is_shuffled)
        elif np.ndim(chance.level):
            chance = Chance(level=float(defined_mean(chance.level)))
        if sampling is None:
            sampling = replace(self.sampling, units=np.max(self.sampling.units), n=np.max(self.sampling.n))
        draws = defined_mean(self.draws, axis=1)
        of_one: dict[str, Any] = {"widening": None, "for_each": None, "rank": (), "family": "", "veto": None}
        return replace(self, name=name, meaning=meaning, draws=draws, sampling=sampling, chance=chance, **of_one)

    def paired(self, chance: Chance, sign: int = 1) -> Chance:
        """For a score that differs from `chance` by `sign` times this one, on the same samples: it takes this test."""
        p_value = self.verdicts.p_values[0]
        return chance if np.isnan(p_value) else chance.tested_by(sign * self.value, p_value)

    def thinned(self) -> Self:
        """Without the draws of rows that cannot be listed, so that many blocks of rows take little memory."""
        thin = replace(self, draws=self.draws[:1].copy())
        vars(thin).update(limits=self.limits, _replicates=self._replicates)
        return thin

    def columns(self, heading: str, prefix: str = "") -> dict[str, Any]:
        """For a table: the value under `heading`, and after `prefix` its limits, its chance level and that's band."""
        columns: dict[str, Any] = dict(zip(("low", "high"), self.limits, strict=True))
        if self.chance is not None:
            columns["baseline"] = self.baseline.level
        if np.ndim(self.baseline.low) or self.baseline.band:
            columns["baseline_low"], columns["baseline_high"] = self.baseline.band or (np.nan, np.nan)
        shape = np.shape(self.value)
        return {heading: self.value} | {prefix + name: np.full(shape, cells, float) for name, cells in columns.items()}

    def result_at(self, row: int, verdicts: Verdicts) -> Result:
        """The result of one of the rows that can be listed."""

        def at(cells: Any) -> Any:
            return cells[row] if np.ndim(cells) else as_array(cells).item()

        label = None if self.for_each is None else str(self.for_each[row])
        replicates = tuple(self._replicates[row].tolist())
        low, high = map(at, self.limits)
        n, reason = int(at(self.sampling.n)), str(at(self.sampling.reasons))
        result = Result.of(
            self.name if label is None else f"{self.name}/{label}{self.suffix}",
            Estimate(at(self.value), low, high, n, replicates, self.sampling.pairing, self.bounds, reason),
            baseline=at(self.baseline.level),
            better=self.better,
            meaning=self.meaning(row) if callable(self.meaning) else self.meaning,
            undefined=self.undefined,
            no_interval=self.no_interval,
            no_baseline=self.no_baseline,
            concept=label if self.are_concepts else None,
        )
        band = replace(self.baseline, low=at(self.baseline.low), high=at(self.baseline.high)).band
        result = replace(result, baseline_interval=band, warnings=tuple(self.warnings)).judged(verdicts, row)
        return result.with_best(self.baseline.best if self.best is None else self.best)

    @cached_property
    def _replicates(self) -> dict[int, Array]:
        if self.for_each is None:
            return {0: self.draws[1:]}
        return {row: self.draws[1:, row].copy() for row in np.lexsort(self.rank_keys)[: self.listed].tolist()}


def table_of(columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table from `columns` by heading: lists, arrays, tensors, single values and scores.

    The first `Score` brings `low`, `high` and `baseline`. Later ones bring those after their heading.

    Examples:
        >>> cg.core.table_of({"concept": ["wing", "beak"], "uses": torch.tensor([3, 1])}).shape
        (2, 2)
    """
    cells: dict[str, Any] = {}
    for heading, column in columns.items():
        if isinstance(column, Score):
            cells |= column.columns(heading, f"{heading}_" if "low" in cells else "")
        else:
            cells[heading] = column
    cells = {
        heading: as_array(column)[()] if hasattr(column, "device") else column for heading, column in cells.items()
    }
    has_rows = any(pd.api.types.is_list_like(column) for column in cells.values())
    return pd.DataFrame(cells, index=None if has_rows else [0])
