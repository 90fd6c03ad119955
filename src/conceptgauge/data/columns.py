"""Indexable views that let a user's Dataset, a dict of tensors or a subset stand in for plain columns."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from conceptgauge.arrays import Array, as_array
from conceptgauge.errors import InputError, suggestion

_SMALL_FIELDS = ("label", "concepts", "landmarks")
_FIELDS = ("input", *_SMALL_FIELDS, "masks")


class DatasetItems:
    """A map-style Dataset whose items are `input`, `(input, label)` or a dict with the keys in `_FIELDS`.

    Small annotations are remembered as items go by, so that asking for them does not load an item again.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self._remembered: dict[int, dict[str, Array]] = {}
        self.fields = tuple(self._load(0)) if len(dataset) else ("input",)

    def get(self, index: int, field: str) -> Any:
        if field in self._remembered.get(index, ()):
            return self._remembered[index][field]
        item = self._load(index)
        if field not in item:
            raise InputError(f"Item {index} of the Dataset has no {field!r}, but item 0 has.")
        return item[field]

    def _load(self, index: int) -> dict[str, Any]:
        item = _named_fields(self.dataset[index])
        self._remembered[index] = {field: as_array(item[field]).copy() for field in _SMALL_FIELDS if field in item}
        return item | self._remembered[index]


def _named_fields(item: Any) -> dict[str, Any]:
    if isinstance(item, tuple | list):
        if len(item) not in (1, 2):
            raise InputError(
                f"The Dataset gives {len(item)} values for each item. Give (input, label), "
                f"or a dict with keys from: {', '.join(_FIELDS)}."
            )
        return dict(zip(_FIELDS, item, strict=False))
    if not isinstance(item, Mapping):
        return {"input": item}
    if "input" in item:
        if unknown := [key for key in item if key not in _FIELDS]:
            raise InputError(
                f"The Dataset's items have the unknown key {unknown[0]!r}. {suggestion(unknown[0], _FIELDS)}"
            )
        return dict(item)
    # Hugging Face's convention: the model's keyword inputs, with the label among them.
    label = next(({"label": item[key]} for key in ("labels", "label") if key in item), {})
    return {"input": {key: value for key, value in item.items() if key not in ("label", "labels")}, **label}


class DatasetColumn:
    def __init__(self, items: DatasetItems, field: str) -> None:
        self.items, self._field = items, field

    def __len__(self) -> int:
        return len(self.items.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.items.get(index, self._field)


class DictColumn:
    """A dict of equally long tensors, indexed by sample."""

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self._parts = dict(parts)
        if len({len(part) for part in self._parts.values()}) != 1:
            lengths = {key: len(part) for key, part in self._parts.items()}
            raise InputError(f"The entries of a dict of inputs must be equally long; got {lengths}.")

    def __len__(self) -> int:
        return len(next(iter(self._parts.values())))

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {key: part[index] for key, part in self._parts.items()}


def gather(column: Any, rows: Array) -> Array:
    """The given rows of an array or of a Dataset's column."""
    if isinstance(column, np.ndarray):
        return np.asarray(column[rows])
    values = [as_array(column[row]) for row in rows.tolist()]
    if odd := [value.shape for value in values if value.shape != values[0].shape]:
        raise InputError(f"The Dataset's items have annotations of different shapes: {values[0].shape} and {odd[0]}.")
    return np.stack(values)


def is_one_shot(inputs: Any) -> bool:
    """Whether this can be iterated but not indexed, like a generator, a DataLoader or an IterableDataset."""
    streaming = any(base.__name__ == "IterableDataset" for base in type(inputs).__mro__)
    return (
        streaming or isinstance(inputs, Iterator) or not (hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__"))
    )
