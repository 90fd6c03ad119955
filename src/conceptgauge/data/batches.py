"""Reading a batch of a data set's samples."""

from collections.abc import Callable

import numpy as np

from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Inputs, Item, collate, digests
from conceptgauge.errors import InputError, listing
from conceptgauge.utilities.arrays import Array


def load_inputs(data: Data, samples: Array, read: Callable[[int], Item] | None = None) -> Inputs:
    """The samples' inputs, or what `read` gives for each, as one batch."""
    items = [(read or data.item)(sample) for sample in samples.tolist()]
    try:
        return collate(items)
    except InputError as error:
        raise InputError(f"{error} (Among {listing(map(data.id, samples.tolist()), 3)}.)") from error


def trial_samples(data: Data, count: int) -> Array:
    """The first two samples, repeated to fill a batch."""
    return np.arange(count) % min(len(data), 2)


def reads_at_random(data: Data) -> bool:
    """Whether the first input differs from one reading to the next, as under random augmentation."""
    first = np.zeros(1, np.int64)
    may_be_random = data.is_dataset or data.framing.transform is not None
    return may_be_random and digests(load_inputs(data, first)) != digests(load_inputs(data, first))
