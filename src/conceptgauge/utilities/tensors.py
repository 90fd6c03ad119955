"""Bringing values to a device, and arithmetic there in which undefined stays undefined."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor

from conceptgauge.utilities.arrays import as_array

CPU = torch.device("cpu")
_VALUES_ON_CPU = 2**20  # about what its cache holds
_VALUES_ON_ACCELERATOR = 2**26
_VALUES_OF_A_SAMPLE = 512  # its weights, and some columns
_QUEUES_UPLOADS = "cuda"  # on others, a copy that does not wait may read memory that has changed since
_OUT_OF_MEMORY = ("out of memory", "can't allocate memory", "not enough memory")


@cache
def exact_dtype(device: torch.device) -> torch.dtype:
    """The most exact float that a device has: float64, or else float32, as on Apple's GPUs."""
    try:
        return torch.zeros(1, dtype=torch.float64, device=device).dtype
    except (TypeError, RuntimeError):
        return torch.float32


def is_out_of_memory(error: Exception) -> bool:
    """Whether an error is a lack of memory. On the CPU and on MPS, torch raises a plain RuntimeError for that."""
    if isinstance(error, MemoryError | torch.cuda.OutOfMemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _OUT_OF_MEMORY)


def on_device(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """A list, array or tensor on a device, perhaps without a copy. It brings no float64 to a device that lacks it."""
    if not isinstance(values, Tensor):
        array = as_array(values)
        values = torch.from_numpy(array if array.flags.c_contiguous and array.flags.writeable else array.copy())
    if dtype is None and values.dtype == torch.float64:
        dtype = exact_dtype(device)
    source = values.device
    if source == device:
        moved = values.to(device, dtype)
    elif source == CPU:  # converting happens where float64 is sure to exist
        moved = values.to(source, dtype).to(device, non_blocking=device.type == _QUEUES_UPLOADS)
    else:
        moved = values.to(device).to(device, dtype)
    return torch.as_tensor(moved)


def exact(values: Any, device: torch.device | None = None) -> Tensor:
    """`values` as the most exact floats of a `device`. Default: a tensor's own, and else the CPU.

    Examples:
        >>> cg.core.exact(torch.tensor([True, False]))
        tensor([1., 0.], dtype=torch.float64)
    """
    if device is None:
        device = values.device if isinstance(values, Tensor) else CPU
    return on_device(values, device, exact_dtype(device))


def ratio(numerator: Tensor | float, denominator: Tensor | float) -> Tensor:
    """`numerator` / `denominator` in exact floats, and NaN where that is 0.

    Examples:
        >>> cg.core.ratio(1, torch.tensor([4, 0]))
        tensor([0.2500,    nan], dtype=torch.float64)
    """
    device = next((part.device for part in (numerator, denominator) if isinstance(part, Tensor)), CPU)
    bottom = exact(denominator, device)
    return (exact(numerator, device) / bottom).where(bottom != 0, torch.nan)


def sums_by(groups: Tensor, values: Tensor, count: int) -> Tensor:
    """`count` x anything: the sum of each group's rows of `values`."""
    return values.new_zeros(count, *values.shape[1:]).index_add_(0, groups, values)


def weighted_sums(weights: Tensor, values: Tensor) -> Tensor:
    """draws x anything, from `weights` of draws x samples and `values` of samples x anything, in exact floats."""
    sums = values.new_zeros(len(weights), values.shape[1:].numel(), dtype=exact_dtype(values.device))
    for block in blocks(
        len(values), _VALUES_OF_A_SAMPLE, values.device
    ):  # a long table's weights are too many for floats
        sums.addmm_(exact(weights[:, block]), exact(values[block]).reshape(block.stop - block.start, -1))
    return sums.view(len(weights), *values.shape[1:])


def weighted_means(weights: Tensor, values: Tensor) -> Tensor:
    """The same for the mean, leaving NaN out."""
    is_known = ~values.isnan()
    return ratio(weighted_sums(weights, values.where(is_known, 0)), weighted_sums(weights, is_known))


def blocks(count: int, values_each: int, device: torch.device) -> Iterator[slice]:
    """Slices of `count` items, each of as many as a device should work on at once."""
    budget = _VALUES_ON_CPU if device == CPU else _VALUES_ON_ACCELERATOR
    step = max(budget // max(values_each, 1), 1)
    for start in range(0, count, step):
        yield slice(start, min(start + step, count))
