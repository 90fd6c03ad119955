"""Resampling a data set, and what an estimate rests on."""

import copy
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.scores.intervals import UNBOUNDED, UNIT, Bounds, Widening, interval
from conceptgauge.utilities.arrays import Array, as_array, as_floats, ratio
from conceptgauge.utilities.seeds import seed_for

RESAMPLES = 300
_FEWEST_GROUPS = 5
_SAMPLES_AT_ONCE = 2**16
_FEW_GROUPS = (
    f"There is no interval: it needs at least {_FEWEST_GROUPS} independent groups. "
    "Groups are for samples that depend on each other, such as the images of one patient."
)


@dataclass(frozen=True, eq=False)
class Sampling:
    """What a score's draws rest on, as `context.resamples.among(...)` gives it. A count may be one for each row.

    Args:
        units: How many independent samples or groups were resampled. Under two, there is no interval or verdict.
        n: How many samples those hold.
        pairing: Scores with the same text were resampled alike, so a comparison can subtract their draws.
        is_exact: Whether nothing is sampled. There is no interval then, and the verdict rests on chance's band.
        are_groups: Whether the units are the data's groups. An interval or a verdict then needs five.

    Examples:
        >>> cg.core.Sampling.exact(n=16).is_exact
        True
    """

    units: Any
    n: Any
    pairing: str = ""
    is_exact: bool = False
    are_groups: bool = False

    @classmethod
    def exact(cls, n: int) -> Self:
        """For a value that samples no data, such as a property of `n` vectors."""
        return cls(0, n, is_exact=True)

    @property
    def has_few_groups(self) -> Array:
        """For each row, whether it rests on too few groups to show how groups differ."""
        return np.asarray(self.are_groups & (as_array(self.units) < _FEWEST_GROUPS))

    def limits(self, draws: ArrayLike, bounds: Bounds, widening: Widening | None) -> tuple[Array, Array]:
        """The lower and upper 95% limits of draws that rest on this."""
        return interval(draws, np.where(self.has_few_groups, 0, as_array(self.units)), bounds=bounds, widening=widening)

    @property
    def reasons(self) -> Array:
        """For each row, why its groups give no interval; empty if they do."""
        return np.where(self.has_few_groups, _FEW_GROUPS, "")


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. NaN is undefined.

    Two estimates with the same `pairing` were resampled alike, so their `replicates` can be subtracted.

    Args:
        value: The number.
        low: The interval's lower limit.
        high: The interval's upper limit.
        n: How many samples it rests on.
        bounds: The lowest and highest values that it can have.
        reason: Why it has no interval, if the resampling knows.

    Examples:
        >>> cg.core.Bootstrap(4, seed=0).mean([1, 2, 3, 6]).value
        3.0
    """

    value: float
    low: float = np.nan
    high: float = np.nan
    n: int = 0
    replicates: tuple[float, ...] = ()
    pairing: str = ""
    bounds: Bounds = UNBOUNDED
    reason: str = ""


class Bootstrap:
    """Resamples of a data set, as NumPy weights: `context.bootstrap`. `context.resamples` has them on the device.

    The weights depend only on the seed, the label and the groups, so all metrics of a run, and all runs with
    one seed on one data set, share them. That is what makes paired comparisons possible.

    Args:
        count: How many samples there are.
        seed: The run's seed.
        groups: One value for each sample. Samples with the same one are drawn together.
        label: Tells apart resamples of different things.
        originals: For each sample, the first one with the same content. Copies are drawn together, as one.

    Examples:
        >>> estimate = cg.core.Bootstrap(4, seed=0).share([1, 1, 1, 0])
        >>> estimate.value, estimate.n
        (0.75, 4)
    """

    def __init__(
        self,
        count: int,
        seed: int,
        *,
        groups: ArrayLike | None = None,
        label: str = "samples",
        originals: Array | None = None,
    ) -> None:
        given = np.arange(count) if groups is None else np.unique(np.asarray(groups), return_inverse=True)[1]
        self._given_groups = int(given.max(initial=-1)) + 1
        self._seed = seed_for(seed, "bootstrap", label, _digest(given))
        self._drawn_as = given if originals is None else _joined_by_copies(given, originals)
        self._pairing = (
            f"{self._seed:x}"
            if np.array_equal(given, self._drawn_as)
            else f"{self._seed:x}{_digest(self._drawn_as)[:8]}"
        )
        self.groups: Array = np.unique(self._drawn_as, return_inverse=True)[1]
        """Each sample's independent unit, counted from 0."""
        self.units = int(self.groups.max(initial=-1)) + 1
        self._has_groups = self._given_groups < count
        self._resamples = RESAMPLES

    @property
    def has_resamples(self) -> bool:
        """False in a run without intervals, whose weights have only row 0. It needs no draws of chance either."""
        return self._resamples > 0

    def resampling(self, wanted: bool) -> Self:
        """The same with its resamples, as for a value that depends on an interval; or with only row 0."""
        other = copy.copy(self)
        other._resamples = RESAMPLES if wanted else 0
        for cached in ("weights", "counts"):
            vars(other).pop(cached, None)
        return other

    @cached_property
    def weights(self) -> Array:
        """(1 + RESAMPLES) x samples: how often each sample is drawn. Row 0 is the data as observed."""
        return self.counts.astype(np.float64)

    @cached_property
    def counts(self) -> Array:
        """The weights in a byte each, which is ample: the chance of a count above 255 is under 1e-500."""
        return next(self.counts_in_blocks(1 + RESAMPLES))

    def counts_in_blocks(self, rows: int) -> Iterator[Array]:
        """The same, drawn anew, with this many `rows` at a time."""
        random = np.random.default_rng(self._seed)
        count = self._given_groups
        for start in range(0, 1 + self._resamples, rows):
            block = np.ones((min(rows, 1 + self._resamples - start), len(self.groups)), np.uint8)
            for row in block[int(start == 0) :] if count else ():
                # A copy takes its original's count, so finding one changes no other sample's weights.
                row[:] = np.bincount(random.integers(count, size=count), minlength=count)[self._drawn_as]
            yield block

    def folds(self, count: int) -> Array:
        """Each sample's fold, of up to `count`, for scoring a choice on samples that did not make it."""
        return np.asarray(np.random.default_rng(self._seed + 1).permutation(self.units)[self.groups] % count)

    def means(self, values: ArrayLike) -> Array:
        """The mean over samples (axis 0) under each row of weights, leaving NaN out."""
        array = as_floats(values)
        flat = array.reshape(len(array), -1)
        defined = ~np.isnan(flat)
        means = ratio(self.weights @ np.where(defined, flat, 0), self.weights @ defined)
        return means.reshape(-1, *array.shape[1:])

    def among(self, selected: Any = None) -> Sampling:
        """What a score rests on: the samples that a mask marks, or all. The mask may have a column for each row."""
        if selected is None:
            return Sampling(self.units, len(self.groups), self._pairing, are_groups=self._has_groups)
        is_selected = as_array(selected)
        has_unit = np.zeros((self.units, *is_selected.shape[1:]), bool)
        for start in range(0, len(is_selected), _SAMPLES_AT_ONCE):
            samples, *rows = is_selected[start : start + _SAMPLES_AT_ONCE].nonzero()
            has_unit[self.groups[start + samples], *rows] = True
        return Sampling(has_unit.sum(0), is_selected.sum(0), self._pairing, are_groups=self._has_groups)

    def units_in(self, selected: Array) -> int:
        """How many independent units the selected samples come from."""
        return len(np.unique(self.groups[selected]))

    def estimate(
        self,
        draws: ArrayLike,
        *,
        bounds: Bounds = UNBOUNDED,
        among: Array | None = None,
        widening: Widening | None = None,
    ) -> Estimate:
        """From one value for each row of weights. `among` marks the samples that it rests on."""
        values = as_floats(draws)
        sampling = self.among(among)
        low, high = map(float, sampling.limits(values, bounds, widening))
        replicates = tuple(values[1:].tolist())
        reason = sampling.reasons.item()
        return Estimate(float(values[0]), low, high, int(sampling.n), replicates, self._pairing, bounds, reason)

    def mean(self, values: ArrayLike, *, bounds: Bounds = UNBOUNDED) -> Estimate:
        """The mean of one value for each sample, leaving NaN out."""
        return self.estimate(self.means(values), bounds=bounds, among=~np.isnan(as_floats(values)))

    def share(self, hits: ArrayLike) -> Estimate:
        """The share of samples that are hits, leaving NaN out."""
        known = ~np.isnan(as_floats(hits))
        return self.estimate(self.means(hits), bounds=UNIT, among=known, widening=Widening(share=True))


def _digest(groups: Array) -> str:
    return hashlib.sha256(groups.astype(np.int64).tobytes()).hexdigest()


def _joined_by_copies(groups: Array, originals: Array) -> Array:
    """For each sample, the first of the groups that copies link its own group with."""
    from scipy import sparse  # slow to import

    count = int(groups.max()) + 1
    links = sparse.coo_array((np.ones(len(groups)), (groups, groups[originals])), shape=(count, count))
    component = sparse.csgraph.connected_components(links, directed=False)[1]
    first_group = np.unique(component, return_index=True)[1]
    return np.asarray(first_group[component][groups])
