"""The processes that share a run. Each runs the same program on its own batches, and they merge state after a pass."""

import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from conceptgauge.errors import InputError

T = TypeVar("T")
_group: ContextVar[Any] = ContextVar("group", default=None)


@contextmanager
def sharing(group: Any) -> Iterator[None]:
    """A block whose work is shared among the ranks of a gloo group; with None, not shared."""
    token = _group.set(group)
    try:
        yield
    finally:
        _group.reset(token)


def rank() -> int:
    """This process's number among those that share the run."""
    group = _group.get()
    return 0 if group is None else int(group.rank())


def world_size() -> int:
    """How many processes share the run."""
    group = _group.get()
    return 1 if group is None else int(group.size())


@contextmanager
def in_contact() -> Iterator[None]:
    """A block in which a failed exchange becomes a clear error."""
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            f"This process lost contact with the others. If one failed, see its message. ({str(error)[:200]})"
        ) from error


class _Ended(NamedTuple):
    """What a rank sends once it has ended a step, with the type and the words of its error if it failed."""

    kind: type[Exception] | None
    message: str


class _LeftBehindError(RuntimeError):
    """Another rank failed before it came to this exchange."""


def agreed(error: Exception | None) -> Exception | None:
    """Every rank calls this after a step, with its error if any. If the step failed on one, all get an error."""
    own = _Ended(None, "")
    if isinstance(error, InputError):
        own = _Ended(InputError, str(error))
    elif error is not None and not isinstance(error, _LeftBehindError):
        own = _Ended(RuntimeError, f"{type(error).__name__}: {error}")
    endings = _exchange(own)
    while not all(isinstance(ending, _Ended) for ending in endings):  # those within the step now leave it
        endings = _exchange(own)
    if own.kind is None:
        for sender, (kind, message) in enumerate(endings):
            if kind is not None:
                return kind(f"In process {sender}: {message}")
    return error


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank. Torch's own function for this needs the program's default group."""
    values = _exchange(value)
    if any(isinstance(other, _Ended) for other in values):
        raise _LeftBehindError("Another process failed.")
    return values


def add_up(tensor: Tensor) -> None:
    """Replace a tensor by its sum over the ranks."""
    gather(None)  # a rank that has failed does not know the tensor's size
    _add_up(tensor)


def _exchange(value: T) -> list[T]:
    group = _group.get()
    if group is None:
        return [value]
    own = bytearray(pickle.dumps(value))
    sizes = torch.zeros(world_size(), dtype=torch.int64)
    sizes[rank()] = len(own)
    _add_up(sizes)
    values = []
    for sender, size in enumerate(sizes.tolist()):
        content = own if sender == rank() else bytearray(size)
        with in_contact():
            group.broadcast(torch.frombuffer(content, dtype=torch.uint8), sender).wait()
        values.append(pickle.loads(content))
    return values


def _add_up(tensor: Tensor) -> None:
    group = _group.get()
    if group is not None:
        with in_contact():
            for piece in tensor.view(-1).split(2**24):
                on_cpu = piece.cpu()
                group.allreduce([on_cpu]).wait()
                piece.copy_(on_cpu)
