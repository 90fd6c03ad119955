"""Fitted concepts as a safetensors file."""

import json
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from pydantic import Field, TypeAdapter
from safetensors import safe_open
from safetensors.torch import save
from torch import Tensor

from conceptgauge.concepts import coders
from conceptgauge.concepts.base import Concepts
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.run import Run
from conceptgauge.errors import InputError
from conceptgauge.models.sites import Site
from conceptgauge.options import ExistingPath

FORMAT_VERSION = 1
_CODERS: dict[str, type[coders.Coder]] = {
    "linear": coders.Linear,
    "pca": coders.Principal,
    "nmf": coders.NonNegative,
    "kmeans": coders.Nearest,
    "gated": coders.Gated,
}


def concept_file(encoder: Encoder) -> bytes:
    parts = {field.name: getattr(encoder.coder, field.name) for field in fields(encoder.coder)}
    tensors = {name: part.cpu().contiguous() for name, part in parts.items() if isinstance(part, Tensor)}
    header = {
        "format_version": FORMAT_VERSION,
        "coder": next(name for name, kind in _CODERS.items() if isinstance(encoder.coder, kind)),
        "settings": {name: part for name, part in parts.items() if name not in tensors},
        "site": asdict(encoder.site),
        "names": encoder.given_names,
        "scale": encoder.scale,
    }
    return save(tensors, metadata={"conceptgauge": json.dumps(header)})


class Saved(Concepts):
    """Concepts that an earlier run fitted, from a file in its `concepts/` folder."""

    kind: ClassVar[str] = "saved"

    layer: str | None = None  # type: ignore[assignment]
    """Default: the layer that they were fitted at."""
    path: ExistingPath = Field(kw_only=False)
    """The safetensors file."""

    @property
    def _site(self) -> Site:
        if self.layer is not None:
            return super()._site
        return self._read()[0]

    def _build(self, run: Run) -> Encoder:
        _, coder, header = self._read()
        assert coder.directions is not None
        count, channels = coder.directions.shape
        if channels != (found := run.network.layout(self._site).channels):
            raise InputError(f"{self.path} was fitted on {channels} channels, but {self._site} has {found}.")
        names = header["names"] and tuple(header["names"])
        return self._encoder(coder, count, given_names=names, scale=header["scale"])

    def _read(self) -> tuple[Site, coders.Coder, dict[str, Any]]:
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
            if not all(np.isfinite(tensor.numpy()).all() for tensor in tensors.values()):
                raise ValueError("it holds NaN or infinity")
            site = TypeAdapter(Site).validate_python(header["site"])
            return site, _CODERS[header["coder"]](**tensors, **header["settings"]), header
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Cannot read concepts from {self.path}: {error}") from error
