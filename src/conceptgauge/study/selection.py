"""Choosing a study's items: balanced over the model's answers and its mistakes, and distinct in content."""

import hashlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

import numpy as np
from PIL import Image

from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.study.design import Design
from conceptgauge.study.words import words_of
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator

Cell = tuple[int, bool]
"""The model's answer, as an index into the study's classes, and whether it is a mistake."""


@dataclass(frozen=True, kw_only=True)
class Pool:
    """The images or texts to choose from. `labels` (negative if unknown) and `predictions` index `class_names`."""

    labels: Array
    predictions: Array
    class_names: Sequence[str]
    content: Callable[[int], Image.Image | str]
    source: Callable[[int], str]
    groups: Array | None = None

    @cached_property
    def holds_texts(self) -> bool:
        """Whether the samples are texts, and not images."""
        return isinstance(self.content(0), str)

    @property
    def noun(self) -> str:
        """What a message calls one sample."""
        return "text" if self.holds_texts else "image"

    def image(self, sample: int) -> Image.Image:
        """A sample that must be an image."""
        if isinstance(content := self.content(sample), str):
            raise InputError(f"A study shows images or texts, not both, and {self.source(sample)} is a text.")
        return content

    def text(self, sample: int) -> str:
        """A sample that must be a text."""
        if not isinstance(content := self.content(sample), str):
            raise InputError(f"A study shows images or texts, not both, and {self.source(sample)} is an image.")
        return content

    def identity(self, sample: int) -> set[Hashable]:
        """Two samples that share any of these count as one: equal pixels or words, or being counterfactuals."""
        content: Hashable
        if self.holds_texts:
            content = tuple(words_of(self.text(sample)))
        else:
            image = self.image(sample)
            content = (image.size, hashlib.sha256(image.tobytes()).digest())
        return {content} if self.groups is None else {content, self.groups[sample]}


@dataclass(frozen=True)
class Selection:
    """`blocks` holds (training samples, test samples), and starts with the practice block."""

    classes: list[int]
    blocks: list[tuple[list[int], list[int]]]
    warnings: list[str]

    @property
    def training(self) -> list[int]:
        """The samples that are shown with the model's answer."""
        return [sample for training, _ in self.blocks for sample in training]

    @property
    def test(self) -> list[int]:
        """The samples that are asked about."""
        return [sample for _, test in self.blocks for sample in test]


def select(pool: Pool, design: Design) -> Selection:
    """Choose each block's samples as the design asks."""
    classes, warnings = _classes(pool, design)
    plan = _plan(design, len(classes))
    needed = Counter(cell for block in plan for trials in block for cell in trials)
    random = generator(design.seed, "study items")
    seen: set[Hashable] = set()
    chosen: dict[Cell, list[int]] = {cell: [] for cell in sorted(needed)}
    for (answer, mistake), samples in chosen.items():
        fits = (pool.predictions == classes[answer]) & np.isin(pool.labels, classes)
        for sample in random.permutation(np.flatnonzero(fits & ((pool.labels != pool.predictions) == mistake))):
            if len(samples) == needed[answer, mistake]:
                break
            if pool.holds_texts and not words_of(pool.text(int(sample))):  # there would be nothing to read
                continue
            if seen.isdisjoint(identity := pool.identity(int(sample))):
                seen |= identity
                samples.append(int(sample))
    _check_enough(chosen, needed, [pool.class_names[index] for index in classes], pool.noun)

    def fill(cells: list[Cell]) -> list[int]:
        # Shuffled, or an item's place would give its answer away.
        return [int(sample) for sample in random.permutation([chosen[cell].pop() for cell in cells])]

    if design.mistake_share != 0.5:
        warnings.append(
            f"The model is wrong on {design.mistake_share:.0%} of the items, not on half, so knowing the classes "
            "helps to predict it, and utility is not comparable with the paper's."
        )
    return Selection(classes, [(fill(training), fill(test)) for training, test in plan], warnings)


def _cells(classes: int, mistake_share: float) -> Iterator[Cell]:
    """An endless sequence of which every stretch is nearly balanced."""
    right = wrong = 0
    while True:
        if wrong + 0.5 < (right + wrong + 1) * mistake_share:
            wrong += 1
            yield wrong % classes, True
        else:
            yield right % classes, False
            right += 1


def _plan(design: Design, classes: int) -> list[tuple[list[Cell], list[Cell]]]:
    # The practice has no mistakes: they are scarce, and it should teach nothing about them.
    practice = _cells(classes, 0)
    training, test = _cells(classes, design.mistake_share), _cells(classes, design.mistake_share)
    return [
        (list(islice(practice, design.practice_trials)), list(islice(practice, design.practice_trials))),
        *(
            (list(islice(training, design.training_trials)), list(islice(test, design.test_trials)))
            for _ in range(design.blocks)
        ),
    ]


def _check_enough(chosen: dict[Cell, list[int]], needed: Counter[Cell], names: Sequence[str], noun: str) -> None:
    short = [cell for cell, samples in chosen.items() if len(samples) < needed[cell]]
    if not short:
        return
    counts = "; ".join(
        f"it {'wrongly' if cell[1] else 'rightly'} says {names[cell[0]]!r} on "
        f"{count_of(len(chosen[cell]), f'distinct {noun}')}, and the design needs {needed[cell]}"
        for cell in short
    )
    if any(mistake for _, mistake in short):
        raise InputError(
            f"The model makes too few mistakes among {listing(names)} to balance the study: {counts}. "
            f"Give more or harder {noun}s, name other `classes`, use fewer trials, or lower `mistake_share`."
        )
    raise InputError(f"There are too few {noun}s of {listing(names)}: {counts}. Give more, or use fewer trials.")


def _classes(pool: Pool, design: Design) -> tuple[list[int], list[str]]:
    names = list(pool.class_names)
    if design.classes is not None:
        classes = [_class_index(wanted, names) for wanted in design.classes]
        if len(set(classes)) < len(classes):
            raise InputError(f"`classes` names a class twice: {listing(design.classes)}.")
        return classes, []
    if len(names) == 2:
        return [0, 1], []
    wrong = (pool.labels >= 0) & (pool.labels != pool.predictions)
    confusions = Counter(zip(pool.labels[wrong].tolist(), pool.predictions[wrong].tolist(), strict=True))
    if not confusions:
        raise InputError(f"The model makes no mistakes on these {pool.noun}s. Give harder ones, or name two `classes`.")
    pair = sorted(max(sorted(confusions), key=lambda p: sorted((confusions[p], confusions[p[::-1]]))))
    return pair, [
        f"The study asks about {names[pair[0]]!r} and {names[pair[1]]!r}, which the model confuses most. "
        "Set `classes` to choose others."
    ]


def _class_index(wanted: int | str, names: list[str]) -> int:
    if isinstance(wanted, str):
        if wanted not in names:
            raise InputError(f"`classes`: there is no class {wanted!r}. {suggestion(wanted, names)}")
        return names.index(wanted)
    if not 0 <= wanted < len(names):
        raise InputError(f"`classes`: there is no class {wanted}; the indices run from 0 to {len(names) - 1}.")
    return wanted
