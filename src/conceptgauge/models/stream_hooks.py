"""TransformerLens's names, such as `blocks.3.hook_mlp_out`, as places in any transformer."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.models.block_parts import Step, block_names, branches_of, steps_in
from conceptgauge.models.sites import INPUT, Site, hooked
from conceptgauge.models.trial import Trial

_HOOK = re.compile(r"blocks\.(\d+)\.((?:\w+\.)?hook_\w+)")
_BLOCK_SIDES = {"hook_resid_pre": INPUT, "hook_resid_post": None}
_INNER_HOOKS = ("hook_resid_mid", "hook_attn_out", "hook_mlp_out", "attn.hook_z", "mlp.hook_in", "ln2.hook_normalized")


@dataclass(frozen=True, eq=False)
class Derived:
    """A hook whose values no module gives. They follow from the tensor at the site `origin`, in the `block`."""

    name: str
    block: Step
    module: nn.Module
    origin: Site
    channels: int
    factor: float = 1
    adds_stream: bool = False
    normalise: Callable[[Tensor], Tensor] | None = None

    @property
    def entrance(self) -> Site:
        """The block's input, whose positions it has."""
        return replace(self.block.site, output=INPUT)

    @contextmanager
    def visiting(self, visit: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
        """For one forward pass, call `visit` on the hook's values. What it returns replaces them."""
        entered: list[Tensor] = []

        def convert(output: Any) -> Tensor | None:
            own = self.origin.tensor_in(output)
            offset = entered[0] if self.adds_stream else 0
            values = offset + self.factor * own.reshape(*entered[0].shape[:-1], self.channels)
            changed = visit(values if self.normalise is None else self.normalise(values))
            if changed is None:
                return None
            if self.normalise is not None:
                raise InputError(f"{self.name} can only be read: the model computes it together with a gain and bias.")
            return ((changed.to(own.device) - offset) / self.factor).reshape(own.shape).to(own.dtype)

        with (
            hooked(self.block.module, self.entrance, lambda inputs: entered.append(inputs[INPUT])),
            hooked(self.module, self.origin, convert),
        ):
            yield

    def writing(self, values: Tensor) -> AbstractContextManager[None]:
        """For one forward pass, the hook gives these values."""
        return self.visiting(lambda _: values)


def find_hook(site: Site, trial: Trial, run: Callable[[], Any]) -> Site | Derived:
    """Where a hook's values are; `run` runs the model on the trial batch. Any other site stays as it is."""
    name = site.layer
    parts = _HOOK.fullmatch(name)
    if parts is None or any(call.name == name for call in trial.calls):
        return site
    if site.output is not None:
        raise InputError(f"{name!r} names one tensor, so leave `output` out.")
    try:
        place = _find(name, int(parts[1]), parts[2], trial, run)
    except InputError as error:
        raise InputError(f"The model has no {name!r}: {error}.") from error
    return replace(place, layout=site.layout, grid=site.grid) if isinstance(place, Site) else place


def _find(name: str, number: int, hook: str, trial: Trial, run: Callable[[], Any]) -> Site | Derived:
    if hook not in (*_BLOCK_SIDES, *_INNER_HOOKS):
        raise InputError(f"the known hooks are {listing([*_BLOCK_SIDES, *_INNER_HOOKS], 8)}")
    blocks = block_names(trial)
    if number >= len(blocks):
        raise InputError(f"it has {count_of(len(blocks), 'block')}")
    if hook in _BLOCK_SIDES:
        return Site(blocks[number], output=_BLOCK_SIDES[hook])
    record = partial(steps_in, trial.calls[-1].module.get_submodule(blocks[number]), blocks[number], run)
    steps = record()
    attention, mlp = branches_of(steps)
    at = partial(_place_at, name, steps[-1])
    if hook == "hook_attn_out":
        return at(attention)
    if hook == "hook_mlp_out":
        return at(mlp)
    if hook == "hook_resid_mid":
        _require_sequential(attention, mlp, record)
        return at(attention, adds_stream=True)
    if hook == "attn.hook_z":
        return at(_output_projection(steps, attention), side=INPUT)
    mlp_start = _mlp_start(steps, attention)
    if hook == "mlp.hook_in":
        return at(mlp_start, side=INPUT)
    norm = _norm_before(steps, mlp_start)
    return at(norm, side=INPUT, normalise=_without_gain(norm))


def _place_at(
    name: str,
    block: Step,
    step: Step,
    *,
    side: str | None = None,
    adds_stream: bool = False,
    normalise: Callable[[Tensor], Tensor] | None = None,
) -> Site | Derived:
    """The step's own site, wherever its tensor is the hook's."""
    origin = replace(step.site, output=side)
    tensor, factor = (step.input, 1) if side == INPUT else (step.output, step.factor)
    assert tensor is not None and block.input is not None
    if tensor.ndim == block.input.ndim and factor == 1 and not adds_stream and normalise is None:
        return origin
    return Derived(name, block, step.module, origin, tensor.shape[-1], factor, adds_stream, normalise)


def _require_sequential(attention: Step, mlp: Step, record: Callable[[], list[Step]]) -> None:
    with hooked(attention.module, attention.site, lambda output: -attention.site.tensor_in(output)):
        changed = next(step.output for step in record() if step.site == mlp.site)
    if _are_equal(changed, mlp.output):
        raise InputError("its attention and MLP run side by side, so there is no stream between them")


def _output_projection(steps: list[Step], attention: Step) -> Step:
    for step in reversed(steps[: steps.index(attention) + 1]):
        if step.holds_matrix and step.input is not None and not any(step.module.children()):
            return step
    raise InputError("its attention does not end in a linear layer")


def _mlp_start(steps: list[Step], attention: Step) -> Step:
    """The outermost module that holds a matrix and is the first to begin after the attention."""
    end = steps.index(attention)
    later = [step for step in reversed(steps) if step.start > end and step.holds_matrix and step.input is not None]
    if not later:
        raise InputError("no linear layer follows its attention")
    return min(later, key=lambda step: step.start)


def _norm_before(steps: list[Step], mlp_start: Step) -> Step:
    for step in steps[: mlp_start.start]:
        if _are_equal(step.output, mlp_start.input) and step.input is not None and not step.holds_matrix:
            return step
    raise InputError("its MLP does not read the output of a norm")


def _without_gain(norm: Step) -> Callable[[Tensor], Tensor]:
    """A LayerNorm makes the same of all constant vectors, and an RMS norm does not."""
    assert norm.input is not None
    ones = torch.ones_like(norm.input)
    centres = torch.allclose(norm.module(ones), norm.module(-ones), atol=1e-2)
    epsilon = getattr(norm.module, "eps", None) or getattr(norm.module, "variance_epsilon", 1e-5)
    function = nn.functional.layer_norm if centres else nn.functional.rms_norm
    return partial(function, normalized_shape=[ones.shape[-1]], eps=epsilon)


def _are_equal(first: Tensor | None, second: Tensor | None) -> bool:
    return first is not None and second is not None and torch.equal(first.flatten(), second.flatten())
