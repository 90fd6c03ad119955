"""Using a model, and torch's global state, without changing either."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.errors import InputError
from conceptgauge.models.plain_running import drop_shortcuts


def choose_device(name: str, module: nn.Module) -> torch.device:
    """`auto` is the accelerator that the model is on, else CUDA, else MPS, else the CPU."""
    tensors = list(chain(module.parameters(), module.buffers()))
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


@contextmanager
def kept_attributes(module: nn.Module) -> Iterator[None]:
    """Afterwards, every submodule has the attributes, mode, parameters and buffers that it has now."""
    tables: list[dict[str, Any]] = [
        table for part in module.modules() for table in (vars(part), part._parameters, part._buffers)
    ]
    before = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, entries in zip(tables, before, strict=True):
            table.clear()
            table.update(entries)


def swap_tensors(module: nn.Module, convert: Callable[[Tensor], Tensor]) -> None:
    """Put a frozen stand-in in the place of each parameter. The originals are not touched, and tied ones stay tied."""
    stand_ins: dict[int, tuple[Tensor, nn.Parameter]] = {}
    for part in module.modules():
        for name, parameter in list(part._parameters.items()):
            if parameter is not None:
                if id(parameter) not in stand_ins:  # holding the original keeps its id from being reused
                    stand_ins[id(parameter)] = parameter, nn.Parameter(convert(parameter.detach()), requires_grad=False)
                part._parameters[name] = stand_ins[id(parameter)][1]


@contextmanager
def borrowed(module: nn.Module, device: torch.device) -> Iterator[None]:
    """The module in evaluation mode on `device`, with frozen parameters and copies of its buffers."""
    if any(nn.parameter.is_lazy(tensor) for tensor in module.parameters()):
        raise InputError("The model has lazy layers without weights. Load its weights first.")
    with kept_attributes(module):
        # Tensors made in inference mode cannot take part in a backward pass; their copies can.
        swap_tensors(module, lambda tensor: tensor.to(device, copy=tensor.is_inference()))
        for part in module.modules():
            for name, buffer in list(part._buffers.items()):
                part._buffers[name] = None if buffer is None else buffer.detach().to(device, copy=True)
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
    backends: list[Any] = [torch.backends.cuda.matmul, torch.backends.cudnn.conv, torch.backends.cudnn.rnn]  # type: ignore[attr-defined]
    before = [(backend, backend.fp32_precision) for backend in backends if device.type == "cuda"]
    try:
        for backend, _ in before:
            backend.fp32_precision = "ieee"
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for backend, precision in before:
            backend.fp32_precision = precision
