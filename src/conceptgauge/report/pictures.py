"""Drawing maps, regions and points on samples. Colours are from Okabe and Ito's colour-blind-safe set."""

import base64
import io
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from conceptgauge.arrays import Array, as_array
from conceptgauge.report.gallery import Gallery, Picture
from conceptgauge.results import Exhibit

if TYPE_CHECKING:
    from conceptgauge.data.dataset import Data

THUMBNAIL = 144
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
    inside = Image.fromarray(region.astype(np.uint8) * 255)
    edge = np.asarray(inside.filter(ImageFilter.MaxFilter(3))) != np.asarray(inside.filter(ImageFilter.MinFilter(3)))
    return Image.fromarray(np.where(edge[..., None], np.array(colour, np.uint8), np.asarray(image)))


def draw_gallery(id: str, set: str, rows: Mapping[str, Sequence[Exhibit]], data: "Data") -> Gallery:
    drawn = {title: [picture for exhibit in row if (picture := _draw(exhibit, data))] for title, row in rows.items()}
    return Gallery(id=id, set=set, rows={title: row for title, row in drawn.items() if row})


def _draw(exhibit: Exhibit, data: "Data") -> Picture | None:
    item = data.item(exhibit.sample)
    if isinstance(item, str):
        return Picture(caption=exhibit.caption, text=item[:300])
    original = as_picture(item)
    if original is None:
        return None
    scale = THUMBNAIL / max(original.size)
    image = original.resize((max(round(original.width * scale), 1), max(round(original.height * scale), 1)))
    if exhibit.mask is not None:
        masks = data.masks_at(exhibit.sample, (image.height, image.width))
        region = masks.planes[masks.concepts == exhibit.mask].any(axis=0)
        tinted = np.where(region[..., None], np.asarray(image) * 0.45 + np.array(SKY_BLUE) * 0.55, np.asarray(image))
        image = Image.fromarray(tinted.astype(np.uint8))
    if exhibit.heat is not None and exhibit.threshold is not None:
        image = outline(image, enlarged(exhibit.heat, image.size) > exhibit.threshold, YELLOW)
    elif exhibit.heat is not None:
        image = spotlight(image, exhibit.heat)
    if exhibit.point and exhibit.landmark:
        _mark(image, np.multiply(exhibit.point, scale), np.multiply(exhibit.landmark, scale))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=82)
    return Picture(caption=exhibit.caption, jpeg=base64.b64encode(buffer.getvalue()).decode())


def _mark(image: Image.Image, point: Array, landmark: Array) -> None:
    """A yellow disc at the predicted point, joined to a blue square at the landmark."""
    pen = ImageDraw.Draw(image)
    for colour, width in (("black", 3), ("white", 1)):
        pen.line([*point, *landmark], fill=colour, width=width)
    pen.rectangle([*(landmark - 5), *(landmark + 5)], fill=SKY_BLUE, outline="black")
    pen.ellipse([*(point - 5), *(point + 5)], fill=YELLOW, outline="black")
