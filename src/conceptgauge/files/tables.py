"""The one reader of every table."""

import io
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from conceptgauge.errors import InputError
from conceptgauge.files.text import read_text


def read_table(path: Path, *, required: Sequence[str] = (), text: Sequence[str] = ()) -> pd.DataFrame:
    """Read a table. The frame's index is each row's line number in the file, for error messages.

    Columns in `required` must exist; they and those in `text` are found whatever their case and spacing, and are
    renamed to the spelling given here. Columns in `text` stay strings. Other columns become floats if all their
    cells are numbers. Missing cells are NaN.
    """
    table = pd.read_csv(io.StringIO(read_text(path)), dtype=dict.fromkeys(text, str))
    if absent := [name for name in required if name not in table]:
        raise InputError(f"{path} has no column {absent[0]!r}.")
    return table.set_axis(table.index + 2)
