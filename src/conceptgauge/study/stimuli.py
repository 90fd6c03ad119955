"""The pictures that participants see."""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptgauge.report.pictures import spotlight
from conceptgauge.study.manifest import picture_name
from conceptgauge.utilities.arrays import Array

_SMALLEST, LARGEST = 224, 640


class Album:
    """JPEG files by name. All are encoded afresh from pixels, so no source's name or metadata survives."""

    def __init__(self) -> None:
        self.files: dict[str, bytes] = {}

    def add(self, image: Image.Image, largest: int = LARGEST) -> str:
        """Store a picture without its metadata, and give its file's name."""
        buffer = io.BytesIO()
        Image.fromarray(np.asarray(_fitted(image, largest))).save(buffer, "JPEG", quality=92, subsampling=0)
        name = picture_name(buffer.getvalue())
        self.files[name] = buffer.getvalue()
        return name


def _fitted(image: Image.Image, largest: int = LARGEST) -> Image.Image:
    scale = min(max(max(image.size), _SMALLEST), largest) / max(image.size)
    size = (max(round(image.width * scale), 1), max(round(image.height * scale), 1))
    return image.resize(size, Image.Resampling.BICUBIC)


def marked(image: Image.Image, heat: Array) -> Image.Image:
    """Drawn at the size it is shown in, so that the outline is thin on a small image too."""
    return spotlight(_fitted(image), heat)


def control_map(image: Image.Image) -> Array:
    """Local contrast: it looks like an explanation, and depends on the image alone."""
    pixels = np.asarray(image.resize((56, 56), Image.Resampling.BILINEAR), float)
    edges = np.hypot(*np.gradient(pixels, axis=(0, 1))).sum(axis=-1)
    return np.asarray(ndimage.gaussian_filter(edges, 4))
