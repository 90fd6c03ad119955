"""Tensors that a user gives in an option: directly, or as the name of a model's attribute."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.engine.context import Context
from conceptgauge.errors import InputError, suggestion


def to_tensor(values: Any, name: str) -> Tensor:
    """A finite copy of `values` on the CPU. Anything else is refused under the option's `name`."""
    try:
        if isinstance(values, Tensor):
            tensor = values.detach().cpu().clone()
        else:
            array = np.array(values)
            tensor = torch.tensor(array.astype(array.dtype.newbyteorder("=")))
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of numbers; got {type(values).__name__}.") from error
    if not tensor.isfinite().all():
        raise InputError(f"{name} holds NaN or infinity.")
    return tensor


def model_attribute(context: Context, dotted: str) -> Any:
    """The attribute of the model of a `context`, by its `dotted` name."""
    attribute: Any = context.require.model(f"The attribute {dotted!r}").module
    for name in dotted.split("."):
        if not hasattr(attribute, name):
            known = [key for key in dir(attribute) if not key.startswith("_") and not hasattr(nn.Module, key)]
            raise InputError(f"The model has no attribute {dotted!r}. {suggestion(name, known)}")
        attribute = getattr(attribute, name)
    return attribute
