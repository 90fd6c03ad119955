"""The untrained control: the same run on a copy of the model with new weights (Adebayo et al. 2018)."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from conceptgauge.concepts.units import Units
from conceptgauge.core import ConceptSet, Context, InputError, Metric, Outcome, Steps
from conceptgauge.engine.scheduler import attempts
from conceptgauge.report.matching import is_unnamed


def check_untrained(context: Context, sets: Sequence[ConceptSet]) -> None:
    """Refuse a run in which the control would show nothing."""
    context.require.model("untrained")
    if sets and not any(map(_takes_part, sets)):
        raise InputError(
            "untrained needs a layer's units, or concepts that the run fits, and all these sets are given. Vectors "
            "that were made for the trained model mean nothing in another."
        )


def with_untrained(
    context: Context,
    measured: Sequence[tuple[Metric, Sequence[ConceptSet]]],
    outcomes: Mapping[str, dict[str, Outcome]],
) -> tuple[dict[str, dict[str, Outcome]], list[str]]:
    """The outcomes by id and set, with the untrained model's values; and a warning for each metric that has none."""
    other = context.with_model(_untrained_copy(context))
    other.metrics = context.metrics

    def measure(metric: Metric, sets: Sequence[ConceptSet]) -> Steps[dict[str, Outcome] | Exception]:
        try:
            own_sets = [concept_set.within(other) for concept_set in sets if _takes_part(concept_set)]
            if sets and not own_sets:
                return {}
            metric.check_needs(other, own_sets)
        except InputError as error:
            return error
        return (yield from metric.outcomes_of(other, own_sets))

    controls: list[Any] = other.work.finish(attempts(measure(*pair) for pair in measured), keeps_going=True)
    completed = {}
    warnings = []
    for (metric, _), control in zip(measured, controls, strict=True):
        id = metric.result_id
        if isinstance(control, Exception):
            warnings.append(f"{id} has no value for the untrained model: {control}")
            control = {}
        completed[id] = {name: _beside(outcome, control.get(name), name) for name, outcome in outcomes[id].items()}
    return completed, warnings


def _takes_part(concept_set: ConceptSet) -> bool:
    return isinstance(concept_set.concepts, Units) or concept_set.known is None


def _untrained_copy(context: Context) -> nn.Module:
    module = copy.deepcopy(context.model.module).cpu()  # so that every device gets the same weights
    with context.random.globals("untrained"), torch.no_grad():
        for part in module.modules():
            if callable(reset := getattr(part, "reset_parameters", None)):
                reset()
                continue
            for parameter in part.parameters(recurse=False):
                parameter.copy_(parameter.flatten()[torch.randperm(parameter.numel())].reshape(parameter.shape))
    return module


def _beside(outcome: Outcome, control: Outcome | None, concept_set: str) -> Outcome:
    if control is None:
        return outcome
    # An untrained model often predicts one class for everything, which any concepts keep.
    telling = [result for result in control.results if result.verdict != "cannot tell"]
    values = {result.score: result.value for result in telling if not is_unnamed(result.concept, concept_set)}
    return replace(outcome, results=[replace(result, untrained=values.get(result.score)) for result in outcome.results])
