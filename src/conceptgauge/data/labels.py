"""True concept labels: binary, categorical or continuous, with gaps."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, Self, TypeAlias, get_args

import numpy as np
import pandas as pd

from conceptgauge.errors import InputError, listing, suggestion
from conceptgauge.files.cells import as_text, collapsing, readings, value_key
from conceptgauge.files.tables import find_name
from conceptgauge.utilities.arrays import Array, as_array

ConceptType: TypeAlias = Literal["binary", "categorical", "continuous"]
Types: TypeAlias = ConceptType | Mapping[str, ConceptType] | None
"""One type for all concepts, or the types of some by name."""
VALUE_SEPARATOR = "::"
MINUS_ONE_REMEDY = "If -1 stands for uncertain or unknown, empty those cells, or read the table with missing=-1."
_FEW_CATEGORIES = 8


@dataclass(frozen=True)
class Concept:
    """A labelled concept. `values` names the codes of a binary or categorical one."""

    name: str
    type: ConceptType
    values: tuple[str, ...] = ()

    @property
    def score_names(self) -> tuple[str, ...]:
        """The scores that predict it: one, or `name::value` for each value of a categorical concept."""
        if self.type == "categorical":
            return tuple(f"{self.name}{VALUE_SEPARATOR}{value}" for value in self.values)
        return (self.name,)


@dataclass(frozen=True, eq=False)
class ConceptLabels:
    """The true concept labels of a data set, as `data.concepts` gives them.

    Args:
        concepts: Each concept's `name`, its `type`, and the `values` that its codes stand for.
        values: samples x concepts: 0 or 1, a category's code, or a number. NaN is missing.
        notes: What was assumed. The metrics that use the labels repeat it.
    """

    separator: ClassVar[str] = VALUE_SEPARATOR
    """Stands between a categorical concept's name and a value's, in the name of a score."""

    concepts: tuple[Concept, ...]
    values: Array
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, table: Any, *, names: Sequence[str] | None = None, types: Types = None) -> Self:
        """From a DataFrame, a mapping of columns, or a samples x concepts array. `types` overrides the inference."""
        frame = as_frame(table, names)
        declared = declared_types(types, frame.columns)
        notes = []
        if naming := [name for name, column in frame.items() if name not in declared and names_samples(column)]:
            notes.append(
                f"Left out {listing(naming)}: a column with another text in nearly every row is not a concept. "
                "If it is one, declare it categorical."
            )
            frame = frame.drop(columns=naming)
            if frame.shape[1] == 0:
                raise InputError(f"There are no concepts. {notes[0]}")
        frame = _without_unknown_grades(frame, declared, notes)
        parsed = [_parse(name, column, declared.get(name)) for name, column in frame.items()]
        graded = [
            concept.name
            for concept, values in parsed
            if concept.type == "continuous" and concept.name not in declared and _few_grades(values)
        ]
        if graded:
            notes.append(
                f"Scored as continuous, though their labels are a few whole numbers: {listing(graded)}. "
                "If these are categories, declare their type."
            )
        parsed = _with_soft_constants(parsed, declared, notes)
        binary = [concept.name for concept, _ in parsed if concept.type == "binary"]
        notes += _notes_on_minus_one(frame, binary, declared)
        concepts, columns = zip(*parsed, strict=True)
        return cls(concepts, np.stack(columns, axis=1), tuple(notes))

    @classmethod
    def binary(cls, names: Sequence[str], values: Array, *notes: str) -> Self:
        """From values that are known to be 0, 1 or NaN."""
        return cls(tuple(Concept(name, "binary", ("0", "1")) for name in names), values.astype(np.float64), notes)

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        """One for each concept."""
        return [concept.name for concept in self.concepts]

    @property
    def score_names(self) -> list[str]:
        """One for each score that predicts them. A categorical concept has one for each value."""
        return [name for concept in self.concepts for name in concept.score_names]

    @property
    def score_types(self) -> Array:
        """For each of `score_names`, the type of its concept."""
        return np.array([concept.type for concept in self.concepts for _ in concept.score_names])

    def select(self, samples: Array) -> Self:
        """The labels of some samples."""
        return replace(self, values=self.values[samples])

    def targets(self) -> Array:
        """samples x `score_names`: the values, with each categorical concept one-hot. NaN is missing."""
        blocks = [
            np.where(np.isnan(column), np.nan, column == np.arange(len(concept.values)))
            if concept.type == "categorical"
            else column
            for concept, column in zip(self.concepts, self.values.T[:, :, None], strict=True)
        ]
        return np.concatenate(blocks, axis=1)


def as_frame(table: Any, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A DataFrame with one named column for each concept, from anything shaped like samples x concepts."""
    try:
        if isinstance(table, Mapping):
            table = {name: as_array(part) if hasattr(part, "detach") else part for name, part in table.items()}
        frame = pd.DataFrame(as_array(table) if hasattr(table, "detach") else table).infer_objects()
    except (TypeError, ValueError) as error:
        raise InputError(f"Expected a table of samples x concepts ({error}).") from error
    if names is not None and len(names) != frame.shape[1]:
        raise InputError(f"Expected {frame.shape[1]} concept names, one for each column; got {len(names)}.")
    frame = frame.set_axis([str(name) for name in (frame.columns if names is None else names)], axis=1)
    if frame.shape[1] == 0:
        raise InputError("There are no concepts: the table has no columns.")
    if frame.columns.has_duplicates:
        raise InputError(f"Two concepts are named {frame.columns[frame.columns.duplicated()][0]!r}.")
    return frame


def declared_types(types: Types, concepts: Iterable[str]) -> dict[str, ConceptType]:
    """The declared types, under the concepts' own spelling."""
    names = list(concepts)
    declared = {}
    for name, kind in (dict.fromkeys(names, types) if isinstance(types, str) else types or {}).items():
        if (found := find_name(str(name), names)) is None:
            raise InputError(f"A type is given for {name!r}, which is not a concept. {suggestion(str(name), names)}")
        if kind not in get_args(ConceptType):
            raise InputError(f"{kind!r} is not a type of concept. {suggestion(str(kind), get_args(ConceptType))}")
        declared[found] = kind
    return declared


def check_spelling(values: Iterable[str], what: str, remedy: str) -> None:
    """Refuse names among which a slip would pass for a category of its own."""
    names = list(values)
    words = [name for name in names if not readings(name)]
    if words and len(names) - len(words) >= 2 and any(name[-1].isdigit() and readings(name) for name in names):
        raise InputError(f"{what} mixes numbers with the text {words[0]!r}. Correct or empty that cell, or {remedy}.")
    check_distinct(names, what, f", or {remedy}")


def check_distinct(names: Iterable[str], what: str, remedy: str = "") -> None:
    """Refuse two spellings of what looks like one name."""
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(value_key(name), name)) != name:
            raise InputError(f"{what} has both {other!r} and {name!r}. Spell them alike{remedy}.")


def first_spellings(names: Iterable[str]) -> dict[str, str]:
    """For each name, the first that differs from it only in letter case. A lone letter stays, as in an alphabet."""
    firsts: dict[str, str] = {}
    return {name: firsts.setdefault(name.casefold() if len(name) > 1 else name, name) for name in names}


def decoded(codes: pd.Series, names: Sequence[str]) -> pd.Series:
    """A concept from the class numbers of Hugging Face's `datasets`, where -1 is unknown. Two classes are binary."""
    values = codes.map(dict(enumerate(names)))
    if len(names) > 2:
        return values.astype("category")
    if {readings(name).get(".") for name in names} == {0, 1}:  # yes may come before no
        return values.map(lambda name: readings(name)["."], na_action="ignore").astype(float)
    return codes.where(codes >= 0)


def _without_unknown_grades(frame: pd.DataFrame, declared: Mapping[str, ConceptType], notes: list[str]) -> pd.DataFrame:
    """Among grades from 1, -1 is no grade. Among grades from 0 it could be one."""
    for name, column in frame.items():
        kind = declared.get(name)
        numbers = _numbers(name, column, None)
        if numbers is None or kind == "binary" or not (numbers == -1).any():
            continue
        grades = np.unique(numbers[~np.isnan(numbers)])
        if grades[0] < -1 or grades[-1] < 2 or (grades != np.rint(grades)).any():
            continue
        if grades[1] > 0 and len(grades) > 2 and kind != "continuous":
            frame = frame.assign(**{name: column.mask(numbers == -1)})
            notes.append(f"In {name}, whose other labels are whole numbers from 1 up, -1 was read as unknown.")
        elif kind is None and _few_grades(numbers):
            raise InputError(
                f"The concept {name!r} has -1 among its grades. {MINUS_ONE_REMEDY} If not, declare its type."
            )
        else:
            notes.append(f"In {name}, -1 is scored as a value. {MINUS_ONE_REMEDY}")
    return frame


def _with_soft_constants(
    parsed: list[tuple[Concept, Array]], declared: Mapping[str, ConceptType], notes: list[str]
) -> list[tuple[Concept, Array]]:
    """Among soft labels, an attribute that nobody chose is one more of them, and not the only binary concept."""
    soft = 0
    constant: list[str] = []
    varying: list[str] = []
    for concept, values in parsed:
        known = values[~np.isnan(values)]
        if concept.type == "continuous":
            soft += bool(((known >= 0) & (known <= 1)).all())
        elif concept.type == "binary" and concept.name not in declared:
            (varying if 0 < known.sum() < len(known) else constant).append(concept.name)
    if soft <= len(varying):
        return parsed
    if varying:
        notes.append(
            f"Scored as binary, apart from the soft labels beside them: {listing(varying)}. "
            "If these are soft labels too, declare them continuous."
        )
    return [(Concept(own.name, "continuous") if own.name in constant else own, values) for own, values in parsed]


def _parse(name: str, column: pd.Series, kind: ConceptType | None) -> tuple[Concept, Array]:
    if kind is None and isinstance(column.dtype, pd.CategoricalDtype):
        kind = "categorical"
    if kind != "categorical" and (numbers := _numbers(name, column, kind)) is not None:
        return _numeric(name, numbers, kind)
    texts = column.astype(object).map(as_text)
    present = set(texts) - {""}
    values = sorted(present, key=float) if column.dtype.kind in "iuf" else sorted(present)
    if kind is None:
        check_spelling(values, f"The concept {name!r}", "declare it categorical")
    codes = texts.map({value: code for code, value in enumerate(values)})
    return Concept(name, "categorical", tuple(values)), codes.to_numpy(float)


def _numbers(name: str, column: pd.Series, kind: ConceptType | None) -> Array | None:
    if column.dtype.kind in "biuf":
        return np.asarray(column.to_numpy(float, na_value=np.nan))
    texts = column.astype(object).map(as_text)
    found = {text: readings(text).get(".") for text in texts.unique()}
    if word := next((text for text, number in found.items() if number is None), None):
        if kind is not None:
            raise InputError(f"The concept {name!r} is declared {kind}, but has the value {word!r}.")
        return None
    if kind is None and collapsing(found):
        return None
    return np.asarray(texts.map(found).to_numpy(float))


def _numeric(name: str, numbers: Array, kind: ConceptType | None) -> tuple[Concept, Array]:
    if np.isinf(numbers).any():
        raise InputError(f"The concept {name!r} has an infinite label.")
    values = set(np.unique(numbers[~np.isnan(numbers)]).tolist())
    if kind != "continuous":
        if values <= {0, 1} or values <= {-1, 1}:
            return Concept(name, "binary", ("0", "1")), np.maximum(numbers, 0)
        if values <= {-1, 0, 1}:
            raise InputError(
                f"The concept {name!r} has both -1 and 0. {MINUS_ONE_REMEDY} "
                "If not, declare it categorical or continuous."
            )
    if kind == "binary":
        raise InputError(f"The concept {name!r} is declared binary, but has the value {min(values - {-1, 0, 1}):g}.")
    return Concept(name, "continuous"), numbers


def _notes_on_minus_one(frame: pd.DataFrame, binary: Sequence[str], declared: Mapping[str, ConceptType]) -> list[str]:
    """-1 is absent in a table like CelebA's. Beside blanks, or beside columns with 0, it may be CheXpert's doubt."""
    columns = {name: _numbers(name, frame[name], "binary") for name in binary}
    numbers = pd.DataFrame(columns, dtype=float)
    signed = numbers.columns[(numbers == -1).any()].tolist()
    with_zeros = numbers.columns[(numbers == 0).any()].tolist()
    has_blanks = numbers.isna().any(axis=None)
    if not (signed and (has_blanks or with_zeros)):
        return []
    are_written_as_zero = any(frame[name].dtype.kind in "iuf" for name in with_zeros)  # and not as False
    if has_blanks and are_written_as_zero and set(signed) - set(declared):
        raise InputError(
            f"The labels have 0 and blanks, and -1 in {listing(signed)}. {MINUS_ONE_REMEDY} "
            "If it stands for absent, declare those concepts binary."
        )
    return [f"In {listing(signed)}, -1 was read as absent and a blank as unknown. {MINUS_ONE_REMEDY}"]


def names_samples(column: pd.Series) -> bool:
    """Whether it holds something like file names, which as a concept would never be predicted wrongly."""
    cells = column.dropna()
    if column.dtype.kind in "biuf" or isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if cells.nunique() <= max(_FEW_CATEGORIES, 0.8 * len(cells)):
        return False
    return any("." not in readings(as_text(cell)) for cell in cells)


def _few_grades(values: Array) -> bool:
    grades = np.unique(values[~np.isnan(values)])
    return len(grades) <= 10 and bool((grades == np.rint(grades)).all())
