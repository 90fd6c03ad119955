"""True concept labels: binary, categorical or continuous, with gaps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias

import numpy as np
import pandas as pd

from conceptgauge.arrays import Array, as_array
from conceptgauge.errors import InputError

ConceptType: TypeAlias = Literal["binary", "categorical", "continuous"]
VALUE_SEPARATOR = "::"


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
    """`values` is samples x concepts: 0 or 1, a category's code, or a number. NaN is missing."""

    concepts: tuple[Concept, ...]
    values: Array

    @classmethod
    def of(
        cls, table: Any, *, names: Sequence[str] | None = None, types: Mapping[str, ConceptType] | None = None
    ) -> Self:
        """From a DataFrame, a mapping of columns, or a samples x concepts array. `types` overrides the inference."""
        frame = pd.DataFrame(table if isinstance(table, pd.DataFrame | Mapping) else as_array(table))
        if names is not None and len(names) != frame.shape[1]:
            raise InputError(f"Expected {frame.shape[1]} concept names, one for each column; got {len(names)}.")
        concepts, columns = [], []
        for name, (_, column) in zip(map(str, frame.columns if names is None else names), frame.items(), strict=True):
            kind = (types or {}).get(name)
            if kind == "categorical" or not pd.api.types.is_numeric_dtype(column):
                codes, values = pd.factorize(column, sort=True)
                concepts.append(Concept(name, "categorical", tuple(map(str, values))))
                columns.append(np.where(codes < 0, np.nan, codes))
            else:
                binary = kind != "continuous" and column.dropna().isin([0, 1]).all()
                concepts.append(Concept(name, "binary", ("0", "1")) if binary else Concept(name, "continuous"))
                columns.append(column.to_numpy(float))
        return cls(tuple(concepts), np.stack(columns, axis=1))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> list[str]:
        return [concept.name for concept in self.concepts]

    @property
    def score_names(self) -> list[str]:
        return [name for concept in self.concepts for name in concept.score_names]

    def select(self, samples: Array) -> Self:
        return type(self)(self.concepts, self.values[samples])

    def targets(self) -> Array:
        """samples x `score_names`: the values, with each categorical concept one-hot. NaN is missing."""
        blocks = [
            np.where(np.isnan(column), np.nan, column == np.arange(len(concept.values)))
            if concept.type == "categorical"
            else column
            for concept, column in zip(self.concepts, self.values.T[:, :, None], strict=True)
        ]
        return np.concatenate(blocks, axis=1)
