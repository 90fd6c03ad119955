"""Setting a share of the data apart to fit on."""

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError, count_of
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator


def held_out(data: Data, share: float, seed: int) -> tuple[Data, Data]:
    """The samples to evaluate, and about this share to fit on. No group is split, and each class gives that share."""
    if not 0 < share < 1:
        raise InputError(f"As a share of the data, fit_data must be between 0 and 1; got {share}.")
    groups = np.arange(len(data)) if data.groups is None else pd.factorize(data.groups)[0]
    first_samples, sizes = np.unique(groups, return_index=True, return_counts=True)[1:]
    shuffled = generator(seed, "fit share").permutation(len(sizes))
    # Taking evenly from a list that is sorted by label gives each class, or each range of numbers, its share.
    in_order = shuffled[np.argsort(_sort_keys(data)[first_samples[shuffled]], kind="stable")]
    is_taken = np.zeros(len(sizes), bool)
    owed = 0.0
    for group in in_order:
        owed += share * sizes[group]
        if owed >= sizes[group] / 2:
            is_taken[group] = True
            owed -= sizes[group]
    if is_taken.all() or not is_taken.any():
        units = count_of(len(sizes), "sample" if data.groups is None else "group")
        raise InputError(f"The data has only {units}, too few to set a share of {share:g} apart to fit on.")
    return data.select(~is_taken[groups]), data.select(is_taken[groups])


def _sort_keys(data: Data) -> Array:
    """A number for each sample: its label, or the rank of its row of labels."""
    if not data.has("labels"):
        return np.zeros(len(data))
    labels = data.labels
    if labels.ndim == 1:
        return labels
    return np.unique(np.nan_to_num(labels), axis=0, return_inverse=True)[1].ravel()
