"""The linear way back from concept codes to a layer's activations."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import Batch, ConceptSet, Context, Encoder, InputError, LinearDecoder, Pass, Steps, Sum, exact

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

    dtype: torch.dtype
    mean_code: Tensor
    mean_activation: Tensor
    inverse_spread: Tensor
    correlation: Tensor
    cross: Tensor
    """concepts x channels: the covariance of standardised codes with the activation."""

    @classmethod
    def fit(cls, context: Context, encoder: Encoder) -> Steps["LeastSquares"]:
        """On all positions of the fit data, once for all who ask."""
        return context.work.once(("least squares", encoder), lambda: cls._fitted(context, encoder))

    @classmethod
    def _fitted(cls, context: Context, encoder: Encoder) -> Steps["LeastSquares"]:
        # Measured from a typical code, a large mean cannot drown the variance.
        trial = context.work.remembered(("trial", encoder.layer), lambda: context.trial(encoder.needs))
        origin = exact(encoder.codes(trial).mean()).mean(0)

        def update(batch: Batch) -> dict[str, Sum]:
            features = batch.features(encoder.layer)
            activations = batch.remembered((encoder.layer, "exact"), lambda: exact(features.valid()))
            design = exact(pad(encoder.codes(batch).valid(), (0, 1), value=1))
            design[:, :-1] -= origin
            return {"gram": Sum(design.T @ design), "cross": Sum(design.T @ activations)}

        data = context.require.fit_data("The linear decoder")
        sums = (yield Pass(data, update, encoder.needs, keep=data is context.data)).tensors
        positions = sums["gram"][-1, -1]
        gram, cross = sums["gram"] / positions, sums["cross"] / positions
        shift, mean_activation = gram[-1, :-1], cross[-1]
        covariance = gram[:-1, :-1] - shift.outer(shift)
        variance = covariance.diagonal()
        rounding = 1e-11 * (origin + shift).square() + 100 * torch.finfo(gram.dtype).eps * shift.square()
        inverse_spread = variance.rsqrt().where(variance > rounding, 0)
        correlation = covariance * inverse_spread.outer(inverse_spread)
        cross = (cross[:-1] - shift.outer(mean_activation)) * inverse_spread[:, None]
        return cls(encoder.layer.dtype, origin + shift, mean_activation, inverse_spread, correlation, cross)

    def slopes(self, subsets: Tensor, cross: Tensor) -> Tensor:
        """... x concepts x anything: each subset's regression on its standardised codes, from their covariance `cross`.

        A trace of ridge lets duplicate concepts share their weight instead of making the matrix singular.
        """
        matrix = self.correlation * (subsets[..., :, None] & subsets[..., None, :])
        matrix.diagonal(0, -2, -1).add_(max(1e-10, 100 * torch.finfo(matrix.dtype).eps))
        slopes: Tensor
        if subsets.ndim == 1:
            slopes = torch.linalg.solve_ex(matrix, cross * subsets[:, None]).result
        else:  # many small matrices: their inverses go through `cross` in one product
            slopes = (torch.linalg.inv_ex(matrix).inverse * subsets[..., None]) @ cross
        return slopes

    def decoder(self, subset: Tensor | None = None) -> LinearDecoder:
        """From the concepts that `subset` marks, or from all."""
        if subset is None:
            subset = torch.ones_like(self.mean_code, dtype=torch.bool)
        basis = self.inverse_spread[:, None] * self.slopes(subset, self.cross)
        offset = self.mean_activation - self.mean_code @ basis
        return LinearDecoder(basis.to(self.dtype), offset.to(self.dtype))
