"""A study from a model, data and concept sets."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from conceptgauge.core import Batch, Concepts, Context, Data, InputError, Needs, Pass, Rows, Steps, together
from conceptgauge.engine.fingerprints import data_fingerprint
from conceptgauge.engine.run_setup import Settings, as_model
from conceptgauge.job.job import Job
from conceptgauge.models.model import Model
from conceptgauge.report.pictures import as_picture
from conceptgauge.study.assembly import Draft, check_condition_names, create_study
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

    Args:
        model: A classifier, in any form that `evaluate` takes.
        data: Labelled images or texts, enough of which the model gets wrong.
        concepts: Concept sets by name.
        design: The study's classes, blocks and texts.
        out: A new folder.
        fit_data: Separate samples, for concepts that are fitted.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. `auto` takes an accelerator if there is one.
        batch_size: Samples in each pass of the model.
        progress: Show progress bars in a terminal or notebook.

    Examples:
        >>> concepts = {"units": cg.Units("layer4")}
        >>> design = cg.study.Design(consent="I agree to take part.", debrief="Thank you.")
        >>> cg.study.create(model, data, concepts=concepts, design=design, out="study")  # doctest: +SKIP
    """
    settings = Settings(seed=design.seed, device=str(device), batch_size=batch_size, progress=progress)
    job = Job(as_model(model), data, fit_data, concepts, (), settings)
    create_study(Path(out), lambda: draft_from_job(job, design))


def draft_from_job(job: Job, design: Design) -> Draft:
    """A study of a job's model and data, with a condition for each of its concept sets."""
    given = job.concepts if isinstance(job.concepts, Mapping) else {}
    if not given or not all(isinstance(name, str) and isinstance(kind, Concepts) for name, kind in given.items()):
        raise InputError(
            "A study needs concept sets by name, as in concepts={'units': cg.Units('layer4')}, "
            "or a [concepts.NAME] table in a config."
        )
    check_condition_names(given)
    with job.open() as (setup, context, sets):
        data = context.data
        context.require.model("A study")
        if not context.task.has_one_class:
            raise InputError(f"A study asks people for the model's one class, and the task is {context.task.name!r}.")
        context.require.labels("A study")
        _content(data, 0)
        draft = Draft(context.work.finish(_pool(context)), design)  # before the concepts are fitted, which takes longer
        explainer = Explainer(context, draft)
        explained = context.work.finish(together(map(explainer.condition, sets.values())))
        draft.notes = [*data.notes, *setup.source.notes, *explainer.warnings]
        draft.fingerprints = {"model": setup.source.fingerprint, "data": data_fingerprint(data, context.digests(data))}
        draft.add_conditions(dict(zip(sets, explained, strict=True)))
    return draft


def _content(data: Data, sample: int) -> Image.Image | str:
    item = data.item(sample)
    if isinstance(item, str):
        return item
    if (picture := as_picture(item)) is None:
        raise InputError(f"A study shows images or texts, and {data.id(sample)} is neither.")
    return picture


def _pool(context: Context) -> Steps[Pool]:
    data = context.data

    def update(batch: Batch) -> dict[str, Rows]:
        return {"predictions": Rows(context.task.predict(batch.outputs))}

    state = yield Pass(data, update, Needs(outputs=True))
    return Pool(
        labels=context.labels,
        predictions=np.asarray(state["predictions"]),
        class_names=list(context.task.names),
        content=lambda sample: _content(data, sample),
        source=data.id,
        groups=data.groups,
    )
