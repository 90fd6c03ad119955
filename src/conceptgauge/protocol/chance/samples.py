"""Chance that deals the samples' values anew."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from conceptgauge.engine.context import Context
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact, on_device

_SIGN_FLIPS = 100


def shuffles(generators: Iterable[np.random.Generator], count: int, device: torch.device) -> Tensor:
    """draws x `count` on a `device`: whose values each sample gets. Each of the `generators` makes one draw.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     cg.core.shuffles(context.random.each(20, "labels"), 24, context.device).shape
        torch.Size([20, 24])
    """
    orders = [generator.permutation(count) for generator in generators]
    return on_device(np.array(orders, np.int64).reshape(len(orders), count), device)


def shuffles_within(random: np.random.Generator, strata: Array, draws: int, device: torch.device) -> Tensor:
    """The same among the samples that share a value in `strata`, such as a class. A sample with NaN keeps its own."""
    donors = np.tile(np.arange(len(strata)), (draws, 1))
    for stratum in np.unique(strata):
        members = strata == stratum
        donors[:, members] = random.permuted(donors[:, members], axis=1)
    return on_device(donors, device)


def partners(random: np.random.Generator, count: int) -> Array:
    """One shuffle in which no sample keeps its own values, for a formula that is too costly to run many times."""
    order = random.permutation(count)
    return np.roll(order, 1)[order.argsort()]


def sign_flips(context: Context) -> Tensor:
    """draws x samples of -1 and 1, alike within a group: without an effect, a paired difference has either sign."""
    bootstrap = context.bootstrap
    signs = context.random("sign flips").choice([-1.0, 1.0], (_SIGN_FLIPS, bootstrap.units))
    return exact(signs[:, bootstrap.groups], context.device)
