"""Hugging Face image-text models such as CLIP and SigLIP: their embeddings, and classifying from class names."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.errors import InputError, import_extra
from conceptgauge.models.loading import hub_name_or_folder

TEXTS_AT_ONCE = 64
_WORD_ENTRY = re.compile(r"[▁Ġ]?([a-z]{4,})(?:</w>)?")  # with the marks that tokenizers put at a word's ends
_CLASS_NUMBER = re.compile(r"^\d+\.(?!\d)")


def is_image_text(module: Any) -> bool:
    """Whether a module embeds both images and texts."""
    return hasattr(module, "get_image_features") and hasattr(module, "get_text_features")


def text_embeddings(module: Any, tokenizer: Any, texts: Sequence[str]) -> Tensor:
    """A row for each text. They are padded to the full length: SigLIP reads the last position, and was trained so."""
    family = module.config.model_type
    if family.startswith("siglip"):  # it saw only lower case, yet its tokenizer may keep capitals
        texts = [text.lower() for text in texts]
    options = {
        "padding": "longest" if family == "clip" else "max_length",  # CLIP is causal, so it never sees its padding
        "max_length": min(tokenizer.model_max_length, module.config.text_config.max_position_embeddings),
        "truncation": True,
        "return_tensors": "pt",
    }
    blocks = []
    for start in range(0, len(texts), TEXTS_AT_ONCE):
        tokens = tokenizer(list(texts[start : start + TEXTS_AT_ONCE]), **options)
        blocks.append(_pooled(module.get_text_features(**tokens.to(module.device))))
    return torch.cat(blocks)


class HuggingFaceEmbedder:
    """The model that `hf:NAME` names, in float32 and with its own processor."""

    def __init__(self, source: str) -> None:
        transformers = import_extra("transformers", "hf", "An image-text model")
        name = hub_name_or_folder(source.removeprefix("hf:"))
        try:
            self.module = transformers.AutoModel.from_pretrained(name, dtype=torch.float32)
            if not is_image_text(self.module):
                raise ValueError(f"{type(self.module).__name__} does not embed both images and texts.")
            self._processor = transformers.AutoProcessor.from_pretrained(name)
        except (OSError, ValueError, ImportError) as error:
            raise InputError(f"Could not load the image-text model {source!r}: {error}") from error

    @property
    def settings(self) -> list[str]:
        """All that its embeddings depend on, besides the weights."""
        tokenizer = self._processor.tokenizer
        of_texts = [type(tokenizer).__name__, tokenizer.model_max_length, sorted(tokenizer.get_vocab().items())]
        return [self.module.config.to_json_string(), self._processor.image_processor.to_json_string(), str(of_texts)]

    def embed_images(self, images: list[Image.Image]) -> Tensor:
        """A row for each image."""
        inputs = self._processor(images=images, return_tensors="pt").to(self.module.device)
        return _pooled(self.module.get_image_features(**inputs))

    def embed_texts(self, texts: list[str]) -> Tensor:
        """A row for each text."""
        return text_embeddings(self.module, self._processor.tokenizer, texts)

    def whole_words(self, random: Any) -> Iterator[str]:
        """In a `random` order: the tokenizer's entries of four or more letters that are one token after a space."""
        tokenizer = self._processor.tokenizer
        words = sorted({match[1] for match in map(_WORD_ENTRY.fullmatch, tokenizer.get_vocab()) if match})
        for word in random.permutation(words).tolist():
            ids = tokenizer(f" {word}", add_special_tokens=False)["input_ids"]
            if len(ids) == 1 and ids != [tokenizer.unk_token_id]:
                yield word


class ZeroShot:
    """An image-text model's own `logits_per_image`, for class names in a `frame`. The texts are embedded once."""

    def __init__(
        self, module: Any, tokenizer: Callable[[], Any], frame: str, class_names: Sequence[str] | None
    ) -> None:
        if not is_image_text(module) or not hasattr(module, "logit_scale"):
            raise InputError(f"zero_shot needs an image-text model like CLIP or SigLIP; got {type(module).__name__}.")
        if not class_names:
            raise InputError("zero_shot needs class_names: give them to the model, or use data that names its classes.")
        names = [_CLASS_NUMBER.sub("", name).replace("_", " ").strip() for name in class_names]
        self._module = module
        with torch.no_grad():
            self._texts = normalize(text_embeddings(module, tokenizer(), [frame.replace("{}", name) for name in names]))

    def __call__(self, **inputs: Any) -> Tensor:
        images = normalize(_pooled(self._module.get_image_features(**inputs)))
        logits: Tensor = images @ self._texts.T.to(images) * self._module.logit_scale.exp()
        return logits + getattr(self._module, "logit_bias", 0)


def _pooled(output: Any) -> Tensor:
    embeddings: Tensor = getattr(output, "pooler_output", output)
    return embeddings
