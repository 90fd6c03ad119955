"""The sequence of pages that one participant goes through. A position in the database indexes it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from conceptgauge.study.manifest import Block, Item, Manifest
from conceptgauge.utilities.seeds import seed_for

Kind = Literal["instructions", "panel", "intro", "training", "practice", "test", "catch", "quiz", "end"]


@dataclass(frozen=True, kw_only=True)
class Step:
    """`block` counts from 1; 0 is the practice. `fields` maps each form field to its number of options."""

    kind: Kind
    block: int = 0
    item: Item | None = None
    examples: tuple[Item, ...] = ()
    fields: dict[str, int] = field(default_factory=dict)
    attempt: int = 0


def steps_for(manifest: Manifest, condition: str, participant: int) -> list[Step]:
    """Changing this order would move the people in running studies, so it is part of the stored format."""
    design = manifest.design
    steps = [Step(kind="instructions")]
    if manifest.conditions[condition].panel:
        steps.append(Step(kind="panel"))
    if manifest.practice.training:
        steps += _block(manifest, 0, manifest.practice, (), participant)
    if design.quiz:
        fields = {f"q{number}": len(question.options) for number, question in enumerate(design.quiz)}
        steps += [Step(kind="quiz", fields=fields, attempt=attempt) for attempt in range(1, design.quiz_tries + 1)]
    earlier: tuple[Item, ...] = ()
    for number, block in enumerate(manifest.blocks, 1):
        steps += _block(manifest, number, block, earlier, participant)
        earlier = steps[-1].examples
    return [*steps, Step(kind="end")]


def _block(
    manifest: Manifest, number: int, block: Block, earlier: tuple[Item, ...], participant: int
) -> Iterator[Step]:
    def shuffled(items: Iterable[Item], purpose: str) -> list[Item]:
        # Sorted by a hash: unlike a random generator's stream, it cannot change with a library's version.
        return sorted(items, key=lambda item: seed_for(manifest.design.seed, participant, purpose, item.id))

    training = shuffled(block.training, "training")
    catch = shuffled(training, "catch")[: manifest.design.catch_trials if number else 0]
    yield Step(kind="intro", block=number)
    for item in training:
        yield Step(kind="training", block=number, item=item)
    for item in shuffled([*block.test, *catch], "test"):
        yield Step(
            kind="catch" if item in catch else "test" if number else "practice",
            block=number,
            item=item,
            examples=(*training, *earlier),
            fields={"answer": len(manifest.classes)},
        )


def advance(manifest: Manifest, steps: Sequence[Step], position: int, values: Sequence[int]) -> tuple[int, str]:
    """The position and the status after these answers."""
    step, design = steps[position], manifest.design
    if step.kind == "quiz":
        if all(question.options[value] == question.answer for question, value in zip(design.quiz, values, strict=True)):
            position += design.quiz_tries - step.attempt
        elif step.attempt == design.quiz_tries:
            return len(steps) - 1, "screened_out"
    return position + 1, "complete" if steps[position + 1].kind == "end" else "active"
