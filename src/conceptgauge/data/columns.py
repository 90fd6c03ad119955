"""Indexable views that let a user's Dataset, a dict of tensors or a subset stand in for plain columns."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import DataLoader

from conceptgauge.data.loaders import dataset_of
from conceptgauge.errors import InputError, suggestion
from conceptgauge.utilities.arrays import Array, as_array

_SMALL_FIELDS = ("label", "concepts", "landmarks")
_FIELDS = ("input", *_SMALL_FIELDS, "masks")
_PLURALS = {"inputs": "input", "labels": "label"}


def input_column(inputs: Any) -> tuple[Any, dict[str, "DatasetColumn"], list[str]]:
    """The inputs as something indexable, the annotations that a Dataset's items bring along, and what was assumed."""
    if isinstance(inputs, str | Path):
        raise InputError(
            f"Data takes samples, not the path {str(inputs)!r}. For a folder of images use cg.data.folder."
        )
    if isinstance(inputs, pd.DataFrame | pd.Series):
        inputs = inputs.to_numpy()
    if isinstance(inputs, Mapping):
        return DictColumn(inputs), {}, []
    if isinstance(inputs, DataLoader) and not _is_one_shot(inputs.dataset):
        inputs = dataset_of(inputs)
    if _is_one_shot(inputs):
        raise InputError(
            f"{type(inputs).__name__} cannot be indexed, and samples are needed by index. "
            "Pass a list, a tensor, or a map-style Dataset or its DataLoader."
        )
    if isinstance(inputs, Tensor | np.ndarray):
        return inputs, {}, []
    if isinstance(inputs, list | tuple) and not (inputs and isinstance(inputs[0], tuple | Mapping)):
        return list(inputs), {}, []
    items = DatasetItems(inputs)
    return DatasetColumn(items, "input"), {field: DatasetColumn(items, field) for field in items.fields}, items.notes


class DatasetItems:
    """A map-style Dataset whose items are `input`, `(input, label)`, `(input, label, concepts)` or a dict of those.

    They may be nested, as `(input, (label, concepts))`. Small annotations are remembered as items go by, so that
    asking for them does not load an item again.
    """

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset
        self.remembered: dict[int, dict[str, Array]] = {}
        self.fields: tuple[str, ...] = ("input",)
        self.notes: list[str] = []
        self.concept_names: list[str] | None = None
        """The keys, where an item's concept labels are a dict."""
        if len(dataset):
            first = dataset[0]
            if isinstance(concepts := _named_fields(first).get("concepts"), Mapping):
                self.concept_names = list(concepts)
            self.fields = tuple(self._remember(0, first))
            if isinstance(first, tuple | list) and "concepts" in self.fields and not isinstance(first[1], Mapping):
                self.notes.append("The Dataset's items were read as (input, label, concept labels).")

    def get(self, index: int, field: str) -> Any:
        """One field of one item. The item is read only if the field is not remembered."""
        if field in self.remembered.get(index, ()):
            return self.remembered[index][field]
        item = self._remember(index, self.dataset[index])
        if field not in item:
            raise InputError(f"Item {index} of the Dataset has no {field!r}, but item 0 has.")
        return item[field]

    def _remember(self, index: int, given: Any) -> dict[str, Any]:
        item = _named_fields(given)
        if isinstance(concepts := item.get("concepts"), Mapping):
            if set(concepts) != set(self.concept_names or ()):
                raise InputError(f"Item {index} of the Dataset names other concepts than item 0.")
            item["concepts"] = np.array(
                [as_array(concepts[name]).tolist() for name in self.concept_names or ()], object
            )
        self.remembered[index] = {field: as_array(item[field]).copy() for field in _SMALL_FIELDS if field in item}
        return item | self.remembered[index]


def _named_fields(item: Any) -> dict[str, Any]:
    if isinstance(item, tuple | list) and len(item) == 2:
        return _unnested({"input": item[0], **_target_fields(item[1])})
    if isinstance(item, tuple | list):
        # A lone third value may as well be an index, a group or a path, and a map may be a mask.
        has_concepts = len(item) == 3 and as_array(item[2]).ndim == 1
        if len(item) != 1 and not has_concepts:
            raise InputError(
                f"The Dataset gives {len(item)} values for each item. Give (input, label), "
                "(input, label, concepts) with a row of concept labels, "
                f"or a dict with keys from: {', '.join(_FIELDS)}."
            )
        return dict(zip(_FIELDS, item, strict=False))
    if not isinstance(item, Mapping):
        return {"input": item}
    if "inputs" in item and all(_PLURALS.get(key, key) in _FIELDS for key in item):
        inputs = item["inputs"]
        is_lone = isinstance(inputs, Mapping) and list(inputs) == ["x"]  # PyTorch Concepts' name for the one input
        return _unnested({**item, "inputs": inputs["x"] if is_lone else inputs})
    if "input" in item:
        return _unnested(item)
    # Hugging Face's convention: the model's keyword inputs, with the label among them.
    label = next(({"label": item[key]} for key in ("labels", "label") if key in item), {})
    return {"input": {key: value for key, value in item.items() if key not in ("label", "labels")}, **label}


def _target_fields(target: Any) -> Mapping[str, Any]:
    """torchvision gives one target, which may hold both a class and a row of concept labels, in either order."""
    if isinstance(target, Mapping):
        return target
    ranks = [as_array(part).ndim for part in target] if isinstance(target, tuple | list) else []
    if sorted(ranks) == [0, 1]:
        return {"label": target[ranks.index(0)], "concepts": target[ranks.index(1)]}
    if any(ranks):
        raise InputError(
            f"The Dataset's targets have {len(ranks)} parts, and it is unclear what they are. Give (input, label, "
            f"concepts), or a dict with keys from: {', '.join(_FIELDS)}."
        )
    return {"label": target}


def _unnested(item: Mapping[str, Any]) -> dict[str, Any]:
    """The fields under their own names. An annotation that is wrapped in a dict of one entry is taken out."""
    fields = {}
    for key, value in item.items():
        field = _PLURALS.get(key, key)
        if field not in _FIELDS:
            raise InputError(f"The Dataset's items have the unknown key {key!r}. {suggestion(str(key), _FIELDS)}")
        if field != "input" and isinstance(value, Mapping) and len(value) == 1:
            (inner,) = value.values()
            if field != "concepts" or as_array(inner).ndim:  # else it is one concept, by its name
                value = inner
        fields[field] = value
    return fields


class DatasetColumn:
    """One field of a Dataset's items, indexed like a list."""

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


def _is_one_shot(inputs: Any) -> bool:
    """Whether this can be iterated but not indexed, like a generator or an IterableDataset."""
    streaming = any(base.__name__ == "IterableDataset" for base in type(inputs).__mro__)
    return (
        streaming or isinstance(inputs, Iterator) or not (hasattr(inputs, "__getitem__") and hasattr(inputs, "__len__"))
    )
