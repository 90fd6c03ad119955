"""Finding out whether the ranks of a distributed program have the same job, and so can share it.

They agree through the launcher's key-value store, and then form a group of their own. The program's default group is
never used, so a rank that evaluates alone cannot leave it waiting or out of step.
"""

import os
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import cache
from typing import Any, Literal, TypeAlias

import torch
import torch.distributed as dist

from conceptgauge.engine import processes
from conceptgauge.errors import InputError

Sharing: TypeAlias = Literal["auto", "shared", "alone"]

_SHORT_WAIT = timedelta(seconds=5)
_PATIENCE = timedelta(hours=12)  # ranks meet only after a whole pass; a rank that dies is noticed at once
_meetings: Counter[str] = Counter()
_ALONE = (
    f"No other process asked for the same evaluation within {_SHORT_WAIT.seconds} seconds, so this rank did all of its "
    "own. Set processes='alone' to skip the wait, or 'shared' to wait for ranks that start late."
)


def _has_own_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _is_launched() -> bool:
    return dist.is_available() and {"WORLD_SIZE", "MASTER_ADDR", "RANK"} <= os.environ.keys()


def _place() -> tuple[int, int]:
    """This process's rank, and how many ranks there are."""
    if _has_own_group():
        return dist.get_rank(), dist.get_world_size()
    if _is_launched():
        return int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    return 0, 1


def own_device(device: str) -> str:
    """Under `torchrun`, each rank takes its own GPU. A program with its own group has chosen for itself."""
    wants_cuda = device.startswith("cuda") or (device == "auto" and torch.cuda.is_available())
    if _has_own_group() or not (_is_launched() and wants_cuda):
        return device
    local = int(os.environ.get("LOCAL_RANK", 0))
    if local >= torch.cuda.device_count():
        raise InputError(
            f"Process {local} has no GPU: this node has {torch.cuda.device_count()}. Lower --nproc-per-node."
        )
    torch.cuda.set_device(local)
    return f"cuda:{local}"


@contextmanager
def met(sharing: Sharing, job_digest: Callable[[], str]) -> Iterator[list[str]]:
    """A block in which the work is shared, if it can be. It gives a warning if this rank waited in vain."""
    if sharing == "alone" or _place()[1] == 1:
        with processes.sharing(None):
            yield []
    elif sharing == "shared":
        with processes.in_contact():
            group = _group_if_all_come("asked", _PATIENCE)
        if group is None:
            raise InputError("Not every process came to share this run. Set processes='alone' if only some evaluate.")
        with processes.sharing(group):
            if len(set(processes.gather(job_digest()))) > 1:
                raise InputError(
                    "The processes cannot share this run, because their models, data or settings differ. "
                    "Give every rank the same, or set processes='alone'."
                )
            yield []
    else:
        group = None
        with suppress(dist.DistError):  # without torchrun, rank 0 hosts the store, and may be elsewhere in its program
            group = _group_if_all_come(job_digest(), _SHORT_WAIT)
        with processes.sharing(group):
            yield [_ALONE] if group is None else []


def _group_if_all_come(purpose: str, wait: timedelta) -> Any:
    """None unless all ranks come in time. Rank 0 decides for all, unless another loses patience first.

    The store outlives a restart, and nodes count restarts differently. So each rank takes a new random name, they meet
    in a room under rank 0's, and a decision holds only for the ranks that it names.
    """
    _meetings[purpose] += 1
    store = _own_groups_store() if _has_own_group() else _launchers_store(wait)
    store = _within(store, f"conceptgauge/{purpose}/{_meetings[purpose]}")
    rank, ranks = _place()
    name = uuid.uuid4().hex
    seats = [f"rank {number}" for number in range(ranks)]
    if rank == 0:
        store.set("room", name)
    deadline = time.monotonic() + wait.total_seconds()
    while True:
        is_late = time.monotonic() > deadline
        room = _within(store, store.compare_set("room", "", "none yet").decode())
        room.set(seats[rank], name)
        if rank == 0 and room.check(seats):
            room.compare_set("decision", "", b" ".join(room.multi_get(seats)))
        if is_late:
            room.compare_set("decision", "", "alone")
        if room.check(["decision"]) and name in room.get("decision").decode():
            return dist.ProcessGroupGloo(room, rank, ranks, _PATIENCE)  # merged state is on the CPU, also with GPUs
        if is_late:
            return None
        time.sleep(0.01)


def _within(store: Any, prefix: str) -> Any:
    return dist.PrefixStore(prefix, store)  # type: ignore[attr-defined]


def _own_groups_store() -> Any:
    group: Any = dist.group.WORLD
    if hasattr(group, "get_group_store"):
        return group.get_group_store()
    return dist.distributed_c10d._get_default_store()  # older versions of torch have no public way


@cache
def _launchers_store(wait: timedelta) -> Any:
    return next(dist.rendezvous("env://", timeout=wait))[0]  # type: ignore[attr-defined]
