"""Listing a value for each concept, as results and as tables."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from conceptgauge.core import Array, Encoder, Task

MOST_NAMED_RESULTS = 20
"""A metric with a value for each concept lists this many as results; its table has them all."""


def highest_first(values: Array) -> list[int]:
    """The concepts to list as results."""
    return list(np.argsort(-values, kind="stable")[:MOST_NAMED_RESULTS].tolist())


def class_table(task: Task, encoder: Encoder, by_class: Mapping[int, Array]) -> pd.DataFrame:
    """A row for each class and concept."""
    rows = []
    for target, values in by_class.items():
        for name, value in zip(encoder.names, values, strict=True):
            rows.append((task.names[target], name, value))
    return pd.DataFrame(rows, columns=["class", "concept", "value"])
