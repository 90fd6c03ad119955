"""What features tell about targets beyond the true concept labels, by cross-validated ridge regression."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.core import exact, ratio
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device

_PENALTY = 1.0
_INTERCEPT_PENALTY = 1e-9  # free, but still solvable where a fold has nothing to learn from


class HeldOutRidge:
    """Predicts each fold of `targets` (samples x columns, with NaN for missing) from the other `folds`."""

    def __init__(self, targets: Tensor, folds: Array) -> None:
        device = targets.device
        self.is_known = ~targets.isnan()
        self.targets = targets.where(self.is_known, 0)
        self.variances = (targets - targets.nanmean(0)).square().nanmean(0).nan_to_num()
        self._scales = ratio(self.is_known, exact(self.is_known).mean(0)).nan_to_num()
        self._folds = [on_device((folds == fold).nonzero()[0], device) for fold in range(folds.max() + 1)]

        # Columns that miss the same samples share one system of equations, in which each has a slot.
        sharing: dict[bytes, list[int]] = {}
        for column, is_known in enumerate(as_array(self.is_known).T):
            sharing.setdefault(is_known.tobytes(), []).append(column)
        members = pad_sequence(list(map(torch.tensor, sharing.values())), batch_first=True, padding_value=-1)
        self._members = members.to(device)
        self._slots = members.flatten().argsort()[-targets.shape[1] :].to(device)
        self._patterns = exact(self.is_known.T[self._members[:, 0]])

    def values_each(self, width: int, *, by_sample: bool) -> int:
        """About how many values a problem with this many labels and features holds at once."""
        return 4 * by_sample * self.targets.numel() + width * self._patterns.numel()

    def errors_and_gains(self, labels: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """y - a and (y - a)(b - a), where a is predicted from the `labels` alone and b from labels and `features`.

        All four are problems x samples x columns. A column's mean gain over all samples estimates the fall in squared
        error over its known ones. The plain difference of two errors would also count the cost of fitting more
        features, and read below 0 where nothing leaks.
        """
        a, b = self.predictions(*_joined(labels, features))
        gains = b.sub_(a)
        errors = a.neg_().add_(self.targets)
        return errors, gains.mul_(errors).mul_(self._scales)

    def mean_gains(self, labels: Tensor, features: Tensor) -> Tensor:
        """problems x columns: the mean of those gains, which follows from each fold's equations alone."""
        joined, widths = _joined(labels, features)
        totals = []
        for _, grams, moments, (without, with_features) in self._fits(_with_intercept(joined), widths):
            width = without.shape[2]
            with_features[:, :, :width] -= without
            totals.append((with_features * (moments - grams[..., :width] @ without)).sum(2))
        return ratio(torch.stack(totals).sum(0).flatten(1)[:, self._slots], self.is_known.sum(0)).nan_to_num()

    def predictions(self, features: Tensor, widths: Sequence[int]) -> Tensor:
        """widths x problems x samples x columns, each from so many of the first of problems x samples x features."""
        design = _with_intercept(features)
        by_width = design.new_empty(len(widths), len(design), *self.targets.shape)
        for rows, _, _, solutions in self._fits(design, widths):
            for predictions, solution in zip(by_width, solutions, strict=True):
                coefficients = solution.transpose(1, 2).flatten(2)[..., self._slots]
                predictions.index_copy_(1, rows, design[:, rows, : solution.shape[2]] @ coefficients)
        return by_width

    def _fits(self, design: Tensor, widths: Sequence[int]) -> Iterator[tuple[Tensor, Tensor, Tensor, list[Tensor]]]:
        """Each fold's rows and its own equations, and the other folds' solution for each width."""
        penalty = _PENALTY * torch.eye(design.shape[2], dtype=design.dtype, device=design.device)
        penalty[0, 0] = _INTERCEPT_PENALTY
        equations = [self._normal_equations(design[:, rows], rows) for rows in self._folds]
        all_grams, all_moments = (sum(parts) for parts in zip(*equations, strict=True))
        for rows, (own_grams, own_moments) in zip(self._folds, equations, strict=True):
            grams = all_grams - own_grams + penalty
            moments = all_moments - own_moments
            ends = (1 + width for width in widths)
            solutions = [torch.linalg.solve_ex(grams[..., :end, :end], moments[..., :end, :])[0] for end in ends]
            yield rows, own_grams, own_moments, solutions

    def _normal_equations(self, design: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """X'X and X'y over some rows, each with the leading axes problems x systems."""
        transposed = design.mT.contiguous()  # all problems then share one product with the targets
        known_design = self._patterns[:, None, rows] * transposed[:, None]
        grams = (known_design.flatten(1, 2) @ design).unflatten(1, known_design.shape[1:3])
        moments = transposed @ self.targets[rows]
        return grams, moments[..., self._members].transpose(1, 2)


def _joined(labels: Tensor, features: Tensor) -> tuple[Tensor, list[int]]:
    """The labels beside the features that are not all 0, and the widths without and with those."""
    joined = torch.cat([labels, features[..., features.flatten(0, 1).any(0)]], dim=2)
    return joined, [labels.shape[2], joined.shape[2]]


def _with_intercept(features: Tensor) -> Tensor:
    return torch.cat([features.new_ones(*features.shape[:2], 1), features], dim=2)
