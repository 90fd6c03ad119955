"""The backward passes of a trace."""

from collections.abc import Sequence

import torch
from torch import Tensor

from conceptgauge.errors import InputError
from conceptgauge.models.tasks import Task
from conceptgauge.models.trace import OUTPUTS, Gradient


def gradients_at_layers(
    task: Task, wanted: Sequence[Gradient], tensors: dict[str, Tensor], given: Tensor | None, graph: bool
) -> dict[str, Tensor]:
    """One backward pass for each target, serving all its sites."""
    found: dict[str, Tensor] = {}
    for target, of in dict.fromkeys((gradient.target, gradient.of) for gradient in wanted):
        group = [gradient for gradient in wanted if (gradient.target, gradient.of) == (target, of)]
        targets = _targets(task, tensors[OUTPUTS], target, given)
        chosen = task.followed(tensors[OUTPUTS], of).gather(1, targets[:, None]).sum()
        leaves = [tensors[gradient.layer.site.key] for gradient in group]
        values: Sequence[Tensor | None] = [None] * len(group)
        if chosen.requires_grad:
            values = torch.autograd.grad(chosen, leaves, retain_graph=True, create_graph=graph, allow_unused=True)
        for gradient, value in zip(group, values, strict=True):
            if value is None:
                raise InputError(
                    f"No gradient flows from the output to {gradient.layer}: the model detaches it, "
                    "or it is not on the path to the output."
                )
            found[gradient.key] = value
    return found


def _targets(task: Task, outputs: Tensor, target: int | str, given: Tensor | None) -> Tensor:
    if isinstance(target, int):
        return torch.full(outputs.shape[:1], task.index(target), device=outputs.device)
    if target == "predicted" or given is None:
        return task.explained(outputs)
    return given.to(outputs.device).clamp(0, task.count - 1)
