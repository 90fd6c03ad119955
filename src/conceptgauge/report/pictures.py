"""Drawing maps, regions and points on samples. Colours are from Okabe and Ito's colour-blind-safe set."""

import base64
import io
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from conceptgauge.errors import InputError
from conceptgauge.report.examples import Sample
from conceptgauge.report.gallery import Gallery, Picture
from conceptgauge.report.text_lines import printable_line, shortened
from conceptgauge.scores.outcome import Exhibit
from conceptgauge.utilities.arrays import Array, as_array

if TYPE_CHECKING:
    from conceptgauge.data.dataset import Data

THUMBNAIL = 144
_LARGE_EXAMPLE, _SMALL_EXAMPLE = 176, 112
_MOST_LARGE_EXAMPLES = 500
_LONGEST_TEXT = 300
_GONE = "(Its file could no longer be read.)"
YELLOW, SKY_BLUE = (240, 228, 66), (86, 180, 233)


def as_picture(item: Any) -> Image.Image | None:
    """An input as an RGB image, if it is one. Float tensors are stretched to the visible range."""
    if isinstance(item, Image.Image):
        return item.convert("RGB")
    item = item.get("pixel_values") if isinstance(item, dict) else item
    if getattr(item, "ndim", 0) != 3 or len(item) not in (1, 3):
        return None
    array = as_array(item)
    if array.dtype != np.uint8:
        low, high = min(array.min(), 0), max(array.max(), 1)
        array = np.rint((array - low) / (high - low) * 255).astype(np.uint8)
    return Image.fromarray(np.ascontiguousarray(np.broadcast_to(array, (3, *array.shape[1:])).transpose(1, 2, 0)))


def enlarged(heat: Array, size: tuple[int, int]) -> Array:
    """The map at a picture's width and height."""
    return np.asarray(Image.fromarray(heat.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def spotlight(image: Image.Image, heat: Array) -> Image.Image:
    """Dim the image where the map is low, and outline where it is in the top third of its range."""
    values = enlarged(heat, image.size)
    if np.ptp(values) == 0:
        return image
    strength = (values - values.min()) / np.ptp(values)
    dimmed = np.asarray(image) * (0.3 + 0.7 * np.clip(strength * 1.5, 0, 1))[..., None]
    return outline(Image.fromarray(dimmed.astype(np.uint8)), strength > 2 / 3, YELLOW)


def outline(image: Image.Image, region: Array, colour: tuple[int, int, int]) -> Image.Image:
    """The image with a line along the region's edge."""
    inside = Image.fromarray(region.astype(np.uint8) * 255)
    edge = np.asarray(inside.filter(ImageFilter.MaxFilter(3))) != np.asarray(inside.filter(ImageFilter.MinFilter(3)))
    return Image.fromarray(np.where(edge[..., None], np.array(colour, np.uint8), np.asarray(image)))


def hatched(image: Image.Image, region: Array) -> Image.Image:
    """Tint the region blue, with light and dark stripes and a white edge, so that it shows on any colour."""
    pixels = np.asarray(image) * 0.55 + np.array(SKY_BLUE) * 0.45
    diagonal = np.add.outer(np.arange(image.height), np.arange(image.width)) % 8
    pixels[diagonal == 0] = 255
    pixels[diagonal == 1] = (0, 40, 80)
    marked = Image.fromarray(np.where(region[..., None], pixels, np.asarray(image)).astype(np.uint8))
    return outline(marked, region, (255, 255, 255))


def as_jpeg(image: Image.Image, quality: int = 82) -> str:
    """In base64."""
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return base64.b64encode(buffer.getvalue()).decode()


def from_jpeg(jpeg: str) -> Image.Image:
    """The image that `as_jpeg` stored."""
    return Image.open(io.BytesIO(base64.b64decode(jpeg))).convert("RGB")


def _scaled(image: Image.Image, side: int) -> Image.Image:
    scale = side / max(image.size)
    return image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))


class Thumbnails:
    """The data's inputs, for showing. The last few are remembered, since galleries and examples share many."""

    def __init__(self, data: "Data") -> None:
        self.data = data
        self.item = lru_cache(128)(self._read)

    def _read(self, sample: int) -> Any:
        """None for a file that has gone since the run, which must not cost the run its results."""
        try:
            return self.data.item(sample)
        except (InputError, OSError):
            return None

    def samples(self, indices: Sequence[int]) -> dict[int, Sample]:
        """Each as a picture, which is smaller if there are many; or by its name, if the inputs are no pictures."""
        side = _LARGE_EXAMPLE if len(indices) <= _MOST_LARGE_EXAMPLES else _SMALL_EXAMPLE
        first = self.item(indices[0]) if indices else None
        may_be_pictures = first is None or as_picture(first) is not None
        samples = {}
        for index in indices:
            jpeg = None
            if may_be_pictures and (picture := as_picture(self.item(index))):
                jpeg = as_jpeg(_scaled(picture, min(side, 2 * max(picture.size))), quality=75)
            # The folders above a file say nothing of it, and a page is made to be shared.
            samples[index] = Sample(name=printable_line(PurePath(self.data.id(index)).name), jpeg=jpeg)
        return samples


def with_map(jpeg: str, strengths: Array) -> str:
    """A stored picture under a concept's map."""
    return as_jpeg(spotlight(from_jpeg(jpeg), strengths), quality=90)


def draw_gallery(id: str, set: str, rows: Mapping[str, Sequence[Exhibit]], thumbnails: Thumbnails) -> Gallery:
    """A metric's exhibits. Those of inputs that are neither pictures nor texts are left out."""
    drawn = {}
    for title, row in rows.items():
        if pictures := [picture for exhibit in row if (picture := _draw(exhibit, thumbnails))]:
            drawn[title] = pictures
    return Gallery(id=id, set=set, rows=drawn)


def _draw(exhibit: Exhibit, thumbnails: Thumbnails) -> Picture | None:
    item = thumbnails.item(exhibit.sample)
    if item is None:
        return Picture(caption=exhibit.caption, text=_GONE)
    if isinstance(item, str):
        return Picture(caption=exhibit.caption, text=shortened(item, _LONGEST_TEXT))
    original = as_picture(item)
    if original is None:
        return None
    scale = THUMBNAIL / max(original.size)
    image = _scaled(original, THUMBNAIL)
    if exhibit.mask is not None:
        try:
            masks = thumbnails.data.masks_at(exhibit.sample, (image.height, image.width))
        except (InputError, OSError):
            return Picture(caption=exhibit.caption, text=_GONE)
        image = hatched(image, masks.planes[masks.concepts == exhibit.mask].any(axis=0))
    if exhibit.heat is not None and exhibit.threshold is not None:
        image = outline(image, enlarged(exhibit.heat, image.size) > exhibit.threshold, YELLOW)
    elif exhibit.heat is not None:
        image = spotlight(image, exhibit.heat)
    if exhibit.point and exhibit.landmark:
        _mark(image, np.multiply(exhibit.point, scale), np.multiply(exhibit.landmark, scale))
    return Picture(caption=exhibit.caption, jpeg=as_jpeg(image))


def _mark(image: Image.Image, point: Array, landmark: Array) -> None:
    """A yellow disc at the predicted point, joined to a blue square at the landmark."""
    pen = ImageDraw.Draw(image)
    for colour, width in (("black", 3), ("white", 1)):
        pen.line([*point, *landmark], fill=colour, width=width)
    pen.rectangle([*(landmark - 5), *(landmark + 5)], fill=SKY_BLUE, outline="black")
    pen.ellipse([*(point - 5), *(point + 5)], fill=YELLOW, outline="black")
