"""A timm or Hugging Face model's own preprocessing, found by showing drawn images to its processor.

The processor cannot take our place, because masks and landmarks must move with the image. So we look for a framing and
a normalisation that give its pixels, starting from what its settings say, and refuse if there is none.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, TypeAlias

import numpy as np
from PIL import Image
from torch import Tensor, nn

from conceptgauge.data.framing import Framing, Scaling
from conceptgauge.errors import InputError, import_extra
from conceptgauge.models.image_settings import NAMED_NORMALIZATIONS, PROCESSOR_FILE, image_defaults, timm_settings
from conceptgauge.models.loading import hub_arguments, import_transformers
from conceptgauge.models.model import Normalization
from conceptgauge.utilities.arrays import Array, as_floats

Processor: TypeAlias = Callable[[Image.Image], Any]
"""From an image to the model's input, channels x height x width."""

_SIZES = ((400, 300), (283, 377), (347, 251))  # wide and tall, and odd so that rounding shows
_COLOURS = {"black": (0, 0, 0), "white": (255, 255, 255), "orange": (230, 130, 30), "blue": (20, 60, 200)}
_GREY_LEVELS = 0.6  # on average; Pillow and torchvision round differently when they resize
_USE_TENSORS = "pass float tensors that the processor made"


@dataclass(frozen=True)
class Colours:
    """Pixels in [0, 1] are normalised as red, green and blue, and then put in `order`."""

    normalization: Normalization
    order: tuple[int, ...] = (0, 1, 2)


class OwnPreprocessing:
    """What a module's own processor does. Where it has none that runs, its settings stand in. It adds to `notes`."""

    def __init__(self, module: nn.Module, notes: dict[str, None]) -> None:
        self._module, self._notes = module, notes
        self._stated = image_defaults(module)

    def colours(self, given: Normalization | None) -> Colours:
        """The user's normalisation, else the model's, with the model's order of channels."""
        own = self._measured_colours
        if given is not None:
            return Colours(given) if own is None else replace(own, normalization=given)
        if self._plain is None:
            if self._stated.normalization is None:
                self._notes[
                    "The model states no normalisation, so its images are only scaled to [0, 1]. "
                    "Set the model's `normalize` to 'imagenet', to a mean and std, or to 'none'."
                ] = None
            return Colours(self._stated.normalization or NAMED_NORMALIZATIONS["none"])
        if own is None:
            raise InputError(
                f"The model's own image processor {self._colour_fault}, which cannot be done here. "
                f"Set the model's `normalize`, or {_USE_TENSORS}."
            )
        return own

    def framing(self, given: Framing) -> Framing:
        """The model's framing. Where that cannot be had, the data's `given` one must say what to do instead."""
        if self._plain is None or given.resize == "stretch":
            return self._stated.framing
        if self._matching_framing is not None:
            return self._matching_framing
        fault = f"The model's own image processor {self._framing_fault}, which cannot be done here"
        if given.size is None and given.resize is None:
            raise InputError(f"{fault}. Set the data's `size` and `resize`, or {_USE_TENSORS}.")
        if given.resize is None:
            self._notes[f"{fault}. The images are brought to the data's `size` instead."] = None
        return self._stated.framing

    @cached_property
    def _processor(self) -> Processor | None:
        if settings := timm_settings(self._module):
            transform: Processor = import_extra("timm", "timm", "A timm model").data.create_transform(**settings)
            return transform
        if name := getattr(self._module, "name_or_path", None):
            transformers = import_transformers()
            place = hub_arguments(self._module, PROCESSOR_FILE)
            try:
                processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False, **place)
            except OSError:  # the checkpoint has none
                return None
            return lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0]
        return None

    @cached_property
    def _plain(self) -> dict[str, Array] | None:
        """What the processor makes of each plain colour. None if there is no processor, or it does not run."""
        try:
            if self._processor is None:
                return None
            return {name: self._shown(Image.new("RGB", _SIZES[0], colour)) for name, colour in _COLOURS.items()}
        except Exception as error:  # another library's code; the settings still say much
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            note = f"The images' preprocessing could not be checked against the model's own processor ({reason})."
            self._notes[note] = None
            return None

    def _shown(self, image: Image.Image) -> Array:
        assert self._processor is not None
        return as_floats(self._processor(image))

    @property
    def _gives_an_image(self) -> bool:
        return self._plain is not None and self._plain["white"].ndim == 3 and len(self._plain["white"]) == 3

    @cached_property
    def _measured_colours(self) -> Colours | None:
        """None unless each channel of the input is a linear function of one channel of the image."""
        if self._plain is None or not self._gives_an_image:
            return None
        black, white, orange, blue = (_centre(self._plain[name]) for name in _COLOURS)
        if (white <= black).any():
            return None
        std = 1 / (white - black)
        mean = 0 - black * std
        seen = (np.stack([orange, blue]) * std + mean) * 255
        order = np.abs(seen[0, :, None] - _COLOURS["orange"]).argmin(1)
        expected = np.array([_COLOURS["orange"], _COLOURS["blue"]])[:, order]
        if len(set(order)) < 3 or not np.allclose(seen, expected, atol=_GREY_LEVELS):
            return None
        mean, std = mean[order.argsort()], std[order.argsort()]
        normalization = self._stated.normalization
        if normalization is None or not (_agree(mean, normalization.mean) and _agree(std, normalization.std)):
            normalization = Normalization(mean=mean.round(7).tolist(), std=std.round(9).tolist())
        return Colours(normalization, tuple(order.tolist()))

    @property
    def _colour_fault(self) -> str:
        if self._gives_an_image:
            return "mixes the colour channels, or scales each image by its own values"
        return "cuts an image into tiles or patches, or changes the number of its channels"

    @cached_property
    def _examples(self) -> list[tuple[Image.Image, Array]]:
        """Finely textured images, each with what the processor makes of it."""
        random = np.random.default_rng(0)
        examples = []
        for width, height in _SIZES:
            coarse = Image.fromarray(random.integers(40, 216, (height // 4, width // 4, 3), np.uint8))
            image = coarse.resize((width, height), Image.Resampling.BILINEAR)
            examples.append((image, self._shown(image)))
        return examples

    @property
    def _framing_fault(self) -> str:
        if self._measured_colours is None:
            return self._colour_fault
        if len({shown.shape for _, shown in self._examples}) > 1:
            return "gives each image a size of its own, by its proportions"
        return "resizes, crops or pads in a way of its own"

    @cached_property
    def _matching_framing(self) -> Framing | None:
        if self._measured_colours is None:
            return None
        return next(filter(self._gives_its_pixels, self._candidates()), None)

    def _candidates(self) -> Iterator[Framing]:
        stated = self._stated.framing
        yield stated
        yield Framing()
        size = self._examples[0][1].shape[1:]
        height, width = self._scaled_size()
        filters = dict.fromkeys([stated.filter, *Image.Resampling])
        for resampling, error, floors in product(filters, (0, -1, 1), (True, False)):
            stretched = Scaling("stretch", (height + error, width + error), floors_offset=floors)
            covering = Scaling("cover", (height + error, height + error), floors_offset=floors)
            for scaling in (stretched, covering):
                yield Framing(size, "center_crop", size[0] / (height + error), resampling, scaling)

    def _scaled_size(self) -> tuple[int, int]:
        """The (height, width) of a wide image before any crop, from how fast a ramp rises across the input."""
        width, height = _SIZES[0]
        across, down = np.meshgrid((np.arange(width) + 0.5) / width, (np.arange(height) + 0.5) / height)
        ramps = np.rint(np.stack([down, across, across], axis=2) * 255).astype(np.uint8)
        seen = self._as_pixels(self._shown(Image.fromarray(ramps))) / 255
        sides = []
        for line in (seen[:, seen.shape[1] // 2, 0], seen[len(seen) // 2, :, 1]):
            slope = np.polyfit(np.arange(len(line)), line, 1)[0]
            sides.append(round(1 / np.clip(slope, 1 / (4 * len(line)), 0.25)))
        return sides[0], sides[1]

    def _gives_its_pixels(self, framing: Framing) -> bool:
        for image, shown in self._examples:
            ours, theirs = np.asarray(framing.frame(image.size).image(image)), self._as_pixels(shown)
            if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > _GREY_LEVELS:
                return False
        return True

    def _as_pixels(self, shown: Array) -> Array:
        """height x width x RGB from 0 to 255, from what the processor made."""
        colours = self._measured_colours
        assert colours is not None
        rgb = shown[np.argsort(colours.order)].transpose(1, 2, 0)
        return np.asarray((rgb * colours.normalization.std + colours.normalization.mean) * 255)


class UsersPreprocessing(OwnPreprocessing):
    """A user's transform. A framing that gives its pixels takes its place; if there is none, it runs as it is."""

    def __init__(self, transform: Processor, notes: dict[str, None]) -> None:
        super().__init__(nn.Identity(), notes)
        self._transform = transform

    def framing(self, given: Framing) -> Framing:
        if given.size or given.resize:
            raise InputError("The model's `transform` does the resizing, so leave the data's `size` and `resize` out.")
        self._checked(Image.new("RGB", _SIZES[0]))
        return self._matching_framing or Framing(transform=self._checked)

    @cached_property
    def _processor(self) -> Processor:
        return self._checked

    def _checked(self, image: Image.Image) -> Tensor:
        try:
            tensor = self._transform(image)
        except Exception as error:
            raise InputError(f"The model's `transform` failed on an image: {type(error).__name__}: {error}") from error
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            made = f"a tensor of {tensor.dtype}" if isinstance(tensor, Tensor) else type(tensor).__name__
            raise InputError(f"The model's `transform` must give the float tensor that the model takes; got {made}.")
        return tensor


def _centre(pixels: Array) -> Array:
    """The colour in the middle, where there is no padding."""
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]


def _agree(measured: Array, stated: Any) -> bool:
    return len(stated) in (1, len(measured)) and bool(np.allclose(measured, stated, rtol=1e-4, atol=1e-6))
