"""Finding and decoding image files."""

import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, TypeAlias

import numpy as np
from PIL import ExifTags, Image, TiffImagePlugin, UnidentifiedImageError

from conceptgauge.errors import InputError

Orientation: TypeAlias = Literal["upright", "stored"]

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # others, such as EPS, would run outside programs
_LAST_BYTES = {b"\xff\xd8": b"\xff\xd9", b"\x89P": b"IEND\xaeB`\x82"}  # of a JPEG and a PNG, by their first
_STRAY_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")
_NEARLY_BLACK = 1 / 4  # of the range; 14 bits in 16 stay below it
_FEWER_BITS = (
    "Some images have 16 bits but use under a quarter of that range, so they reach the model nearly black. "
    "If they hold 10-, 12- or 14-bit values, set the data's `bits`; if they are really that dark, set it to 16."
)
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


def read_image(
    source: Path | Image.Image,
    orientation: Orientation | None,
    *,
    bits: int | None = None,
    note: Callable[[str], None] = lambda _: None,
) -> Image.Image:
    """Decode to RGB.

    Args:
        source: A file, or an image in any mode.
        orientation: `upright` applies the EXIF rotation, `stored` ignores it, and None refuses a rotated image.
        bits: How many of a 16-bit image's bits are in use. Default: what its header says.
        note: Is told what was assumed.
    """
    with _opened(source) as image:
        turn = _turn(image, source, orientation)
        # Pillow keeps only the upper 8 bits of 16-bit colours, and forgets that it did once it has loaded them.
        is_cut = image.mode.startswith("RGB") and ";16" in str(getattr(image, "tile", ""))
        is_cut &= image.format in ("PNG", "TIFF")
        if isinstance(image, TiffImagePlugin.TiffImageFile):
            if image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE) == (12,):
                bits = bits or 12
            if isinstance(source, Path):  # a caller's own image stands at the page that they chose
                _check_one_page(image)
            image = _colour_bands(image, note)
        elif image.format in ("GIF", "PNG", "WEBP") and getattr(image, "is_animated", False):
            note("Some images are animations, of which only the first frame is used.")
        image.load()
        if is_cut:
            _check_cut_colours(image, bits, note)
        rgb = _as_rgb(image, bits, note)
        return rgb if turn is None else rgb.transpose(_TURNS[turn])


def image_size(source: Path | Image.Image, orientation: Orientation | None) -> tuple[int, int]:
    """(width, height) of what `read_image` returns, from the header alone."""
    with _opened(source) as image:
        sideways = (_turn(image, source, orientation) or 1) >= 5
        return (image.height, image.width) if sideways else image.size


def check_image(path: Path) -> None:
    """Refuse a file that is empty, no image, or a JPEG or PNG that was cut off. Most take two short reads."""
    start = end = b""
    with suppress(OSError, ValueError), path.open("rb", buffering=0) as file:
        start = file.read(2)
        file.seek(-8, os.SEEK_END)
        end = file.read()
    if start in _LAST_BYTES and end.endswith(_LAST_BYTES[start]):
        return
    with _opened(path) as image:
        if start in _LAST_BYTES:  # cameras append their own data, so only decoding tells
            image.draft(None, (1, 1))
            image.load()


def read_mask(path: Path, size: tuple[int, int]) -> Image.Image:
    """A mask file's values as they are stored. It must be `size` (width, height)."""
    with _opened(path) as image:
        _check_mask_size(image, path, size)
        image.load()
        return image


def check_mask(path: Path, size: tuple[int, int]) -> None:
    """Refuse a mask file whose header shows that `read_mask` would."""
    with _opened(path) as image:
        _check_mask_size(image, path, size)


def _check_mask_size(image: Image.Image, path: Path, size: tuple[int, int]) -> None:
    if image.size != size:
        raise InputError(f"the mask {path} is {image.width} x {image.height}; expected {size[0]} x {size[1]}")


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
        cause = f"it is not {', '.join(_FORMATS)}, or is damaged"
        if str(source).lower().endswith((".tif", ".tiff")):
            cause = "it is damaged, or a TIFF whose bands are not grey or red, green and blue"
        raise InputError(f"Cannot read the image {source}: {cause}.") from None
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


def _check_one_page(image: TiffImagePlugin.TiffImageFile) -> None:
    """Refuse a stack. Further pages that are smaller are previews of the first."""
    if not image.is_animated:
        return
    sizes = []
    for page in reversed(range(image.n_frames)):
        image.seek(page)
        sizes.append(image.width * image.height)
    if max(sizes[:-1]) >= sizes[-1]:
        raise ValueError(f"it is a TIFF with {len(sizes)} pages. Save the page that the model should see on its own")


def _colour_bands(image: TiffImagePlugin.TiffImageFile, note: Callable[[str], None]) -> Image.Image:
    """A TIFF without its further bands, such as infrared. Pillow takes a fourth band for alpha even if undeclared."""
    is_alpha_declared = any(image.tag_v2.get(TiffImagePlugin.EXTRASAMPLES, ()))
    has_more_bands = image.tag_v2.get(TiffImagePlugin.SAMPLESPERPIXEL, 1) > len(image.getbands())
    if has_more_bands or (image.mode == "RGBA" and not is_alpha_declared):
        note("Some TIFFs have bands beyond grey or red, green and blue, such as infrared. Those are left out.")
        return image.convert("RGB") if image.mode == "RGBA" else image
    if "A" in image.mode and is_alpha_declared and np.asarray(image.getchannel("A")).min() < 255:
        note(
            "Some TIFFs declare their last band to be transparency, so they are laid on white. "
            "If that band is a measurement, such as infrared, save them without it."
        )
    return image


def _check_cut_colours(image: Image.Image, bits: int | None, note: Callable[[str], None]) -> None:
    if bits not in (None, 16):
        raise ValueError(f"of its 16-bit colours only the upper 8 bits can be read, so not {bits}. Save it in 8 bits")
    if bits is None and 0 < np.asarray(image.convert("RGB")).max() < 256 * _NEARLY_BLACK:
        note(
            "Some images have 16-bit colours but use under a quarter of that range, so they reach the model nearly "
            "black. If they hold 10-, 12- or 14-bit values, scale them to 8 bits; if not, set the data's `bits` to 16."
        )


def _as_rgb(image: Image.Image, bits: int | None, note: Callable[[str], None]) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion would clip 16-bit values at 255 and leave a white picture.
        values = np.asarray(image)
        top = 1 if image.mode == "F" else 2 ** (bits or 16) - 1
        if not (values.min() >= 0 and values.max() <= top):
            raise ValueError(f"its values run from {values.min():g} to {values.max():g}; expected 0 to {top}")
        if image.mode != "F" and bits is None and 0 < values.max() < top * _NEARLY_BLACK:
            note(_FEWER_BITS)
        image = Image.fromarray(np.rint(values * (255 / top)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
