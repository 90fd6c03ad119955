"""What the simulated learner makes of a study's images or texts, and of what their explanations point at."""

from collections.abc import Sequence

import numpy as np

from conceptgauge.study import learner
from conceptgauge.study.manifest import Condition, Figure, Item, Study
from conceptgauge.study.words import word_spans, words_of
from conceptgauge.utilities.arrays import Array

_RANDOM_WORDS = 3


def _heaviness(figure: Figure) -> float:
    return 1 if figure.weight is None else abs(figure.weight)


class Looking:
    """Colours and edges. `training` are the examples, for which all `regions` are given."""

    features = "colours and edges, not shapes or layout"

    def __init__(self, study: Study, training: Sequence[Item]) -> None:
        self._study, self._training = study, training
        self._seen = np.stack([learner.features(self._pixels(item.picture)) for item in training])

    def _pixels(self, picture: str | None) -> Array:
        return learner.look_at(self._study.pictures[picture or ""])

    def describe(self, items: Sequence[Item]) -> Array:
        """items x features, of each whole picture."""
        return np.stack([learner.features(self._pixels(item.picture)).mean(axis=0) for item in items])

    def regions(self, condition: Condition) -> Array:
        """examples x features, of what a condition's explanations highlight."""
        return learner.attended(self._seen, np.stack([self._highlight(condition, item) for item in self._training]))

    def random_regions(self, random: np.random.Generator) -> Array:
        """The same for random highlights."""
        return learner.attended(self._seen, np.stack([learner.random_highlight(random) for _ in self._training]))

    def _highlight(self, condition: Condition, item: Item) -> Array:
        """All of an explanation's pictures together, each as heavy as the weight shown beside it."""
        image, total = self._pixels(item.picture), np.zeros(learner.SIDE**2)
        for figure in condition.explanations.get(item.id, ()):
            if figure.picture:
                region = learner.highlighted(image, self._pixels(figure.picture), condition.highlight)
                total += _heaviness(figure) * region / max(region.sum(), 1)
        return total


class Reading:
    """The share of each word in a text. A word that is in no example tells the learner nothing, and is left out."""

    features = "which words occur, not their meaning or order"

    def __init__(self, study: Study, training: Sequence[Item]) -> None:
        self._training = training
        vocabulary = sorted({word for item in training for word in words_of(item.text or "")})
        self._columns = {word: column for column, word in enumerate(vocabulary)}

    def _shares(self, item: Item, highlight: Array | float = 0) -> Array:
        """Of the highlighted words, or of all if none is."""
        words = words_of(item.text or "")
        weights = np.full(len(words), 1e-9) + highlight
        shares = np.zeros(len(self._columns))
        for word, weight in zip(words, weights / weights.sum(), strict=True):
            if word in self._columns:
                shares[self._columns[word]] += weight
        return shares

    def describe(self, items: Sequence[Item]) -> Array:
        """items x features, of each whole text."""
        return np.stack([self._shares(item) for item in items])

    def regions(self, condition: Condition) -> Array:
        """examples x features, of the words that a condition's explanations mark."""
        return np.stack([self._shares(item, self._highlight(condition, item)) for item in self._training])

    def random_regions(self, random: np.random.Generator) -> Array:
        """The same for random words."""
        regions = []
        for item in self._training:
            chosen = random.permutation(len(word_spans(item.text or ""))) < _RANDOM_WORDS
            regions.append(self._shares(item, chosen))
        return np.stack(regions)

    def _highlight(self, condition: Condition, item: Item) -> Array:
        starts = np.array([start for start, _ in word_spans(item.text or "")])
        total = np.zeros(len(starts))
        for figure in condition.explanations.get(item.id, ()):
            region = np.zeros(len(starts))
            for start, end in figure.marks:
                region[(start <= starts) & (starts < end)] = 1
            total += _heaviness(figure) * region / max(region.sum(), 1)
        return total


def perception_of(study: Study) -> type[Looking] | type[Reading]:
    """How the simulated learner takes in this study's items."""
    return Reading if study.manifest.shows_texts else Looking
