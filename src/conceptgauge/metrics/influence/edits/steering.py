"""How far the output moves when a concept is added to a layer."""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Chance,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Rows,
    Steps,
    exact,
)
from conceptgauge.metrics.influence.edits.metric import OneAtATime
from conceptgauge.metrics.influence.edits.predictions import Edits, Prediction


class Steering(OneAtATime):
    """How far the target's log-odds move when a step of a concept is added at every counted position.

    A step is the concept's vector at the length of one deviation of the layer. The effect is half the difference
    between a step up and a step down, averaged over the samples. Chance is 20 meaningless vectors.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.CAVs("early")).evaluate(cg.Steering(only="green"))
        >>> report["steering"]["effect/green"].value > 0
        True
    """

    name: ClassVar[str] = "steering"
    depends_on: ClassVar = {"concept_sign": "The effect says whether more of a concept raises the output."}

    strength: Annotated[float, Field(gt=0, le=1000)] = 1.0
    """How many steps are added, and taken away."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        super().check_run(context, sets)
        if self._endings(context)[0] is None:
            raise InputError(f"{self.name} needs a `target` to steer towards, unless the model has two classes.")

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        readout = self._readout(context, encoder)
        subjects = yield from self._subjects(readout.positions, encoder, as_directions=True)
        steps = self.strength * torch.cat([subjects.steps, subjects.meaningless])
        edits = Edits(torch.cat([steps, -steps]), lambda rows: rows.new_ones(len(rows), 2 * len(steps)))
        is_other = torch.ones(context.task.count, dtype=torch.bool)
        is_other[[ending[0] for ending in (readout.target, readout.versus) if ending]] = False
        others = is_other.nonzero()[:, 0].to(context.device)

        def among_others(prediction: Prediction) -> Tensor:
            return context.task.followed(prediction.logits[..., others], "log_probability").clamp(min=-1e30)

        def update(batch: Batch) -> dict[str, Contribution]:
            views = readout.views(batch)
            unedited = readout.unedited(views)
            before = among_others(unedited)

            def measure(edited: Prediction) -> Tensor:
                divergences = (before.exp() * (before - among_others(edited))).sum(2)
                return torch.stack([edited.log_odds, divergences], dim=2)

            added, taken = exact(readout.measured(views, unedited, edits, measure)).chunk(2, dim=1)
            return {"effects": Rows((added - taken)[..., 0] / 2), "divergences": Rows(added[..., 1])}

        state = (yield readout.visit(update)).tensors
        self._check_finite(context, state["effects"])
        count, tested = len(subjects.names), len(steps) - len(subjects.meaningless)
        effects, side_effects = state["effects"], state["divergences"].mean(0).clamp(min=0)
        if len(others) < 2:
            side_effects = side_effects * torch.nan
        effect = subjects.score(
            context,
            "effect",
            effects[:, :tested],
            chance=Chance.from_draws(effects[:, tested:].mean(0), level=0),
            meaning="How far the target's log-odds move when the concept is added to the layer.",
        )
        columns = {
            "concept": subjects.names,
            "effect": effect,
            "wrong_way": subjects.defined(exact(effects * effects.mean(0) < 0).mean(0)[:count]),
            "side_effect": subjects.defined(side_effects[:count]),
            "chance_side_effect": side_effects[tested:].mean(),
        }
        return Outcome(
            scores=[effect],
            columns=columns,
            charts=[Dots(label="concept", value="effect", axis="change in log-odds")],
            warnings=subjects.warnings,
            conventions=self._conventions(readout) | {"strength": self.strength},
        )
