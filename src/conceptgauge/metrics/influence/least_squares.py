"""The linear way back from concept codes to a layer's activations."""

from dataclasses import dataclass

import numpy as np
import torch

from conceptgauge.core import Batch, ConceptSet, Context, Encoder, InputError, Layer, LinearDecoder, Pass, Steps, Sum
from conceptgauge.utilities.arrays import Array, ratio

_MOST_LATENTS = 8192


def check_least_squares(user: str, concept_set: ConceptSet, remedy: str) -> None:
    """Refuse a dictionary whose latents x latents would not fit in memory."""
    if concept_set.is_sparse and concept_set.count > _MOST_LATENTS:
        raise InputError(
            f"{user} fits linear decoders, for at most {_MOST_LATENTS:,} latents; {concept_set} has "
            f"{concept_set.count:,}. {remedy}"
        )


@dataclass(frozen=True, eq=False)
class LeastSquares:
    """The moments from which the linear decoder of any subset of the concepts follows."""

    layer: Layer
    mean_code: Array
    mean_activation: Array
    inverse_spread: Array
    correlation: Array
    cross: Array
    """concepts x channels: the covariance of standardised codes with the activation."""

    @classmethod
    def fit(cls, context: Context, encoder: Encoder) -> Steps["LeastSquares"]:
        """On all positions of the fit data, once for all who ask."""

        def update(batch: Batch) -> dict[str, Sum]:
            features = batch.features(encoder.layer)
            activations = batch.remembered((encoder.layer, "float64"), lambda: _exact(features.valid()))
            codes = _exact(encoder.codes(batch).valid())
            design = torch.cat([codes, torch.ones_like(codes[:, :1])], dim=1)
            return {"gram": Sum(design.T @ design), "cross": Sum(design.T @ activations)}

        def solve() -> Steps[LeastSquares]:
            data = context.require.fit_data("The linear decoder")
            state = yield Pass(data, update, encoder.needs, keep=data is context.data)
            positions = state["gram"][-1, -1]
            return cls._from_means(encoder.layer, state["gram"] / positions, state["cross"] / positions)

        return context.work.once(("least squares", encoder), solve)

    @classmethod
    def _from_means(cls, layer: Layer, gram: Array, cross: Array) -> "LeastSquares":
        """From the mean products of (codes, 1) with themselves and with the activation."""
        mean_code = gram[-1, :-1]
        mean_activation = cross[-1]
        covariance = gram[:-1, :-1] - np.outer(mean_code, mean_code)
        variance = np.diag(covariance)
        varies = variance > 1e-11 * np.diag(gram)[:-1]
        inverse_spread = np.nan_to_num(ratio(1, np.sqrt(np.where(varies, variance, 0))))
        return cls(
            layer=layer,
            mean_code=mean_code,
            mean_activation=mean_activation,
            inverse_spread=inverse_spread,
            correlation=covariance * np.outer(inverse_spread, inverse_spread),
            cross=(cross[:-1] - np.outer(mean_code, mean_activation)) * inverse_spread[:, None],
        )

    def inverses(self, subsets: Array) -> Array:
        """subsets x concepts x concepts: the inverse correlation within each subset, and 0 outside it.

        A trace of ridge lets duplicate concepts share their weight instead of making the matrix singular.
        """
        is_inside = subsets[:, :, None] & subsets[:, None, :]
        diagonal = np.eye(subsets.shape[1]) * np.where(subsets, 1e-10, 1)[:, None]
        return np.asarray(np.linalg.inv(self.correlation * is_inside + diagonal) * is_inside)

    def decoder(self, subset: Array | None = None) -> LinearDecoder:
        """From the concepts that `subset` marks, or from all."""
        if subset is None:
            subset = np.ones(len(self.mean_code), bool)
        basis = self.inverse_spread[:, None] * (self.inverses(subset[None])[0] @ self.cross)
        offset = self.mean_activation - self.mean_code @ basis
        return LinearDecoder(self._tensor(basis), self._tensor(offset))

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.as_tensor(values).to(self.layer.dtype).to(self.layer.device)


def _exact(values: torch.Tensor) -> torch.Tensor:
    if values.device.type == "mps":  # it has no float64
        values = values.cpu()
    return values.double()
