"""Turning off the shortcuts that a model takes for speed or memory, and that hide its layers or their gradients."""

import inspect
import sys
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import checkpoint

from conceptgauge.models.sites import all_of


def unwrapped(module: nn.Module) -> nn.Module:
    """The model inside `DataParallel`, `DistributedDataParallel` or `torch.compile`."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrapped(module.module)
    if (compiled := module._modules.get("_orig_mod")) is not None:
        return unwrapped(compiled)
    return module


def config_of(module: nn.Module) -> Any:
    """That model's Hugging Face config; None without one."""
    return getattr(unwrapped(module), "config", None)


def arguments_of(module: nn.Module) -> Collection[str]:
    """The names of what that model's `forward` takes."""
    try:
        return inspect.signature(unwrapped(module).forward).parameters
    except (ValueError, TypeError):  # TorchScript has no signature
        return ()


def drop_shortcuts(module: nn.Module) -> None:
    """Set the attributes that make a module run plainly. The caller puts them back."""
    for part in module.modules():
        if isinstance(part, nn.TransformerEncoder):
            part.use_nested_tensor = False  # its blocks would give ragged tensors
        if isinstance(part, nn.DataParallel):
            part.device_ids = []  # replicas would each show a hook a part of the batch


def keep_all_patches(module: nn.Module, notes: dict[str, None]) -> None:
    """Stop a masked autoencoder from shuffling and hiding its patches. It adds to `notes` once that happens."""

    def all_in_order(tokens: Tensor, *_: object, **__: object) -> tuple[Tensor, Tensor, Tensor]:
        samples, count, _channels = tokens.shape
        notes["The model hides and shuffles its patches at random. Here it gets all of them, in order."] = None
        return tokens, tokens.new_zeros(samples, count), torch.arange(count, device=tokens.device).repeat(samples, 1)

    for part in module.modules():
        if hasattr(part, "random_masking"):
            vars(part)["random_masking"] = all_in_order


@contextmanager
def plain_torch() -> Iterator[None]:
    """No gradient checkpointing and no compiled code.

    A checkpointed block runs again in the backward pass, without our hooks. Torch has no switch for that, so the two
    classes that do it are replaced: one for `use_reentrant=True`, one for False.
    """
    run_once = SimpleNamespace(apply=lambda function, _keeps_random_state, *arguments: function(*arguments))
    stand_ins = {"CheckpointFunction": run_once, "_checkpoint_hook": lambda *_, **__: nullcontext()}
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.callback(setattr, checkpoint, name, getattr(checkpoint, name))
            setattr(checkpoint, name, stand_in)
        if "torch._dynamo" in sys.modules:  # else nothing is compiled, and importing it takes seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


def gradients_throughout(module: nn.Module) -> AbstractContextManager[None]:
    """Record gradients also in the submodules that the model calls under `torch.no_grad`."""

    def enable(_module: nn.Module, _inputs: Any) -> None:
        if not torch.is_inference_mode_enabled():
            torch.set_grad_enabled(True)

    parts = [part for part in module.modules() if not isinstance(part, torch.jit.ScriptModule)]
    return all_of(part.register_forward_pre_hook(enable) for part in parts)


@contextmanager
def differentiable_recurrence(module: nn.Module) -> Iterator[None]:
    """cuDNN has no backward pass for recurrent layers in evaluation mode, so they run without it if one may follow."""
    was_enabled = torch.backends.cudnn.enabled

    def before(_module: nn.Module, _inputs: Any) -> None:
        torch.backends.cudnn.enabled = was_enabled and not torch.is_grad_enabled()

    def after(_module: nn.Module, _inputs: Any, _output: Any) -> None:
        torch.backends.cudnn.enabled = was_enabled

    with ExitStack() as stack:
        for part in module.modules():
            if isinstance(part, nn.RNNBase):
                stack.enter_context(part.register_forward_pre_hook(before))
                stack.enter_context(part.register_forward_hook(after, always_call=True))
        yield
