"""Ridge regression with an intercept, whose penalty is chosen by leaving one out."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device

_LARGEST_GROUP = 256


class Ridge:
    """From `inputs` (samples x channels) to `targets` (samples x anything), both in exact floats."""

    def __init__(self, inputs: Tensor, targets: Tensor) -> None:
        self.mean = inputs.mean(0)
        self._targets = targets - targets.mean(0)
        self._left, self._singular, self._axes = torch.linalg.svd(inputs - self.mean, full_matrices=False)
        self._projected = self._left.T @ self._targets

    def weights(self, penalty: float) -> Tensor:
        """channels x targets, for the centred inputs."""
        weights: Tensor = self._axes.T * (self._singular / (self._singular**2 + penalty)) @ self._projected
        return weights

    def best_penalty(self, groups: Array) -> float:
        """Of 1e-8, 1e-7, ..., 1 times the inputs' sum of squares, the one with the least error on a left-out group.

        A copy that stayed behind would make the smallest penalty look best. Huge groups are left out sample by sample.
        """
        members = list(pd.Series(groups).groupby(groups).indices.values())
        if max(map(len, members)) > min(_LARGEST_GROUP, len(groups) / 2):
            members = list(np.arange(len(groups))[:, None])
        of_each_size = [[rows for rows in members if len(rows) == size] for size in sorted(set(map(len, members)))]
        stacks = [on_device(np.stack(same_size), self.mean.device) for same_size in of_each_size]
        penalties = (float(self._singular.square().sum()) * 10.0 ** np.arange(-8, 1)).tolist()
        errors = torch.stack([self._left_out_error(penalty, stacks) for penalty in penalties])
        return float(penalties[int(errors.nan_to_num(torch.inf).argmin())])

    def _left_out_error(self, penalty: float, stacks: list[Tensor]) -> Tensor:
        """A group's errors, had it been left out, are (I - H)^-1 r, with its own block H of the hat matrix."""
        shrunk = self._left * (self._singular**2 / (self._singular**2 + penalty))
        residuals = self._targets - shrunk @ self._projected
        total: Tensor = residuals.new_zeros(())
        for rows in stacks:
            hat = shrunk[rows] @ self._left[rows].mT + 1 / len(residuals)
            identity = torch.eye(rows.shape[1]).to(hat)
            total += torch.linalg.solve_ex(identity - hat, residuals[rows]).result.square().sum()
        return total
