"""The one geometric transform that moves an image, its masks and its landmarks together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
from PIL import Image

from conceptgauge.errors import InputError
from conceptgauge.utilities.arrays import Array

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
    fill: tuple[int, ...] = (0, 0, 0)
    """The colour of what the window shows beyond the scaled image."""
    is_grey: bool = False

    @property
    def is_padded(self) -> bool:
        """Whether the window reaches beyond the scaled image."""
        return self.size[0] > self.scaled[0] or self.size[1] > self.scaled[1]

    @property
    def size(self) -> tuple[int, int]:
        """The window's (width, height)."""
        left, top, right, bottom = self.window
        return right - left, bottom - top

    @property
    def scale(self) -> Array:
        """Input pixels for each original pixel, along x and y."""
        left, top, right, bottom = self.box
        return np.array([self.scaled[0] / (right - left), self.scaled[1] / (bottom - top)])

    def image(self, image: Image.Image) -> Image.Image:
        """The image as the model sees it."""
        if self.box != (0, 0, *image.size):
            image = image.crop(self.box)
        if self.is_grey:
            image = image.convert("L")
        image = image.resize(self.scaled, self.filter)
        if self.is_padded:
            canvas = Image.new("RGB", self.size, self.fill).convert(image.mode)
            canvas.paste(image, (-self.window[0], -self.window[1]))
            return canvas
        return image if self.size == self.scaled else image.crop(self.window)

    def points(self, points: Array) -> Array:
        """Continuous (x, y) in input pixels; NaN for those outside the input."""
        scaled = (points - self.box[:2]) * self.scale
        first, last = np.maximum(self.window[:2], 0), np.minimum(self.window[2:], self.scaled)
        inside = ((scaled >= first - 1e-9) & (scaled <= last + 1e-9)).all(axis=-1, keepdims=True)
        return np.where(inside, scaled - self.window[:2], np.nan)

    def mask(self, mask: Image.Image, size: tuple[int, int]) -> Array:
        """The same view of a mask at `size` (height, width), by the nearest filter.

        The mask covers the whole original image, at any resolution.
        """
        if self.is_padded:
            raise InputError(
                "the model's own preprocessing pads the image, and a mask says nothing about the padding. "
                "Set the data's `resize` to 'stretch' or 'center_crop'"
            )
        seen = np.reshape(self.window, (2, 2)) / self.scale + self.box[:2]
        corners = np.clip(np.round(seen * np.divide(mask.size, self.original), 9), 0, mask.size)
        left, top, right, bottom = corners.ravel().tolist()
        return np.asarray(mask.resize((size[1], size[0]), Image.Resampling.NEAREST, box=(left, top, right, bottom)))


@dataclass(frozen=True)
class Scaling:
    """How an image is scaled before its centre is cropped. The libraries differ in this, and in how they round."""

    fit: Literal["cover", "stretch", "contain"] = "cover"
    """Whether it covers the target, takes its shape, or fits within it and is padded."""
    target: tuple[int, int] | None = None
    """(height, width). Default: the input's size over the crop fraction."""
    rounds_sides: bool = False
    floors_offset: bool = False
    fill: tuple[int, ...] = (0, 0, 0)

    def scaled(self, image: tuple[int, int], target: tuple[int, int]) -> tuple[int, int]:
        """The (width, height) of an image that is scaled to `target` (width, height)."""
        (width, height), (wide, high) = image, target
        if self.fit == "stretch":
            return target
        if self.rounds_sides:
            ratio = (max if self.fit == "contain" else min)(width / wide, height / high)
            return max(round(width / ratio), 1), max(round(height / ratio), 1)
        if wide * height >= high * width:
            return wide, wide * height // width
        return high * width // height, high

    def offset(self, scaled: int, kept: int) -> int:
        """Where the crop starts along one side; negative where it is padded."""
        if scaled < kept:
            return -((kept - scaled) // 2)
        if self.floors_offset:
            return (scaled - kept) // 2
        return round((scaled - kept) / 2)


@dataclass(frozen=True)
class Framing:
    """How images are fitted to the network. `size` is (height, width); None keeps each image's own."""

    size: tuple[int, int] | None = None
    resize: Resize | None = None
    crop_fraction: float = 1.0
    """For `center_crop`: the share of the scaled image's shorter side that is kept."""
    filter: Image.Resampling = Image.Resampling.BILINEAR
    scaling: Scaling = Scaling()
    is_grey: bool = False
    """Whether the network takes one channel."""
    bits: int | None = None
    """How many bits of a 16-bit image are in use."""
    transform: Callable[[Image.Image], Any] | None = None
    """A user's own way from the image to the network's input, where no framing does the same."""

    def completed_by(self, defaults: "Framing") -> "Framing":
        """Fill in what was left open from the model's own framing."""
        size = self.size or defaults.size
        bits = self.bits or defaults.bits
        if self.resize is not None and not self.resize == defaults.resize == "center_crop":
            return replace(self, size=size, is_grey=defaults.is_grey, bits=bits)
        scaling = defaults.scaling
        if self.resize == "center_crop" and scaling.fit != "cover":
            scaling = Scaling()
        if size != defaults.size:
            scaling = replace(scaling, target=None)
        return replace(defaults, size=size, scaling=scaling, bits=bits)

    def frame(self, original: tuple[int, int], box: Array | None = None) -> Frame:
        """The frame of an image of `original` (width, height), cropped first to `box` (x, y, width, height)."""
        left, top, right, bottom = (0, 0, *original) if box is None else clip_box(box, original)
        width, height = (right - left, bottom - top) if self.size is None else self.size[::-1]
        scaled = (width, height)
        scaling = self.scaling
        if self.size is not None and self.resize == "center_crop":
            high, wide = scaling.target or (int(height / self.crop_fraction), int(width / self.crop_fraction))
            scaled = scaling.scaled((right - left, bottom - top), (wide, high))
        x, y = scaling.offset(scaled[0], width), scaling.offset(scaled[1], height)
        window = (x, y, x + width, y + height)
        return Frame(original, (left, top, right, bottom), scaled, window, self.filter, scaling.fill, self.is_grey)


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
