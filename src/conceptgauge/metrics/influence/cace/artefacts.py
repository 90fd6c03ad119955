"""The artefact audit: what a built-in edit does to the outputs, beyond what its placebo does."""

from dataclasses import replace

import numpy as np
import pandas as pd
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Dots,
    Needs,
    Outcome,
    Pass,
    Result,
    Rows,
    Steps,
    as_floats,
    interval,
)
from conceptgauge.data.inputs import Pixels
from conceptgauge.metrics.influence.cace.effects import largest_change
from conceptgauge.metrics.influence.cace.image_edits import ImageEdit, images_of
from conceptgauge.utilities.arrays import Array

_OUTPUTS = Needs(outputs=True)
_MOST_DOTS = 12
_ROUNDING = 1e-6


def artefact_outcome(context: Context, edit: ImageEdit) -> Steps[Outcome]:
    """An effect is the output with the artefact minus that without, on the images that the edit changes."""

    def scaled_outputs(batch: Batch, images: Tensor) -> Tensor:
        inputs = Pixels(images) if isinstance(batch.inputs, Pixels) else images
        trace = context.model.trace(inputs, _OUTPUTS)
        batch.check_finite(trace, _OUTPUTS)
        return context.task.scaled(trace.outputs)

    def update(batch: Batch) -> dict[str, Rows]:
        edited = edit.apply(images_of(batch.inputs), batch.data, batch.samples)
        original = context.task.scaled(batch.outputs)
        kept = {"area": Rows(edited.area), "placebo_area": Rows(edited.placebo_area)}
        for name, images in (("effect", edited.images), ("placebo", edited.placebo)):
            change = original * 0
            if edited.area.any():
                change = scaled_outputs(batch, images) - original
            change *= change.abs() > _ROUNDING * original.abs()
            kept[name] = Rows(change if edit.adds_artefact else -change)
        return kept

    state = yield Pass(context.data, update, _OUTPUTS, inputs=True)
    is_edited = state["area"] > 0
    effect, placebo = (
        context.bootstrap.means(np.where(is_edited[:, None], as_floats(state[name]), np.nan))
        for name in ("effect", "placebo")
    )
    warnings = []
    if state["placebo_area"].sum() < state["area"].sum() / 2:
        warnings.append(
            "The moved mask mostly falls on the real one, so the placebo edits far fewer pixels, "
            "and a model that reacts to any edit would also show an excess."
        )
    outcome = _outcome(context, edit.artefact, effect, placebo, is_edited)
    conventions = {
        "counterfactuals": f"built-in edit: {type(edit).__name__.lower()}",
        "output": context.task.word_for("probability"),
        "placebo": edit.placebo_name,
        "baseline": "no more effect than the placebo",
    }
    return replace(outcome, warnings=warnings, conventions=conventions)


def _outcome(context: Context, artefact: str, effect: Array, placebo: Array, is_edited: Array) -> Outcome:
    """`effect` and `placebo` are bootstrap rows x targets."""
    bounds = (-largest_change(context), largest_change(context))
    followed = "a class's probability" if context.task.has_probabilities else "the output"
    excess = (np.abs(effect) - np.abs(placebo)).mean(1)
    result = Result.of(
        f"excess/{artefact}",
        context.bootstrap.estimate(excess, bounds=bounds, among=is_edited),
        baseline=Chance(level=0, only_above=True),
        better="neither",
        meaning=f"How much further the {artefact} moves {followed} than a placebo edit does, on average.",
        undefined=f"No image has the mask {artefact!r} on a part of it.",
        concept=artefact,
    )
    low, high = interval(effect, context.bootstrap.units_in(is_edited), bounds=bounds)
    table = {
        "concept": artefact,
        "from": "0",
        "to": "1",
        "class": context.task.names,
        "effect": effect[0],
        "low": low,
        "high": high,
        "baseline": 0.0,
        "placebo": placebo[0],
        "n": int(is_edited.sum()),
    }
    rows = np.argsort(-np.abs(effect[0]).round(9), kind="stable")[:_MOST_DOTS].tolist()
    chart = Dots(
        label="{concept}, " + ("class" if context.task.has_probabilities else "output") + " {class}",
        value="effect",
        axis=f"change in {followed}",
        baseline_name="no effect",
        other="placebo",
        other_name="placebo",
        rows=rows,
        caption=f"The largest effects: {len(rows)} of {context.task.count:,}.",
    )
    charts = [chart] if is_edited.any() else []
    return Outcome(title="Causal effect of an artefact", results=[result], table=pd.DataFrame(table), charts=charts)
