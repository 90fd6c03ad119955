"""From the file names that tables list to the files on disk."""

import functools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from conceptgauge.data.dataset import Unreadable
from conceptgauge.data.images import IMAGE_SUFFIXES, find_images
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.utilities.arrays import Array

_SPLIT = re.compile(r"(?<![a-z])(train|val|test)")
_MOST_FOLDERS = 100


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
    listed = list(names)
    return _all_found(listed, _as_written(folder, listed), folder, source, unreadable)


def locate_images(
    folder: Path, names: Iterable[str], source: Path, unreadable: Unreadable, notes: list[str]
) -> list[Path]:
    """As `locate`, but a name that is no file's path is looked for among the images below `folder`."""
    listed = list(names)
    found = _as_written(folder, listed)
    if absent := [name for name in listed if name not in found]:
        images = []
        with suppress(InputError):  # the names that are not found say more than a folder that cannot be listed
            images = find_images(folder)
        fitting = _Index(folder, images, listed).fitting(source, notes)
        for name in absent:
            if fitting[name]:
                found[name] = _only(fitting[name], name, source)
    return _all_found(listed, found, folder, source, unreadable)


def _as_written(folder: Path, names: Iterable[str]) -> dict[str, Path]:
    """The names that are paths from `folder`, and their files."""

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

    shallow = (name for name in names if name.count("/") + name.count("\\") < _MOST_FOLDERS)
    return {name: path for name in shallow if (path := find(name))}


def _all_found(
    names: Sequence[str], found: dict[str, Path], folder: Path, source: Path, unreadable: Unreadable
) -> list[Path]:
    absent = [name for name in names if name not in found]
    if absent and (unreadable == "error" or not found):
        raise InputError(f"{source} lists {count_of(len(absent), 'file')} not found in {folder}: {listing(absent, 3)}.")
    return [found.get(name) or folder / name for name in names]


class _Index:
    """The one rule by which a list's names find their images.

    A name, with or without its extension, is an image's path from the folder, or else any ending of its whole path.
    If no name fits so, the list is from elsewhere: its extensions are ignored, and then its leading folders.
    """

    def __init__(self, folder: Path, images: Sequence[Path], names: Iterable[str]) -> None:
        self._folder = folder
        self._root = _parts(os.path.abspath(folder))  # noqa: PTH100 (without `..`, but links keep their names)
        self._names = {name: _parts(name) for name in names}
        self._by_path: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        depths = {len(parts) for parts in self._names.values() if parts}
        own_parts = len(folder.parts)
        for image in images:
            path = _parts("/".join(image.parts[own_parts:]))
            for spelling in {path, _without_extension(path)}:
                self._by_path[spelling].append(image)
                for ending in {(self._root + spelling)[-depth:] for depth in depths}:
                    self._by_ending[ending].append(image)

    def fitting(self, source: Path, notes: list[str]) -> dict[str, list[Path]]:
        """The images that each name could mean. A note says if a part of the names was ignored."""
        for drops_folders, drops_extension in product((False, True), repeat=2):
            names = self._names
            if drops_extension:
                names = {name: _without_extension(parts) for name, parts in names.items()}
            fitting = self._moved(names) if drops_folders else self._ending_in(names)
            if example := next((name for name in names if fitting[name]), None):
                if drops_folders or drops_extension:
                    image = fitting[example][0].relative_to(self._folder).as_posix()
                    notes.append(f"The images of {source.name} were found by a part of their names, such as {image}.")
                break
        return fitting

    def _ending_in(self, names: dict[str, tuple[str, ...]]) -> dict[str, list[Path]]:
        # A folder with namesakes of the images that lie in their place holds other versions, such as masks.
        of_versions = set()
        for parts in names.values():
            if own := self._by_path.get(parts):
                of_versions |= {image.parent for image in self._by_ending[parts] if image not in own}
        fitting = {}
        for name, parts in names.items():
            deeper = [image for image in self._by_ending.get(parts, ()) if image.parent not in of_versions]
            fitting[name] = self._by_path.get(parts) or deeper
        return fitting

    def _moved(self, names: dict[str, tuple[str, ...]]) -> dict[str, list[Path]]:
        """By the longest ending that is a path from the folder. None fits if two names would become one."""
        endings = {parts: self._known_ending(parts) for parts in names.values()}
        known = [ending for ending in endings.values() if ending]
        if len(set(known)) < len(known):
            return {name: [] for name in names}
        return {name: self._by_path.get(endings[parts], []) for name, parts in names.items()}

    def _known_ending(self, parts: tuple[str, ...]) -> tuple[str, ...]:
        for start in range(1, len(parts)):
            if parts[start:] in self._by_path:
                # train/1.jpg is not test/1.jpg.
                splits = {*_SPLIT.findall(parts[start - 1]), *_SPLIT.findall("".join(self._root[-1:]))}
                return parts[start:] if len(splits) < 2 else ()
        return ()


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in _loose(name).split("/")[-_MOST_FOLDERS:] if part not in ("", ".", ".."))


def _without_extension(parts: tuple[str, ...]) -> tuple[str, ...]:
    if parts and parts[-1].endswith(IMAGE_SUFFIXES):
        return (*parts[:-1], parts[-1].rpartition(".")[0])
    return parts


def _only(images: Sequence[Path], name: str, place: object) -> Path:
    if len(images) > 1:
        raise InputError(f"{place}: {name!r} could be any of {listing(images, 3)}. Give more of its path.")
    return images[0]


def match_images(names: pd.Series, folder: Path, images: Sequence[Path], source: Path, notes: list[str]) -> Array:
    """Which of a folder's images each row names; -1 for none."""
    fitting = _Index(folder, images, names).fitting(source, notes)
    places = {image: index for index, image in enumerate(images)}
    found = dict.fromkeys(fitting, -1)
    for line, name in names.items():
        if fitting[name]:
            found[name] = places[_only(fitting[name], name, f"{source}, line {line}")]
    matched: Array = names.map(found).to_numpy(np.int64)
    if (matched < 0).all():
        raise InputError(f"{source} names none of the images: it has {listing(found, 2)}; one image is {images[0]}.")
    if strangers := [name for name, index in found.items() if index < 0]:
        notes.append(f"{source.name} names {count_of(len(strangers), 'image')} not found here: {listing(strangers)}.")
    if unlisted := [images[index].name for index in np.setdiff1d(np.arange(len(images)), matched).tolist()]:
        notes.append(f"{source.name} has no row for {count_of(len(unlisted), 'image')}: {listing(unlisted)}.")
    return matched
