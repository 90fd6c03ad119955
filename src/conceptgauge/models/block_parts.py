"""What attention and MLP add to the stream of a transformer's block, found from the values of one pass."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError
from conceptgauge.models.sites import Site
from conceptgauge.models.trial import Trial

_MOST_LEFT_OVER = 0.05
_LEAST_FACTOR = 1e-3  # in a block with one branch, anything fits as the other at a factor of 0
_FITTED_POSITIONS = 32


@dataclass(eq=False)
class Step:
    """One call of a module within a block. Its tensors are copies, since a block may add to them in place."""

    site: Site
    module: nn.Module
    start: int
    """How many calls had ended when it began."""
    input: Tensor | None
    output: Tensor | None = None
    factor: float = 1
    """For attention and MLP: what the output is multiplied by as it joins the stream."""

    @property
    def holds_matrix(self) -> bool:
        """Whether it is a linear layer, or contains one."""
        return any(weight.ndim > 1 for weight in self.module.parameters())


def block_names(trial: Trial) -> list[str]:
    """The members of the longest `ModuleList` that all ran and kept the shape."""
    keeping = {}
    for call in trial.calls:
        entering = _first_tensor(call.inputs)
        leaving = _first_tensor(call.output)
        if entering is not None and leaving is not None and entering.shape == leaving.shape:
            keeping[call.module] = call.name
    stacks = []
    for stack in trial.calls[-1].module.modules():
        if isinstance(stack, nn.ModuleList) and all(member in keeping for member in stack):
            stacks.append([keeping[member] for member in stack])
    return max(stacks, key=len, default=[])


def steps_in(block: nn.Module, block_name: str, run: Callable[[], Any]) -> list[Step]:
    """The calls within a block, in the order in which they end. The block's own is the last."""
    ended: list[Step] = []
    running: list[Step] = []
    calls: Counter[str] = Counter()

    def before(name: str, module: nn.Module, inputs: Any) -> None:
        running.append(Step(Site(name, call=calls[name]), module, len(ended), _copy_of_first(inputs)))
        calls[name] += 1

    def after(_module: nn.Module, _inputs: Any, output: Any) -> None:
        running[-1].output = _copy_of_first(output)
        ended.append(running.pop())

    with ExitStack() as stack:
        for name, module in block.named_modules(prefix=block_name):
            stack.enter_context(module.register_forward_pre_hook(partial(before, name)))
            stack.enter_context(module.register_forward_hook(after))
        run()
    for step in ended:
        if calls[step.site.layer] == 1:
            step.site = Site(step.site.layer)
    return ended


def branches_of(steps: list[Step]) -> tuple[Step, Step]:
    """Attention and MLP, given their factors: the pair a, m that best fits output = input + alpha a + beta m."""
    block = steps[-1]
    assert block.input is not None and block.output is not None
    shape = block.input.shape
    # The first position is left out: its size hides the rest in bfloat16.
    fitted = slice(min(shape[1] - 1, 1), 1 + _FITTED_POSITIONS)

    def flat(tensor: Tensor) -> Tensor:
        return tensor.reshape(shape)[:, fitted].flatten().cpu().to(torch.float64)

    entering, leaving = flat(block.input), flat(block.output)
    outputs: dict[Step, Tensor] = {}
    for step in reversed(steps):  # so that the last of equal outputs is kept
        if step.output is not None and step.output.shape[-1:] == shape[-1:] and step.output.numel() == shape.numel():
            values = flat(step.output)
            if not any(torch.equal(values, other) for other in (entering, leaving, *outputs.values())):
                outputs[step] = values
    change = leaving - entering
    least_left_over = _MOST_LEFT_OVER * change.norm()
    best = None
    for attention, mlp in combinations(reversed(outputs), 2):
        pair = torch.stack([outputs[attention], outputs[mlp]], dim=1)
        factors = torch.linalg.pinv(pair.T @ pair) @ (pair.T @ change)
        left_over = (change - pair @ factors).norm()
        if left_over < least_left_over and factors.abs().min() > _LEAST_FACTOR:
            least_left_over = left_over
            best = attention, mlp, factors.tolist()
    if best is None:
        raise InputError(f"{block.site} does not add what two of its parts give to its input")
    attention, mlp, found = best
    attention.factor, mlp.factor = (1 if abs(factor - 1) < _MOST_LEFT_OVER else factor for factor in found)
    return attention, mlp


def _first_tensor(values: Any) -> Tensor | None:
    if isinstance(values, tuple | list) and values:
        values = values[0]
    return values if isinstance(values, Tensor) else None


def _copy_of_first(values: Any) -> Tensor | None:
    tensor = _first_tensor(values)
    return None if tensor is None else tensor.detach().clone()
