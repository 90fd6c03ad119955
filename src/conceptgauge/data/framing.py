"""The one geometric transform that moves an image, its masks and its landmarks together."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
from PIL import Image

from conceptgauge.arrays import Array
from conceptgauge.errors import InputError

Resize: TypeAlias = Literal["stretch", "center_crop"]


@dataclass(frozen=True)
class Frame:
    """One image's way to the network: crop to `box`, scale to `scaled`, keep `window`.

    Sizes are (width, height) and boxes (left, top, right, bottom), as in Pillow.
    """

    original: tuple[int, int]
    box: tuple[int, int, int, int]
    scaled: tuple[int, int]
    window: tuple[int, int, int, int]
    filter: Image.Resampling = Image.Resampling.BILINEAR

    @property
    def size(self) -> tuple[int, int]:
        left, top, right, bottom = self.window
        return right - left, bottom - top

    @property
    def scale(self) -> Array:
        """Input pixels for each original pixel, along x and y."""
        left, top, right, bottom = self.box
        return np.array([self.scaled[0] / (right - left), self.scaled[1] / (bottom - top)])

    def image(self, image: Image.Image) -> Image.Image:
        if self.box != (0, 0, *image.size):
            image = image.crop(self.box)
        image = image.resize(self.scaled, self.filter)
        return image if self.size == self.scaled else image.crop(self.window)

    def points(self, points: Array) -> Array:
        """Continuous (x, y) in input pixels; NaN for those outside the input."""
        moved = (points - self.box[:2]) * self.scale - self.window[:2]
        inside = ((moved >= -1e-9) & (moved <= np.add(self.size, 1e-9))).all(axis=-1, keepdims=True)
        return np.where(inside, moved, np.nan)

    def mask(self, mask: Image.Image, size: tuple[int, int]) -> Array:
        """The same view of a mask at `size` (height, width), by the nearest filter.

        The mask covers the whole original image, at any resolution.
        """
        seen = np.reshape(self.window, (2, 2)) / self.scale + self.box[:2]
        corners = np.clip(np.round(seen * np.divide(mask.size, self.original), 9), 0, mask.size)
        left, top, right, bottom = corners.ravel().tolist()
        return np.asarray(mask.resize((size[1], size[0]), Image.Resampling.NEAREST, box=(left, top, right, bottom)))


@dataclass(frozen=True)
class Framing:
    """How images are fitted to the network. `size` is (height, width); None keeps each image's own."""

    size: tuple[int, int] | None = None
    resize: Resize | None = None
    crop_fraction: float = 1.0
    """For `center_crop`: the share of the scaled image's shorter side that is kept."""
    filter: Image.Resampling = Image.Resampling.BILINEAR

    def completed_by(self, defaults: "Framing") -> "Framing":
        """Fill in what was left open from the model's own framing."""
        size = self.size or defaults.size
        if self.resize is None or self.resize == defaults.resize == "center_crop":
            return Framing(size, defaults.resize, defaults.crop_fraction, defaults.filter)
        return Framing(size, self.resize, self.crop_fraction, self.filter)

    def frame(self, original: tuple[int, int], box: Array | None = None) -> Frame:
        """The frame of an image of `original` (width, height), cropped first to `box` (x, y, width, height)."""
        left, top, right, bottom = (0, 0, *original) if box is None else clip_box(box, original)
        width, height = (right - left, bottom - top) if self.size is None else self.size[::-1]
        scaled = (width, height)
        if self.size is not None and self.resize == "center_crop":
            wide, high = int(width / self.crop_fraction), int(height / self.crop_fraction)
            if wide * (bottom - top) >= high * (right - left):
                scaled = (wide, wide * (bottom - top) // (right - left))
            else:
                scaled = (high * (right - left) // (bottom - top), high)
        x, y = round((scaled[0] - width) / 2), round((scaled[1] - height) / 2)
        return Frame(original, (left, top, right, bottom), scaled, (x, y, x + width, y + height), self.filter)


def clip_box(box: Array, original: tuple[int, int]) -> tuple[int, int, int, int]:
    """An (x, y, width, height) box as whole-pixel corners inside the image."""
    if np.isfinite(box).all():
        corners = np.clip(np.rint([box[:2], box[:2] + box[2:]]), 0, original).astype(int)
        left, top, right, bottom = corners.ravel().tolist()
        if right > left and bottom > top:
            return left, top, right, bottom
    raise InputError(
        f"the box {box.tolist()} (x, y, width, height) covers none of the {original[0]} x {original[1]} image"
    )
