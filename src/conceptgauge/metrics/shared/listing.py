"""Listing a value for each concept, as results and as tables."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.core import Encoder
from conceptgauge.models.tasks import Task
from conceptgauge.scores.chance import chance_band
from conceptgauge.utilities.arrays import Array, as_array

MOST_NAMED_RESULTS = 20
"""A metric with a value for each concept lists this many as results; its table has them all."""


def highest_first(values: Array) -> list[int]:
    """The concepts to list as results."""
    return list(np.argsort(-values, kind="stable")[:MOST_NAMED_RESULTS].tolist())


def class_table(task: Task, encoder: Encoder, importance: Mapping[int | None, Any]) -> pd.DataFrame:
    """A row for each class and concept. Of a sparse dictionary, only the latents with a value other than 0."""
    rows = []
    for target, of_target in importance.items():
        if target is not None:
            values = as_array(of_target)
            concepts = np.flatnonzero(np.nan_to_num(values)) if encoder.coder.is_sparse else range(encoder.count)
            target_name = task.names[target]
            rows += [(target_name, encoder.names[concept], values[concept]) for concept in concepts]
    return pd.DataFrame(rows, columns=["class", "concept", "value"])


def chance_columns(draws: Array, bounds: tuple[float, float]) -> dict[str, Array]:
    """A table's chance level and its band, from draws of chance x rows."""
    level, low, high = chance_band(draws, bounds=bounds)
    return {"baseline": level, "baseline_low": low, "baseline_high": high}
