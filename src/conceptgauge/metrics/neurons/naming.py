"""Naming each concept with an image-text model (CLIP-Dissect, Oikarinen and Weng 2023), and testing that name."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
from pydantic import AfterValidator, PositiveInt
from scipy import sparse, special

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Data,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Pass,
    Rows,
    Score,
    Steps,
    exact,
    together,
)
from conceptgauge.errors import count_of
from conceptgauge.files.text import read_text
from conceptgauge.metrics.neurons.image_text import HuggingFaceEmbedder, photo_of, unit_embeddings
from conceptgauge.metrics.shared.formulas import correlation
from conceptgauge.protocol.positions import CountingMetric, as_scipy
from conceptgauge.utilities.arrays import Array, defined_mean, ratio
from conceptgauge.utilities.options import existing_path

_BOUNDS = (-1.0, 1.0)
_SHUFFLES = 100
_VALUES_AT_ONCE = 2**21
_NO_NAME = -1


def _file_or_list(words: Any) -> Any:
    return existing_path(words) if isinstance(words, str | Path) else words


class Naming(CountingMetric):
    """A name for each concept, and how well that name predicts the concept on other images.

    The name is the word with the highest soft-WPMI over the concept's `top` images of the fit data. `correlation` is
    Pearson's, on held-out images, between the concept's code and the image's cosine with its name. Without fit data,
    samples 0, 2, 4, ... choose the names and the others score them. Chance is the names shuffled among the concepts.

    Examples:
        >>> metric = cg.Naming(image_text_model="hf:google/siglip-base-patch16-224", words=["beak", "water"], top=20)
    """

    name: ClassVar[str] = "naming"
    dimension: ClassVar[int] = 5

    image_text_model: Any
    """`hf:NAME`, or an object whose `embed_images` and `embed_texts` take a list and give a row for each item."""
    words: Annotated[Path | str | Sequence[str], AfterValidator(_file_or_list)]
    """The names to choose from: a list, or a text file with one on each line."""
    top: PositiveInt = 100
    """How many of a concept's strongest images choose its name. It must be fewer than the images that choose."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        photo_of(context.data, 0)
        choosing = (len(context.data) + 1) // 2
        if context.fit_data is not None:
            photo_of(context.fit_data, 0)
            choosing = len(context.fit_data)
        if self.top >= choosing:
            raise InputError(
                f"{self.name}: top is {self.top}, and must be fewer than the {choosing} images that choose."
            )
        if len(self._words(context)) < 2:
            raise InputError(f"{self.name} needs at least two different words.")
        self._embedder(context)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        data_sets = [context.data] if context.fit_data is None else [context.data, context.fit_data]
        parts = [read(context, data, encoder) for data in data_sets for read in (self._codes, self._images)]
        codes, images, *of_fit_data = yield from together(parts)
        is_held_out = np.ones(len(context.data), bool)
        if not of_fit_data:
            is_held_out[::2] = False
            of_fit_data = [codes[~is_held_out], images[~is_held_out]]
        fit_codes, fit_images = of_fit_data

        words = self._words(context)
        embed = self._embedder(context).embed_texts
        texts = context.work.remembered(
            ("word embeddings", id(self)), lambda: unit_embeddings(embed(words), len(words))
        )
        names = best_words(fit_codes.tocsc(), (fit_images @ texts.T).astype(float), self.top)
        scored = _Scores(context, codes[is_held_out].tocsc(), images[is_held_out], texts, names, is_held_out)
        mean = Score(
            "mean_correlation",
            scored.mean_draws,
            context.resamples.among(is_held_out),
            chance=Chance.from_draws(scored.shuffled_means),
            bounds=_BOUNDS,
            better="higher",
            meaning="How well a concept's name predicts its code on held-out images, as a correlation, on average.",
            undefined="No concept has a name and varies on the held-out images. Naming needs two concepts that vary.",
        )
        warnings = context.overlap_warnings()
        if unscored := int(np.isnan(scored.table["correlation"]).sum()):
            warnings.append(f"Left out {count_of(unscored, 'concept')} without a name, or constant on held-out images.")
        labels = {"unit": encoder.names, "name": pd.Series([words[word] for word in names]).where(names != _NO_NAME)}
        conventions = {
            "choice": "soft-WPMI",
            "top": self.top,
            "words": len(words),
            "held_out": "every second sample" if context.fit_data is None else "the data",
            "baseline": "names shuffled among the concepts",
        }
        chart = Dots(label="{unit}: {name}", value="correlation", axis="held-out correlation", drop_undefined=True)
        return Outcome(
            title="Naming",
            scores=[mean],
            table=pd.DataFrame(labels | scored.table),
            charts=[chart],
            warnings=warnings,
            conventions=self._positions(context, encoder.layer).conventions | conventions,
        )

    def _words(self, context: Context) -> list[str]:
        def read() -> list[str]:
            words: Any = self.words
            if isinstance(words, Path):
                words = read_text(words).split("\n")
            return list(dict.fromkeys(filter(None, (str(word).strip() for word in words))))

        return context.work.remembered(("words", id(self)), read)

    def _embedder(self, context: Context) -> Any:
        source = self.image_text_model
        if hasattr(source, "embed_images") and hasattr(source, "embed_texts"):
            return source
        if not isinstance(source, str) or not source.startswith("hf:"):
            raise InputError(
                f"{self.name}: image_text_model is 'hf:NAME', or has embed_images and embed_texts; got {source!r}."
            )
        return context.work.remembered(("image-text model", source), lambda: HuggingFaceEmbedder(source, context))

    def _codes(self, context: Context, data: Data, encoder: Encoder) -> Steps[Any]:
        """A SciPy sparse array of samples x concepts: the means over positions."""
        positions = self._positions(context, encoder.layer)

        def update(batch: Batch) -> dict[str, Rows]:
            membership = positions.membership(batch)
            totals = sparse.csr_array(membership @ as_scipy(positions.codes(batch, encoder)))
            return {"codes": Rows((sparse.diags_array(1 / membership.sum(1)) @ totals).tocsr().astype(np.float32))}

        state = yield positions.visit(data, update)
        return state["codes"]

    def _images(self, context: Context, data: Data, encoder: Encoder) -> Steps[Any]:
        """samples x dimensions, made once for all concept sets."""
        embedder = self._embedder(context)

        def update(batch: Batch) -> dict[str, Rows]:
            photos = [photo_of(data, sample) for sample in batch.samples.tolist()]
            return {"images": Rows(unit_embeddings(embedder.embed_images(photos), len(photos)))}

        def embed() -> Steps[Any]:
            state = yield Pass(data, update)
            return state["images"]

        return context.work.once(("image embeddings", id(embedder), data), embed)


def _blocks(units: Array, width: int) -> Iterator[Array]:
    step = max(_VALUES_AT_ONCE // width, 1)
    for start in range(0, len(units), step):
        yield units[start : start + step]


def best_words(codes: Any, cosines: Array, top: int) -> Array:
    """Each unit's word, from sparse images x units and from images x words. A constant unit gets none."""
    names = np.full(codes.shape[1], _NO_NAME)
    varying = np.flatnonzero((codes.max(0) - codes.min(0)).toarray())
    if len(varying) < 2:  # a lone unit scores 0 for every word
        return names
    probabilities = word_probabilities(cosines)
    blocks = list(_blocks(varying, max(cosines.shape)))

    def likelihoods(units: Array) -> Array:
        top_images = np.argsort(-codes[:, units].toarray(), axis=0, kind="stable")[:top]
        return soft_log_likelihood(probabilities, top_images)

    # Each block is worked out twice, so that units x words is never held at once.
    log_prior = special.logsumexp([special.logsumexp(likelihoods(units), axis=0) for units in blocks], axis=0)
    for units in blocks:
        names[units] = (likelihoods(units) - log_prior).argmax(1)
    return names


class _Scores:
    """The held-out correlations of the units with their names, and with other units' names."""

    def __init__(
        self, context: Context, codes: Any, images: Array, texts: Array, names: Array, is_held_out: Array
    ) -> None:
        weights = context.bootstrap.weights[:, is_held_out]
        sampling = context.resamples.among(is_held_out)
        varies = (codes.max(0) - codes.min(0)).toarray().ravel() > 0
        units = np.flatnonzero(varies & (names != _NO_NAME))
        used_words, word_of = np.unique(names[units], return_inverse=True)
        cosines = (images @ texts[used_words].T).astype(float)
        shuffled = context.random("names").permuted(np.tile(word_of, (_SHUFFLES, 1)), axis=1)

        self.table = {column: np.full(len(names), np.nan) for column in ("correlation", "low", "high", "baseline")}
        totals = np.zeros(len(weights))
        counts = np.zeros(len(weights))
        shuffled_totals = np.zeros(_SHUFFLES)
        for block in _blocks(np.arange(len(units)), max(*weights.shape, len(used_words))):
            own = codes[:, units[block]].toarray().astype(float)
            of_name = cosines[:, word_of[block]]
            terms = (np.ones_like(own[:, :1]), own, of_name, own**2, of_name**2, own * of_name)
            draws = correlation(*(exact(weights @ term) for term in terms)).numpy()
            is_scored = ~np.isnan(draws[0])
            # A resample in which a rare unit never fires shows no agreement.
            draws = np.where(is_scored, np.nan_to_num(draws), np.nan)
            totals += np.nansum(draws, axis=1)
            counts += is_scored.sum()
            with_any_name = np.nan_to_num(_all_correlations(own, cosines))
            by_chance = with_any_name[np.arange(len(block)), shuffled[:, block]]
            shuffled_totals += by_chance[:, is_scored].sum(1)
            baseline = Chance(level=np.where(is_scored, defined_mean(by_chance, axis=0), np.nan))
            of_block = Score(
                "correlation",
                draws,
                sampling,
                for_each=block.tolist(),
                chance=baseline,
                bounds=_BOUNDS,
                better="higher",
                meaning="",
            )
            for heading, values in of_block.columns("correlation").items():
                self.table[heading][units[block]] = values
        self.mean_draws = ratio(totals, counts)
        self.shuffled_means = ratio(shuffled_totals, counts[0])


def _all_correlations(codes: Array, cosines: Array) -> Array:
    """units x words."""
    sums = (codes.sum(0)[:, None], cosines.sum(0), (codes**2).sum(0)[:, None], (cosines**2).sum(0), codes.T @ cosines)
    return correlation(exact(len(codes)), *map(exact, sums)).numpy()


def word_probabilities(cosines: Array) -> Array:
    """images x words: CLIP-Dissect's p(word | image)."""
    return np.asarray(special.softmax(10 * cosines, axis=1))


def soft_log_likelihood(probabilities: Array, top_images: Array) -> Array:
    """units x words: log E[p(word | a unit's top images)], the first term of soft-WPMI (Oikarinen and Weng 2023).

    `top_images` is ranks x units. An image belongs to its unit with a probability that falls with its rank.
    """
    total = np.zeros((top_images.shape[1], probabilities.shape[1]))
    for rank, images in enumerate(top_images):
        belongs = 0.998 - 0.028 * rank / len(top_images)
        total += np.log(1 + belongs * (probabilities[images] - 1) + 1e-7)
    return total
