"""A study folder's frozen part: study.json and the pictures that it names."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, TypeAlias

from pydantic import TypeAdapter, ValidationError

from conceptgauge.errors import InputError
from conceptgauge.files.text import read_json
from conceptgauge.files.writing import new_folder
from conceptgauge.study.design import Design

FORMAT_VERSION = 2
"""Version 2 only added fields, and their defaults are what version 1 meant."""
Span: TypeAlias = tuple[int, int]
Highlight: TypeAlias = Literal["warm", "spotlight", "bright"]


@dataclass(frozen=True, kw_only=True)
class Item:
    """An image or a text. `label` and `prediction` index the study's classes; `source` is its name in the data."""

    id: str
    source: str
    picture: str | None = None
    text: str | None = None
    label: int
    prediction: int


@dataclass(frozen=True, kw_only=True)
class Block:
    """Examples with the model's answers, and then the questions that follow them."""

    training: tuple[Item, ...]
    test: tuple[Item, ...]


@dataclass(frozen=True, kw_only=True)
class Figure:
    """One part of an item's explanation: a picture, or `marks` on the item's text.

    `weight` is a concept's signed share of the prediction's evidence.
    """

    picture: str | None = None
    marks: tuple[Span, ...] = ()
    caption: str = ""
    weight: float | None = None


@dataclass(frozen=True, kw_only=True)
class Passage:
    """A text with some of its words marked."""

    text: str
    marks: tuple[Span, ...]


@dataclass(frozen=True, kw_only=True)
class PanelRow:
    """A concept's examples and its importance for each class, from -1 to 1; or one ready-made picture."""

    pictures: tuple[str, ...] = ()
    passages: tuple[Passage, ...] = ()
    caption: str = ""
    importance: tuple[float, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Condition:
    """What one group sees. `explanations` has training items only: no test item's is ever drawn."""

    explanations: dict[str, tuple[Figure, ...]]
    panel: tuple[PanelRow, ...] = ()
    instructions: str | None = None
    panel_help: str | None = None
    highlight: Highlight = "spotlight"


@dataclass(frozen=True, kw_only=True)
class Manifest:
    """Everything that participants will see."""

    design: Design
    classes: tuple[str, ...]
    practice: Block
    blocks: tuple[Block, ...]
    conditions: dict[str, Condition]
    fingerprints: dict[str, str | None]
    warnings: tuple[str, ...] = ()

    @property
    def shows_texts(self) -> bool:
        """Whether the items are texts, and not images."""
        return next(self.items()).text is not None

    def items(self) -> Iterator[Item]:
        """Those of the practice and of every block."""
        for block in (self.practice, *self.blocks):
            yield from (*block.training, *block.test)

    def pictures(self) -> set[str]:
        """The names of all the picture files."""
        names: set[str | None] = {item.picture for item in self.items()}
        for condition in self.conditions.values():
            names.update(figure.picture for figures in condition.explanations.values() for figure in figures)
            names.update(name for row in condition.panel for name in row.pictures)
        return {name for name in names if name}


@dataclass(frozen=True)
class Study:
    """An opened study folder, checked against its hash."""

    manifest: Manifest
    sha256: str
    pictures: Mapping[str, bytes]


def picture_name(jpeg: bytes) -> str:
    """Named by content: the name says nothing about the image, and the manifest's hash covers the pixels."""
    return hashlib.sha256(jpeg).hexdigest()[:24] + ".jpg"


def _sha256(record: Any) -> str:
    return hashlib.sha256(json.dumps(record, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


def write_study(folder: Path, manifest: Manifest, pictures: Mapping[str, bytes]) -> None:
    """Write a new study folder, whole or not at all."""
    record = {"format_version": FORMAT_VERSION, **TypeAdapter(Manifest).dump_python(manifest, mode="json")}
    text = json.dumps({"sha256": _sha256(record), **record}, indent=1, ensure_ascii=False, allow_nan=False)
    with new_folder(folder) as scratch:
        (scratch / "pictures").mkdir()
        for name in manifest.pictures():
            (scratch / "pictures" / name).write_bytes(pictures[name])
        (scratch / "study.json").write_text(text + "\n", encoding="utf-8")


def open_study(folder: Path) -> Study:
    """Read a study folder, and refuse one that was changed."""
    path = folder / "study.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a study folder: it has no study.json. `study create` makes one.")
    record = read_json(path)
    check_version(path, record.get("format_version") if isinstance(record, dict) else None, FORMAT_VERSION)
    sha256 = record.pop("sha256", None)
    if sha256 != _sha256(record):
        raise InputError(f"{path} was changed after the study was created. Restore it, or create a new study.")
    try:
        manifest = TypeAdapter(Manifest).validate_python(record)
    except ValidationError as error:
        fault = error.errors()[0]
        raise InputError(f"{path} is damaged: {'.'.join(map(str, fault['loc']))}: {fault['msg']}.") from error
    return Study(manifest, sha256, {name: _read_picture(folder / "pictures", name) for name in manifest.pictures()})


def check_version(path: Path, version: object, newest: int) -> None:
    """Refuse a format that this release cannot read."""
    if version not in range(1, newest + 1):
        raise InputError(
            f"{path} has format version {version!r}, and this release reads versions 1 to {newest}. "
            "If a newer release wrote it, upgrade conceptgauge."
        )


def _read_picture(folder: Path, name: str) -> bytes:
    path = folder / Path(name).name
    if not path.is_file() or picture_name(jpeg := path.read_bytes()) != name:
        raise InputError(f"{path} is missing or was changed after the study was created. Restore it.")
    return jpeg
