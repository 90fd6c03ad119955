"""`Embedder`: an image-text model's embeddings of photos and texts, each made once."""

import hashlib
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load, save
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.engine.fingerprints import content_digest
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.state import Rows
from conceptgauge.engine.work import Work
from conceptgauge.errors import InputError
from conceptgauge.files.cache import CacheFolder
from conceptgauge.models.image_text import TEXTS_AT_ONCE, HuggingFaceEmbedder
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.tensors import on_device
from conceptgauge.version import package_versions


class Embedder:
    """From `hf:NAME`, or from an object with `embed_images` and `embed_texts`. Its rows have length 1.

    They are remembered by their inputs' content. The cache keeps only those of an `hf:` model, since a change in a
    user's own object would not show.
    """

    def __init__(self, source: Any, work: Work, device: torch.device, cache: CacheFolder | None) -> None:
        self.name = plain(source)
        self.model = source
        self._device = device
        self._cache = None
        self._known: dict[str, Tensor] = {}
        if isinstance(source, str) and source.startswith("hf:"):
            self.model = HuggingFaceEmbedder(source)
            self._cache = cache
            work.borrow(self.model.module)
        elif not (hasattr(source, "embed_images") and hasattr(source, "embed_texts")):
            raise InputError(f"image_text_model is 'hf:NAME', or has embed_images and embed_texts; got {source!r}.")

    @property
    def warning(self) -> str:
        """For every result that rests on it."""
        return f"This is model-labelled: {self.name} says which photos show a word, and no person has checked that."

    def texts(self, work: Work, texts: Sequence[str]) -> Tensor:
        """texts x dimensions."""
        blocks = []
        with work.progress("Words", len(texts)) as advance:
            for start in range(0, len(texts), TEXTS_AT_ONCE):
                block = texts[start : start + TEXTS_AT_ONCE]
                blocks.append(self._rows(self.model.embed_texts, block, [f"text {text!a}".encode() for text in block]))
                advance(len(block))
        return torch.cat(blocks)

    def photos(self, work: Work, data: Data) -> Steps[Tensor]:
        """samples x dimensions."""

        def update(batch: Batch) -> dict[str, Rows]:
            photos = [photo_of(data, sample) for sample in batch.samples.tolist()]
            contents = [f"photo {photo.size}".encode() + hashlib.sha256(photo.tobytes()).digest() for photo in photos]
            return {"photos": Rows(self._rows(self.model.embed_images, photos, contents))}

        def embed() -> Steps[Tensor]:
            rows: Tensor = (yield Pass(data, update)).tensors["photos"]
            return rows

        return work.once(("photo embeddings", self, data), embed)

    @cached_property
    def _model_key(self) -> bytes:
        if self._cache is None:
            return b""
        versions = package_versions(("torch", "torchvision", "transformers"))
        return content_digest([self.model.module, self.model.settings, versions, self._device.type]).encode()

    def _rows(self, embed: Callable[[list[Any]], Any], items: Sequence[Any], contents: Sequence[bytes]) -> Tensor:
        keys = [hashlib.sha256(self._model_key + content).hexdigest() for content in contents]
        for key in keys:
            if self._cache and key not in self._known and (entry := self._cache.read(key)):
                self._known[key] = load(entry)["row"].to(self._device)
        if missing := {key: item for key, item in zip(keys, items, strict=True) if key not in self._known}:
            rows = self._checked(embed(list(missing.values())), len(missing))
            self._known.update(zip(missing, rows, strict=True))
            if self._cache:
                entries = [partial(save, {"row": row.clone()}) for row in rows.cpu()]
                self._cache.write_later(dict(zip(missing, entries, strict=True)))
        return torch.stack([self._known[key] for key in keys])

    def _checked(self, embeddings: Any, count: int) -> Tensor:
        rows = on_device(embeddings, self._device, torch.float32).detach()
        width = next(iter(self._known.values()), rows).shape[-1:]
        if rows.shape != (count, *width) or not rows.isfinite().all() or not rows.any(1).all():
            raise InputError(
                f"{self.name} must give a finite, non-zero embedding for each of {count} inputs, equally wide for "
                f"photos and texts; got shape {tuple(rows.shape)}."
            )
        return rows / rows.square().sum(1, keepdim=True).sqrt()


def photo_of(data: Data, sample: int) -> Image.Image:
    """The sample as it was before any cropping or resizing."""
    original = data.original(sample)
    if isinstance(original, Image.Image):
        return original.convert("RGB")
    if isinstance(original, Tensor) and original.ndim == 3 and len(original) in (1, 3):
        if original.is_floating_point() and original.min() >= 0 and original.max() <= 1:
            original = (original * 255).round().byte()
        if original.dtype == torch.uint8:
            return Image.fromarray(original.expand(3, -1, -1).permute(1, 2, 0).numpy())
    raise InputError(
        f"The image-text model looks at the original photos, and {data.id(sample)} is not one. "
        "Give image files, Pillow images, or pixels that are not normalised."
    )
