"""A check of our framing and normalisation against a timm or Hugging Face model's own image processor.

The processor cannot take our place, because masks and landmarks must move with the image. So it is shown a few drawn
images, and the user gets a note where it treats them otherwise than we do.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from PIL import Image
from torch import nn

from conceptgauge.arrays import Array, as_floats
from conceptgauge.data.framing import Framing
from conceptgauge.errors import import_extra
from conceptgauge.models.model import Normalization

Processor: TypeAlias = Callable[[Image.Image], Any]
"""From an image to the model's input, channels x height x width."""

_WIDTH, _HEIGHT = 400, 300  # not square, so that stretching, cropping and padding all differ
_ORANGE = (230, 130, 30)  # three different values, so that swapped channels show
_GREY_LEVEL = 1 / 255
_SHIFT_PIXELS = 1.5  # libraries round the place of a centre crop differently
_USE_TENSORS = "pass float tensors that the processor made"


class PreprocessingCheck:
    """Adds a sentence to `notes` for each way in which a module's own processor differs, if it has one."""

    def __init__(self, module: nn.Module, notes: dict[str, None]) -> None:
        self._module, self._notes = module, notes

    @property
    def has_processor(self) -> bool:
        """Whether there is a processor to compare with."""
        return self._shown is not None

    def normalization(self, ours: Normalization) -> None:
        """Compare what becomes of a pixel's colour."""
        if self._shown is None:
            return
        black, white, orange = (_centre(self._shown[name]) for name in ("black", "white", "orange"))
        std = 1 / (white - black)
        mean = 0 - black * std
        if len(orange) != len(_ORANGE) or not np.allclose(orange * std + mean, np.divide(_ORANGE, 255), atol=0.01):
            self._note(
                "The model's own image processor reorders or mixes the colour channels, but the model gets RGB here. "
                f"For the inputs that it was trained on, {_USE_TENSORS}."
            )
        elif not (_agree(mean, ours.mean) and _agree(std, ours.std)):
            self._note(
                f"Images are normalised with {_spelled(ours.mean, ours.std)}, but the model's own processor uses "
                f"{_spelled(mean, std)}. Set the model's `normalize` to those."
            )

    def framing(self, ours: Framing) -> None:
        """Compare the size of the input, and which part of the image each of its pixels shows."""
        if self._shown is None:
            return
        frame = ours.frame((_WIDTH, _HEIGHT))
        height, width = self._shown["white"].shape[1:]
        if (width, height) != frame.size:
            difference = f"makes it {width} x {height}, but here it is {frame.size[0]} x {frame.size[1]}"
        elif self._largest_shift(ours) > _SHIFT_PIXELS / min(frame.size) + _GREY_LEVEL:
            difference = "crops, pads or stretches it otherwise than is done here"
        else:
            return
        self._note(
            f"Given an image of {_WIDTH} x {_HEIGHT}, the model's own processor {difference}. "
            f"Set the data's `size` and `resize` to what you want, or {_USE_TENSORS}."
        )

    def _largest_shift(self, ours: Framing) -> float:
        """How far apart the places are that one input pixel shows, as a share of the image's side."""
        assert self._shown is not None
        frame = ours.frame((_WIDTH, _HEIGHT))
        black, white = _centre(self._shown["black"])[0], _centre(self._shown["white"])[0]
        shifts = []
        for name, ramp in _ramps().items():
            their_places = (self._shown[name][0] - black) / (white - black)
            our_places = np.asarray(frame.image(ramp))[..., 0] / 255
            shifts.append(float(np.quantile(np.abs(their_places - our_places), 0.98)))  # all but the edge of padding
        return max(shifts)

    @cached_property
    def _shown(self) -> dict[str, Array] | None:
        """What the processor makes of each drawn image. None if there is no processor, or it does not run."""
        colours = {"black": (0, 0, 0), "white": (255, 255, 255), "orange": _ORANGE}
        images = {name: Image.new("RGB", (_WIDTH, _HEIGHT), colour) for name, colour in colours.items()} | _ramps()
        try:
            processor = _own_processor(self._module)
            if processor is None:
                return None
            shown = {name: as_floats(processor(image)) for name, image in images.items()}
        except Exception as error:  # another library's code; a check that cannot be made must not stop the run
            reason = " ".join(f"{type(error).__name__}: {error}".split())[:200]
            self._note(f"The images' preprocessing could not be checked against the model's own processor ({reason}).")
            return None
        if shown["white"].ndim != 3:
            self._note(f"The model's own processor cuts an image into tiles, which is not done here: {_USE_TENSORS}.")
            return None
        return shown

    def _note(self, sentence: str) -> None:
        self._notes[sentence] = None


def _own_processor(module: nn.Module) -> Processor | None:
    if (config := getattr(module, "pretrained_cfg", None)) and "mean" in config:
        timm = import_extra("timm", "timm", "A timm model")
        settings = timm.data.resolve_data_config(pretrained_cfg=config)
        if size := getattr(getattr(module, "patch_embed", None), "img_size", None):  # a ViT built for another size
            settings["input_size"] = (settings["input_size"][0], *size)
        transform: Processor = timm.data.create_transform(**settings)
        return transform
    if name := getattr(module, "name_or_path", None):
        transformers = import_extra("transformers", "hf", "A Hugging Face model")
        try:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        except OSError:  # the checkpoint has none
            return None
        return lambda image: processor(images=image, return_tensors="pt")["pixel_values"][0]
    return None


def _ramps() -> dict[str, Image.Image]:
    """Grey images in which a pixel's brightness tells its place."""
    across, down = np.meshgrid(np.linspace(0, 255, _WIDTH), np.linspace(0, 255, _HEIGHT))
    return {
        name: Image.fromarray(np.rint(ramp).astype(np.uint8)).convert("RGB")
        for name, ramp in {"across": across, "down": down}.items()
    }


def _centre(pixels: Array) -> Array:
    """The colour in the middle, where there is no padding."""
    return pixels[:, pixels.shape[1] // 2, pixels.shape[2] // 2]


def _agree(theirs: Array, ours: Any) -> bool:
    return len(ours) in (1, len(theirs)) and bool(np.allclose(theirs, ours, atol=1e-3))


def _spelled(mean: Any, std: Any) -> str:
    means, stds = (", ".join(f"{round(value, 6) + 0:.4g}" for value in values) for values in (mean, std))
    return f"mean = [{means}] and std = [{stds}]"
