"""The demo from start to finish: the sound model's run folder, with the faulty models' runs inside."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from threadpoolctl import threadpool_limits

import conceptgauge as cg
from conceptgauge.demo import repair
from conceptgauge.demo.dataset import SPECIES
from conceptgauge.demo.models import FAULTY, RETRAININGS, SHORTCUT, SOUND, Laboratory, prototypes
from conceptgauge.demo.summary import overview, summary
from conceptgauge.files.writing import new_folder
from conceptgauge.report.comparison import compare
from conceptgauge.report.overview import Overview


def run_demo(out: Path, *, seed: int, say: Callable[[str], None]) -> str:
    """Write the folder, and return the summary for a terminal. `say` is told what is being done."""
    with new_folder(out) as folder, TemporaryDirectory() as study, _one_thread():
        laboratory, models, reports = Laboratory(seed), {}, {}
        for recipe in (SOUND, *FAULTY):
            say(f"Training and measuring the {recipe.name} model")
            models[recipe] = laboratory.train(recipe)
            reports[recipe.name] = laboratory.evaluate(recipe, models[recipe], rivals=recipe is SOUND)
        say("Tracing the shortcut model's mistakes, and erasing their cause")
        audit = repair.audit(laboratory, models[SHORTCUT])
        say("Training the sound model again, to see what training alone changes")
        for retraining in range(1, RETRAININGS + 1):
            reports[f"retrained_{retraining}"] = laboratory.evaluate(SOUND, laboratory.train(SOUND, retraining))
        say("Piloting a study of the sound model with simulated participants")
        pilot = _pilot(laboratory, models[SOUND], Path(study))
        say("Writing the reports")
        faulty = {recipe.name: [reports[recipe.name]] for recipe in FAULTY}
        sides = {SOUND.name: [report for name, report in reports.items() if name not in faulty], **faulty}
        opening = _titled(reports.pop(SOUND.name), SOUND.name, pilot, overview(sides, audit))
        opening.save(folder)
        for name, report in reports.items():
            _titled(report, name).save(folder / name)
        _titled(audit, SHORTCUT.name).save(folder / repair.FOLDER)
        compare(sides).save(folder / "comparison")
        sides[SOUND.name][0] = opening
    return f"{summary(sides)}\n\n{repair.story(audit)} See {repair.FOLDER}/report.html."


@contextmanager
def _one_thread() -> Iterator[None]:
    """The models are tiny. More threads gain little, and on a busy machine they spend their time waiting."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)


def _pilot(laboratory: Laboratory, model: cg.Model, folder: Path) -> cg.Report:
    design = cg.study.Design(
        consent="This is a demonstration. Your answers stay in the study's folder.",
        debrief="The model tells these two species apart by their stripes.",
        classes=(SPECIES[0], SPECIES[2]),
        test_trials=20,  # a simulated learner does not tire, and the interval is over these items
        mistake_share=0,  # the sound model errs only where a rock hides a part, which is too rare to balance
        seed=laboratory.seed,
    )
    data = laboratory.draw("study", 600)
    cg.study.create(
        model, data, concepts={"prototypes": prototypes()}, design=design, out=folder, device="cpu", progress=False
    )
    return cg.study.simulate(folder, seed=laboratory.seed)


def _titled(report: cg.Report, name: str, more: cg.Report | None = None, opening: Overview | None = None) -> cg.Report:
    return cg.Report(
        {id: each[id] for each in (report, more) if each is not None for id in each},
        replace(report.provenance, title=f"Creatures: the {name.replace('_', ' ')} model"),
        galleries=lambda: report._galleries,
        concept_files=report._concept_files,
        examples=lambda: report._examples,
        overview=opening,
    )
