"""Naming a layer's output, and hooks that read or replace it."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, TypeAlias

from torch import Tensor, nn

from conceptgauge.errors import InputError, listing, suggestion

AxisOrder: TypeAlias = Literal["channels_first", "channels_last", "sequence_first"]


@dataclass(frozen=True)
class Site:
    """One tensor inside a model: a layer, which of its calls, which item of its output, and how it is laid out."""

    layer: str
    call: int | None = None
    output: int | str | None = None
    layout: AxisOrder | None = None
    grid: tuple[int, int] | None = None

    def __str__(self) -> str:
        return f"layer {self.layer!r}" if self.layer else "the model's output"

    @property
    def key(self) -> str:
        return f"{self.layer}|{self.call or 0}|{self.output}"

    def module_in(self, model: nn.Module) -> nn.Module:
        modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
        if self.layer not in modules:
            raise InputError(
                f"The model has no layer {self.layer!r}. {suggestion(self.layer, filter(None, modules))} "
                "`conceptgauge layers` lists them all."
            )
        return modules[self.layer]

    def tensor_in(self, output: Any) -> Tensor:
        key = self._item(output)
        try:
            tensor = output if key is None else output[key]
        except (KeyError, IndexError, TypeError):
            tensor = None
        if not isinstance(tensor, Tensor) or (isinstance(output, Tensor) and key is not None):
            raise InputError(f"{self} gives {describe(output)}, with no tensor at output={key!r}. Set `output` to one.")
        return tensor

    def with_tensor(self, output: Any, tensor: Tensor) -> Any:
        """A layer's output with this site's tensor replaced."""
        key = self._item(output)
        if key is None:
            return tensor
        if isinstance(output, MutableMapping):
            changed = copy.copy(output)
            changed[key] = tensor
            return changed
        items = list(output)
        items[int(key)] = tensor
        return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)

    def _item(self, output: Any) -> int | str | None:
        if self.output is not None or isinstance(output, Tensor):
            return self.output
        if isinstance(output, Mapping):
            tensors: list[str] = [key for key, value in output.items() if isinstance(value, Tensor)]
            usual = [key for key in ("logits", "last_hidden_state") if key in tensors]
            return usual[0] if usual else tensors[0] if len(tensors) == 1 else None
        return 0


def describe(output: Any) -> str:
    if isinstance(output, Tensor):
        return f"a tensor of shape {tuple(output.shape)}"
    if isinstance(output, Mapping):
        return f"a dict with the keys {listing(map(repr, output))}"
    return f"a sequence of {len(output)} items" if isinstance(output, tuple | list) else type(output).__name__


@contextmanager
def hooked(module: nn.Module, site: Site, visit: Callable[[Tensor], Tensor | None]) -> Iterator[None]:
    """For one forward pass, call `visit` on the site's tensor. What it returns replaces the tensor."""
    calls = count()

    def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        if next(calls) != (site.call or 0):
            return None
        replacement = visit(site.tensor_in(output))
        return None if replacement is None else site.with_tensor(output, replacement)

    with module.register_forward_hook(hook):
        yield
