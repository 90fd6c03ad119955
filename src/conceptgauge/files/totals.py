"""A spreadsheet's rows of sums and means, which would pass for samples."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.utilities.arrays import Array, defined_mean

_SUMS = ("total", "totals", "grand total", "sum", "summe", "gesamt", "\u5408\u8ba1", "\u603b\u8ba1")
_MEANS = ("mean", "average", "avg", "mittelwert", "moyenne", "\u5e73\u5747")


def without_totals(
    table: pd.DataFrame, source: Path | str, notes: list[str], *, of_words: Collection[str | None] = ()
) -> pd.DataFrame:
    """The table without such rows, which a cell names.

    The numbers must bear the name out, but for a last row that is called a sum. In the columns `of_words`, such as a
    model's texts, that name alone says nothing.
    """
    column = next(
        (name for name, cells in table.items() if cells.dtype.kind == "O" and _names_total(cells).any()), None
    )
    if column is None:
        return table
    names = _plain(table[column])
    is_named = _names_total(table[column])
    numbers = table.drop(columns=column).apply(pd.to_numeric, errors="coerce").to_numpy(float)
    totals = []
    for row in np.flatnonzero(is_named):
        is_last_sum = names.iloc[row] in _SUMS and is_named[row:].all() and column not in of_words
        if is_last_sum or _sums_up(numbers[row], numbers[~is_named]):
            totals.append(table.index[row])
            name = table[column].iloc[row]
            notes.append(f"{Path(source).name}, line {totals[-1]}: left out the row {name!r}, as it is no sample.")
    return table.drop(index=totals)


def _plain(cells: pd.Series) -> pd.Series:
    return cells.astype(str).str.casefold().str.removesuffix(":")


def _names_total(cells: pd.Series) -> Array:
    """A word that occurs twice is a category, as an average grade is."""
    names = _plain(cells)
    is_named: Array = names.isin(_SUMS + _MEANS).to_numpy(copy=True)
    is_named[is_named] = ~names[is_named].duplicated(keep=False).to_numpy()
    return is_named


def _sums_up(row: Array, others: Array) -> bool:
    """Whether each of a row's numbers is about its column's sum or mean, and no other row has the same."""
    is_filled = ~np.isnan(row)
    row, others = row[is_filled], others[:, is_filled]
    sums, means = np.nansum(others, axis=0), defined_mean(others, axis=0)
    fits = np.isclose(row, sums, rtol=0.01) | np.isclose(row, means, rtol=0.01, atol=0.005)
    return bool(fits.all()) and not (others == row).all(axis=1).any()
