"""Each concept's importance for each class, as a table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from conceptgauge.core import Encoder
from conceptgauge.models.tasks import Task
from conceptgauge.utilities.arrays import as_array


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
