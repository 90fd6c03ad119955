"""From the file names that tables list to the files on disk."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Unreadable
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.utilities.arrays import Array


def _loose(name: str) -> str:
    """Tables made on Windows and macOS, where these differences do not matter, are read everywhere."""
    return unicodedata.normalize("NFC", name).replace("\\", "/").casefold()


def first_existing(what: str, *candidates: Path) -> Path:
    """The first of some paths that exists. Without one, the error says `what` was looked for."""
    if found := next((path for path in candidates if path.exists()), None):
        return found
    raise InputError(f"Cannot find {what}. Looked for: {listing(dict.fromkeys(candidates))}.")


def locate(folder: Path, names: Iterable[str], source: Path, unreadable: Unreadable = "error") -> list[Path]:
    """The files that `source` lists, relative to `folder`. All must exist, unless some may be skipped."""

    @functools.cache
    def contents(parent: str) -> tuple[Path, dict[str, str]]:
        """One listing for each folder is much quicker than asking for each of 200,000 files."""
        place = folder / parent
        if not os.path.isdir(place) and "/" != parent != "":  # noqa: PTH112 (False, not an error, for a bad name)
            place = find(parent) or place
        try:
            entries = os.listdir(place)  # noqa: PTH208 (names, not paths)
        except (OSError, ValueError):
            entries = []
        alike = defaultdict(list)
        for entry in entries:
            alike[_loose(entry)].append(entry)
        return place, {key: same[0] for key, same in alike.items() if len(same) == 1} | {e: e for e in entries}

    def find(name: str) -> Path | None:
        parent, slash, leaf = name.replace("\\", "/").rpartition("/")
        place, entries = contents(parent or slash)
        entry = entries.get(leaf) or entries.get(_loose(leaf))
        return place / entry if entry else None

    listed = list(names)
    found = [find(name) if name.count("/") + name.count("\\") < 100 else None for name in listed]
    absent = [name for name, path in zip(listed, found, strict=True) if path is None]
    if absent and (unreadable == "error" or len(absent) == len(listed)):
        raise InputError(f"{source} lists {count_of(len(absent), 'file')} not found in {folder}: {listing(absent, 3)}.")
    return [path or folder / name for name, path in zip(listed, found, strict=True)]


def match_images(names: pd.Series, images: Sequence[Path], source: Path, notes: list[str]) -> Array:
    """The image that each row names, by any ending of its path, with or without its extension; -1 for none."""
    keys = {name: "/".join(part for part in _loose(name).split("/") if part not in ("", ".", "..")) for name in names}
    depths = {key.count("/") + 1 for key in keys.values()}
    endings = defaultdict(set)
    for index, image in enumerate(images):
        parts = _loose(image.absolute().as_posix()).split("/")
        for depth in depths:
            ending = "/".join(parts[-depth:])
            endings[ending].add(index)
            endings[ending.rpartition(".")[0]].add(index)
    found = {}
    for name, key in keys.items():
        if len(candidates := sorted(endings.get(key, [-1]))) > 1:
            raise InputError(
                f"{source}, line {names.index[names == name][0]}: {name!r} could be any of "
                f"{listing((images[index] for index in candidates), 3)}. Give more of its path."
            )
        found[name] = candidates[0]
    matched: Array = names.map(found).to_numpy(np.int64)
    if (matched < 0).all():
        raise InputError(f"{source} names none of the images: it has {listing(keys, 2)}; one image is {images[0]}.")
    if strangers := [name for name, index in found.items() if index < 0]:
        notes.append(f"{source.name} names {count_of(len(strangers), 'image')} not found here: {listing(strangers)}.")
    if unlisted := [images[index].name for index in np.setdiff1d(np.arange(len(images)), matched).tolist()]:
        notes.append(f"{source.name} has no row for {count_of(len(unlisted), 'image')}: {listing(unlisted)}.")
    return matched
