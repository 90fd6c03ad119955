"""Fitted concepts as a safetensors file."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any, ClassVar

from pydantic import Field
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from conceptgauge.concepts import coders
from conceptgauge.core import Coder, Concepts, Context, Encoder, InputError, Layer, LinearCoder
from conceptgauge.utilities.options import ExistingPath

FORMAT_VERSION = 1
_CODERS: dict[str, type[Coder]] = {
    "linear": LinearCoder,
    "pca": coders.Principal,
    "nmf": coders.NonNegative,
    "kmeans": coders.Nearest,
    "gated": coders.Gated,
}


def concept_file(encoder: Encoder) -> bytes | None:
    """The file's content; None for concepts that `Saved` could not give back as they are."""
    coder_names = {coder: name for name, coder in _CODERS.items()}
    if type(encoder.coder) not in coder_names or encoder.pooling != "mean" or encoder.classes is not None:
        return None
    if encoder.meaningless is not None:  # without it, they would be judged against an easier chance
        return None
    tensors = {}
    settings = {}
    for field in fields(encoder.coder):
        value = getattr(encoder.coder, field.name)
        if isinstance(value, Tensor):
            tensors[field.name] = value.detach().cpu().contiguous()
        else:
            settings[field.name] = value
    header = {
        "format_version": FORMAT_VERSION,
        "coder": coder_names[type(encoder.coder)],
        "settings": settings,
        "site": encoder.layer.address,
        "names": encoder.names if encoder.given_names else None,
        "scale": encoder.scale,
        "probed": encoder.probed,
    }
    return save(tensors, metadata={"conceptgauge": json.dumps(header)})


class Saved(Concepts):
    """Concepts that an earlier run fitted, from a file in its `concepts/` folder.

    Examples:
        >>> concepts = cg.Saved("run/concepts/nmf.safetensors")  # doctest: +SKIP
    """

    kind: ClassVar[str] = "saved"

    layer: str | None = None  # type: ignore[assignment]
    """Default: the layer that they were fitted at."""
    path: ExistingPath = Field(kw_only=False)
    """The safetensors file."""

    def find_layer(self, context: Context) -> Layer:
        if self.layer is not None:
            return super().find_layer(context)
        fitted_at: Concepts = self._read()[1]["site"]
        return fitted_at.find_layer(context)

    def prepare_concepts(self, context: Context, layer: Layer) -> Encoder:
        coder, header = self._read()
        assert coder.directions is not None
        count, channels = coder.directions.shape
        if channels != layer.channels:
            raise InputError(f"{self.path} was fitted on {channels} channels, but {layer} has {layer.channels}.")
        names, scale = header["names"], header["scale"]
        # An older file does not say if it is a probe's. Of the two kinds with logits, CAVs have length 1.
        looks_probed = scale == "logit" and bool((coder.directions.norm(dim=1) - 1).abs().min() > 1e-4)
        probed = header.get("probed", names if looks_probed else None)
        return Encoder(layer=layer, coder=coder, count=count, given_names=names, scale=scale, probed=probed)

    def _read(self) -> tuple[Coder, dict[str, Any]]:
        try:
            with safe_open(Path(self.path), framework="pt") as file:
                text = (file.metadata() or {}).get("conceptgauge")
                tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
            if text is None:
                raise InputError(f"{self.path} was not saved by a run. For plain vectors use the kind 'directions'.")
            header = json.loads(text)
            if header["format_version"] != FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has format version {header['format_version']}. Upgrade conceptgauge to read it."
                )
            if not all(tensor.isfinite().all() for tensor in tensors.values()):
                raise ValueError("it holds NaN or infinity")
            header["site"] = Concepts.model_validate(header["site"])
            return _CODERS[header["coder"]](**tensors, **header["settings"]), header
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Cannot read concepts from {self.path}: {error}") from error
