"""`Encoder`: a concept set that is ready to score activations."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from conceptgauge.arrays import Array
from conceptgauge.concepts.coders import Coder
from conceptgauge.engine.spool import Spool
from conceptgauge.models.layout import Features, Pooling
from conceptgauge.models.sites import Site
from conceptgauge.models.trace import Needs, Trace


@dataclass(frozen=True, eq=False)
class Examples:
    """The activations behind concept vectors. `positives` and `negatives` index `spool`, once for each concept."""

    spool: Spool
    count: int
    positives: list[Array]
    negatives: list[Array]
    flattened: bool
    """Whether the spool holds whole layer outputs, or their means over positions."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    site: Site
    coder: Coder
    count: int
    given_names: tuple[str, ...] | None = None
    """With names, the concepts have a fixed order. Without, they count from 0."""
    pooling: Pooling = "mean"
    classes: Array | None = None
    """Each concept's class; negative for none."""
    predictor: Callable[[Tensor], Tensor] | None = None
    """The explanation's own way from pooled scores to class logits."""
    scale: Literal["auto", "logit"] = "auto"
    fitted_on_fit_data: bool = False
    examples: Examples | None = None
    warnings: tuple[str, ...] = ()

    @cached_property
    def names(self) -> list[str]:
        return list(self.given_names or map(str, range(self.count)))

    @property
    def needs(self) -> Needs:
        return Needs((self.site,))

    def responses(self, trace: Trace) -> Features:
        """Each concept's response at each position."""
        features = trace.features(self.site)
        return features.with_values(self.coder.response(features.values))

    def scores(self, trace: Trace) -> Tensor:
        """samples x concepts."""
        return self.responses(trace).pooled(self.pooling)

    def maps(self, trace: Trace) -> Tensor:
        """samples x concepts x rows x columns."""
        return self.responses(trace).maps()


def score_dtype(layer_dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if layer_dtype == torch.float64 else torch.float32
