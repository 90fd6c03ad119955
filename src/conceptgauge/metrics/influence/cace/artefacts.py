"""The artefact audit: what a built-in edit does to the outputs, beyond what its placebo does."""

import torch

from conceptgauge.core import Batch, Chance, Context, Dots, Outcome, Pass, Rows, Score, Steps, exact, table_of
from conceptgauge.data.inputs import Pixels
from conceptgauge.metrics.influence.cace.counterfactuals import OUTPUTS, outputs_on
from conceptgauge.metrics.influence.cace.effects import USUAL_DOTS, change_bounds, effect_columns, mean_change
from conceptgauge.metrics.influence.cace.image_edits import ImageEdit, images_of

_ROUNDING = 1e-6
_SMALL_PLACEBO = (
    "The moved mask mostly falls on the real one, so the placebo edits far fewer pixels, "
    "and a model that reacts to any edit would also show an excess."
)


def artefact_outcome(context: Context, edit: ImageEdit) -> Steps[Outcome]:
    """An effect is the output with the artefact minus that without, on the images that the edit changes."""
    task = context.task

    def update(batch: Batch) -> dict[str, Rows]:
        edited = edit.apply(images_of(batch.inputs), batch.data, batch.samples)
        original = task.scaled(batch.outputs)
        kept = {"area": Rows(edited.area), "placebo_area": Rows(edited.placebo_area)}
        for name, images in (("effect", edited.images), ("placebo", edited.placebo)):
            change = torch.zeros_like(original)
            if edited.area.any():
                inputs = Pixels(images) if isinstance(batch.inputs, Pixels) else images
                change = task.scaled(outputs_on(context, batch, inputs)) - original
            change *= change.abs() > _ROUNDING * original.abs()
            kept[name] = Rows(change if edit.adds_artefact else -change)
        return kept

    state = yield Pass(context.data, update, OUTPUTS, inputs=True)
    is_edited = state["area"] > 0
    weights = context.resamples.weights * exact(is_edited, context.device)
    effect = mean_change(exact(state.tensors["effect"]), weights)
    placebo = mean_change(exact(state.tensors["placebo"]), weights)
    followed = "a class's probability" if task.has_probabilities else "the output"
    has_placebo = state["placebo_area"].sum() >= state["area"].sum() / 2
    excess = Score(
        "excess",
        (effect.abs() - placebo.abs()).mean(1, keepdim=True),
        context.resamples.among(is_edited),
        for_each=[edit.artefact],
        chance=Chance(level=0, only_above=True, obstacle="" if has_placebo else _SMALL_PLACEBO),
        bounds=change_bounds(task),
        better="neither",
        meaning=f"How much further the {edit.artefact} moves {followed} than a placebo edit does, on average.",
        undefined=f"No image has the mask {edit.artefact!r} on a part of it.",
    )
    columns = effect_columns(context, (edit.artefact, "0", "1"), effect, is_edited)
    table = table_of(columns | {"placebo": placebo[0], "n": excess.sampling.n})
    rows = table["effect"].abs().round(9).sort_values(ascending=False, kind="stable").index[:USUAL_DOTS].tolist()
    chart = Dots(
        label="{concept}, " + ("class" if task.has_probabilities else "output") + " {class}",
        value="effect",
        axis=f"change in {followed}",
        baseline_name="no effect",
        other="placebo",
        other_name="placebo",
        rows=rows,
        caption=f"The largest effects: {len(rows)} of {task.count:,}.",
    )
    return Outcome(
        title="Causal effect of an artefact",
        scores=[excess],
        table=table,
        charts=[chart] if is_edited.any() else [],
        warnings=[] if has_placebo else [_SMALL_PLACEBO],
        conventions={
            "counterfactuals": f"built-in edit: {type(edit).__name__.lower()}",
            "output": task.word_for("probability"),
            "placebo": edit.placebo_name,
            "baseline": "no more effect than the placebo",
        },
    )
