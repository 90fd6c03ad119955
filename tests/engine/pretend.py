"""A pretend accelerator, so that mixing devices fails on a machine without one.

Its tensors call themselves `meta` and hold a CPU tensor. As on CUDA, an operation refuses a mix with CPU tensors other
than scalars and indices, and NumPy cannot read them. It can lack float64, and counts what would
leave a real one idle: copies, waits, and arithmetic that stays on the CPU.
"""

import sys
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
aten = torch.ops.aten
CROSSING = (aten.copy_, aten._to_copy, aten._has_compatible_shallow_copy_type)
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# The host needs their answer, their result's size or their error code before it can go on.
ANSWERING = (
    *(aten._local_scalar_dense, aten.equal, aten.allclose, aten.nonzero, aten.masked_select, aten.bincount),
    *(aten._unique2, aten.unique_dim, aten.unique_consecutive, aten._linalg_check_errors, aten._linalg_eigh),
    *(aten._linalg_svd, aten.linalg_lstsq),
)
NO_ARITHMETIC = (aten.empty, aten.empty_like, aten.new_empty, aten.lift_fresh, aten.stack, aten.clone, aten.copy_)


@dataclass
class Card:
    has_float64: bool = True
    fetched: int = 0
    """How many values were copied to the host."""
    counts: defaultdict[str, Counter] = field(default_factory=lambda: defaultdict(Counter))
    """Of `waits`, `operations`, `bytes up`, `bytes down` and `CPU values`: how many came from each function."""

    def count(self, what, amount=1):
        frame = sys._getframe()
        while frame.f_back and not is_of_the_product(frame.f_globals.get("__name__", "")):
            frame = frame.f_back
        self.counts[what][f"{frame.f_globals['__name__'].rpartition('.')[2]}.{frame.f_code.co_name}"] += amount

    def fetch(self, tensor, *, waits=True):
        self.fetched += tensor.numel()
        self.count("bytes down", tensor.numel() * tensor.element_size())
        self.count("waits", waits)


def is_of_the_product(module):
    return module.startswith("conceptgauge.") and not module.startswith("conceptgauge.utilities")


CARD = Card()


class Pretend(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    is_meta = False

    def __new__(cls, held):
        if held.dtype == torch.float64 and not CARD.has_float64:
            raise TypeError("The pretend device has no float64.")
        made = torch.Tensor._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        made.held = held
        return made

    def __repr__(self):
        return f"Pretend({self.held})"

    def tolist(self):
        CARD.fetch(self)
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


def run(operation, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    is_there = any(isinstance(tensor, Pretend) for tensor in tensors)
    if operation.overloadpacket in INDEXING and isinstance(args[0], Pretend):
        tensors = [args[0], *(arg for arg in args[2:] if isinstance(arg, torch.Tensor))]
    strays = [tensor for tensor in tensors if not isinstance(tensor, Pretend) and tensor.ndim]
    if is_there and strays and operation.overloadpacket not in CROSSING:
        raise RuntimeError(f"Expected all tensors to be on the same device, in {operation}")
    goes_there = is_there if kwargs.get("device") is None else kwargs["device"] == DEVICE
    if not (is_there or goes_there):
        result = operation(*args, **kwargs)
        if not operation.is_view and operation.overloadpacket not in NO_ARITHMETIC:
            sizes = [leaf.numel() for leaf in tree_leaves(result) + tensors if isinstance(leaf, torch.Tensor)]
            CARD.count("CPU values", max(sizes, default=0))
        return result
    count_costs(operation, args, kwargs, goes_there)
    held_args, held_kwargs = tree_map_only(Pretend, lambda tensor: tensor.held, (args, kwargs))
    if kwargs.get("device") is not None:
        held_kwargs["device"] = torch.device("cpu")
    result = operation(*held_args, **held_kwargs)
    if operation.overloadpacket is aten.copy_:
        return args[0]
    if not goes_there:
        return result
    return return_and_correct_aliasing(operation, args, kwargs, tree_map_only(torch.Tensor, Pretend, result))


def count_costs(operation, args, kwargs, goes_there):
    """As on CUDA, where a copy in either direction waits for all earlier work unless it is `non_blocking`."""
    kind = operation.overloadpacket
    CARD.count("operations", not operation.is_view)
    if kind in (aten.copy_, aten._to_copy):
        source = args[kind is aten.copy_]
        arrives = isinstance(args[0], Pretend) if kind is aten.copy_ else goes_there
        waits = not (kwargs.get("non_blocking") or any(args[2:]))
        if isinstance(source, Pretend) and not arrives:
            CARD.fetch(source, waits=waits)
        elif arrives and isinstance(source, torch.Tensor) and not isinstance(source, Pretend):
            CARD.count("bytes up", source.numel() * source.element_size())
            CARD.count("waits", waits and source.ndim > 0)
    elif kind in INDEXING:
        indices = [index for index in args[1] if index is not None]
        CARD.count("waits", sum(index.dtype == torch.bool or not isinstance(index, Pretend) for index in indices))
    elif kind in ANSWERING or (kind is aten.repeat_interleave and kwargs.get("output_size") is None):
        CARD.count("waits")


class Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return run(operation, args, kwargs or {})


class Constructors(TorchFunctionMode):
    """These drop their values on the way to `meta`, before any operation is dispatched."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") == DEVICE:
            return function(*args, **{**kwargs, "device": None}).to(DEVICE)
        if function is torch.Tensor.new_tensor and isinstance(args[0], Pretend):
            return args[0].held.new_tensor(*args[1:], **kwargs).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], Pretend):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.as_tensor(part) if is_listed(part) else part for part in index)
            values = [
                torch.tensor(value, dtype=args[0].dtype) if not torch.is_tensor(value) else value for value in args[2:]
            ]
            args = (args[0], index, *values)
        return function(*args, **kwargs)


def is_listed(index):
    return isinstance(index, list) or type(index).__name__ == "ndarray"


@contextmanager
def pretending(*, has_float64=True):
    """Random numbers are drawn as on the CPU, so the results must be the CPU's."""
    from conceptgauge.engine import randomness, run_setup
    from conceptgauge.utilities import tensors

    CARD.has_float64, CARD.fetched = has_float64, 0
    CARD.counts.clear()
    tensors.exact_dtype.cache_clear()
    cpu, seeded, autocast = torch.device("cpu"), run_setup.seeded_globals, torch.autocast
    with ExitStack() as stack:
        for module in (run_setup, randomness):
            stack.enter_context(patch.object(module, "seeded_globals", lambda seed, _: seeded(seed, cpu)))
        stack.enter_context(patch.object(randomness, "Generator", lambda _: torch.Generator()))
        stack.enter_context(
            patch.object(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
        )
        stack.enter_context(patch.object(tensors, "_QUEUES_UPLOADS", DEVICE.type))
        stack.enter_context(Operations())
        stack.enter_context(Constructors())
        yield DEVICE
