"""Reading a table of test answers, from `export` or collected elsewhere."""

from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.files.cells import value_key
from conceptgauge.files.tables import read_table
from conceptgauge.files.text import noting_encodings
from conceptgauge.files.writing import defuse, restore

COLUMNS = ("participant", "condition", "k", "item", "model_prediction", "answer")
_NAMES = ("participant", "condition", "item", "model_prediction", "answer", "excluded", "choices")
_NOT_EXCLUDED = ("", "no", "n", "false", "f", "0", "0.0", "none", "included")


def read_responses(path: Path) -> tuple[pd.DataFrame, list[str]]:
    """The answers (participant, condition, k, item, correct, excluded), and warnings.

    `excluded` is the reason, or empty. `correct` is NaN where no answer was given.
    """
    with noting_encodings() as encoding_notes:
        table = read_table(path, required=COLUMNS, text=_NAMES)
    if table.empty:
        raise InputError(f"{path} has no answers.")
    table = table.reindex(columns=[*COLUMNS, "excluded", "choices"])
    for name in _NAMES:
        table[name] = table[name].map(_cell, na_action="ignore")
    for name in COLUMNS[:-1]:
        if (missing := table[name].isna()).any():
            raise InputError(f"{path}, line {missing.idxmax()}: {name} is missing. Only an answer may be empty.")
    table["k"] = _examples_seen(table["k"], path)
    _check_design(table, path)
    table["excluded"] = _exclusions(table)
    table["correct"], warnings = _mark(table, path)
    return table[["participant", "condition", "k", "item", "correct", "excluded"]], [*encoding_notes, *warnings]


def _cell(text: str) -> str | None:
    """The text without the apostrophe that `export` puts before what looks like a formula."""
    return (restore(text) if defuse(restore(text)) == text else text).strip() or None


def _examples_seen(column: pd.Series, path: Path) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    if (wrong := ~(numbers.between(0, 1e6) & (numbers % 1 == 0))).any():
        raise InputError(
            f"{path}, line {wrong.idxmax()}: k is the number of examples seen, a whole number; "
            f"got {str(column[wrong].iloc[0])!r}."
        )
    return numbers.astype(int)


def _check_design(table: pd.DataFrame, path: Path) -> None:
    spellings: dict[str, str] = {}
    for line, name in table["condition"].drop_duplicates().items():
        if (first := spellings.setdefault(spelling_key(name), name)) != name:
            raise InputError(f"{path}, line {line}: the conditions {first!r} and {name!r} need one spelling.")
    first_condition = table.groupby("participant")["condition"].transform("first")
    if (moved := table["condition"] != first_condition).any():
        row = table[moved].iloc[0]
        raise InputError(
            f"{path}, line {row.name}: participant {row['participant']!r} is in both "
            f"{first_condition[moved].iloc[0]!r} and {row['condition']!r}. Each person sees one condition; "
            "if the numbering restarts in each condition, make the names unique."
        )
    if (repeated := table.duplicated(["participant", "k", "item"])).any():
        row = table[repeated].iloc[0]
        raise InputError(
            f"{path}, line {row.name}: participant {row['participant']!r} answers item {row['item']!r} "
            f"at k = {row['k']} a second time. Keep the first answer only."
        )


def _exclusions(table: pd.DataFrame) -> pd.Series:
    """A mark on any row excludes the whole participant."""
    marks = table["excluded"].map(lambda mark: None if pd.isna(mark) or mark.casefold() in _NOT_EXCLUDED else mark)
    return marks.astype(object).groupby(table["participant"]).transform("first").fillna("")


def spelling_key(text: str) -> str:
    """What two spellings of a class or a condition share. Spreadsheets turn 1 into 1.0 in a column with gaps."""
    whole, point, zeros = text.replace(",", ".").partition(".")
    return whole if point and whole.lstrip("-").isdigit() and not zeros.strip("0") else value_key(text)


def _mark(table: pd.DataFrame, path: Path) -> tuple[pd.Series, list[str]]:
    predicted = table["model_prediction"].map(spelling_key)
    answered = table["answer"].map(spelling_key, na_action="ignore")
    given = answered.notna()
    offered = [f"|{row.answer}|" in f"|{row.choices}|" for row in table.itertuples()]
    strange = given & ~(answered.isin(predicted.unique()) | np.array(offered))
    unchosen = ~predicted.isin(answered.unique())
    if not given.any():
        raise InputError(f"{path}: every answer is empty.")
    if strange.any() and unchosen.any():
        raise InputError(
            f"{path}, line {strange.idxmax()}: the model never says {listing(table['answer'][strange].unique())}, and "
            f"nobody answers {listing(table['model_prediction'][unchosen].unique())}. Name the classes alike in both, "
            "or list the answers that were offered in a column `choices`, as in cat|dog."
        )
    warnings = []
    if not given.all():
        warnings.append(f"Left out {count_of(int((~given).sum()), 'empty answer')}, first on line {given.idxmin()}.")
    if strange.any():
        warnings.append(
            f"Counted as wrong: {count_of(int(strange.sum()), 'answer')} that the model never gives "
            f"({listing(table['answer'][strange].unique())}), first on line {strange.idxmax()}."
        )
    varies = predicted.groupby([table["condition"], table["item"], table["k"]]).transform("nunique") > 1
    if varies.any():
        warnings.append(
            f"The model's prediction differs between rows of one item ({listing(table['item'][varies].unique())}). "
            "Each row was scored against its own."
        )
    return (answered == predicted).astype(float).where(given), warnings
