"""How a layer varies, and how far a set's concepts lean towards its strong directions."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.data.dataset import Data
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Steps
from conceptgauge.engine.scheduler import together
from conceptgauge.engine.state import Rows, Sum
from conceptgauge.errors import InputError
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import exact

_MOST_INSPECTED = 1024
_FEWEST_COMPARED = 256
_ROUND_SHARE = 1e-3


@dataclass(frozen=True, eq=False)
class Spread:
    """A `mean` and a `covariance` of a layer on the reference data, in exact floats."""

    mean: Tensor
    covariance: Tensor

    @cached_property
    def root(self) -> Tensor:
        """The covariance's symmetric square root, scaled so that it keeps the mean length of a uniform direction.

        A little is added in every direction, or else rounding would decide where the layer does not vary.
        """
        variances, axes = torch.linalg.eigh(self.covariance)
        relative = (variances / variances.mean()).nan_to_num(1).clamp(min=0)
        root: Tensor = axes * (relative + _ROUND_SHARE).sqrt() @ axes.T
        return root

    def share_along(self, directions: Tensor) -> Tensor:
        """For each of ... x channels, the share of the variance that lies along it."""
        units = normalize(exact(directions), dim=-1)
        return ((units @ self.covariance * units).sum(-1) / self.covariance.trace()).nan_to_num()

    def leaning_share(self, context: Context, encoder: Encoder) -> float:
        """Where the variance along the concepts lies, from 0 for uniform directions to 1 for those of the covariance.

        Concepts that were fitted to rebuild the layer get 1, and so must those without a direction.
        """
        return context.work.remembered(("leaning share", self, encoder), lambda: self._leaning_share(context, encoder))

    def _leaning_share(self, context: Context, encoder: Encoder) -> float:
        if encoder.coder.is_identity:
            return 0.0
        if encoder.fitted_on_fit_data and encoder.coder.reconstructs:
            return 1.0
        inspected = torch.arange(0, encoder.count, math.ceil(encoder.count / _MOST_INSPECTED), device=self.mean.device)
        directions = encoder.coder.directions
        directions = encoder.decoded_rows(inspected) if directions is None else directions[inspected]
        if directions is None:
            return 1.0
        own = exact(directions[directions.any(1)])
        if len(own) == 0:
            return 0.0
        draws = math.ceil(_FEWEST_COMPARED / len(own))
        uniform = exact(context.random("leaning").standard_normal((draws, *own.shape)), own.device)
        sets = torch.cat([own[None], uniform, uniform @ self.root])
        shares = [self.share_along(sets)]
        if len(own) < len(self.mean):  # a decoder's rows can span the strong directions without lying along them
            shares.append(self.share_along(torch.linalg.qr(sets.mT).Q.mT))
        of_own, of_uniform, of_leaning = (part.mean((1, 2)) for part in torch.stack(shares).split([1, draws, draws], 1))
        return float(((of_own - of_uniform) / (of_leaning - of_uniform)).nan_to_num().max().clamp(0, 1))


def layer_spread(positions: Positions) -> Steps[Spread]:
    """Of the counted positions of fit_data, or else of the data. Run it `together` with a pass to share that."""

    def update(batch: Batch) -> dict[str, Sum]:
        # About each sample's own mean, float32 loses nothing to a large offset.
        within = positions.activations(batch) - sample_means(positions, batch)[positions.owners(batch)]
        return {"within": Sum(within.T @ within)}

    def scatter_within_samples() -> Steps[Tensor]:
        state = yield positions.visit(reference_data(positions.context), update)
        return exact(state.tensors["within"])

    def measure() -> Steps[Spread]:
        parts: list[Steps[Any]] = [_reference_means(positions), scatter_within_samples()]
        (means, sizes, _), within = yield from together(parts)
        mean = sizes @ exact(means) / sizes.sum()
        between = (exact(means) - mean) * sizes.sqrt()[:, None]
        return Spread(mean, (within + between.T @ between) / sizes.sum())

    return positions.context.work.once(("spread", positions), measure)


def sample_spread(positions: Positions) -> Steps[Spread]:
    """The same of the samples' means over positions. It keeps the activations, for a decoder's fit in a later pass."""

    def measure() -> Steps[Spread]:
        means, *_ = yield from _reference_means(positions, keep=True)
        deviations = exact(means) - exact(means).mean(0)
        return Spread(exact(means).mean(0), deviations.T @ deviations / len(deviations))

    return positions.context.work.once(("sample spread", positions), measure)


def sample_deviations(positions: Positions) -> Steps[Tensor]:
    """samples x channels, in exact floats: the reference data's means over positions, centred."""
    _, means = yield from counted_sample_means(positions)
    return means - means.mean(0)


def counted_sample_means(positions: Positions) -> Steps[tuple[Array, Tensor]]:
    """The reference data's samples that have counted positions, and their means over those, in exact floats."""
    means, _, samples = yield from _reference_means(positions)
    return samples, exact(means)


def reference_data(context: Context) -> Data:
    """The fit data, or else the data."""
    return context.data if context.fit_data is None else context.fit_data


def sample_means(positions: Positions, batch: Batch) -> Tensor:
    """samples x channels, and 0 for a sample without a counted position."""

    def average() -> Tensor:
        activations = positions.activations(batch)
        sizes = positions.mask(batch).sum(1, keepdim=True).clamp(min=1)
        return (positions.sums(batch, activations) / sizes).to(activations.dtype)

    return batch.remembered(("sample means", positions), average)


def _reference_means(positions: Positions, *, keep: bool = False) -> Steps[tuple[Tensor, Tensor, Array]]:
    """The mean activation of each reference sample that has counted positions, how many those are, and its index."""

    def update(batch: Batch) -> dict[str, Rows]:
        return {"means": Rows(sample_means(positions, batch)), "sizes": Rows(positions.mask(batch).sum(1))}

    def measure() -> Steps[tuple[Tensor, Tensor, Array]]:
        state = yield positions.visit(reference_data(positions.context), update, keep=keep)
        means, sizes = state.tensors["means"], state.tensors["sizes"]
        if not sizes.any():
            raise InputError(f"No position of {positions.layer} counts: the texts have only first or special tokens.")
        return means[sizes > 0], exact(sizes[sizes > 0]), state["sizes"].nonzero()[0]

    return positions.context.work.once(("sample means", positions), measure)
