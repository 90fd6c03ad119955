"""Samples with the same content, which are not independent evidence."""

import math
from collections import Counter
from collections.abc import Collection, Mapping

import numpy as np
from torch import Tensor

from conceptgauge.data.inputs import Inputs
from conceptgauge.errors import count_of
from conceptgauge.utilities.arrays import Array


def find_originals(count: int, digests: Mapping[int, bytes]) -> Array | None:
    """For each sample, the first one with its content; None if there is no copy. Unread samples are their own."""
    if len(set(digests.values())) == len(digests):
        return None
    originals = np.arange(count)
    first_with: dict[bytes, int] = {}
    for sample in sorted(digests):
        originals[sample] = first_with.setdefault(digests[sample], sample)
    return originals


def are_rows_of_features(inputs: Inputs) -> bool:
    """Two things can well have the same few features, while two equal pictures or texts are one."""
    if isinstance(inputs, Tensor):
        return inputs.ndim <= 2
    if isinstance(inputs, dict):
        is_text = "input_ids" in inputs or "attention_mask" in inputs
        return not is_text and all(value.ndim <= 2 for value in inputs.values())
    return False


def overlap_matters(evaluated: Collection[bytes], fitted_on: Collection[bytes], *, are_features: bool) -> bool:
    """Whether learning the shared samples by heart could move a share by half its standard error."""
    known = set(fitted_on)
    shared = float(sum(digest in known for digest in evaluated))
    if are_features:  # rows that agree by coincidence do so within the data too
        twins = sum(times for times in Counter(evaluated).values() if times > 1)
        shared -= 2 * twins * max(len(fitted_on) / len(evaluated), 1)
    return shared > math.sqrt(len(evaluated)) / 2


def copy_warning(originals: Array, groups: Array | None, *, are_features: bool) -> list[str]:
    """A sentence on the samples that repeat another, if it matters."""
    is_copy = originals != np.arange(len(originals))
    if groups is not None:
        is_copy &= groups != groups[originals]
    if not is_copy.any():
        return []
    copies = count_of(int(is_copy.sum()), "sample")
    if are_features:
        return [
            f"The data has {copies} with the same features as an earlier one. They count as independent; "
            "if they are copies, give them one of the `groups`."
        ]
    return [f"The data has {copies} with the same content as an earlier one. Copies are resampled as one."]
