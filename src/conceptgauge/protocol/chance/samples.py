"""Chance that deals the samples' values anew."""

from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.engine.context import Context
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import exact, on_device

_SIGN_FLIPS = 100


def shuffles(
    generators: Iterable[np.random.Generator],
    count: int,
    device: torch.device,
    *,
    groups: Array | None = None,
    known: Array | None = None,
) -> Tensor:
    """draws x `count` on a `device`: whose values each sample gets.

    Args:
        generators: Each makes one draw.
        count: How many samples there are.
        device: Where the result goes.
        groups: Each sample's group, as in `context.bootstrap.groups`, which also joins copies. A whole group gets
            its values from one group. If sizes differ, some samples give theirs twice and others not at all, and
            each gives once on average.
        known: Marks the samples that have a label. The others keep their own values, so a gap stays where it is.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     generators = context.random.each(20, "labels")
        ...     cg.core.shuffles(generators, 24, context.device, groups=context.bootstrap.groups).shape
        torch.Size([20, 24])
    """
    generators = list(generators)
    donors = np.tile(np.arange(count), (len(generators), 1))
    members = np.arange(count) if known is None else np.flatnonzero(known)
    if groups is None or pd.Index(groups[members]).is_unique:
        for row, random in zip(donors, generators, strict=True):
            row[members] = random.permutation(members)
    else:
        donors[:, members] = _deal(generators, members, groups, np.zeros_like(members))
    return on_device(donors, device)


def shuffles_within(
    random: np.random.Generator, strata: Array, draws: int, device: torch.device, *, groups: Array | None = None
) -> Tensor:
    """The same among the samples that share a value in `strata`, such as a class. A sample with NaN keeps its own."""
    return on_device(dealer_within(strata, groups)(random, draws), device)


def dealer_within(strata: Array, groups: Array | None) -> Callable[[np.random.Generator, int], Array]:
    """The same as a function of a generator and a number of draws, in NumPy, to call many times."""
    members = np.flatnonzero(~np.isnan(strata))
    numbers = _numbered(strata, members)
    has_groups = groups is not None and not pd.Index(groups).is_unique
    order, ends = members[numbers.argsort(kind="stable")], np.bincount(numbers).cumsum()[:-1]

    def deal(random: np.random.Generator, draws: int) -> Array:
        donors = np.tile(np.arange(len(strata)), (draws, 1))
        if groups is not None and has_groups:
            donors[:, members] = _deal([random] * draws, members, groups, numbers)
            return donors
        lined_up = np.tile(order, (draws, 1))
        for own in np.split(lined_up, ends, axis=1):
            random.permuted(own, axis=1, out=own)
        donors[:, order] = lined_up
        return donors

    return deal


def partners(random: np.random.Generator, count: int, *, groups: Array | None = None) -> Array:
    """One shuffle, for a formula that is too costly to run many times. Every sample gives its values once.

    No sample gets values from its own group, unless that group holds more than half of the samples.
    """
    groups = _numbered(groups, np.arange(count))
    order = _lined_up(random, groups)
    step = min(np.bincount(groups).max(initial=0), count // 2)
    return np.roll(order, step)[order.argsort()]


def known_patterns(is_known: Tensor) -> tuple[list[Array], list[int]]:
    """The different rows of concepts x samples, and each concept's among them. One shuffle serves each such row."""
    rows = [row.tobytes() for row in as_array(is_known)]
    places = {row: place for place, row in enumerate(dict.fromkeys(rows))}
    return [np.frombuffer(row, bool) for row in places], [places[row] for row in rows]


def sign_flips(context: Context) -> Tensor:
    """draws x samples of -1 and 1, alike within a group: without an effect, a paired difference has either sign."""
    bootstrap = context.bootstrap
    signs = context.random("sign flips").choice([-1.0, 1.0], (_SIGN_FLIPS, bootstrap.units))
    return exact(signs[:, bootstrap.groups], context.device)


def _deal(generators: list[np.random.Generator], members: Array, groups: Array, strata: Array) -> Array:
    """draws x `members`: the member whose values each gets. `strata` has a number for each member."""
    groups = np.unique(strata * len(members) + _numbered(groups, members), return_inverse=True)[1]
    sizes = np.bincount(groups)
    donors = np.empty((len(generators), len(members)), np.int64)
    for row, random in zip(donors, generators, strict=True):
        # Two lines of all members face each other. A group takes from the group that faces one of its own members,
        # so a group gives in proportion to its size, and the values' shares stay as they are.
        lines = _lined_up(random, groups), _lined_up(random, groups)
        takers, givers = (line[strata[line].argsort(kind="stable")] for line in lines)
        takers_start, givers_start = _starts(groups[takers]), _starts(groups[givers])
        giving = groups[givers[takers_start + random.integers(sizes)]][groups[takers]]
        places = np.arange(len(members)) - givers_start[giving]
        row[takers] = members[givers[givers_start[giving] + places % sizes[giving]]]
    return donors


def _numbered(groups: Array | None, members: Array) -> Array:
    """The groups of the `members`, counted from 0."""
    if groups is None:
        return np.arange(len(members))
    return np.asarray(np.unique(groups[members], return_inverse=True)[1])


def _lined_up(random: np.random.Generator, groups: Array) -> Array:
    """The samples in a random order in which each group stands together."""
    order = random.permutation(len(groups))
    count = groups.max(initial=-1) + 1
    if count == len(groups):
        return order
    return order[random.permutation(count)[groups[order]].argsort(kind="stable")]


def _starts(line: Array) -> Array:
    """Where each group begins in a line of groups."""
    return np.asarray(np.unique(line, return_index=True)[1])
