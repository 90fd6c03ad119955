"""Naming each concept with an image-text model (CLIP-Dissect, Oikarinen and Weng 2023), and testing that name."""

from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

import pandas as pd
import torch
from torch import Tensor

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
    Rows,
    Score,
    Steps,
    as_floats,
    exact,
    ratio,
    shuffles,
    table_of,
    together,
)
from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.engine.embedder import photo_of
from conceptgauge.errors import count_of
from conceptgauge.files.word_lists import WordList, distinct_words
from conceptgauge.metrics.shared.formulas import correlation
from conceptgauge.protocol.positions import CountingMetric
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import blocks

_SHUFFLES = 100
_NO_NAME = -1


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
    uses_fit_data: ClassVar[bool] = True
    depends_on: ClassVar = {"concept_sign": "A name is for the images on which the concept is highest."}

    image_text_model: Any
    """`hf:NAME`, or an object whose `embed_images` and `embed_texts` take a list and give a row for each item."""
    words: WordList
    """The names to choose from: a list, or a file of them as lines, JSON or a table."""
    top: Count = 100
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
        context.embedder(self.image_text_model)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        data_sets = [context.data] if context.fit_data is None else [context.data, context.fit_data]
        embedder = context.embedder(self.image_text_model)
        parts = []
        for data in data_sets:
            parts += [self._codes(context, data, encoder), embedder.photos(context.work, data)]
        codes, images, *of_fit_data = yield from together(parts)
        is_held_out = torch.ones(len(context.data), dtype=torch.bool, device=context.device)
        if not of_fit_data:
            is_held_out[::2] = False
            of_fit_data = [codes[~is_held_out], images[~is_held_out]]
            codes, images = codes[is_held_out], images[is_held_out]
        fit_codes, fit_images = of_fit_data

        words = self._words(context)
        texts = embedder.texts(context.work, words)
        names = best_words(_by_unit(fit_codes), fit_images @ texts.T, self.top)
        mean, table = _held_out_correlations(context, _by_unit(codes), images, texts, names, is_held_out)
        warnings = [embedder.warning]
        if unscored := int(table["correlation"].isna().sum()):
            warnings.append(f"Left out {count_of(unscored, 'concept')} without a name, or constant on held-out images.")
        chosen = pd.Series(names.tolist())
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
            columns={"unit": encoder.names, "name": chosen.map(words.__getitem__).where(chosen != _NO_NAME), **table},
            charts=[chart],
            warnings=warnings,
            conventions=self._positions(context, encoder.layer).conventions | conventions,
        )

    def _words(self, context: Context) -> list[str]:
        return context.work.remembered(("words", id(self)), lambda: distinct_words(self.words))

    def _codes(self, context: Context, data: Data, encoder: Encoder) -> Steps[Any]:
        """samples x concepts: the means over positions."""
        positions = self._positions(context, encoder.layer)

        def update(batch: Batch) -> dict[str, Rows]:
            means = positions.mean_codes(batch, encoder)
            return {
                "codes": Rows(means.float() if isinstance(means, Tensor) else means.with_values(means.values.float()))
            }

        state = yield positions.visit(data, update)
        return state.tensors["codes"]


def best_words(codes: Codes, cosines: Tensor, top: int) -> Tensor:
    """Each unit's word by soft-WPMI, from units x images and images x words. A constant unit gets none."""
    names = torch.full((len(codes),), _NO_NAME, device=cosines.device)
    varying = _varies(codes, cosines.device).nonzero()[:, 0]
    if len(varying) < 2:  # a lone unit scores 0 for every word
        return names
    probabilities = (10 * exact(cosines)).softmax(1)
    parts = [varying[part] for part in blocks(len(varying), max(cosines.shape), cosines.device)]
    strongest = [codes[units].to_dense().argsort(descending=True, stable=True)[:, :top].T.clone() for units in parts]
    # Each block is worked out twice, so that units x words is never held at once.
    log_prior = torch.stack([_log_likelihood(probabilities, images).logsumexp(0) for images in strongest]).logsumexp(0)
    for units, images in zip(parts, strongest, strict=True):
        names[units] = (_log_likelihood(probabilities, images) - log_prior).argmax(1)
    return names


def _log_likelihood(probabilities: Tensor, top_images: Tensor) -> Tensor:
    """units x words: log E[p(word | a unit's top images)], from images x words of p(word | image) and ranks x units."""
    total = probabilities.new_zeros(top_images.shape[1], probabilities.shape[1])
    for rank, images in enumerate(top_images):
        belongs = 0.998 - 0.028 * rank / len(top_images)  # the probability that the image belongs to its unit
        total += probabilities.index_select(0, images).mul_(belongs).add_(1 - belongs + 1e-7).log_()
    return total


def _held_out_correlations(
    context: Context, codes: Codes, images: Tensor, texts: Tensor, names: Tensor, is_held_out: Tensor
) -> tuple[Score, pd.DataFrame]:
    """The units' mean correlation with their names, and a table with each one's. `codes` is units x images."""
    weights = context.resamples.weights[:, is_held_out]
    score = partial(Score, sampling=context.resamples.among(is_held_out), bounds=(-1, 1), better="higher")
    units = (_varies(codes, context.device) & (names != _NO_NAME)).nonzero()[:, 0]
    used_words, word_of = names[units].unique(return_inverse=True)
    cosines = _centred(images @ texts[used_words].T)
    shuffled_words = word_of[shuffles([context.random("names")] * _SHUFFLES, len(units), context.device)]

    table = pd.DataFrame(torch.nan, index=range(len(names)), columns=["correlation", "low", "high", "baseline"])
    totals, shuffled_totals = weights.new_zeros(len(weights)), weights.new_zeros(_SHUFFLES)
    for part in blocks(len(units), max(*weights.shape, len(used_words)), context.device):
        x, y = _centred(codes[units[part]].to_dense().T), cosines[:, word_of[part]]
        draws = correlation(weights.sum(1, keepdim=True), *(weights @ term for term in (x, y, x**2, y**2, x * y)))
        is_scored = ~draws[0].isnan()
        # A resample in which a rare unit never fires shows no agreement.
        draws = draws.nan_to_num().where(is_scored, torch.nan)
        with_any_word = ratio(cosines.T @ x, cosines.norm(dim=0)[:, None] * x.norm(dim=0)).nan_to_num()
        by_chance = with_any_word.gather(0, shuffled_words[:, part]).where(is_scored, torch.nan)
        totals += draws.nansum(1)
        shuffled_totals += by_chance.nansum(1)
        rows = units[part].tolist()
        of_each = score(
            "correlation", draws, for_each=rows, chance=Chance(level=as_floats(by_chance.mean(0))), meaning=""
        )
        table.loc[rows] = table_of({"correlation": of_each}).to_numpy()
    scored = int(table["correlation"].count())
    mean = score(
        "mean_correlation",
        ratio(totals, scored),
        chance=Chance.from_draws(ratio(shuffled_totals, scored)),
        meaning="How well a concept's name predicts its code on held-out images, as a correlation, on average.",
        undefined="No concept has a name and varies on the held-out images. Naming needs two concepts that vary.",
    )
    return mean, table


def _centred(values: Tensor) -> Tensor:
    values = exact(values)
    return values - values.mean(0)


def _by_unit(codes: Codes) -> Codes:
    """units x images, of which a few rows are quickly made dense."""
    if isinstance(codes, Tensor):
        return codes.T
    units, order = codes.concepts.sort(stable=True)
    return SparseCodes(units, codes.rows[order], codes.values[order], codes.shape[::-1])


def _varies(codes: Codes, device: torch.device) -> Tensor:
    dense_parts = (codes[part].to_dense() for part in blocks(len(codes), codes.shape[1], device))
    return torch.cat([dense.amax(1) > dense.amin(1) for dense in dense_parts])
