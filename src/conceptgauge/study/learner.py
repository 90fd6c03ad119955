"""The simulated participant. It sees a study's pictures and nothing of the explained model.

It describes an image by how much of each colour and edge direction it has, attends to the features that are
commoner in the highlighted regions than elsewhere, and gives the answer whose examples are nearest on average.
Its constants were fixed before any result was seen.
"""

import io

import numpy as np
from PIL import Image
from scipy import ndimage

from conceptgauge.study.manifest import Highlight
from conceptgauge.utilities.arrays import Array

SIDE = 48
_COLOUR_LEVELS = 4
_DIRECTIONS = 4
_SALIENCE_SD = 0.5
_LAPSE = 0.1
_RARE = 1e-3


def look_at(jpeg: bytes) -> Array:
    """SIDE x SIDE x 3, from 0 to 1."""
    with Image.open(io.BytesIO(jpeg)) as image:
        pixels: Array = np.asarray(image.convert("RGB").resize((SIDE, SIDE), Image.Resampling.BOX)) / 255
    return pixels


def features(pixels: Array) -> Array:
    """positions x features: soft membership in 64 colours, and the strength of an edge in 4 directions."""
    levels = np.clip(1 - np.abs(pixels[..., None] * (_COLOUR_LEVELS - 1) - np.arange(_COLOUR_LEVELS)), 0, None)
    colours = np.einsum("yxr,yxg,yxb->yxrgb", *np.moveaxis(levels, 2, 0)).reshape(SIDE * SIDE, -1)
    down, across = np.gradient(pixels.mean(axis=-1))
    direction = np.round(np.arctan2(down, across) / np.pi * _DIRECTIONS) % _DIRECTIONS
    edges = np.hypot(down, across).reshape(-1, 1) * (direction.reshape(-1, 1) == np.arange(_DIRECTIONS))
    return np.concatenate([colours, edges], axis=1)


def highlighted(image: Array, explanation: Array, highlight: Highlight) -> Array:
    """Where an explanation's picture points, from 0 to 1 at each position, read from its pixels."""
    if highlight == "spotlight":
        kept, whole = (ndimage.gaussian_filter((side * image).sum(axis=-1), 0.7) for side in (explanation, image))
        heat = np.clip(kept / (whole + 1e-4), 0, 1)
    elif highlight == "warm":
        # An overlay lets part of the image's own colour through, which is estimated and taken away.
        own, shown = image - image.mean(axis=(0, 1)), explanation - explanation.mean(axis=(0, 1))
        added = shown - np.clip((own * shown).sum() / ((own**2).sum() + 1e-9), 0, 1) * own
        heat = added[..., 0] - added[..., 2]
    else:
        heat = explanation.mean(axis=-1)
    return _upper_half(heat)


def random_highlight(random: np.random.Generator) -> Array:
    """A smooth region that covers half of a picture."""
    heat = ndimage.gaussian_filter(random.normal(size=(SIDE, SIDE)), SIDE / 12, mode="wrap")
    return _upper_half(heat)


def _upper_half(heat: Array) -> Array:
    above = np.maximum(heat - np.median(heat), 0).ravel()
    return np.asarray(above / (above.max() or 1))


def salience(random: np.random.Generator, features: int) -> Array:
    """How much one simulated participant notices each feature before any explanation."""
    return random.lognormal(0, _SALIENCE_SD, features)


def attended(seen: Array, highlights: Array) -> Array:
    """examples x features: each feature's mean in the highlighted region, or in the whole image if there is none."""
    weights = highlights + 1e-9
    return np.asarray(np.einsum("np,npf->nf", weights / weights.sum(axis=1, keepdims=True), seen))


def answer_chances(
    examples: Array, regions: Array, answers: Array, questions: Array, *, classes: int, salience: Array
) -> Array:
    """questions x classes: the chance of each answer.

    `examples` and `questions` are the mean features of whole images or texts, `regions` are the examples' `attended`
    features, and `answers` is what the model said about the examples.
    """
    weights = salience * (regions.mean(axis=0) + _RARE) / (examples.mean(axis=0) + _RARE)
    distances = np.full((len(questions), classes), np.inf)
    for answer in np.unique(answers):
        centre = np.sqrt(examples[answers == answer]).mean(axis=0)
        distances[:, answer] = (((np.sqrt(questions) - centre) * weights) ** 2).sum(axis=1)
    nearest = np.isclose(distances, distances.min(axis=1, keepdims=True), rtol=1e-9, atol=1e-15)
    return np.asarray((1 - _LAPSE) * nearest / nearest.sum(axis=1, keepdims=True) + _LAPSE / classes)
