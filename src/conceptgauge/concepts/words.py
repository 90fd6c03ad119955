"""Concepts that are given as words (Text2Concept, Moayeri et al. 2023), with unrelated words as their chance."""

from itertools import islice
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from conceptgauge.concepts.fit_activations import layer_means
from conceptgauge.concepts.ridge import Ridge
from conceptgauge.core import Concepts, Context, InputError, Layer, LinearCoder, Outline, Steps, exact, together
from conceptgauge.engine.copies import find_originals
from conceptgauge.engine.embedder import Embedder, photo_of
from conceptgauge.errors import count_of
from conceptgauge.files.word_lists import WordList, distinct_words
from conceptgauge.models.image_text import HuggingFaceEmbedder
from conceptgauge.protocol.word_encoder import WORDS, WordEncoder
from conceptgauge.utilities.options import Frame

_FEWEST_PHOTOS = 20
_USUAL_UNRELATED = 1000
_FEWEST_UNRELATED = 100


class Words(Concepts):
    """A concept for each word, from an image-text model and no annotations. Unrelated words are its chance level.

    A linear map from the layer to that model's image embedding is fitted on fit_data, which must show what the words
    describe. A word's score is the predicted embedding's part along the word.

    Examples:
        >>> concepts = cg.Words("layer4", words=["red crest", "hooked bill"], template="a bird with a {}")
    """

    kind: ClassVar[str] = WORDS

    words: WordList
    """Words or phrases: a list, or a file of them as lines, JSON or a table."""
    image_text_model: Any = "hf:google/siglip-base-patch16-224"
    """`hf:NAME`, or an object whose `embed_images` and `embed_texts` take a list and give a row for each item."""
    template: Frame = "{}"
    """The text in which each word, and each unrelated one, is embedded."""
    unrelated: WordList | None = None
    """The words of chance: at least 100, and three times as many as `words`. Default: 1,000 of the tokenizer's whole
    words, or five times as many as `words`, drawn by the seed."""

    def prepare_concepts(self, context: Context, layer: Layer) -> Outline:
        data = context.require.fit_data("The kind 'words'")
        if len(data) < _FEWEST_PHOTOS:
            raise InputError(f"words need at least {_FEWEST_PHOTOS} photos in fit_data, which has {len(data)}.")
        photo_of(data, 0)
        photo_of(context.data, 0)
        words, _ = self._lists(context)
        return Outline(count=len(words), names=words)

    def fit_concepts(self, context: Context, layer: Layer) -> Steps[WordEncoder]:
        embedder = context.embedder(self.image_text_model)
        words, unrelated = self._lists(context)
        texts = exact(embedder.texts(context.work, [self.template.replace("{}", word) for word in words + unrelated]))
        # Without the rescaling, words that lie far from the average text, as concrete nouns do, would score too high.
        meanings = normalize(texts - texts[len(words) :].mean(0))
        weights, mean = yield from _map_to_embeddings(context, layer, embedder)
        own, of_chance = (meanings @ weights.T).split([len(words), len(unrelated)])
        warnings = [embedder.warning]
        starts = {tuple(word.lower().split()[:2]) for word in words}
        if len(words) > 1 and len(starts) == 1:
            warnings.append(
                f"All words start with {' '.join(starts.pop())!r}, which the unrelated words lack, so they score too "
                "low. Move what they share into `template`."
            )
        return WordEncoder(
            layer=layer,
            coder=LinearCoder(own, -own @ mean),
            count=len(words),
            scale="logit",
            fitted_on_fit_data=True,
            meaningless=LinearCoder(of_chance, -of_chance @ mean),
            warnings=warnings,
            embedder=embedder,
            meanings=dict(zip(self.names or words, meanings, strict=False)),
        )

    def _lists(self, context: Context) -> tuple[list[str], list[str]]:
        """The words and the unrelated words, which are the same in every refit."""

        def read() -> tuple[list[str], list[str]]:
            words = distinct_words(self.words)
            if not words:
                raise InputError("`words` is empty.")
            model = context.embedder(self.image_text_model).model
            if self.unrelated is not None:
                unrelated = distinct_words(self.unrelated)
            elif isinstance(model, HuggingFaceEmbedder):
                own = {word.casefold() for word in words}
                drawn = (word for word in model.whole_words(context.redrawn(0).random("unrelated")) if word not in own)
                unrelated = list(islice(drawn, max(_USUAL_UNRELATED, 5 * len(words))))
            else:
                raise InputError("an image_text_model that is an object has no vocabulary, so give `unrelated` words.")
            if len(unrelated) < (fewest := max(_FEWEST_UNRELATED, 3 * len(words))):
                raise InputError(
                    f"chance for {count_of(len(words), 'word')} needs at least {fewest:,} `unrelated` words, "
                    f"and there are {len(unrelated):,}."
                )
            return words, unrelated

        return context.work.remembered(("word lists", id(self)), read)


def _map_to_embeddings(context: Context, layer: Layer, embedder: Embedder) -> Steps[tuple[Tensor, Tensor]]:
    """W (channels x dimensions) and the layer's mean, which all lists share. A refit keeps the first fit's penalty."""
    data = context.require.fit_data("The kind 'words'")

    def first_fit() -> Steps[tuple[Tensor, Tensor, float, Ridge]]:
        parts = [layer_means(data, layer), embedder.photos(context.work, data)]
        means, photos = map(exact, (yield from together(parts)))
        if torch.equal(means.amin(0), means.amax(0)):
            raise InputError(f"Words cannot be fitted at {layer}, which is the same for all of fit_data.")
        groups = data.groups if data.groups is not None else find_originals(len(data), context.digests(data))
        ridge = Ridge(means, photos)
        return means, photos, ridge.best_penalty(np.arange(len(data)) if groups is None else groups), ridge

    means, photos, penalty, ridge = yield from context.work.once(("map to embeddings", layer, embedder), first_fit)
    if context.random.draw:
        rows = context.random.resampled(len(data))
        ridge = Ridge(means[rows], photos[rows])
    return ridge.weights(penalty), ridge.mean
