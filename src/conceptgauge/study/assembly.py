"""Putting a study together from chosen items and their explanations."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from conceptgauge.errors import InputError, listing
from conceptgauge.files.cells import as_texts
from conceptgauge.files.text import noting_encodings
from conceptgauge.files.writing import check_new_folder
from conceptgauge.study.curves import BASELINE, CONTROL, RANDOM
from conceptgauge.study.design import Design
from conceptgauge.study.manifest import Block, Condition, Figure, Item, Manifest, write_study
from conceptgauge.study.prolific import policy_warnings
from conceptgauge.study.responses import spelling_key
from conceptgauge.study.selection import Pool, select
from conceptgauge.study.stimuli import Album, control_map, marked
from conceptgauge.study.texts import QUIZ, QUIZ_FOR_TEXTS, Texts, worded_for_texts
from conceptgauge.study.words import control_marks


def check_condition_names(names: Iterable[str]) -> None:
    """Refuse names that the table of answers could not tell apart or read back."""
    if unfit := _unreadable([BASELINE, CONTROL, RANDOM, *names]):
        raise InputError(
            f"A condition cannot be called {unfit[0]!r}. Names must differ in more than case or spacing, and not "
            f"mean 'missing'; {BASELINE!r}, {CONTROL!r} and {RANDOM!r} are added for you."
        )


def _unreadable(names: Sequence[str]) -> list[str]:
    """The names that would come back from an exported table as missing, changed, or equal to an earlier one."""
    keys = [spelling_key(name) for name in names]
    read = as_texts([name.strip() for name in names], verbatim=False)
    return [name for place, name in enumerate(names) if read[place] != name or keys[place] in keys[:place]]


class Draft:
    """A study that is being made. It chooses the items; its maker adds the conditions, `fingerprints` and `notes`."""

    def __init__(self, pool: Pool, design: Design) -> None:
        self.pool, self.given_design = pool, design
        self.selection = select(pool, _for_texts(design) if pool.holds_texts else design)
        self.design = self.selection.design
        self.album = Album()
        classes = self.selection.classes
        self.class_names = design.class_names or tuple(pool.class_names[index] for index in classes)
        if unfit := _unreadable(self.class_names):
            raise InputError(
                f"The class name {unfit[0]!r} means 'missing' in a table, or is too like another. "
                "Set `classes` and `class_names`."
            )
        samples = [sample for block in self.selection.blocks for trials in block for sample in trials]
        self.items = {
            sample: Item(
                id=f"item{number:03}",
                source=pool.source(sample),
                picture=None if pool.holds_texts else self.album.add(pool.image(sample)),
                text=pool.text(sample) if pool.holds_texts else None,
                label=classes.index(pool.labels[sample]),
                prediction=classes.index(pool.predictions[sample]),
            )
            for number, sample in enumerate(samples, 1)
        }
        self.conditions: dict[str, Condition] = {}
        self.fingerprints: dict[str, str | None] = {}
        self.notes: list[str] = []

    def add_conditions(self, conditions: Mapping[str, Condition]) -> None:
        """The baseline and the control go before them."""
        self.conditions = {BASELINE: Condition(explanations={}), CONTROL: self._control(), **conditions}

    def _control(self) -> Condition:
        texts = self.design.texts
        figures: dict[str, tuple[Figure, ...]] = {}
        for sample in self.selection.training:
            if self.pool.holds_texts:
                figure = Figure(marks=control_marks(self.pool.text(sample)))
            else:
                image = self.pool.image(sample)
                figure = Figure(picture=self.album.add(marked(image, control_map(image))))
            figures[self.items[sample].id] = (figure,)
        help = None if self.pool.holds_texts else f"{texts.explanation_help}\n\n{texts.control_help}"
        return Condition(explanations=figures, instructions=help)


def create_study(out: Path, make_draft: Callable[[], Draft]) -> None:
    """Freeze a draft as the folder `out`, which is checked before the long work of making it."""
    check_new_folder(out)
    with noting_encodings() as encoding_notes:
        draft = make_draft()
    practice, *blocks = (
        Block(training=tuple(draft.items[s] for s in training), test=tuple(draft.items[s] for s in test))
        for training, test in draft.selection.blocks
    )
    of_design = [*_untranslated(draft.given_design), *policy_warnings(draft.design)]
    manifest = Manifest(
        design=draft.design,
        classes=draft.class_names,
        practice=practice,
        blocks=tuple(blocks),
        conditions=draft.conditions,
        fingerprints=draft.fingerprints,
        warnings=(*draft.selection.warnings, *encoding_notes, *draft.notes, *of_design),
    )
    write_study(out, manifest, draft.album.files)


def _for_texts(design: Design) -> Design:
    quiz = QUIZ_FOR_TEXTS if design.quiz == QUIZ else design.quiz
    return design.model_copy(update={"texts": worded_for_texts(design.texts), "quiz": quiz})


def _untranslated(design: Design) -> list[str]:
    if design.texts.language.lower().split("-")[0] == "en":
        return []
    left = [name for name in Texts.model_fields if name not in {"direction", *design.texts.model_fields_set}]
    if design.quiz == QUIZ:
        left.append("quiz")
    return [f"These texts are still in English: {listing(left, 50)}."] if left else []
