"""Several processes under `torchrun`. Every rank runs the same program, and merges state after each pass."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from conceptgauge.errors import InputError

T = TypeVar("T")
_PATIENCE = timedelta(hours=12)  # ranks meet only after a whole pass; a rank that dies is noticed at once


def _active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _active() else 0


def world_size() -> int:
    return dist.get_world_size() if _active() else 1


@contextmanager
def joined(device: str) -> Iterator[str]:
    """Join the process group that `torchrun` describes, if any. Yields this rank's device."""
    if "WORLD_SIZE" not in os.environ or "MASTER_ADDR" not in os.environ or _active():
        yield device
        return
    cuda = device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())
    if cuda:
        local = int(os.environ.get("LOCAL_RANK", 0))
        if local >= torch.cuda.device_count():
            raise InputError(
                f"Process {local} has no GPU: this node has {torch.cuda.device_count()}. Lower --nproc-per-node."
            )
        torch.cuda.set_device(local)
        device = f"cuda:{local}"
    dist.init_process_group("nccl" if cuda else "gloo", timeout=_PATIENCE)
    yield device
    # Not after an error: shutting down would wait for ranks that are still working.
    dist.destroy_process_group()


@contextmanager
def _meeting() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise InputError(
            f"Process {rank()} lost contact with the others. If one failed, see its message. ({str(error)[:200]})"
        ) from error


def gather(value: T) -> list[T]:
    """Every rank's value, on every rank."""
    if not _active():
        return [value]
    values: list[Any] = [None] * world_size()
    with _meeting():
        dist.all_gather_object(values, value)
    return values


def add_up(tensor: Tensor) -> None:
    """Replace a CPU tensor by its sum over the ranks."""
    if not _active():
        return
    with _meeting():
        for piece in tensor.view(-1).split(2**24):
            moved = piece.cuda() if dist.get_backend() == "nccl" else piece
            dist.all_reduce(moved)
            piece.copy_(moved)
