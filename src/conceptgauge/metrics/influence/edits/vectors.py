"""The vectors that a layer is edited along, and their size in units of that layer's spread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Coder, Data, Encoder, LinearDecoder, Steps, exact, ratio
from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.metrics.shared.directions import direction_rows
from conceptgauge.protocol.chance.directions import own_chance, shuffled_label_directions
from conceptgauge.protocol.chance.spread import Spread, counted_sample_means
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array

MEANINGLESS = 20
_SHRINKAGE = 0.1
_ROUNDING = 1e-6
_LEAST_SINGULAR_VALUE = 1e-2  # of the largest: the root of the least eigenvalue that is kept


@dataclass(frozen=True, eq=False)
class Ruler:
    """Measures vectors against the spread S = 0.9 C + 0.1 diag(C), of the channels that vary."""

    mean: Tensor
    varies: Tensor
    whitening: Tensor
    """channels x channels: `whitening @ whitening.T` is the inverse of S."""

    @classmethod
    def of(cls, spread: Spread) -> Self:
        """It works on the correlations, which stay well conditioned however unequal the channels are."""
        deviations = spread.covariance.diagonal().sqrt()
        varies = deviations > _ROUNDING * spread.mean.abs()
        scales = ratio(varies, deviations).nan_to_num()
        identity = torch.ones_like(scales).diag()
        correlations = (1 - _SHRINKAGE) * spread.covariance * scales * scales[:, None]
        root = torch.linalg.cholesky(correlations + _SHRINKAGE * identity, upper=True)
        return cls(spread.mean, varies, scales[:, None] * torch.linalg.solve_triangular(root, identity, upper=True))

    def lengths(self, vectors: Tensor) -> Tensor:
        """One for each row."""
        lengths: Tensor = (exact(vectors) @ self.whitening).norm(dim=1)
        return lengths

    def steps(self, vectors: Tensor) -> Tensor:
        """Each row at length 1, and 0 in the constant channels. A row without length becomes 0."""
        return ratio(vectors * self.varies, self.lengths(vectors)[:, None]).nan_to_num()

    def amounts_of(self, steps: Tensor, *, jointly: bool = False) -> Callable[[Tensor], Tensor]:
        """From rows x channels to how many of each step they hold: each on its own, or for removing all together."""
        whitened = steps @ self.whitening
        if jointly:
            whitened = torch.linalg.pinv(whitened.T, rtol=_LEAST_SINGULAR_VALUE)
        filters = whitened @ self.whitening.T
        return lambda rows: (rows - self.mean.to(rows.dtype)) @ filters.to(rows.dtype).T


def concept_vectors(user: str, positions: Positions, encoder: Encoder) -> Steps[Tensor]:
    """concepts x channels. A probe's weights also cancel what is not the concept, so it gets its labels' covariance."""
    if encoder.probed is None:
        return direction_rows(user, encoder)
    samples, means = yield from counted_sample_means(positions)
    labels = exact(labels_of(positions.context.require.fit_data(user), encoder.probed)[samples], means.device)
    return (labels - labels.nanmean(0)).nan_to_num().T @ (means - means.mean(0))


def meaningless_vectors(positions: Positions, encoder: Encoder) -> Steps[Tensor]:
    """20 x channels: what the concepts' vectors must do better than."""
    if encoder.meaningless is not None:
        return own_chance(positions.context, encoder, MEANINGLESS, "edits").vectors
    return (yield from shuffled_label_directions(positions, MEANINGLESS, "edits"))


def has_codes(coder: Coder) -> bool:
    """Whether a concept is removed by its code, which takes a decoder that adds up the concepts' vectors."""
    decoder = coder.decoder
    return coder.reconstructs and (decoder is None or isinstance(decoder, LinearDecoder) or coder.directions is None)


def codes_of(encoder: Encoder, rows: Tensor) -> Codes:
    """rows x concepts: how much of each vector the decoder adds, also where it scales each position in its own way."""
    coder = encoder.coder
    codes = coder.encode_rows(rows, encoder.count)
    if coder.decoder or coder.directions is None or not isinstance(codes, SparseCodes):
        return codes
    added = coder.decode_rows(codes, rows) - coder.decode_rows(codes.with_values(0 * codes.values), rows)
    scales = ratio(added.norm(dim=1), (codes @ coder.directions).norm(dim=1)).nan_to_num(1)
    return codes.with_values(codes.values * scales.to(rows.dtype)[codes.rows])


def label_names(encoder: Encoder, concepts: Sequence[int]) -> list[str]:
    """The names under which a data set would hold the labels of some concepts."""
    names = encoder.probed or encoder.names
    return [names[concept] for concept in concepts]


def labels_of(data: Data, names: Sequence[str], *, discrete: bool = False) -> Array:
    """samples x names. NaN where a label is missing, and throughout where the data has none of that name or form."""
    found = np.full((len(data), len(names)), np.nan)
    if data.has("concepts"):
        labels = data.concepts
        for name, kind, column in zip(labels.score_names, labels.score_types, labels.targets().T, strict=True):
            if name in names and not (discrete and kind == "continuous"):
                found[:, names.index(name)] = column
    return found
