"""Tables of Hugging Face's `datasets`: which columns are the inputs, the labels and the concepts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from conceptgauge.data.labels import decoded
from conceptgauge.errors import InputError, listing, suggestion

_READY_INPUTS = ("input_ids", "pixel_values")
_ANNOTATIONS = ("label", "labels", "concepts", "landmarks", "masks")


def is_hub_table(inputs: Any) -> bool:
    """Whether it is a `Dataset` or a `DatasetDict` of that library, which need not be installed."""
    kinds = {(base.__module__.partition(".")[0], base.__name__) for base in type(inputs).__mro__}
    return bool(kinds & {("datasets", "Dataset"), ("datasets", "DatasetDict")})


def from_hub_table(
    table: Any, labels: Any, class_names: Sequence[str] | None, concepts: Any
) -> tuple[Any, Any, Sequence[str] | None, Any]:
    """The inputs, labels, class names and concept labels. Given labels and concepts stay, unless they name columns."""
    if isinstance(table, Mapping):
        raise InputError(f"This table has the splits {listing(table)}. Pass one, as in table[{next(iter(table))!r}].")
    stored = table.with_format(None)  # columns without the user's transform, and without decoding any image
    taken = set(_ANNOTATIONS)
    if isinstance(concepts, str):
        concepts = [concepts]
    if isinstance(concepts, list | tuple) and concepts and all(isinstance(name, str) for name in concepts):
        taken |= set(concepts)
        concepts = pd.concat([_concept_columns(stored, name) for name in concepts], axis=1)
    first = table[0] if len(table) else {}
    # A transform that gives labels may have renumbered them, so then the stored ones and their names say nothing.
    has_own_labels = table.format["type"] == "custom" and ("label" in first or "labels" in first)
    if labels is None and not has_own_labels:
        labels = _label_column(stored, taken)
    if isinstance(labels, str):
        taken.add(labels)
        labels, names = _labels(stored, labels)
        class_names = class_names or names
    if "input" in first or not first:
        return table, labels, class_names, concepts
    return _Items(table, _input_columns(first, stored.features, taken)), labels, class_names, concepts


class _Items:
    """The table's rows, with its input under `input`: one column's value, or a dict of several."""

    def __init__(self, table: Any, inputs: str | list[str]) -> None:
        self._table, self._inputs = table, inputs

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._table[index]
        item = {name.replace("labels", "label"): row[name] for name in _ANNOTATIONS if name in row}
        if isinstance(self._inputs, str):
            return item | {"input": row[self._inputs]}
        return item | {"input": {name: row[name] for name in self._inputs}}


def _column(stored: Any, name: str) -> list[Any]:
    if name not in stored.column_names:
        raise InputError(f"The table has no column {name!r}. {suggestion(name, stored.column_names)}")
    return list(stored.select_columns([name])[:][name])


def _labels(stored: Any, name: str) -> tuple[Any, list[str] | None]:
    """A column's labels and their classes' names. A list of classes for each sample is a multi-label target."""
    labels = _column(stored, name)
    feature = stored.features[name]
    listed = getattr(getattr(feature, "feature", None), "names", None)
    if not listed:
        return labels, getattr(feature, "names", None)
    if any(len(set(own)) < len(own) for own in labels):
        raise InputError(f"The column {name!r} has a class for each token, not for each sample. Remove it.")
    return np.array([np.isin(range(len(listed)), own) for own in labels], float), listed


def _label_column(stored: Any, taken: set[str]) -> str | None:
    """The column called so, else the only other one of classes."""
    for name in ("labels", "label"):
        if name in stored.column_names:
            return name
    of_classes = [name for name, feature in stored.features.items() if hasattr(feature, "names") and name not in taken]
    return of_classes[0] if len(of_classes) == 1 else None


def _concept_columns(stored: Any, name: str) -> pd.DataFrame:
    """One concept, or one for each place in a column of lists."""
    values = _column(stored, name)
    if values and isinstance(values[0], list):
        return pd.DataFrame(values).add_prefix(f"{name} ")
    column = pd.Series(values)
    if names := getattr(stored.features[name], "names", None):
        column = decoded(column, names)
    return column.to_frame(name)


def _input_columns(row: Mapping[str, Any], features: Mapping[str, Any], taken: set[str]) -> str | list[str]:
    """What a tokenizer or processor made, else the one image, else the one text, else all that are left."""
    names = [name for name in row if name not in taken]
    texts = [name for name in names if isinstance(row[name], str)]
    images = [
        name for name in names if isinstance(row[name], Image.Image) or type(features.get(name)).__name__ == "Image"
    ]
    if any(name in _READY_INPUTS for name in names):
        others = [name for name in names if name in _READY_INPUTS or name not in texts + images]
        return [name for name in others if isinstance(row[name], list) or getattr(row[name], "ndim", 0) > 0]
    if not images and "text" in texts:
        return "text"
    candidates = images or texts
    if len(candidates) > 1 or not names:
        raise InputError(
            f"It is unclear which of the table's columns is the input: {listing(candidates or row)}. "
            "Keep one of them, with table.remove_columns, or tokenise them first."
        )
    if candidates:
        return candidates[0]
    return names[0] if len(names) == 1 else names
