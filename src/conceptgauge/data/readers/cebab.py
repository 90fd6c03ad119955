"""CEBaB (Abraham et al. 2022): restaurant reviews and their counterfactual edits."""

from itertools import combinations
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Data
from conceptgauge.data.labels import Concept, ConceptLabels
from conceptgauge.data.readers.arguments import reader
from conceptgauge.data.readers.lists import positions
from conceptgauge.data.readers.pairs import PAIR_COLUMNS
from conceptgauge.errors import count_of
from conceptgauge.files.tables import check_filled, check_unique, numbers_in, read_table
from conceptgauge.utilities.options import ExistingPath

_ASPECTS = ("ambiance", "food", "noise", "service")
_VALUES = ("Negative", "Positive", "unknown")
_UNDECIDED = ("", "no majority")
_STARS = ("1", "2", "3", "4", "5")


@reader
def cebab(path: ExistingPath, *, classes: Literal["sentiment", "stars"] = "sentiment") -> Data:
    """One of CEBaB's JSON files. The four aspects are categorical concepts, and a review's edits are its group.

    An aspect's pairs are formed among a review and its edits of that aspect, by their majority labels for it.

    Args:
        path: The JSON file of one split, such as test.json.
        classes: `sentiment` is Negative (1 or 2 stars) and Positive (4 or 5), with 3 unknown; `stars` is all five.

    Examples:
        >>> data = cg.data.cebab("CEBaB/test.json")  # doctest: +SKIP
        >>> data.class_names  # doctest: +SKIP
        ['Negative', 'Positive']
    """
    file = Path(path)
    majorities = [f"{aspect}_aspect_majority" for aspect in _ASPECTS]
    strings, free = ("edit_type", "review_majority", *majorities), ("id", "original_id", "description")
    table = read_table(file, required=(*free, "is_original", *strings), text=strings, verbatim=free)
    check_unique(table, ["id"], file)
    check_filled(table, (*free, "is_original"), file)
    table = table.fillna(dict.fromkeys(strings, ""))
    original = numbers_in(table, "is_original", file) == 1
    positions(table[~original], "edit_type", _ASPECTS, file)
    codes = np.stack([positions(table, name, _VALUES + _UNDECIDED, file) for name in majorities], axis=1)
    values = np.where(codes < len(_VALUES), codes, np.nan)
    groups = table["original_id"].to_numpy(str)
    pairs, undecided = [], 0
    for column, aspect in enumerate(_ASPECTS):
        edits = (table["edit_type"] == aspect).to_numpy()
        labelled = ~np.isnan(values[:, column])
        undecided += int((edits & ~labelled).sum())
        members = np.flatnonzero((original | edits) & labelled)
        for _, group in pd.Series(members).groupby(groups[members]):
            for before, after in combinations(group.tolist(), 2):
                if codes[before, column] != codes[after, column]:
                    pairs.append((aspect, _VALUES[codes[before, column]], _VALUES[codes[after, column]], before, after))
    stars = positions(table, "review_majority", _STARS + _UNDECIDED, file)
    by_stars = [0, 0, -1, 1, 1, -1, -1] if classes == "sentiment" else [0, 1, 2, 3, 4, -1, -1]
    note = f"In no pair: {count_of(undecided, 'edit')} without a majority label for the edited aspect."
    return Data(
        table["description"].tolist(),
        labels=np.array(by_stars)[stars],
        class_names=_VALUES[:2] if classes == "sentiment" else _STARS,
        concepts=ConceptLabels(tuple(Concept(aspect, "categorical", _VALUES) for aspect in _ASPECTS), values),
        groups=groups,
        ids=table["id"].tolist(),
    ).noting(
        [note] if undecided else [], pd.DataFrame(pairs, columns=PAIR_COLUMNS).astype({"before": int, "after": int})
    )
