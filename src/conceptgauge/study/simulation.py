"""The simulated pilot: a simple learner takes the study, to screen conditions before people are paid."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from conceptgauge.errors import InputError
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.bootstrap import Bootstrap
from conceptgauge.scores.outcome import Outcome
from conceptgauge.study import learner
from conceptgauge.study.curves import BASELINE, RANDOM, Accuracies, LearningCurves, utility_report
from conceptgauge.study.design import CODES
from conceptgauge.study.manifest import Study, open_study
from conceptgauge.study.perception import perception_of
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.options import plain
from conceptgauge.utilities.seeds import generator

_METRIC = "simulated_utility"
_MOST_PARTICIPANTS = 2000
_MEANING = (
    "How well a simulated learner, not a person, predicted the model with this explanation, "
    "as a multiple of how well it did with none."
)
_CAUTION = "These participants are simulated: a simple learner that sees {}. The result is no evidence about people."
_UNDEFINED = "The simulated learner sees only maps and marked words, and this condition has none."
_CONVENTIONS = {
    "simulated": True,
    "utility": "mean of Utility-K over the blocks",
    "resampled": "test items within each block, alike in all conditions; the examples are fixed",
    "headline": "the highest simulated utility, not corrected for being the best of several",
    "baseline_condition": BASELINE,
}


def simulate(study: str | Path, *, participants: int = 30, seed: int = 0) -> Report:
    """Simulated utility of each condition of a study folder, and of a random explanation. It has no p-values.

    Nothing is written to the study's database.

    Args:
        study: The study folder.
        participants: How many learners to simulate. The same ones take every condition.
        seed: For the simulated learners and the intervals.

    Examples:
        >>> pilot = cg.study.simulate("study", participants=50)  # doctest: +SKIP
        >>> pilot.save("pilot")  # doctest: +SKIP
    """
    if not 1 <= participants <= _MOST_PARTICIPANTS:
        raise InputError(f"participants must be from 1 to {_MOST_PARTICIPANTS}; got {participants}.")
    opened = open_study(Path(study))
    manifest = opened.manifest
    ks = [manifest.design.training_trials * number for number in range(1, len(manifest.blocks) + 1)]
    chances = _chances(opened, participants, seed)
    unseen = [
        name
        for name, condition in manifest.conditions.items()
        if name != BASELINE
        and not any(f.picture or f.marks for figures in condition.explanations.values() for f in figures)
    ]
    for name in unseen:
        chances[name] *= np.nan
    curves = resample_items(chances, ks, seed, pairing=f"{opened.sha256[:16]}-{seed}")
    utilities = curves.utilities(_METRIC, meaning=_MEANING, unit="test items")
    results = Outcome(scores=[replace(utilities, undefined=_UNDEFINED)]).results
    notes = [f"The explanations of {name!r} have no maps, so they cannot be simulated." for name in unseen]
    outcome = Outcome(
        results=[replace(result, p_value=None) for result in results],  # one would be read as evidence about people
        table=curves.table().assign(simulated=True),
        extra_tables={"curve": curves.curve().assign(simulated=True)},
        warnings=[_CAUTION.format(perception_of(opened).features), *notes, *manifest.warnings],
        conventions=_CONVENTIONS | {"simulated_participants": participants},
    )
    # Without the completion codes, since a report may be passed around while the study runs.
    private = (*CODES, "quiz", "texts", "consent", "debrief")
    design = {key: value for key, value in plain(manifest.design).items() if key not in private}
    provenance = Provenance(
        title="Simulated pilot",
        config={"study": Path(study).as_posix(), "simulated_participants": participants, "design": design},
        seed=seed,
        fingerprints={**manifest.fingerprints, "study": opened.sha256},
    )
    return utility_report(_METRIC, outcome, provenance)


def resample_items(chances: Mapping[str, Array], ks: list[int], seed: int, pairing: str = "") -> LearningCurves:
    """From each condition's chance of a right answer, blocks x test items.

    Simulated participants can be had in any number, so an interval over them would say nothing. Items are scarce.
    """
    blocks, items = chances[BASELINE].shape
    resamples = [Bootstrap(items, seed, label=f"test items of block {number}") for number in range(blocks)]
    counts = np.full(blocks, items)
    groups = {}
    for name, rows in chances.items():
        draws = np.stack([resample.means(row) for resample, row in zip(resamples, rows, strict=True)], axis=1)
        groups[name] = Accuracies(draws, counts, counts, blocks * items)
    return LearningCurves(groups, BASELINE, ks, pairing)


def _chances(study: Study, participants: int, seed: int) -> dict[str, Array]:
    manifest = study.manifest
    training = [item for block in manifest.blocks for item in block.training]
    perception = perception_of(study)(study, training)
    examples, said = perception.describe(training), np.array([item.prediction for item in training])
    questions = [perception.describe(block.test) for block in manifest.blocks]
    regions = {name: perception.regions(condition) for name, condition in manifest.conditions.items()}
    chances = {name: np.zeros((len(questions), manifest.design.test_trials)) for name in (*regions, RANDOM)}
    for person in range(participants):
        random = generator(seed, "simulated participant", person)
        salience = learner.salience(random, examples.shape[1])
        regions[RANDOM] = perception.random_regions(random)
        for number, block in enumerate(manifest.blocks):
            k = (number + 1) * manifest.design.training_trials
            key = [item.prediction for item in block.test]
            for name, region in regions.items():
                answers = learner.answer_chances(
                    examples[:k],
                    region[:k],
                    said[:k],
                    questions[number],
                    classes=len(manifest.classes),
                    salience=salience,
                )
                chances[name][number] += answers[np.arange(len(key)), key] / participants
    return chances
