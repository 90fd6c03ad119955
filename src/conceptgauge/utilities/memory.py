"""Handing freed memory back to the system."""

import ctypes
import sys


def release_freed_memory() -> None:
    """After a long table is read, Arrow's allocator and glibc's keep hundreds of megabytes that nothing reuses."""
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
