"""A study from a model, data and concept sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from conceptgauge.concepts.base import Concepts
from conceptgauge.data.dataset import Data
from conceptgauge.engine.opening import Settings
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError
from conceptgauge.evaluation import Job
from conceptgauge.files.writing import check_new_folder
from conceptgauge.models.model import Model
from conceptgauge.models.trace import Needs
from conceptgauge.report.pictures import as_picture
from conceptgauge.study.assembly import Draft, check_condition_names
from conceptgauge.study.design import Design
from conceptgauge.study.explaining import Explainer
from conceptgauge.study.selection import Pool


def create(
    model: Model | nn.Module | str,
    data: Any,
    *,
    concepts: Mapping[str, Concepts],
    design: Design,
    out: str | Path,
    fit_data: Any = None,
    device: str = "auto",
    batch_size: int | None = None,
    progress: bool = True,
) -> None:
    """Write a study folder to `out`, with a condition for each concept set, a baseline and a control.

    `data` holds labelled images, enough of which the model gets wrong. The other arguments are as in `evaluate`.
    """
    settings = Settings(seed=design.seed, device=str(device), batch_size=batch_size, progress=progress)
    build(
        Job(model if isinstance(model, Model) else Model(model), data, fit_data, concepts, (), settings),
        design,
        Path(out),
    )


def build(job: Job, design: Design, out: Path) -> None:
    check_new_folder(out)
    given = job.concepts if isinstance(job.concepts, Mapping) else {}
    if not given or not all(isinstance(name, str) and isinstance(kind, Concepts) for name, kind in given.items()):
        raise InputError(
            "A study needs concept sets by name, as in concepts={'units': cg.Units('layer4')}, "
            "or a [concepts.NAME] table in a config."
        )
    check_condition_names(given)
    with job.open() as (run, sets):
        run.require_labels("A study", run.data)
        _picture(run.data, 0)
        draft = Draft(run.execute(_pool(run)), design)  # before the concepts are fitted, which takes longer
        explainer = Explainer(run, draft)
        explained = run.execute(run.together(explainer.condition(concept_set) for concept_set in sets.values()))
        notes = [*run.data.notes, *run.network.feeder.notes, *explainer.warnings]
        fingerprints = {"model": run.network.fingerprint, "data": run.fingerprint(run.data)}
        draft.write(out, dict(zip(sets, explained, strict=True)), fingerprints=fingerprints, warnings=notes)


def _picture(data: Data, sample: int) -> Image.Image:
    if (picture := as_picture(data.item(sample))) is None:
        raise InputError(f"A study shows images, and {data.id(sample)} is not one.")
    return picture


def _pool(run: Run) -> Steps[Pool]:
    data = run.data
    state = yield Pass(
        data, lambda batch: {"said": Rows(batch.outputs.argmax(1)), "labels": Rows(batch.labels)}, Needs(outputs=True)
    )
    run.check_labels(state["labels"])
    return Pool(
        labels=state["labels"],
        predictions=np.asarray(state["said"]),
        class_names=[run.class_name(index) for index in range(run.network.classes)],
        image=lambda sample: _picture(data, sample),
        source=data.id,
        groups=data.groups,
    )
