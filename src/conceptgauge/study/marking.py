"""Showing where a concept is: an outline on an image, or marks on a text's words."""

from collections.abc import Mapping, Sequence

import numpy as np

from conceptgauge.core import Batch, Context, Encoder, Pass, Rows, Steps
from conceptgauge.study.evidence import Pole
from conceptgauge.study.manifest import Figure, Span
from conceptgauge.study.selection import Pool
from conceptgauge.study.stimuli import Album, marked
from conceptgauge.study.words import joined, places_of_words, without, word_spans
from conceptgauge.utilities.arrays import Array, as_array

_MOST_WORDS = 4
_TEXTS_AT_ONCE = 16

Wanted = Mapping[int, Sequence[Pole]]
"""For each sample, the poles to show on it."""
Shown = dict[tuple[int, Pole], Figure]


def mark_images(context: Context, encoder: Encoder, wanted: Wanted, pool: Pool, album: Album) -> Steps[Shown]:
    """A layer without positions has no maps, and its figures have no picture."""
    if encoder.layer.grid in (None, (1, 1)):
        return {(sample, pole): Figure() for sample, poles in wanted.items() for pole in poles}
    samples = sorted(wanted)
    concepts = sorted({pole.concept for poles in wanted.values() for pole in poles})

    def update(batch: Batch) -> dict[str, Rows]:
        return {"maps": Rows(encoder.maps(batch)[:, concepts])}

    state = yield Pass(context.data.select(np.array(samples)), update, encoder.needs)
    shown = {}
    for sample, maps in zip(samples, state["maps"], strict=True):
        for pole in wanted[sample]:
            heat = pole.sign * maps[concepts.index(pole.concept)]
            shown[sample, pole] = Figure(picture=album.add(marked(pool.image(sample), heat)))
    return shown


def mark_texts(context: Context, encoder: Encoder, wanted: Wanted, pool: Pool) -> Shown:
    """Marks the words without which a concept is weakest. That needs neither token offsets nor a layer with tokens."""
    shown: Shown = {}
    for sample, poles in wanted.items():
        text = pool.text(sample)
        places = list(places_of_words(text).values())
        if len(places) < 2:  # nothing would be left to give to the model
            shown |= {(sample, pole): Figure(marks=joined(word_spans(text))) for pole in poles}
            continue
        scores = _scores(context, encoder, [text, *(without(text, spans) for spans in places)])
        for pole in poles:
            losses = pole.sign * (scores[0, pole.concept] - scores[1:, pole.concept])
            shown[sample, pole] = Figure(marks=_greatest(places, losses))
    return shown


def _scores(context: Context, encoder: Encoder, texts: list[str]) -> Array:
    scores = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        prepared = context.model.prepare(texts[start : start + _TEXTS_AT_ONCE])
        scores.append(as_array(encoder.scores(context.model.trace_prepared(prepared, encoder.needs))))
    return np.concatenate(scores)


def _greatest(places: list[list[Span]], losses: Array) -> tuple[Span, ...]:
    """The few words that matter at least half as much as the one that matters most."""
    ranked = np.argsort(-losses, kind="stable")[:_MOST_WORDS]
    kept = [word for word in ranked if losses[word] > 0 and losses[word] >= losses.max() / 2]
    return joined(span for word in kept for span in places[word])
