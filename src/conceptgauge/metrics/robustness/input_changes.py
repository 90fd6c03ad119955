"""Changes of an input, and the way back for maps after a geometric one."""

import io
import math
from collections.abc import Callable, Sequence

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional

from conceptgauge.core import InputError, exact
from conceptgauge.data.inputs import Inputs, Pixels, collate
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.tensors import CPU, on_device

GEOMETRIC = ("flip", "shift", "rotation")
_FOR_ANY_TENSOR = ("gaussian_noise", "uniform_noise", "worst_case")


def changeable(inputs: Inputs, kind: str, device: torch.device = CPU) -> tuple[Tensor, Callable[[Tensor], Inputs]]:
    """The float values that a change acts on, on the `device`; and the way from changed values to inputs."""
    if isinstance(inputs, Pixels):
        return Pixels(on_device(inputs.values, device)).floats(), lambda values: Pixels(values.clamp(0, 1))
    values = inputs.get("pixel_values") if isinstance(inputs, dict) else inputs
    if not isinstance(values, Tensor) or not values.is_floating_point():
        raise InputError(
            f"The perturbation {kind!r} needs images or float tensors. For texts, use the kind 'edit' with a function, "
            "or 'typos'."
        )
    if kind == "jpeg" or (values.ndim != 4 and kind not in _FOR_ANY_TENSOR):
        wanted = "images as files or uint8" if kind == "jpeg" else "images"
        raise InputError(
            f"The perturbation {kind!r} needs {wanted}; got float tensors of shape {tuple(values.shape[1:])}."
        )
    if isinstance(inputs, dict):
        return on_device(values, device), lambda changed: {**inputs, "pixel_values": changed}
    return on_device(values, device), lambda changed: changed


def unit_warnings(inputs: Inputs, kind: str) -> list[str]:
    """A warning if a strength that is meant for pixels from 0 to 1 acts on images in another unit."""
    if isinstance(inputs, Pixels) or kind not in (*_FOR_ANY_TENSOR, "brightness"):
        return []
    values, _ = changeable(inputs, kind)
    if values.ndim != 4 or (values.min() >= 0 and values.max() <= 1):
        return []
    return [
        f"The inputs run from {values.min():.3g} to {values.max():.3g}, as images that are already normalised do. "
        f"The strength of {kind} is in that unit, so it is not comparable with one on pixels from 0 to 1. For that, "
        "give the images without normalisation and set the model's `normalize`."
    ]


def noise(like: Tensor, generators: Sequence[torch.Generator], *, uniform: bool) -> Tensor:
    """Standard normal, or uniform in [-1, 1], from each sample's own generator."""
    values = torch.empty(like.shape, device=like.device)
    for row, generator in zip(values, generators, strict=True):
        if uniform:
            row.uniform_(-1, 1, generator=generator)
        else:
            row.normal_(generator=generator)
    return values.to(like.dtype)


def change(values: Tensor, kind: str, strength: float, generators: Sequence[torch.Generator]) -> Tensor:
    """The values after a change of this `kind`. Noise comes from each sample's own generator."""
    if kind == "flip":
        return values.flip(3)
    if kind in GEOMETRIC:
        return _resample(values, torch.linalg.inv(_motion(kind, strength, values.shape[2:])), "reflection")[0]
    if kind.endswith("noise"):
        return values.add(noise(values, generators, uniform=kind == "uniform_noise"), alpha=strength)
    if kind == "brightness":
        return values * (1 + strength)
    if kind == "contrast":
        return torch.lerp(values, values.mean((1, 2, 3), keepdim=True), strength)
    if kind == "blur":
        return _blurred(values, strength)
    return _compressed(values, round(100 - strength))


def warp_back(maps: Tensor, kind: str, strength: float, image_size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Maps of changed images, moved back onto the originals; and on the CPU, the cells that stayed in view."""
    if kind == "flip":
        return maps.flip(3), torch.ones(maps.shape[2:], dtype=torch.bool)
    return _resample(maps, _motion(kind, strength, image_size), "border")


def _motion(kind: str, strength: float, size: Sequence[int]) -> Tensor:
    """Where a point goes, in coordinates from -1 to 1: to the right, or anticlockwise about the centre."""
    height, width = size
    if kind == "shift":
        return exact([[1, 0, 2 * round(strength * width) / width], [0, 1, 0], [0, 0, 1]])
    cos, sin = math.cos(math.radians(strength)), math.sin(math.radians(strength))
    return exact([[cos, sin * height / width, 0], [-sin * width / height, cos, 0], [0, 0, 1]])


def _resample(values: Tensor, source_of: Tensor, padding: str) -> tuple[Tensor, Tensor]:
    grid = functional.affine_grid(source_of[None, :2], [1, 1, *values.shape[2:]], align_corners=False).to(values.dtype)
    grids = on_device(grid, values.device).expand(len(values), -1, -1, -1)
    moved = functional.grid_sample(values, grids, padding_mode=padding, align_corners=False)
    return moved, (grid[0].abs() <= 1).all(-1)


def _blurred(values: Tensor, sigma: float) -> Tensor:
    radius, channels = math.ceil(3 * sigma), values.shape[1]
    kernel = (-((torch.arange(-radius, radius + 1) / sigma) ** 2) / 2).softmax(0).to(values).expand(channels, 1, 1, -1)
    padded = functional.pad(values, (radius,) * 4, mode="replicate")
    along_rows = functional.conv2d(padded, kernel, groups=channels)
    return functional.conv2d(along_rows, kernel.mT, groups=channels)


def _compressed(values: Tensor, quality: int) -> Tensor:
    images = []
    for pixels in as_array((values * 255).round().byte().permute(0, 2, 3, 1)):
        buffer = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).save(buffer, "JPEG", quality=quality)
        images.append(Image.open(buffer))
    compressed = collate(images)
    assert isinstance(compressed, Pixels)
    return compressed.floats()
