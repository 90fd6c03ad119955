"""Finding and decoding image files."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from conceptgauge.errors import InputError

Orientation: TypeAlias = Literal["upright", "stored"]

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # others, such as EPS, would run outside programs
_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def find_files(folder: Path, _ancestors: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder` that is not hidden, in sorted order. Links are followed, but not in circles."""
    if (real := folder.resolve()) in _ancestors:
        return
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except OSError as error:
        raise InputError(f"Cannot list the folder {folder}: {error.strerror}.") from error
    for name, is_folder in entries:
        if not name.startswith(".") and name not in _STRAY_FOLDERS:
            yield from find_files(folder / name, (*_ancestors, real)) if is_folder else [folder / name]


def find_images(folder: Path) -> list[Path]:
    """The image files at any depth below `folder`, sorted."""
    return [path for path in find_files(folder) if path.suffix.lower() in IMAGE_SUFFIXES]


def read_image(source: Path | Image.Image, orientation: Orientation | None) -> Image.Image:
    """Decode to RGB. `upright` applies the EXIF rotation, `stored` ignores it, and None refuses a rotated image."""
    with _opened(source) as image:
        turn = _turn(image, source, orientation)
        image.load()
        rgb = _as_rgb(image)
        return rgb if turn is None else rgb.transpose(_TURNS[turn])


def image_size(source: Path | Image.Image, orientation: Orientation | None) -> tuple[int, int]:
    """(width, height) of what `read_image` returns, from the header alone."""
    with _opened(source) as image:
        sideways = (_turn(image, source, orientation) or 1) >= 5
        return (image.height, image.width) if sideways else image.size


def read_mask(path: Path, size: tuple[int, int]) -> Image.Image:
    """A mask file's values as they are stored. It must be `size` (width, height)."""
    with _opened(path) as image:
        if image.size != size:
            raise InputError(f"the mask {path} is {image.width} x {image.height}; expected {size[0]} x {size[1]}")
        image.load()
        return image


@contextmanager
def _opened(source: Path | Image.Image) -> Iterator[Image.Image]:
    try:
        if isinstance(source, Image.Image):
            yield source
            return
        with source.open("rb") as file:
            image = Image.open(file, formats=_FORMATS)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"The image {source} is too large: the limit is {MAX_PIXELS:,} pixels.") from None
    except UnidentifiedImageError:
        raise InputError(f"Cannot read the image {source}: it is not {', '.join(_FORMATS)}, or is damaged.") from None
    except (OSError, ValueError, SyntaxError, EOFError, struct.error) as error:
        raise InputError(f"Cannot read the image {source}: {getattr(error, 'strerror', None) or error}.") from error


def _turn(image: Image.Image, source: Path | Image.Image, orientation: Orientation | None) -> int | None:
    """The EXIF orientation that is still to be applied."""
    is_tiff = image.format == "TIFF"  # Pillow always turns these upright
    if orientation == ("upright" if is_tiff else "stored"):
        return None
    try:
        # The base class's method: PNG's own would decode the pixels.
        turn = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None  # viewers ignore damaged EXIF too
    if turn not in _TURNS:
        return None
    if orientation != "upright":
        stored = "" if is_tiff else ', or "stored" if they were made on its stored pixels'
        raise InputError(
            f'The image {source} has an EXIF rotation. Set orientation = "upright" if the annotations were made on '
            f"the picture as viewers show it{stored}."
        )
    return int(turn)


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip 16-bit values at 255 and leave a white picture.
        values, top = np.asarray(image), 1 if image.mode == "F" else 65535
        if not (values.min() >= 0 and values.max() <= top):
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}; expected 0 to {top}")
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
