"""Setting a share of the data apart to fit on."""

import hashlib
import math
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.data.inputs import Item, collate, digests
from conceptgauge.errors import InputError, count_of
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator

_FEWEST_GROUPS = 5
_FEW_FEATURES = 8


def held_out(data: Data, share: float, seed: int) -> tuple[Data, Data]:
    """The samples to evaluate, and about this share to fit on.

    Each class gives that share. No group is split, and copies of an input stay on one side.
    """
    if not 0 < share < 1:
        raise InputError(f"As a share of the data, fit_data must be between 0 and 1; got {share}.")
    groups = np.arange(len(data)) if data.groups is None else pd.factorize(data.groups)[0]
    groups = _joined_by_copies(groups, data)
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
    fit_data = data.select(is_taken[groups])
    if data.token_budget:
        fit_data.token_budget = math.ceil(share * data.token_budget)
    return data.select(~is_taken[groups]), fit_data


def _joined_by_copies(groups: Array, data: Data) -> Array:
    """The groups, with those that hold the same input made one."""
    first_with: dict[Hashable, int] = {}
    originals = [first_with.setdefault(content, sample) for sample, content in enumerate(_contents(data))]
    if len(first_with) == len(groups):
        return groups
    links = coo_array((np.ones(len(groups)), (groups, groups[originals])), shape=(groups.max() + 1,) * 2)
    count, joined = connected_components(links, directed=False)
    # So few distinct inputs cannot be shared out, and the run reports what lies on both sides.
    return groups if count < _FEWEST_GROUPS else np.asarray(joined[groups])


def _contents(data: Data) -> list[Hashable]:
    """For each sample, something that only its copies share. A file is read only if another has its size."""
    files = {sample: file for sample in range(len(data)) if (file := data._file(sample))}
    sizes = {}
    for sample, file in files.items():
        with suppress(OSError):  # the run names the file
            sizes[sample] = file.stat().st_size
    uses = Counter(sizes.values())
    contents: list[Hashable] = list(range(len(data)))
    for sample in range(len(data)):
        if sample not in files:
            item = data.original(sample)
            if not _may_recur(item):
                contents[sample] = digests(collate([item]))[0]
        elif sample in sizes and uses[sizes[sample]] > 1:
            with suppress(OSError):
                contents[sample] = hashlib.sha256(files[sample].read_bytes()).digest()
    return contents


def _may_recur(item: Item) -> bool:
    """Two things can well have the same few features, while two equal pictures, texts or embeddings are one."""
    if isinstance(item, dict):
        return "input_ids" not in item and all(map(_may_recur, item.values()))
    return isinstance(item, Tensor) and item.ndim <= 1 and len(set(item.flatten().tolist())) <= _FEW_FEATURES


def _sort_keys(data: Data) -> Array:
    """A number for each sample: its label, or the rank of its row of labels."""
    if not data.has("labels"):
        return np.zeros(len(data))
    labels = data.labels
    if labels.ndim == 1:
        return labels
    return np.unique(np.nan_to_num(labels), axis=0, return_inverse=True)[1].ravel()
