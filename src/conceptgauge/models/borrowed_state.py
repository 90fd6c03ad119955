"""Using a model, and torch's global state, without changing either."""

import random
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError
from conceptgauge.models.fast_paths import differentiable_recurrence, drop_shortcuts

HALVES = (torch.float16, torch.bfloat16)


def choose_device(name: str, module: nn.Module) -> torch.device:
    """`auto` is the accelerator that the model is on, else CUDA, else MPS, else the CPU."""
    tensors = list(chain(module.parameters(), module.buffers()))
    if any(tensor.is_meta for tensor in module.parameters()):
        raise InputError(
            "Some of the model's weights are on the device 'meta', as they are when offloaded or not loaded yet. "
            "Load them all, on one device or on several."
        )
    if name == "auto":
        if tensors and tensors[0].device.type != "cpu":
            return tensors[0].device
        mps = torch.backends.mps.is_available() and all(tensor.dtype != torch.float64 for tensor in tensors)
        name = "cuda" if torch.cuda.is_available() else "mps" if mps else "cpu"
    try:
        return torch.zeros(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(
            f"The device {name!r} cannot be used: {cause} Choose 'auto', 'cpu', 'cuda' or 'mps'."
        ) from error


def restorer(module: nn.Module) -> Callable[[], None]:
    """A function that gives every submodule back the attributes, mode, parameters and buffers that it has now."""
    tables: list[dict[str, Any]] = [
        table for part in module.modules() for table in (vars(part), part._parameters, part._buffers)
    ]
    before = [dict(table) for table in tables]

    def restore() -> None:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)

    return restore


@contextmanager
def kept_attributes(module: nn.Module) -> Iterator[None]:
    """Afterwards, the module and all its parts are as they are now."""
    restore = restorer(module)
    try:
        yield
    finally:
        restore()


def swap_tensors(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    """Put a frozen stand-in in the place of each parameter. The originals are not touched, and tied ones stay tied."""
    stand_ins: dict[int, tuple[Tensor, nn.Parameter]] = {}
    for part in module.modules():
        for name, parameter in list(part._parameters.items()):
            if parameter is not None:
                if id(parameter) not in stand_ins:  # holding the original keeps its id from being reused
                    stand_ins[id(parameter)] = parameter, nn.Parameter(convert(parameter.detach()), requires_grad=False)
                part._parameters[name] = stand_ins[id(parameter)][1]


def _swap_buffers(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    for part in module.modules():
        for name, buffer in list(part._buffers.items()):
            if buffer is not None:
                part._buffers[name] = convert(buffer)


def widen_halves(module: nn.Module) -> None:
    """Put float32 copies in the place of a borrowed module's float16 and bfloat16 tensors."""

    def widened(tensor: Tensor) -> Tensor:
        return tensor.float() if tensor.dtype in HALVES else tensor

    swap_tensors(module, widened)
    _swap_buffers(module, widened)


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """The module in evaluation mode on `device`, with frozen parameters and copies of its buffers.

    One that is spread over devices, as by `device_map`, stays where it is: it moves its own activations.
    """
    if any(nn.parameter.is_lazy(tensor) for tensor in module.parameters()):
        raise InputError("The model has lazy layers without weights. Load its weights first.")
    target = device if len({weight.device for weight in module.parameters()}) < 2 else None
    with kept_attributes(module), differentiable_recurrence(module):
        # Tensors made in inference mode cannot take part in a backward pass; their copies can.
        swap_tensors(module, lambda tensor: tensor.to(device=target, copy=tensor.is_inference()))
        _swap_buffers(module, lambda buffer: buffer.detach().to(device=target, copy=True))
        module.eval()
        drop_shortcuts(module)
        yield


@contextmanager
def seeded_globals(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators for code that uses them (dropout, a user's Dataset), and restore them after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    accelerated = device.type != "cpu"
    with torch.random.fork_rng([device] if accelerated else [], device_type=device.type if accelerated else "cuda"):
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.default_generator.manual_seed(seed)
            if accelerated:
                state = torch.Generator(device).manual_seed(seed).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


@contextmanager
def exact_arithmetic(device: torch.device) -> Iterator[None]:
    """No gradients unless asked for, no inference mode, no caller's autocast, and no TF32, CUDA's rounded float32."""
    no_tf32 = without_tf32() if device.type == "cuda" else nullcontext()
    with no_tf32, torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        yield


@contextmanager
def without_tf32() -> Iterator[None]:
    """Torch has older and newer switches for TF32, and raises an error wherever the two disagree. Both are set."""
    cuda: Any = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    newer = [cuda.matmul, cudnn.conv, cudnn.rnn] if hasattr(cudnn, "conv") else []
    with ExitStack() as undo:
        for backend in newer:
            undo.callback(setattr, backend, "fp32_precision", backend.fp32_precision)
        # The older ones cannot be read in a program that has used the newer ones.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for backend in newer:
            backend.fp32_precision = "ieee"
        yield
