"""What a model should give for each sample: a class, a yes or no for each output, or numbers."""

from collections.abc import Sequence
from numbers import Real
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.data.labels import check_distinct
from conceptgauge.errors import InputError, listing, printable
from conceptgauge.files.tables import find_name
from conceptgauge.utilities.arrays import Array, as_array

LabelForm: TypeAlias = Literal["classes", "multi_hot", "numbers"]


def parse_labels(labels: Any, class_names: Sequence[str] | None) -> tuple[Array, list[str] | None]:
    """A user's labels as numbers, and the names of their classes or columns."""
    names = None if class_names is None else list(class_names)
    if isinstance(labels, pd.DataFrame) and labels.shape[1] > 1 and not isinstance(labels.columns, pd.RangeIndex):
        names = names or [str(column) for column in labels.columns]
    array = as_array(labels)
    if array.dtype.kind in "OU":
        array = np.asarray(labels, dtype=object)  # as strings, a NaN among names would become the class "nan"
        if all(pd.isna(label) or isinstance(label, Real | np.bool_) for label in array.flat):
            array = np.where(pd.isna(array), np.nan, array).astype(float)
    if array.dtype.kind in "OS" and array.ndim == 1:
        return _number_names(array, names)
    numbers = checked_numbers(array)
    if names and numbers.ndim == 2 and numbers.shape[1] != len(names):
        raise InputError(f"The labels have {numbers.shape[1]} columns, but there are {len(names)} class_names.")
    if names and numbers.ndim == 1 and (highest := read_as("classes", numbers).max(initial=0)) >= len(names):
        raise InputError(f"The label {highest} has no name: there are {len(names)} class_names.")
    return numbers, names


def checked_numbers(labels: Array) -> Array:
    """One number or one row of numbers for each sample. A lone column counts as one number."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim not in (1, 2) or labels.dtype.kind not in "biuf":
        raise InputError(
            "Expected a class, a number or a row of numbers as each sample's label; "
            f"got {labels.dtype} of shape {labels.shape}."
        )
    if np.isinf(labels).any():
        raise InputError(f"The label of sample {np.argwhere(np.isinf(labels))[0, 0]} is infinite.")
    return labels


def known_values(labels: Array) -> Array:
    """The distinct values, without NaN."""
    values: Array = np.unique(labels[~np.isnan(labels)]).astype(np.float64)
    return values


def form_of(labels: Array) -> LabelForm:
    """The form that the values suggest. A task may read them as another, such as whole numbers as amounts."""
    values = known_values(labels)
    if labels.ndim == 1 and (values == np.rint(values)).all():
        return "classes"
    if labels.ndim == 2 and np.isin(values, (0, 1)).all():
        return "multi_hot"
    return "numbers"


def is_one_hot(labels: Array) -> bool:
    """Whether each row that is not missing marks exactly one column."""
    if form_of(labels) != "multi_hot":
        return False
    rows = labels[~np.isnan(labels).all(axis=1)]
    return bool((rows.sum(axis=1) == 1).all())


def read_as(form: LabelForm, labels: Array) -> Array:
    """Classes as whole numbers, negative where unknown. The other forms as floats, NaN where unknown."""
    if form == "numbers":
        return labels.astype(np.float64)
    if form == "multi_hot":
        if len(others := np.setdiff1d(known_values(labels), (0, 1))):
            raise InputError(
                f"Multi-label labels are samples x classes of 0 and 1, with NaN for unknown; these hold {others[0]:g}."
            )
        return labels.astype(np.float64).reshape(len(labels), *labels.shape[1:] or [1])
    if is_one_hot(labels):
        return np.where(np.isnan(labels).all(axis=1), -1, labels.argmax(axis=1))
    if form_of(labels) != "classes":
        raise InputError(
            f"Expected one whole class index for each sample; got {labels.dtype} of shape {labels.shape}. "
            "For other labels, set the model's task to 'multilabel' or 'regression'."
        )
    return np.where(np.isnan(labels), -1, labels).astype(np.int64)


def _number_names(labels: Array, class_names: list[str] | None) -> tuple[Array, list[str]]:
    names = [None if pd.isna(name) else printable(str(name)) for name in labels.tolist()]
    present = sorted({name for name in names if name is not None})
    if not class_names:
        check_distinct(present, "The list of labels", ", or list the class_names")
        class_names = present
    index = {name: position for position, name in enumerate(class_names)}
    for name in set(present) - set(index):
        if alike := find_name(name, class_names):
            index[name] = index[alike]
    if unknown := [name for name in present if name not in index]:
        raise InputError(f"These labels are not among the class_names: {listing(unknown)}.")
    return np.array([-1 if name is None else index[name] for name in names], dtype=np.int64), class_names
