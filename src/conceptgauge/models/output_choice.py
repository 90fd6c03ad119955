"""Whether the first of several tensors that a model returns really holds its class outputs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.models.lineage import Lineage
from conceptgauge.models.network import Network
from conceptgauge.utilities.arrays import Array, as_array, spread_over

_SAMPLES_LOOKED_AT = 64
_AT_ONCE = 8


def _rival_items(returned: Any, lineage: Lineage) -> list[int]:
    """The later items of a tuple that could be class outputs too. What the first is made from cannot."""
    first = returned[0]
    rivals = []
    for place, item in enumerate(returned[1:], start=1):
        if not isinstance(item, Tensor) or not item.is_floating_point() or item.ndim not in (1, 2):
            continue
        if len(item) != len(first) or lineage.leads_to(item, first):
            continue
        # Probabilities beside their logits, or a loss, say nothing new.
        if lineage.leads_to(first, item, through_weights=True) or not lineage.leads_to(first, item):
            rivals.append(place)
    return rivals


def doubt_of_first(network: Network, data: Data) -> str | None:
    """What speaks for a later item and against the first, as the end of a sentence. A mere rival becomes a note."""
    returned = network.trial.calls[-1].output
    if not isinstance(returned, tuple | list) or len(returned) < 2:
        return None
    returned, lineage = network.with_lineage()
    first = returned[0]
    rivals = _rival_items(returned, lineage)
    for place in rivals:
        item = returned[place]
        if lineage.leads_to(first, item):
            sign = "is computed from the first, as logits are from concepts"
        elif getattr(returned, "logits", None) is item:
            sign = "is named logits"
        elif lineage.made_by(first) == "sigmoid" and lineage.made_by(item) != "sigmoid":
            sign = "could be logits, while the first comes from a sigmoid, as concepts do"
        elif data.class_names and first.shape[1:] != item.shape[1:] == (len(data.class_names),):
            sign = "has one value for each of the data's classes, which the first has not"
        elif _predicts_better(place, network, data):
            sign = "predicts the labels far better than the first"
        else:
            continue
        return (
            f"the model returns a tuple whose item {place} {sign}. "
            f"Say which item holds them with the model's `output`: output={place} or output=0."
        )
    if rivals:
        network.feeder.notes[
            f"The model returns {len(returned)} items, and the first was taken for its class outputs. "
            "Set the model's `output` if that is wrong."
        ] = None
    return None


def _predicts_better(place: int, network: Network, data: Data) -> bool:
    labels = data.given_labels(1)
    if labels is None or labels.ndim != 1 or labels.dtype.kind not in "iu":
        return False
    samples = spread_over(len(data), _SAMPLES_LOOKED_AT)
    labels = data.labels_at(samples)
    # Whole batches, because some models cannot take a lone sample.
    batches = np.resize(samples, (math.ceil(len(samples) / _AT_ONCE), _AT_ONCE))
    returned = [network.returned_at(batch) for batch in batches]

    def is_right(item: int) -> Array:
        outputs = torch.cat([batch[item].reshape(_AT_ONCE, -1) for batch in returned])[: len(samples)]
        return np.asarray(as_array(outputs.argmax(1)) == labels)

    by_first, by_rival = is_right(0), is_right(place)
    lead = int(by_rival.sum() - by_first.sum())
    return bool(lead > max(3 * np.sqrt((by_first != by_rival).sum()), len(samples) / 5))  # a sign test
