"""Naming a layer's output, and hooks that read or replace it."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from typing import Any, Literal, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence
from torch.utils._pytree import tree_leaves

from conceptgauge.errors import InputError, listing, suggestion

AxisOrder: TypeAlias = Literal["channels_first", "channels_last", "sequence_first"]
INPUT = "input"
"""As a site's `output`, it stands for what the layer is called with."""


class StopPass(BaseException):
    """A hook raises it to end a forward pass early. It is not an Exception, which a model might catch."""


@dataclass(frozen=True)
class Site:
    """One tensor inside a model: a layer, which of its calls, which item of its output, and how it is laid out."""

    layer: str
    call: int | None = None
    output: int | str | None = None
    layout: AxisOrder | None = None
    grid: tuple[int, int] | None = None

    def __str__(self) -> str:
        if self.output == INPUT:
            return f"the input of layer {self.layer!r}"
        return f"layer {self.layer!r}" if self.layer else "the model's output"

    @property
    def key(self) -> str:
        """Names its tensor in a trace and in the cache."""
        return f"{self.layer}|{self.call or 0}|{self.output}"

    def module_in(self, model: nn.Module) -> nn.Module:
        """The submodule of this name. An unknown name is refused with the nearest one."""
        modules: dict[str, nn.Module] = dict(model.named_modules(remove_duplicate=False))
        if self.layer not in modules:
            raise InputError(
                f"The model has no layer {self.layer!r}. {suggestion(self.layer, filter(None, modules))} "
                "`conceptgauge layers` lists them all."
            )
        return modules[self.layer]

    def packed_in(self, output: Any) -> PackedSequence | None:
        """The site's sequences, if the layer gives them packed."""
        if isinstance(output, PackedSequence):
            return output
        item = self.output or 0
        if isinstance(output, tuple | list) and isinstance(item, int) and -len(output) <= item < len(output):
            return output[item] if isinstance(output[item], PackedSequence) else None
        return None

    def tensor_in(self, output: Any) -> Tensor:
        """The site's tensor among what its module returned."""
        if (packed := self.packed_in(output)) is not None:
            return pad_packed_sequence(packed, batch_first=True)[0]
        key = self._item(output)
        try:
            tensor = output if key is None else output[key]
        except (KeyError, IndexError, TypeError):
            tensor = None
        if not isinstance(tensor, Tensor) or (isinstance(output, Tensor) and key is not None):
            raise InputError(f"{self} gives {describe(output)}, with no tensor at output={key!r}. Set `output` to one.")
        return tensor

    def with_tensor(self, output: Any, tensor: Any) -> Any:
        """A layer's output with this site's tensor replaced."""
        if (packed := self.packed_in(output)) is not None:
            tensor = _packed_like(packed, tensor)
        key = self._item(output)
        if key is None or output is packed:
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


def lengths_of(packed: PackedSequence) -> Tensor:
    """Each sample's number of steps, in the batch's own order."""
    return pad_packed_sequence(packed)[1]


def _packed_like(packed: PackedSequence, padded: Tensor) -> PackedSequence:
    lengths = lengths_of(packed)
    if packed.sorted_indices is not None:
        padded, lengths = padded[packed.sorted_indices], lengths[packed.sorted_indices.cpu()]
    return packed._replace(data=pack_padded_sequence(padded, lengths, batch_first=True).data)


def describe(output: Any) -> str:
    """For a message: what kind of thing a module returned."""
    if isinstance(output, Tensor):
        return f"a tensor of shape {tuple(output.shape)}"
    if isinstance(output, Mapping):
        return f"a dict with the keys {listing(map(repr, output))}"
    return f"a sequence of {len(output)} items" if isinstance(output, tuple | list) else type(output).__name__


@contextmanager
def all_of(blocks: Iterable[AbstractContextManager[Any]]) -> Iterator[None]:
    """A block within all of these, such as the handles of hooks."""
    with ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block)
        yield


def first_arguments(modules: Iterable[nn.Module], run: Callable[[], Any]) -> list[Any]:
    """The arguments of whichever of the modules `run` calls first. It is stopped there."""
    received: list[Any] = []

    def stop(_module: nn.Module, arguments: Any, keywords: Any) -> None:
        received.extend(tree_leaves((arguments, keywords)))
        raise StopPass

    with all_of(module.register_forward_pre_hook(stop, with_kwargs=True) for module in modules), suppress(StopPass):
        run()
    return received


@contextmanager
def hooked(module: nn.Module, site: Site, visit: Callable[[Any], Tensor | None]) -> Iterator[None]:
    """For one forward pass, call `visit` on the layer's output. What it returns replaces the site's tensor."""
    calls = count()
    wants_gradients = torch.is_grad_enabled()

    def hook(_module: nn.Module, _inputs: Any, output: Any) -> Any:
        if next(calls) != (site.call or 0):
            return None
        if wants_gradients and not torch.is_inference_mode_enabled():
            torch.set_grad_enabled(True)  # for the rest of the model's own no_grad block, if the layer is in one
        replacement = visit(output)
        return None if replacement is None else site.with_tensor(output, replacement)

    def before(module: nn.Module, inputs: tuple[Any, ...]) -> Any:
        changed = hook(module, (), {INPUT: inputs[0]})
        return None if changed is None else (changed[INPUT], *inputs[1:])

    with module.register_forward_pre_hook(before) if site.output == INPUT else module.register_forward_hook(hook):
        yield
