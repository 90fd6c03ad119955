"""Choosing a study's items: balanced over the model's answers and its mistakes, and distinct in content."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import cycle, islice

import numpy as np
from PIL import Image

from conceptgauge.errors import InputError, count_of, listing, suggestion
from conceptgauge.study.design import Design
from conceptgauge.study.words import words_of
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.seeds import generator

Cell = tuple[int, bool]
"""The model's answer, as an index into the study's classes, and whether it is a mistake."""
Plan = list[tuple[list[Cell], list[Cell]]]
"""The cells of each block's examples and questions, with the practice first."""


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

    design: Design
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
    design = _with_room_for(len(classes), design, warnings)
    supply = _Supply(pool, classes)
    plan, random = supply.plan(design), generator(design.seed, "study items")
    chosen, lacking = supply.draw(plan, random)
    if lacking:
        raise InputError(_shortage(supply, design, chosen, lacking))

    def fill(cells: list[Cell]) -> list[int]:
        # Shuffled, or an item's place would give its answer away.
        return [int(sample) for sample in random.permutation([chosen[cell].pop() for cell in cells])]

    if design.mistake_share != 0.5:
        warnings.append(
            f"The model is wrong on {design.mistake_share:.0%} of the items, not on half, so knowing the classes "
            "helps to predict it, and utility is not comparable with the paper's."
        )
    return Selection(design, classes, [(fill(training), fill(test)) for training, test in plan], warnings)


def _with_room_for(classes: int, design: Design, warnings: list[str]) -> Design:
    """Rounds are alike only if each shows every answer and asks for it. Counts that were left unset grow to that."""
    for key in ("training_trials", "test_trials"):
        if getattr(design, key) >= classes:
            continue
        if key not in design.model_fields_set:
            design = design.model_copy(update={key: classes})
            warnings.append(f"`{key}` is {classes}, so that each round has every answer.")
        elif design.blocks == 1:
            warnings.append(f"`{key}` is under {classes}, so some answers are offered and never asked for.")
        else:
            raise InputError(
                f"Each round must show all {classes} answers and ask for them. Set `training_trials` and "
                f"`test_trials` to at least {classes}, or name fewer `classes`."
            )
    return design


class _Supply:
    """The samples that can fill each cell."""

    def __init__(self, pool: Pool, classes: list[int]) -> None:
        self.pool, self.classes, self._identity = pool, classes, cache(pool.identity)
        is_known, is_wrong = np.isin(pool.labels, classes), pool.labels != pool.predictions
        self._samples = {
            (answer, mistake): np.flatnonzero(is_known & (pool.predictions == index) & (is_wrong == mistake))
            for answer, index in enumerate(classes)
            for mistake in (False, True)
        }

    def plan(self, design: Design) -> Plan:
        """No block asks for an answer that its own examples lack."""
        answers = range(len(self.classes))
        # The practice has no mistakes: they are scarce, and it should teach nothing about them.
        practice = [(answer, False) for answer in islice(cycle(answers), design.practice_trials)]
        training = self._rounds(answers, design.training_trials, design)
        test = self._rounds(answers[: design.training_trials], design.test_trials, design)
        return [(practice, practice), *zip(training, test, strict=True)]

    def _rounds(self, answers: range, trials: int, design: Design) -> Iterator[list[Cell]]:
        """Each trial takes the answer that its round has least, and of those the one whose turn it is."""
        used: Counter[Cell] = Counter()
        for number in range(1, design.blocks + 1):
            mistakes = math.ceil(number * trials * design.mistake_share - 0.5) - sum(used[a, True] for a in answers)
            in_round: Counter[int] = Counter()
            cells = []
            for trial in range(trials):
                mistake = trial < mistakes
                # An odd mistake goes to the answer that the model most often gives wrongly.
                *_, answer = min(
                    (in_round[a], used[a, mistake], -mistake * len(self._samples[a, True]), a) for a in answers
                )
                in_round[answer] += 1
                used[answer, mistake] += 1
                cells.append((answer, mistake))
            yield cells

    def draw(self, plan: Plan, random: np.random.Generator) -> tuple[dict[Cell, list[int]], Counter[Cell]]:
        """Distinct samples for the plan's cells, and how many each still lacks."""
        lacking = Counter(cell for block in plan for trials in block for cell in trials)
        chosen: dict[Cell, list[int]] = {cell: [] for cell in sorted(lacking)}
        seen: set[Hashable] = set()
        for cell, samples in chosen.items():
            for sample in random.permutation(self._samples[cell]).tolist():
                if not lacking[cell]:
                    break
                if self.pool.holds_texts and not words_of(self.pool.text(sample)):  # there would be nothing to read
                    continue
                if seen.isdisjoint(identity := self._identity(sample)):
                    seen |= identity
                    samples.append(sample)
                    lacking[cell] -= 1
        return chosen, +lacking


def _shortage(supply: _Supply, design: Design, chosen: dict[Cell, list[int]], lacking: Counter[Cell]) -> str:
    """The worst gap, and the changes that would close all of them."""
    pool = supply.pool
    answer, mistake = worst = min(lacking, key=lambda cell: len(chosen[cell]) / lacking[cell])
    found, needed = len(chosen[worst]), len(chosen[worst]) + lacking[worst]
    remedies = [f"Give {pool.noun}s on which it does"]
    if found:
        size = len(pool.labels)
        remedies = [f"Give about {math.ceil(size * needed / found):,} such {pool.noun}s in place of these {size:,}"]
    for percent in reversed(range(math.ceil(100 * design.mistake_share))):
        plan = supply.plan(design.model_copy(update={"mistake_share": percent / 100}))
        if not supply.draw(plan, generator(design.seed, "study items"))[1]:
            remedies.append(f"set `mistake_share = {percent / 100:g}`")
            break
    return (
        f"The model {'makes too few mistakes' if mistake else 'has too few right answers'} to balance the study: it "
        f"{'wrongly' if mistake else 'rightly'} says {pool.class_names[supply.classes[answer]]!r} on "
        f"{count_of(found, f'distinct {pool.noun}')} of the study's classes, and the design needs {needed}. "
        f"{', or '.join(remedies)}. Other `classes` or fewer `blocks` may also do."
    )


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
