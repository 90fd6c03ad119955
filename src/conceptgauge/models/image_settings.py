"""What a timm or Hugging Face model's settings say about its images, and which part of a wrapper has them."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from conceptgauge.data.framing import Framing, Scaling
from conceptgauge.errors import import_extra
from conceptgauge.models.loading import hub_arguments, import_transformers
from conceptgauge.models.model import Normalization
from conceptgauge.models.sites import first_arguments

PROCESSOR_FILE = "preprocessor_config.json"
NAMED_NORMALIZATIONS = {
    "imagenet": Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "none": Normalization(mean=(0.0,), std=(1.0,)),
}


@dataclass(frozen=True)
class ImageDefaults:
    """How a model's own settings frame and normalise its images."""

    framing: Framing = field(default_factory=Framing)
    normalization: Normalization | None = None


def timm_settings(module: nn.Module) -> dict[str, Any] | None:
    """The arguments of timm's `create_transform`, for a timm model or Hugging Face's wrapper of one."""
    config = getattr(module, "pretrained_cfg", None) or getattr(getattr(module, "config", None), "pretrained_cfg", None)
    if not config or "mean" not in config:
        return None
    timm = import_extra("timm", "timm", "A timm model")
    settings: dict[str, Any] = timm.data.resolve_data_config(pretrained_cfg=config)
    network = getattr(module, "timm_model", module)
    size = getattr(getattr(network, "patch_embed", None), "img_size", None)  # a ViT built for another size
    if isinstance(size, tuple):
        settings["input_size"] = (settings["input_size"][0], *size)
    return settings


def image_defaults(module: nn.Module) -> ImageDefaults:
    """A timm or Hugging Face model's own size, resizing and normalisation; nothing for other models."""
    if settings := timm_settings(module):
        return ImageDefaults(_timm_framing(settings), Normalization(mean=settings["mean"], std=settings["std"]))
    if name := getattr(module, "name_or_path", None):
        read = import_transformers().ImageProcessingMixin.get_image_processor_dict
        try:
            own, _ = read(name, **hub_arguments(module, PROCESSOR_FILE))
        except OSError:
            return ImageDefaults()
        return ImageDefaults(_processor_framing(own), _processor_normalization(own))
    return ImageDefaults()


def _timm_framing(settings: Mapping[str, Any]) -> Framing:
    _, height, width = settings["input_size"]
    mode, fraction = settings["crop_mode"], settings["crop_pct"]
    resampling = Image.Resampling[settings["interpolation"].upper()]
    if mode == "squash" and fraction == 1:
        return Framing((height, width), "stretch", filter=resampling)
    scaling = Scaling("cover", rounds_sides=height != width)
    if mode == "squash":
        scaling = Scaling("stretch")
    if mode == "border":
        scaling = Scaling("contain", rounds_sides=True, fill=tuple(round(255 * mean) for mean in settings["mean"]))
    return Framing((height, width), "center_crop", fraction, resampling, scaling)


def _processor_normalization(own: Mapping[str, Any]) -> Normalization | None:
    if not own.get("do_normalize", True):
        return NAMED_NORMALIZATIONS["none"]
    if own.get("image_mean") is None:
        return None
    mean, std = (torch.tensor(own[key], dtype=torch.float64).flatten().tolist() for key in ("image_mean", "image_std"))
    return Normalization(mean=mean, std=std)


def _processor_framing(own: Mapping[str, Any]) -> Framing:
    size = own.get("size") or {}
    if not (isinstance(size, int) or size.get("height") or size.get("shortest_edge")):
        return Framing()
    sides, resampling = _sides(size), Image.Resampling(own.get("resample", 2))
    if own.get("do_center_crop") and own.get("crop_size"):
        crop = _sides(own["crop_size"])
        is_stretched = isinstance(size, Mapping) and size.get("height")
        scaling = Scaling("stretch" if is_stretched else "cover", sides, floors_offset=True)
        return Framing(crop, "center_crop", min(crop[0] / sides[0], 1), resampling, scaling)
    if own.get("crop_pct") and sides[0] < 384:  # ConvNeXt's processor stretches from 384 up
        return Framing(sides, "center_crop", own["crop_pct"], resampling, Scaling("cover", floors_offset=True))
    return Framing(sides, "stretch", filter=resampling)


def _sides(size: Any) -> tuple[int, int]:
    if isinstance(size, int):
        return size, size
    return size.get("height") or size["shortest_edge"], size.get("width") or size["shortest_edge"]


def has_settings(module: nn.Module) -> bool:
    """Whether it is a timm model, or a Hugging Face model that was loaded from somewhere."""
    return bool(getattr(module, "pretrained_cfg", None) or getattr(module, "name_or_path", None))


def backbone_of(wrapper: nn.Module, device: torch.device) -> tuple[str, nn.Module] | None:
    """The timm or Hugging Face model in a user's own module, if the images reach it unchanged."""
    name, backbone = next(((name, part) for name, part in wrapper.named_modules() if has_settings(part)), ("", wrapper))
    size = image_defaults(backbone).framing.size
    if size is None:
        return None
    dtype = next((weight.dtype for weight in backbone.parameters() if weight.is_floating_point()), None)
    images = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0)).to(device, dtype)
    with suppress(Exception):  # the trial batch reports what the model cannot take
        received = first_arguments(backbone.modules(), lambda: wrapper(images.clone()))  # it may skip its forward
        if any(isinstance(value, Tensor) and torch.equal(value, images) for value in received):
            return name, backbone
    return None
