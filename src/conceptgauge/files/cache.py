"""A size-capped folder of checksummed entries. Losing or damaging one only costs time.

`diskcache` does not serve here: a run larger than the cap evicts its own entries and gets no hits, a damaged entry is
returned as it is, and a damaged index stops the cache from opening.
"""

import os
import re
import sys
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from conceptgauge.files.writing import write_atomically

DEFAULT_GIGABYTES = 10.0
_ENTRY = re.compile(r"[0-9a-f]{64}\.entry|\.[0-9a-f]{64}\.entry\.[0-9a-f]{8}\.partial")


def default_folder() -> Path:
    """`CONCEPTGAUGE_CACHE`, or else a folder in the user's own cache."""
    if chosen := os.environ.get("CONCEPTGAUGE_CACHE"):
        return Path(chosen)
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return (Path(base) if base else Path.home() / ".cache") / "conceptgauge"


class CacheFolder:
    """Entries by key (a SHA-256 in hex). It removes only files that it named itself."""

    def __init__(self, folder: Path, gigabytes: float = DEFAULT_GIGABYTES) -> None:
        self.folder, self._limit = folder, int(gigabytes * 1e9)
        self._in_use: set[Path] = set()
        self._room = 0
        self._full = False
        self._problem: str | None = None
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._unwritten: set[str] = set()

    def problem(self) -> str | None:
        """Why some entries were not written, if any were not."""
        self._finish_writing()
        return self._problem

    def write_later(self, entries: Mapping[str, Callable[[], bytes]]) -> None:
        """Make and write them in a thread. It first waits for those before, so that they cannot pile up in memory."""

        def write_all() -> None:
            for key, make in entries.items():
                if not self._full:
                    self.write(key, make())

        self._finish_writing()
        self._unwritten = set(entries)
        self._writing = self._writer.submit(write_all)

    def close(self) -> None:
        """Wait for the writes that are under way."""
        self._writer.shutdown()

    def _finish_writing(self) -> None:
        if self._writing is not None:
            self._writing.result()

    def read(self, key: str) -> bytes | None:
        """An entry's content; None if it is absent or damaged."""
        if key in self._unwritten:
            self._finish_writing()
        path = self.folder / f"{key}.entry"
        try:
            with path.open("rb", buffering=0) as file:  # a buffer would cost a second copy of the content
                checksum, content = file.read(4), file.read()
        except OSError:
            return None
        if checksum != _checksum(key, content):
            return None
        self._in_use.add(path)
        with suppress(OSError):
            path.touch()
        return content

    def write(self, key: str, content: bytes) -> None:
        """Store an entry, if there is room."""
        if self._full:
            return
        path, size = self.folder / f"{key}.entry", len(content) + 4
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            if size > self._room:
                # Other processes write here too, so take a slice of the free space and then look again.
                step = max(size, self._limit // 50)
                self._room = min(self._limit - self.trim(self._limit - step), step)
            if size > self._room:
                self._full = True
                self._problem = f"The cache is full at {self._limit / 1e9:g} GB, so part of this run was not cached."
                return
            write_atomically(path, _checksum(key, content) + content)
        except OSError as error:
            self._full, self._problem = True, f"Could not write to the cache in {self.folder}: {error.strerror}."
            return
        self._room -= size
        self._in_use.add(path)

    def entries(self) -> dict[Path, os.stat_result]:
        """The entries' files, with their sizes and times."""
        found = {}
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):  # removed by another process
                if _ENTRY.fullmatch(path.name):
                    found[path] = path.stat()
        return found

    def trim(self, limit: int) -> int:
        """Remove the entries unused for longest, down to `limit` bytes, and return the size left.

        This run's own entries stay: a run larger than the cache would otherwise evict each just before its next use.
        """
        entries = self.entries()
        size = sum(entry.st_size for entry in entries.values())
        for path in sorted(entries.keys() - self._in_use.copy(), key=lambda path: entries[path].st_mtime):
            if size <= limit and limit > 0:
                break
            path.unlink(missing_ok=True)
            size -= entries[path].st_size
        return size


def _checksum(key: str, content: bytes) -> bytes:
    return zlib.crc32(content, zlib.crc32(key.encode())).to_bytes(4)
