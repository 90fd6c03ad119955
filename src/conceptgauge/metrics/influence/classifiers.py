"""Many linear classifiers at once, solved in the dual from one Gram matrix."""

from typing import Literal, TypeAlias

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import softplus

from conceptgauge.utilities.arrays import Array

Loss: TypeAlias = Literal["logistic", "svm"]
_ENTRIES_AT_ONCE, _MOST_STEPS = 2**18, 60
_LAST_STEP = 0.03
"""Convergence is quadratic, so after a relative step this small about its square is left."""


def fit_dual(gram: Array, members: Array, signs: Array, loss: Loss, regularization: float) -> tuple[Array, Array]:
    """Minimise mean loss + regularization / 2 * |w|^2, with a free intercept, for each row of `members`.

    `members` (classifiers x examples) indexes `gram`, and `signs` has each example's class as +1 or -1.
    Returns coefficients like `members`, where w = coefficients @ activations, and the intercepts.
    `svm` is the squared hinge loss.
    """
    everything, y = torch.as_tensor(gram), torch.as_tensor(signs, dtype=torch.float64)
    solved = []
    for rows in torch.as_tensor(members).split(max(_ENTRIES_AT_ONCE // members.shape[1] ** 2, 1)):
        kernel = everything.take(rows[:, :, None] * len(everything) + rows[:, None, :]).double()
        # A trace more on the diagonal keeps a rounded Gram matrix positive definite.
        kernel.diagonal(dim1=1, dim2=2).mul_(1 + 8 * torch.finfo(everything.dtype).eps)
        solved.append(_newton(kernel, y, loss, 1 / (regularization * len(y))))
    coefficients, intercepts = (torch.cat(parts).numpy() for parts in zip(*solved, strict=True))
    return coefficients, intercepts


def _newton(kernel: Tensor, y: Tensor, loss: Loss, cost: float) -> tuple[Tensor, Tensor]:
    diagonal = kernel.diagonal(dim1=1, dim2=2)
    lengths = diagonal.clone()
    coefficients, intercept, scores = (
        torch.zeros_like(lengths),
        torch.zeros_like(lengths[:, :1]),
        torch.zeros_like(lengths),
    )
    # Wide activations are almost always separable, and Newton's method gains only one unit of margin a step.
    # So the first step is taken from about the margin that the solution will have.
    stiffness = (cost * lengths.mean(1, keepdim=True)).clamp(min=1)
    around = y * (stiffness / stiffness.log().clamp(min=1)).log() if loss == "logistic" else scores

    def objective(coefficients: Tensor, intercept: Tensor, scores: Tensor) -> Tensor:
        losses = softplus(-y * scores) if loss == "logistic" else (1 - y * scores).clamp(min=0) ** 2
        return (cost * losses + coefficients * (scores - intercept) / 2).sum(1, keepdim=True)

    for step in range(_MOST_STEPS):
        if loss == "logistic":
            right = (y * around).clamp(-30, 30).sigmoid()
            slack, goal = 1 / (cost * right * (1 - right)), around + y / right
        else:
            active = y * around < 1
            slack, goal = torch.where(active, 0.5 / cost, 1e12 * (stiffness / cost)), torch.where(active, y, around)
        diagonal.copy_(lengths + slack)
        factor = torch.linalg.cholesky_ex(kernel.mT)[0]
        fit, flat = torch.cholesky_solve(torch.stack([goal, torch.ones_like(goal)], dim=2), factor).unbind(2)
        new_intercept = fit.sum(1, keepdim=True) / flat.sum(1, keepdim=True)
        new_coefficients = fit - new_intercept * flat
        current = (coefficients, intercept, scores)
        proposed = (new_coefficients, new_intercept, goal - slack * new_coefficients)
        reach, before = torch.ones_like(intercept), objective(*current)
        for _ in range(30):
            moved = [torch.lerp(old, new, reach) for old, new in zip(current, proposed, strict=True)]
            worse = objective(*moved) > before * (1 + 1e-9)
            if not worse.any():
                break
            reach = torch.where(worse, reach / 2, reach)
        settled = (new_coefficients - coefficients).norm(dim=1) <= _LAST_STEP * new_coefficients.norm(dim=1)
        coefficients, intercept, scores = moved
        if step and (
            settled.all() if loss == "logistic" else ((y * scores < 1) == active).all() and (reach == 1).all()
        ):
            break
        around = scores
    return coefficients, intercept[:, 0]


def mean_difference(gram: Array, members: Array, signs: Array) -> tuple[Array, Array]:
    """The difference of the class means in the same form, with the boundary midway between them."""
    coefficients = np.tile(signs / (signs > 0).sum(), (len(members), 1))
    return coefficients, -np.array(
        [(gram[np.ix_(rows, rows)] @ own).mean() for rows, own in zip(members, coefficients, strict=True)]
    )
