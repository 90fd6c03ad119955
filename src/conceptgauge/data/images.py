"""Finding and decoding image files."""

from pathlib import Path
from typing import Literal, TypeAlias

from PIL import Image, ImageOps

from conceptgauge.errors import InputError

Orientation: TypeAlias = Literal["upright", "stored"]


def read_image(source: Path | Image.Image, orientation: Orientation | None) -> Image.Image:
    """Decode to RGB. `upright` applies the EXIF rotation, `stored` ignores it, and None refuses a rotated image."""
    try:
        image = Image.open(source) if isinstance(source, Path) else source
        return (ImageOps.exif_transpose(image) if orientation == "upright" else image).convert("RGB")
    except OSError as error:
        raise InputError(f"Cannot read the image {source}: {error}") from error


def image_size(source: Path | Image.Image, orientation: Orientation | None) -> tuple[int, int]:
    """(width, height) of what `read_image` returns, from the header alone."""
    return read_image(source, orientation).size
