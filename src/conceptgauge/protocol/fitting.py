"""The logistic solver: many penalised regressions at once, by Newton's method."""

from functools import cached_property
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import pad

Loss = Literal["logistic", "multinomial", "squared"]

_MOST_NEWTON_STEPS = 100
_MOST_CONJUGATE_STEPS = 200
_MOST_HALVINGS = 20
_FEW_FEATURES = 16
_SURE_CHANGE = 0.8  # a Newton step that moves no score further lowers the loss (Bach 2010)
_RESIDUAL_LEFT = 0.1  # a rough Newton step is enough, since the next one mends it


def fit_logistic(
    inputs: Tensor,
    targets: Tensor,
    sample_weights: Tensor | None = None,
    *,
    regularization: float = 1.0,
    bias_penalty: float = 0.0,
    loss: Loss = "logistic",
) -> tuple[Tensor, Tensor]:
    """The weights (... x features x columns) and bias (... x columns) that minimise a summed, penalised loss.

    Leading axes hold independent problems, and so do columns unless the loss is multinomial. All are solved together,
    on the device and in the floats of `inputs`. A feature that is always 0 gets no weight, so problems of different
    sizes can be padded with zeros. Uncorrelated features take the fewest steps.

    Args:
        inputs: ... x rows x features. Without leading axes it may be a sparse tensor.
        targets: ... x rows x columns, with NaN for unknown. They are probabilities, which need not be 0 or 1, or for
            the squared loss numbers of about unit size.
        sample_weights: How much each target counts. It is broadcast to `targets`.
        regularization: The weight of half the squared norm of the weights: 1 / C in scikit-learn's terms.
        bias_penalty: The same for the bias. With 0, a column that never varies has no finite optimum.
        loss: "multinomial" takes the columns as the classes of one softmax, and "squared" is ridge regression.
    """
    objective = _Objective(inputs, targets, sample_weights, regularization, bias_penalty, loss)
    parameters = objective.penalty.new_zeros(*targets.shape[:-2], len(objective.penalty), targets.shape[-1])
    is_moving = torch.ones_like(objective.dot(parameters, parameters), dtype=torch.bool)
    tolerance = torch.finfo(inputs.dtype).eps ** (1 / 3)
    is_small = inputs.shape[-1] <= _FEW_FEATURES and targets.shape[-1] == 1 and targets.ndim > 2  # many, and dense
    solve = _exact_step if is_small and loss != "multinomial" else _conjugate_step
    for _ in range(_MOST_NEWTON_STEPS):
        scores = objective.scores(parameters)
        step = solve(objective, parameters, scores, is_moving)
        change = objective.scores(step)
        largest = change.abs().amax((-2, -1) if loss == "multinomial" else -2, keepdim=True)
        is_moving = is_moving & (largest > tolerance)
        furthest = float(largest.max())
        if furthest > _SURE_CHANGE:
            step *= _safe_length(objective, parameters, scores, step, change, is_moving)
        parameters = parameters + step
        if not furthest > tolerance:
            break
    return parameters[..., :-1, :], parameters[..., -1, :]


class _Objective:
    """The derivatives of the loss. Parameters are ... x (the features, then the bias) x columns."""

    def __init__(
        self,
        inputs: Tensor,
        targets: Tensor,
        sample_weights: Tensor | None,
        regularization: float,
        bias_penalty: float,
        loss: Loss,
    ) -> None:
        self.inputs = inputs
        self.targets = targets.to(inputs.dtype).nan_to_num()
        self.sample_weights = (~targets.isnan()).to(inputs.dtype)
        if sample_weights is not None:
            self.sample_weights *= sample_weights
        self.penalty = self.targets.new_full((inputs.shape[-1] + 1, 1), regularization)
        self.penalty[-1] = bias_penalty
        self.loss = loss

    @cached_property
    def squared_inputs(self) -> Tensor:
        return self.inputs.square()

    @cached_property
    def design(self) -> Tensor:
        """... x parameters x rows. With the rows last, products over them are fast."""
        return pad(self.inputs, (0, 1), value=1).mT.contiguous()

    def scores(self, parameters: Tensor) -> Tensor:
        return self.inputs @ parameters[..., :-1, :] + parameters[..., -1:, :]

    def errors(self, scores: Tensor) -> Tensor:
        """The loss's slope in each score, which is the weighted prediction minus target."""
        if self.loss == "squared":
            return self.sample_weights * (scores - self.targets)
        if self.loss == "multinomial":
            return self.sample_weights * (scores.softmax(-1) - self.targets)
        # Each tail has its own sigmoid, because 1 - sigmoid loses its digits.
        return self.sample_weights * torch.lerp(scores.sigmoid(), -(-scores).sigmoid(), self.targets)

    def curvatures(self, scores: Tensor) -> Tensor:
        """The loss's second derivative in each score, but for the term by which a softmax couples its classes."""
        if self.loss == "squared":
            return self.sample_weights
        if self.loss == "multinomial":
            return self.sample_weights * scores.softmax(-1)
        return self.sample_weights * scores.sigmoid() * (-scores).sigmoid()

    def dot(self, first: Tensor, second: Tensor) -> Tensor:
        """The inner product within each independent problem."""
        return (first * second).sum((-2, -1) if self.loss == "multinomial" else -2, keepdim=True)

    def centred(self, parameters: Tensor) -> Tensor:
        """A softmax ignores what its classes share, so the optimum has none of it and no step should."""
        if self.loss == "multinomial":
            return parameters - parameters.mean(-1, keepdim=True)
        return parameters


def _summed_over_rows(inputs: Tensor, values: Tensor) -> Tensor:
    """For each parameter, the sum of its input times the rows' `values`. The bias's input is 1."""
    return torch.cat([inputs.mT @ values, values.sum(-2, keepdim=True)], dim=-2)


def _exact_step(objective: _Objective, parameters: Tensor, scores: Tensor, is_moving: Tensor) -> Tensor:
    """Solve Hessian x step = -gradient for a few features and one column, in one pass over the rows."""
    design = objective.design
    gradient = (objective.errors(scores).mT @ design.mT).mT + objective.penalty * parameters
    hessian = (design * objective.curvatures(scores).mT) @ design.mT + objective.penalty[:, 0].diag()
    step: Tensor = torch.linalg.solve_ex(hessian, -gradient).result
    return step.nan_to_num(0, 0, 0) * is_moving


def _conjugate_step(objective: _Objective, parameters: Tensor, scores: Tensor, is_moving: Tensor) -> Tensor:
    """The same for any size by conjugate gradients, with the Hessian's diagonal as preconditioner."""
    tiny = torch.finfo(scores.dtype).tiny
    gradient = _summed_over_rows(objective.inputs, objective.errors(scores)) + objective.penalty * parameters
    curvatures = objective.curvatures(scores)
    diagonal = (_summed_over_rows(objective.squared_inputs, curvatures) + objective.penalty).clamp(min=tiny)

    def times_hessian(direction: Tensor) -> Tensor:
        change = curvatures * objective.scores(direction)
        if objective.loss == "multinomial":
            change -= curvatures * change.sum(-1, keepdim=True) / curvatures.sum(-1, keepdim=True).clamp(min=tiny)
        return _summed_over_rows(objective.inputs, change) + objective.penalty * direction

    step = torch.zeros_like(parameters)
    residual = -objective.centred(gradient) * is_moving
    direction = objective.centred(residual / diagonal)
    size = objective.dot(residual, direction)
    enough = size * _RESIDUAL_LEFT**2
    for _ in range(_MOST_CONJUGATE_STEPS):
        is_open = size > enough
        if not is_open.any():
            break
        product = objective.centred(times_hessian(direction))
        curvature = objective.dot(direction, product)
        length = (size / curvature).where(is_open & (curvature > 0), 0)
        step += length * direction
        residual -= length * product
        preconditioned = objective.centred(residual / diagonal)
        new_size = objective.dot(residual, preconditioned)
        direction = preconditioned + (new_size / size).where(is_open, 0) * direction
        size = new_size
    return step


def _safe_length(
    objective: _Objective, parameters: Tensor, scores: Tensor, step: Tensor, change: Tensor, is_moving: Tensor
) -> Tensor:
    """The first of 1, 1/2, 1/4 and so on of `step` that is sure not to raise the loss. `change` is that of the scores.

    A convex loss has not risen if its slopes halfway and at the end sum to at most 0. Comparing the losses themselves
    would stall in float32.
    """

    def slope(length: Tensor) -> Tensor:
        of_penalty = objective.dot(objective.penalty * (parameters + length * step), step)
        return objective.dot(objective.errors(scores + length * change), change) + of_penalty

    length = torch.ones_like(is_moving, dtype=scores.dtype)
    at_end = slope(length)
    for _ in range(_MOST_HALVINGS):
        halfway = slope(length / 2)
        is_too_long = is_moving & (halfway + at_end > 0)
        if not is_too_long.any():
            break
        length = (length / 2).where(is_too_long, length)
        at_end = halfway.where(is_too_long, at_end)
    return length
