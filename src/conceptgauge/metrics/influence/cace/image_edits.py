"""Built-in edits of images, each with a placebo: an edit of the same kind that has nothing to do with the artefact."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Literal

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import NonNegativeInt
from torch import Tensor

from conceptgauge.core import Context, Data, InputError
from conceptgauge.data.inputs import Inputs, Pixels
from conceptgauge.errors import suggestion
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import ExistingPath, Options


@dataclass(frozen=True, eq=False)
class Edited:
    """A batch after the edit and after its placebo, with each image's number of pixels that either covers."""

    images: Tensor
    placebo: Tensor
    area: Tensor
    placebo_area: Tensor


class ImageEdit(Options):
    """An edit of resized pixels, before they are normalised."""

    adds_artefact: ClassVar[bool]
    placebo_name: ClassVar[str]

    @property
    @abstractmethod
    def artefact(self) -> str:
        """What results call it."""

    @abstractmethod
    def check(self, context: Context) -> None:
        """Refuse a run that it cannot be applied to."""

    @abstractmethod
    def apply(self, images: Tensor, data: Data, samples: Array) -> Edited:
        """`images` is samples x channels x height x width."""


def images_of(inputs: Inputs) -> Tensor:
    """samples x channels x height x width of floats."""
    if isinstance(inputs, Pixels):
        return inputs.floats()
    if not isinstance(inputs, Tensor) or inputs.ndim != 4 or not inputs.is_floating_point():
        raise InputError("cace: the built-in edits need images as inputs. For other inputs, give an `edit` function.")
    return inputs


def _moved(images: Tensor, direction: int) -> Tensor:
    """By half the height and width, wrapping round."""
    height, width = images.shape[-2:]
    return images.roll((direction * (height // 2), direction * (width // 2)), (-2, -1))


class Paste(ImageEdit):
    """Paste a picture. The placebo pastes the image's own pixels, from half its size further on."""

    adds_artefact: ClassVar[bool] = True
    placebo_name: ClassVar[str] = "the image's own pixels from the moved box"

    kind: Literal["paste"] = "paste"
    patch: ExistingPath
    """An image file. It is pasted at its own size, and keeps its transparency."""
    at: tuple[NonNegativeInt, NonNegativeInt] = (0, 0)
    """Its top left corner as (x, y), in the pixels of the resized image."""

    @property
    def artefact(self) -> str:
        return "patch"

    @cached_property
    def _picture(self) -> Image.Image:
        """The patch as RGBA."""
        # The data's reader refuses damaged files by name and scales 16 bits, but puts transparent pixels on white.
        opaque = Data([Path(self.patch)], orientation="upright").item(0)
        assert isinstance(opaque, Image.Image)
        with Image.open(self.patch) as stored:
            if stored.has_transparency_data:
                return ImageOps.exif_transpose(stored).convert("RGBA")
        return opaque.convert("RGBA")

    def check(self, context: Context) -> None:
        if self._picture.getchannel("A").getbbox() is None:
            raise InputError(f"cace: the patch {self.patch} is transparent everywhere.")
        self.apply(images_of(context.model.sample(2)), context.data, np.arange(2))

    def apply(self, images: Tensor, data: Data, samples: Array) -> Edited:
        self._check_images(images)
        picture = self._picture.convert("LA" if images.shape[1] == 1 else "RGBA")
        planes = torch.tensor(np.asarray(picture)).permute(2, 0, 1).to(images) / 255
        left, top = self.at
        canvas = images.new_zeros(len(planes), *images.shape[2:])
        canvas[:, top : top + picture.height, left : left + picture.width] = planes
        colours, opacity = canvas[:-1], canvas[-1]
        area = (opacity > 0).sum().expand(len(images))
        return Edited(images.lerp(colours, opacity), images.lerp(_moved(images, -1), opacity), area, area)

    def _check_images(self, images: Tensor) -> None:
        channels, height, width = images.shape[1:]
        patch_width, patch_height = self._picture.size
        if self.at[0] + patch_width > width or self.at[1] + patch_height > height:
            raise InputError(
                f"cace: the patch {self.patch} is {patch_width} x {patch_height} pixels, and at {list(self.at)} it "
                f"does not fit into the model's input of {width} x {height}. Scale it down, or move it."
            )
        if channels not in (1, 3):
            raise InputError(f"cace pastes into grey or colour images, and these have {channels} channels.")
        if images.min() < -1e-3 or images.max() > 1 + 1e-3:
            raise InputError(
                f"cace pastes into pixels from 0 to 1, but the data's run from {images.min():.3g} to "
                f"{images.max():.3g}. Give images that are not normalised yet, and set the model's `normalize`."
            )


class Fill(ImageEdit):
    """Fill a mask with the mean colour of the other pixels. The placebo fills the mask moved by half the image."""

    adds_artefact: ClassVar[bool] = False
    placebo_name: ClassVar[str] = "the moved mask filled, sparing the real one"

    kind: Literal["fill"] = "fill"
    mask: str
    """The name of one of the data's masks."""

    @property
    def artefact(self) -> str:
        return self.mask

    def check(self, context: Context) -> None:
        context.require.annotation("cace", "masks")
        names = _mask_names(context.data)
        if self.mask not in names:
            raise InputError(f"cace: the data has no mask {self.mask!r}. {suggestion(self.mask, names)}")
        images_of(context.model.sample(1))

    def apply(self, images: Tensor, data: Data, samples: Array) -> Edited:
        size = (images.shape[2], images.shape[3])
        named = np.flatnonzero(np.array(_mask_names(data)) == self.mask)
        planes = []
        for sample in samples.tolist():
            masks = data.masks_at(sample, size)
            planes.append(masks.planes[np.isin(masks.concepts, named)].any(0))
        region = torch.as_tensor(np.stack(planes))[:, None]
        others = (~region).sum((2, 3), keepdim=True)
        region &= others > 0  # a mask of the whole image leaves no colour to fill it with
        colours = (images * ~region).sum((2, 3), keepdim=True) / others.clamp(min=1)
        placebo_region = _moved(region, 1) & ~region
        return Edited(
            images=torch.where(region, colours, images),
            placebo=torch.where(placebo_region, colours, images),
            area=region.sum((1, 2, 3)),
            placebo_area=placebo_region.sum((1, 2, 3)),
        )


def _mask_names(data: Data) -> list[str]:
    assert data.mask_source is not None
    return list(data.mask_source.names)
