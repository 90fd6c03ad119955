"""Many linear classifiers at once, solved in the dual from one Gram matrix."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import softplus

from conceptgauge.core import exact
from conceptgauge.metrics.influence.tcav.products import Products
from conceptgauge.utilities.tensors import blocks

Loss: TypeAlias = Literal["logistic", "svm"]
_Solver: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""From each classifier's `slack` and `sides` to the x of (kernel + diag(slack)) @ x = sides."""
_MOST_STEPS = 60
_MOST_HALVINGS = 30
_LAST_STEP = 0.03
"""Convergence is quadratic, so after a relative step this small about its square is left."""


def fit_dual(
    gram: Products, members: Tensor, signs: Tensor, loss: Loss, regularization: float
) -> tuple[Tensor, Tensor]:
    """Minimise mean loss + regularization / 2 * |w|^2, with a free intercept, for each row of `members`.

    `members` (classifiers x examples) indexes `gram`, and `signs` has each example's class as +1 or -1.
    Returns coefficients like `members`, where w = coefficients @ activations, and a column of intercepts.
    `svm` is the squared hinge loss.
    """
    solved = []
    width = gram.rows.shape[1]
    size = 4 * len(signs) * (len(signs) if gram.others is None else width)  # a step holds about four such matrices
    for block in blocks(len(members), size, members.device):
        rows = members[block]
        if gram.others is None:
            lengths, solve = _solver(gram.rows.take(rows[:, :, None] * width + rows[:, None, :]))
        elif width < len(signs):
            lengths, solve = _narrow_solver(gram.rows[rows])
        else:
            lengths, solve = _solver(gram.rows[rows] @ gram.rows[rows].mT)
        solved.append(_newton(lengths, solve, exact(signs), loss, 1 / (regularization * len(signs))))
    coefficients, intercepts = map(torch.cat, zip(*solved, strict=True))
    return coefficients, intercepts


def _solver(gram: Tensor) -> tuple[Tensor, _Solver]:
    """The members' squared lengths, and a solver that factors their kernel."""
    kernel = exact(gram)
    diagonal = kernel.diagonal(dim1=1, dim2=2)
    # A trace more on the diagonal keeps a rounded Gram matrix positive definite.
    lengths = diagonal * (1 + 8 * torch.finfo(gram.dtype).eps)

    def solve(slack: Tensor, sides: Tensor) -> Tensor:
        diagonal.copy_(lengths + slack)
        return torch.cholesky_solve(sides, torch.linalg.cholesky_ex(kernel.mT)[0])

    return lengths, solve


def _narrow_solver(activations: Tensor) -> tuple[Tensor, _Solver]:
    """The same for more members than channels, in time that is linear in them (Woodbury's identity)."""

    def solve(slack: Tensor, sides: Tensor) -> Tensor:
        weighted = (activations / slack[..., None]).mT
        inner = weighted @ activations
        inner.diagonal(dim1=1, dim2=2).add_(1)
        vectors = torch.cholesky_solve(weighted @ sides, torch.linalg.cholesky_ex(inner)[0])
        return (sides - activations @ vectors) / slack[..., None]

    return activations.square().sum(2), solve


def _newton(lengths: Tensor, solve: _Solver, y: Tensor, loss: Loss, cost: float) -> tuple[Tensor, Tensor]:
    coefficients = scores = torch.zeros_like(lengths)
    intercept = torch.zeros_like(lengths[:, :1])
    rounding = max(1e-9, 100 * torch.finfo(lengths.dtype).eps)
    # Wide activations are almost always separable, and Newton's method gains only one unit of margin a step.
    # So the first step is taken from about the margin that the solution will have.
    stiffness = (cost * lengths.mean(1, keepdim=True)).clamp(min=1)
    around = y * (stiffness / stiffness.log().clamp(min=1)).log() if loss == "logistic" else scores

    def objective(coefficients: Tensor, intercept: Tensor, scores: Tensor) -> Tensor:
        losses = softplus(-y * scores) if loss == "logistic" else (1 - y * scores).clamp(min=0) ** 2
        return (cost * losses + coefficients * (scores - intercept) / 2).sum(1, keepdim=True)

    for step in range(_MOST_STEPS):
        margins = (y * around).clamp(-30, 30)
        if loss == "logistic":
            slack = 1 / (cost * margins.sigmoid() * (-margins).sigmoid())
            goal = around + y / margins.sigmoid()
        else:
            slack = torch.where(margins < 1, 0.5 / cost, 1e12 * (stiffness / cost))
            goal = torch.where(margins < 1, y, around)
        fit, flat = solve(slack, torch.stack([goal, torch.ones_like(goal)], dim=2)).unbind(2)
        new_intercept = fit.sum(1, keepdim=True) / flat.sum(1, keepdim=True)
        new_coefficients = fit - new_intercept * flat
        current = (coefficients, intercept, scores)
        proposed = (new_coefficients, new_intercept, goal - slack * new_coefficients)
        reach, before = torch.ones_like(intercept), objective(*current)
        for _ in range(_MOST_HALVINGS):
            moved = [torch.lerp(old, new, reach) for old, new in zip(current, proposed, strict=True)]
            is_worse = objective(*moved) > before * (1 + rounding)
            if not is_worse.any():
                break
            reach = torch.where(is_worse, reach / 2, reach)
        is_settled = (new_coefficients - coefficients).norm(dim=1) <= _LAST_STEP * new_coefficients.norm(dim=1)
        coefficients, intercept, scores = moved
        if loss == "svm":  # it is solved when a whole step leaves the same examples inside the margin
            is_settled = ((y * scores < 1) == (margins < 1)) & (reach == 1)
        if step and is_settled.all():
            break
        around = scores
    return coefficients, intercept
