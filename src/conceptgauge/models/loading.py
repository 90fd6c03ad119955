"""Building a model from its source, and finding the preprocessing that it was trained with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from PIL import Image
from torch import nn

from conceptgauge.data.checkpoints import read_checkpoint
from conceptgauge.data.framing import Framing
from conceptgauge.errors import InputError, import_extra
from conceptgauge.models.model import Model, Normalization
from conceptgauge.options import existing_path, load_object, load_reference

NAMED_NORMALIZATIONS = {
    "imagenet": Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    "none": Normalization(mean=(0.0,), std=(1.0,)),
}


@dataclass(frozen=True)
class ImageDefaults:
    framing: Framing = field(default_factory=Framing)
    normalization: Normalization | None = None


def build_module(model: Model) -> nn.Module:
    if isinstance(model.source, nn.Module):
        if model.weights or model.arguments:
            raise InputError("weights and arguments apply to a model built from a source, not to a module.")
        return model.source
    scheme, _, name = model.source.partition(":")
    builders: dict[str, Callable[..., Any]] = {
        "timm": lambda **arguments: _timm_model(name, {"pretrained": model.weights is None, **arguments}),
        "hf": lambda **arguments: _hf_model(name, arguments),
    }
    if scheme not in builders and ".py:" not in model.source:
        raise InputError(f"A model's source is 'timm:NAME', 'hf:NAME' or 'file.py:function'; got {model.source!r}.")
    builder = builders.get(scheme) or load_object(model.source)
    try:
        module = builder if isinstance(builder, nn.Module) else builder(**model.arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"Could not build the model {model.source!r}: {type(error).__name__}: {error}") from error
    if not isinstance(module, nn.Module):
        raise InputError(f"{model.source} must return a torch.nn.Module; it returned {type(module).__name__}.")
    if model.weights:
        load_weights(module, Path(model.weights))
    return module


def load_weights(module: nn.Module, path: Path) -> None:
    state = read_checkpoint(path)
    try:
        module.load_state_dict(state.get("state_dict", state))
    except Exception as error:
        raise InputError(f"Could not load {path} as this model's state dict: {str(error)[:400]}") from error


def _timm_model(name: str, arguments: Mapping[str, Any]) -> Any:
    return import_extra("timm", "timm", "A timm: model").create_model(name, **arguments)


def _hub_name_or_folder(name: str) -> str:
    try:
        return str(existing_path(name))
    except InputError:
        return name


def _transformers() -> Any:
    return import_extra("transformers", "hf", "A Hugging Face model")


def _hf_model(name: str, arguments: Mapping[str, Any]) -> Any:
    transformers, name = _transformers(), _hub_name_or_folder(name)
    # The checkpoint's own class: an Auto class would add an untrained classifier, or drop a trained one.
    architectures = transformers.AutoConfig.from_pretrained(name).architectures or ["AutoModel"]
    return getattr(transformers, architectures[0], transformers.AutoModel).from_pretrained(name, **arguments)


def image_defaults(module: nn.Module) -> ImageDefaults:
    """A timm or Hugging Face model's own size, resizing and normalisation; nothing for other models."""
    if (own := getattr(module, "pretrained_cfg", None)) and "mean" in own:
        size = getattr(getattr(module, "patch_embed", None), "img_size", None) or own["input_size"][1:]
        framing = Framing(
            (size[0], size[1]),
            "stretch" if own.get("crop_mode") == "squash" else "center_crop",
            own.get("crop_pct", 1.0),
            Image.Resampling[own.get("interpolation", "bilinear").upper()],
        )
        return ImageDefaults(framing, Normalization(mean=own["mean"], std=own["std"]))
    if name := getattr(module, "name_or_path", None):
        try:
            own, _ = _transformers().ImageProcessingMixin.get_image_processor_dict(name)
        except OSError:
            return ImageDefaults()
        return _processor_defaults(own)
    return ImageDefaults()


def _processor_defaults(own: Mapping[str, Any]) -> ImageDefaults:
    def sides(size: Any) -> tuple[int, int]:
        if isinstance(size, int):
            return size, size
        return size.get("height") or size["shortest_edge"], size.get("width") or size["shortest_edge"]

    normalization = None if own.get("do_normalize", True) else NAMED_NORMALIZATIONS["none"]
    if normalization is None and "image_mean" in own:
        normalization = Normalization(mean=own["image_mean"], std=own["image_std"])
    size = own.get("size") or {}
    if not (isinstance(size, int) or "height" in size or "shortest_edge" in size):
        return ImageDefaults(normalization=normalization)
    framing = Framing(sides(own["size"]), "stretch", filter=Image.Resampling(own.get("resample", 2)))
    if own.get("do_center_crop") and "crop_size" in own:
        crop = sides(own["crop_size"])
        framing = replace(
            framing, size=crop, resize="center_crop", crop_fraction=min(crop[0] / sides(own["size"])[0], 1)
        )
    elif own.get("crop_pct") and sides(own["size"])[0] < 384:  # ConvNeXt's processor stretches from 384 up
        framing = replace(framing, resize="center_crop", crop_fraction=own["crop_pct"])
    return ImageDefaults(framing, normalization)


def load_tokenizer(model: Model, module: nn.Module) -> Any:
    own = getattr(module, "name_or_path", None)
    source = model.tokenizer if model.tokenizer is not None else own and f"hf:{own}"
    if source is None or source == "":
        raise InputError("The inputs are texts, and the model has no tokenizer. Give one: Model(..., tokenizer=...).")
    if not (isinstance(source, str) and source.startswith("hf:")):
        return load_reference(source)
    try:
        return _transformers().AutoTokenizer.from_pretrained(_hub_name_or_folder(source[3:]))
    except (OSError, ValueError) as error:
        raise InputError(f"Could not load the tokenizer {source!r}: {error}") from error


def own_class_names(module: nn.Module) -> list[str] | None:
    labels = getattr(getattr(module, "config", None), "id2label", None)
    if not labels or labels.get(0) in (None, "LABEL_0"):
        return None
    return [str(labels[index]) for index in sorted(labels)]
