"""Loading a Hugging Face image-text model, and giving it photos and words."""

from contextlib import suppress
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from conceptgauge.core import Context, Data, InputError
from conceptgauge.errors import import_extra
from conceptgauge.utilities.options import existing_path
from conceptgauge.utilities.tensors import on_device

_WORDS_AT_ONCE = 64


class HuggingFaceEmbedder:
    """A model such as CLIP or SigLIP, in float32 and with its own processor."""

    def __init__(self, source: str, context: Context) -> None:
        transformers = import_extra("transformers", "hf", "An image-text model")
        name = source.removeprefix("hf:")
        with suppress(InputError):  # it is a name on the hub, unless there is such a folder
            name = str(existing_path(name))
        try:
            self._model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
            if not (hasattr(self._model, "get_image_features") and hasattr(self._model, "get_text_features")):
                raise ValueError(f"{type(self._model).__name__} does not embed both images and texts.")
            self._processor = transformers.AutoProcessor.from_pretrained(name)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"naming could not load the image-text model {source!r}: {error}") from error
        context.work.borrow(self._model)

    def embed_images(self, images: list[Image.Image]) -> Tensor:
        """A row for each image."""
        inputs = self._processor(images=images, return_tensors="pt").to(self._model.device)
        return _pooled(self._model.get_image_features(**inputs))

    def embed_texts(self, texts: list[str]) -> Tensor:
        """Padded to the full length: SigLIP reads the last position, and was trained so."""
        length = min(self._processor.tokenizer.model_max_length, self._model.config.text_config.max_position_embeddings)
        if self._model.config.model_type.startswith(
            "siglip"
        ):  # it saw only lower case, yet its tokenizer may keep capitals
            texts = [text.lower() for text in texts]
        blocks = []
        for start in range(0, len(texts), _WORDS_AT_ONCE):
            inputs = self._processor(
                text=texts[start : start + _WORDS_AT_ONCE],
                padding="max_length",
                max_length=length,
                truncation=True,
                return_tensors="pt",
            )
            blocks.append(_pooled(self._model.get_text_features(**inputs.to(self._model.device))))
        return torch.cat(blocks)


def _pooled(output: Any) -> Tensor:
    embeddings: Tensor = getattr(output, "pooler_output", output)
    return embeddings


def unit_embeddings(embeddings: Any, count: int, device: torch.device) -> Tensor:
    """rows x dimensions, at length 1."""
    rows = on_device(embeddings, device, torch.float32).detach()
    if rows.ndim != 2 or len(rows) != count or not rows.isfinite().all() or not rows.any(1).all():
        raise InputError(
            f"naming needs a finite, non-zero embedding for each of {count} inputs; got shape {tuple(rows.shape)}."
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
        f"naming shows the original photos to its image-text model, and {data.id(sample)} is not one. "
        "Give image files, Pillow images, or pixels that are not normalised."
    )
