"""Each sample's subgroups, such as its sex and its body site."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from conceptgauge.data.labels import check_distinct
from conceptgauge.errors import InputError
from conceptgauge.files.cells import as_text
from conceptgauge.utilities.arrays import as_array

_MOST_SUBGROUPS = 100


def subgroup_columns(given: Any) -> pd.DataFrame:
    """A column of text for each way to divide the samples. A sample with None is in no subgroup."""
    usage = "Expected subgroups by name, each with one value for each sample, as in {'sex': ['male', 'female']}."
    if not isinstance(given, Mapping | pd.DataFrame):
        raise InputError(usage)
    columns = {}
    for name, column in given.items():
        cells = as_array(column) if hasattr(column, "device") else column
        if not pd.api.types.is_list_like(cells) or any(map(pd.api.types.is_list_like, cells)):
            raise InputError(usage)
        columns[str(name)] = texts = [as_text(cell) or None for cell in cells]
        values = sorted({text for text in texts if text})
        if len(values) > _MOST_SUBGROUPS:
            raise InputError(
                f"{name!r} has {len(values):,} different values, and there can be {_MOST_SUBGROUPS} subgroups. "
                "Put numbers such as ages into bands. Samples that depend on each other, as a patient's do, are groups."
            )
        check_distinct(values, f"The column of subgroups {name!r}")
    if len(set(map(len, columns.values()))) > 1:
        raise InputError(usage)
    return pd.DataFrame(columns, dtype=object)
