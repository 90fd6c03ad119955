"""The pictures that participants see."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptgauge.arrays import Array
from conceptgauge.study.manifest import picture_name

_SMALLEST, LARGEST = 224, 640
_DIMMED = 0.25


class Album:
    """JPEG files by name. All are encoded afresh from pixels, so no source's name or metadata survives."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add(self, image: Image.Image, largest: int = LARGEST) -> str:
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(_fitted(image, largest))).save(buffer, "JPEG", quality=92, subsampling=0)
        name = picture_name(buffer.getvalue())
        self.files[name] = buffer.getvalue()
        return name


def _fitted(image: Image.Image, largest: int = LARGEST) -> Image.Image:
    scale = min(max(max(image.size), _SMALLEST), largest) / max(image.size)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    return image.resize(size, Image.Resampling.BICUBIC)


def spotlight(image: Image.Image, heat: Array) -> Image.Image:
    """The image, dimmed where the map is low. Unlike a heat map, this keeps the colours that people must compare."""
    image = _fitted(image)
    smooth = Image.fromarray(stretched(heat).astype(np.float32)).resize(image.size, Image.Resampling.BICUBIC)
    light = np.clip((np.asarray(smooth) - 0.3) / 0.4, 0, 1)
    return Image.fromarray((np.asarray(image) * (_DIMMED + (1 - _DIMMED) * light[..., None])).round().astype(np.uint8))


def stretched(heat: Array) -> Array:
    """From 0 at the lowest value to 1 at the highest. A flat map marks nothing."""
    span = np.ptp(heat)
    return np.asarray((heat - heat.min()) / span) if span > 0 else np.zeros(heat.shape)


def control_map(image: Image.Image) -> Array:
    """Local contrast: it looks like an explanation, and depends on the image alone."""
    pixels = np.asarray(image.resize((56, 56), Image.Resampling.BILINEAR), float)
    edges = np.hypot(*np.gradient(pixels, axis=(0, 1))).sum(axis=-1)
    return np.asarray(ndimage.gaussian_filter(edges, 4))
