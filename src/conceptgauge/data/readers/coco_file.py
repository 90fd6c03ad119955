"""What is read from a COCO annotation file, checked."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from pydantic import FiniteFloat, PositiveInt, TypeAdapter, ValidationError

from conceptgauge.errors import InputError
from conceptgauge.files.text import read_json

Id: TypeAlias = int | str


@dataclass(slots=True)
class Picture:
    """An entry of `images`."""

    id: Id
    file_name: str
    width: PositiveInt | None  # Label Studio knows no size of some images without annotations
    height: PositiveInt | None


@dataclass(slots=True)
class Category:
    """An entry of `categories`."""

    id: int
    name: str
    isthing: bool | None = None
    keypoints: list[str] | None = None


@dataclass(slots=True)
class Segment:
    """One region of a panoptic annotation."""

    id: int
    category_id: int


@dataclass(slots=True)
class RunLengths:
    """A mask in COCO's run-length encoding."""

    size: tuple[int, int]
    counts: str | list[int]


@dataclass(slots=True)
class Annotation:
    """An entry of `annotations`, of any of COCO's kinds."""

    image_id: Id
    category_id: int | None = None
    segmentation: list[list[FiniteFloat]] | RunLengths | None = None
    bbox: list[FiniteFloat] | None = None
    keypoints: list[FiniteFloat] | None = None
    file_name: str | None = None
    segments_info: list[Segment] | None = None


@dataclass(slots=True)
class CocoFile:
    """The parts of a COCO file that are read."""

    images: list[Picture]
    annotations: list[Annotation]
    categories: list[Category]


def read_coco(path: Path) -> CocoFile:
    """The file, with images sorted by name and categories by id. Every id that it refers to exists."""
    try:
        content = TypeAdapter(CocoFile).validate_python(read_json(path))
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in fault["loc"][:3])
        raise InputError(f"{path} is not a COCO file: {place[1:] or 'at the top'}: {fault['msg']}.") from None
    content.images.sort(key=lambda image: image.file_name)
    content.categories.sort(key=lambda category: category.id)
    images = _distinct([image.id for image in content.images], "image id", path)
    categories = _distinct([category.id for category in content.categories], "category id", path)
    _distinct([image.file_name for image in content.images], "file_name", path)
    sizeless = {image.id for image in content.images if image.width is None or image.height is None}
    for number, annotation in enumerate(content.annotations):
        if annotation.image_id in sizeless:
            raise InputError(f"{path}: annotations[{number}] is of an image whose width or height is null.")
        if annotation.image_id not in images:
            raise InputError(f"{path}: annotations[{number}] has the image_id {annotation.image_id!r}, of no image.")
        segments = annotation.segments_info
        for category in [annotation.category_id] if segments is None else [part.category_id for part in segments]:
            if category not in categories:
                raise InputError(f"{path}: annotations[{number}] has the category_id {category}, of no category.")
    return content


def _distinct(values: list[Any], what: str, path: Path) -> set[Any]:
    if not values:
        raise InputError(f"{path} lists no {what}.")
    value, count = Counter(values).most_common(1)[0]
    if count > 1:
        raise InputError(f"{path}: the {what} {value!r} occurs {count} times.")
    return set(values)
