"""The draws of a part metric: first the resamples of the images, and then shuffles of the peaks, which give chance."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Chance, Context, Encoder, Score, exact, ratio, shuffles
from conceptgauge.metrics.localisation.peaks import concept_classes
from conceptgauge.utilities.arrays import as_array, defined_mean
from conceptgauge.utilities.tensors import blocks

SHUFFLES = 20


@dataclass(frozen=True, eq=False)
class Block:
    """Some `draws` of some `concepts` of one class. Either `donors` or `weights` has a row for each draw."""

    draws: slice
    concepts: Tensor
    samples: Tensor
    donors: Tensor  # orders x images: the sample whose peak each image gets
    weights: Tensor  # resamples x images

    def take(self, peaks: Tensor) -> Tensor:
        """orders x concepts x images, from the peaks of all samples x all concepts."""
        return peaks[self.donors[:, None], self.concepts[:, None]]


def class_blocks(context: Context, encoder: Encoder) -> Iterator[Block]:
    """All draws of all concepts that have samples. Peaks are shuffled among the images of their class, by groups."""
    device = context.device
    per_image = max(len(context.data.landmark_names) // 2, 1)  # blocks of twice the usual size are faster here
    for own in concept_classes(context, encoder):
        images = len(own.samples)
        if not images:
            continue
        weights = context.resamples.weights[:, own.samples]
        resamples = len(weights)
        generators = context.random.each(SHUFFLES, "shuffle points", own.name)
        groups = context.bootstrap.groups[as_array(own.samples)]
        shuffled = own.samples[shuffles(generators, images, device, groups=groups)]
        portions = [(slice(resamples), own.samples[None], weights)]
        for some in blocks(SHUFFLES, images * per_image, device):
            portions.append((slice(resamples + some.start, resamples + some.stop), shuffled[some], weights[:1]))
        for draws, donors, rows in portions:
            for some in blocks(len(own.concepts), max(donors.numel(), len(rows)) * per_image, device):
                yield Block(draws, own.concepts[some], own.samples, donors, rows)


@dataclass(frozen=True, eq=False)
class Choice:
    """draws x concepts: the best `landmark` or -1, its `mean` value, and in how many `images` it has a value."""

    landmark: Tensor
    mean: Tensor
    images: Tensor

    @classmethod
    def unknown(cls, context: Context, encoder: Encoder) -> Self:
        """To be filled in, block by block."""
        landmark = torch.full((len(context.resamples.weights) + SHUFFLES, encoder.count), -1, device=context.device)
        return cls(landmark, exact(landmark).fill_(torch.nan), torch.zeros_like(landmark))

    def __setitem__(self, place: tuple[slice, slice | Tensor], part: Self) -> None:
        self.landmark[place], self.mean[place], self.images[place] = part.landmark, part.mean, part.images

    def named(self, names: list[str]) -> list[str | None]:
        """Each concept's landmark as observed, for a table."""
        return [names[index] if index >= 0 else None for index in self.landmark[0].tolist()]


def best_landmark(values: Tensor, weights: Tensor, min_images: int, *, highest: bool = False) -> Choice:
    """The landmark with the lowest or `highest` mean value, the first on a tie, among those with `min_images` values.

    `values` is orders x concepts x landmarks x images. `weights` is resamples x images, once or for each concept.
    """
    is_known = values.clamp(1, 1).nan_to_num_()  # stays in floats, which is faster than a mask
    counts = is_known @ weights.mT
    images = counts[..., :1].expand_as(counts)  # as observed
    means = ratio(values.nan_to_num(0, torch.inf) @ weights.mT, counts * (images >= min_images))
    costs = -means if highest else means
    lowest, landmark = costs.nan_to_num(torch.inf, torch.inf).min(2, keepdim=True)
    is_found = lowest.isfinite()
    mean = means.gather(2, landmark).where(is_found, torch.nan)
    chosen = landmark.where(is_found, -1), mean, images.gather(2, landmark).long() * is_found
    return Choice(*(part.squeeze(2).mT.flatten(0, 1) for part in chosen))


def judged_by_spread(score: Score) -> Score:
    """With a test that leaves out what its interval allows for a best landmark's optimism: the shuffles share that."""
    observed, resampled = score.draws[0], score.draws[1:]
    centred = np.append(observed, resampled - defined_mean(resampled) + observed)
    verdicts = replace(score, draws=centred).verdicts
    if np.isnan(verdicts.p_values[0]):
        return score
    return replace(score, chance=score.baseline.tested_by(verdicts.gaps[0], verdicts.p_values[0]))


def split_off_chance(draws: Tensor) -> tuple[Tensor, Chance]:
    """The resamples' draws, and the chance that the shuffles' draws give."""
    return draws[:-SHUFFLES], Chance.from_draws(draws[-SHUFFLES:])
