"""`Resamples`: a bootstrap's weights on the run's device, where a formula's sums are made."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from conceptgauge.scores.bootstrap import Bootstrap, Sampling
from conceptgauge.utilities.tensors import exact, on_device, weighted_means, weighted_sums

_COUNTS_AT_ONCE = 40_000_000


class Resamples:
    """The resamples that all metrics share, as `context.resamples`. A formula runs under all of them at once.

    Attributes:
        bootstrap: The same in NumPy, with each sample's independent unit in `groups`, their number, and `folds`.
        device: Where the sums are made.

    Examples:
        >>> with cg.testing.toy_case().opened() as (context, encoder):
        ...     context.resamples.means(torch.ones(24, 5)).shape
        torch.Size([301, 5])
    """

    def __init__(self, bootstrap: Bootstrap, device: torch.device) -> None:
        self.bootstrap = bootstrap
        self.device = device

    @cached_property
    def weights(self) -> Tensor:
        """draws x samples: how often each sample is drawn. Row 0 is the data as observed."""
        return exact(self.counts)

    @cached_property
    def counts(self) -> Tensor:
        """The same in a byte each, for a formula that converts a block at a time."""
        return on_device(self.bootstrap.counts, self.device)

    def counts_in_blocks(self) -> Iterator[Tensor]:
        """The same for some draws at a time, so that even millions of samples take little memory."""
        for block in self.bootstrap.counts_in_blocks(max(_COUNTS_AT_ONCE // len(self.bootstrap.groups), 1)):
            yield on_device(block, self.device)

    def sums(self, values: Any) -> Tensor:
        """draws x anything: the sum of samples x anything under each row of weights."""
        return weighted_sums(self.counts, on_device(values, self.device))

    def means(self, values: Any) -> Tensor:
        """The same for the mean, leaving NaN out."""
        return weighted_means(self.counts, exact(values, self.device))

    def among(self, selected: Any = None) -> Sampling:
        """What a score rests on: the samples that a mask marks, or all. The mask may have a column for each row."""
        return self.bootstrap.among(selected)
