"""What a metric finds: results, their tables, and the samples worth looking at."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

import pandas as pd

from conceptgauge.arrays import Array
from conceptgauge.errors import InputError, suggestion
from conceptgauge.stats import Estimate

Better: TypeAlias = Literal["higher", "lower", "neither"]


def _finite(value: float | None) -> float | None:
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True, kw_only=True)
class Result:
    """One named score of one metric on one concept set.

    `value`, `interval` (95%) and `baseline` (the chance level) are None where undefined; `reason` then says why.
    `set` is empty for a metric that uses no concept set. `replicates` are the value's bootstrap resamples;
    results with equal `pairing` were resampled alike.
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

    @classmethod
    def of(
        cls,
        score: str,
        estimate: Estimate,
        *,
        baseline: float | None,
        better: Better,
        meaning: str,
        undefined: str = "No sample has a defined value.",
        no_interval: str = "There is no interval: it needs at least two independent samples.",
        no_baseline: str = "The baseline is undefined on these samples.",
    ) -> Self:
        """A result from an estimate. NaN becomes None, with the matching one of the three reasons."""
        value, low, high, chance = map(_finite, (estimate.value, estimate.low, estimate.high, baseline))
        interval = None if value is None or low is None or high is None else (low, high)
        gaps = [no_interval] * (interval is None) + [no_baseline] * (chance is None)
        return cls(
            score=score,
            value=value,
            interval=interval,
            baseline=chance,
            n=estimate.n,
            better=better,
            meaning=meaning,
            reason=undefined if value is None else " ".join(gaps) or None,
            replicates=tuple(x if math.isfinite(x) else None for x in estimate.replicates) if interval else (),
            pairing=estimate.pairing,
        )

    @property
    def beats_baseline(self) -> bool | None:
        """Whether the whole interval is on the better side of the baseline (either side, if neither is better)."""
        if self.interval is None or self.baseline is None:
            return None
        above, below = self.interval[0] > self.baseline, self.interval[1] < self.baseline
        return {"higher": above, "lower": below, "neither": above or below}[self.better]


@dataclass(frozen=True, kw_only=True)
class Exhibit:
    """A sample of the evaluated data to show, and what to draw on it. Points are (x, y) in input pixels."""

    sample: int
    caption: str = ""
    heat: Array | None = None
    """A concept's map, as rows x columns."""
    threshold: float | None = None
    """With `heat`: outline the region above this value instead of shading the map."""
    mask: int | None = None
    """The index of a mask concept to shade."""
    point: tuple[float, float] | None = None
    landmark: tuple[float, float] | None = None


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """All that one metric found on one concept set. The first result is the headline.

    `warnings` and `conventions` apply to every result. `extra_tables` are saved as `<id>_<name>.csv`.
    `exhibits` maps a row's title to its samples. `importance` ranks the concepts for each class,
    and under None for all classes, so that deletion and insertion can test the ranking.
    """

    results: Sequence[Result]
    table: pd.DataFrame
    extra_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    conventions: Mapping[str, Any] = field(default_factory=dict)
    exhibits: Mapping[str, Sequence[Exhibit]] = field(default_factory=dict)
    importance: Mapping[int | None, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class MetricResults:
    """The results of one metric over all concept sets. Index it by `score`, or by `set, score`."""

    results: tuple[Result, ...]
    table: pd.DataFrame
    extra_tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)

    @classmethod
    def gather(cls, outcomes: Mapping[str, Outcome], *, id: str, metric: str, dimension: int) -> Self:
        """Join the outcomes of each concept set, and label their results and rows."""
        results = tuple(
            replace(
                result,
                id=id,
                metric=metric,
                dimension=dimension,
                set=name,
                warnings=tuple(dict.fromkeys((*outcome.warnings, *result.warnings))),
                conventions={**outcome.conventions, **result.conventions},
            )
            for name, outcome in outcomes.items()
            for result in outcome.results
        )
        extras = {
            extra: _stack({name: o.extra_tables[extra] for name, o in outcomes.items() if extra in o.extra_tables})
            for extra in dict.fromkeys(extra for outcome in outcomes.values() for extra in outcome.extra_tables)
        }
        return cls(results, _stack({name: outcome.table for name, outcome in outcomes.items()}), extras)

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
            raise InputError(
                f"There is no score {score!r}. {suggestion(score, dict.fromkeys(r.score for r in candidates))}"
            )
        if len(found) > 1:
            raise InputError(f"Several concept sets have {score!r}; name one, as in [{found[0].set!r}, {score!r}].")
        return found[0]


def _stack(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    labelled = [
        table.assign(set=name)[["set", *table.columns.drop("set", errors="ignore")]] for name, table in tables.items()
    ]
    return pd.concat(labelled, ignore_index=True)
