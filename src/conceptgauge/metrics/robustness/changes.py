"""Each kind of perturbation as a function from a batch and its explanations to the changed explanations."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeAlias

import numpy as np
import torch
from torch import Tensor, nn

from conceptgauge.arrays import Array
from conceptgauge.concepts.base import ConceptSet
from conceptgauge.concepts.coders import Principal
from conceptgauge.data.inputs import as_item, collate, own_copy, take
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.state import Rows
from conceptgauge.errors import InputError
from conceptgauge.functional.similarities import match_concepts
from conceptgauge.metrics.robustness import input_changes, model_changes
from conceptgauge.metrics.robustness.explanations import Explainer, Explanation
from conceptgauge.metrics.robustness.perturbation import Perturbation
from conceptgauge.models.borrowing import seeded_globals
from conceptgauge.models.loading import load_weights
from conceptgauge.stats import seed_for

Change: TypeAlias = Callable[[Batch, list[Explanation]], list[Explanation]]


def simple_change(perturbation: Perturbation, explainer: Explainer, strength: float | None, draw: int) -> Change:
    """Every kind but `refit` and `checkpoints`."""
    run, kind = explainer.run, perturbation.kind

    def changed(batch: Batch, clean: list[Explanation]) -> list[Explanation]:
        classes, network = clean[0].predicted, run.network
        if strength == 0:
            return clean
        if kind == "weight_noise":
            with model_changes.noisy_weights(network.module, strength or 0, run.torch_random("weight noise", draw)):
                return explainer.of_inputs(batch.inputs, classes)
        if kind == "precision":
            with model_changes.lower_precision(network, perturbation.dtype):
                return explainer.of_inputs(batch.inputs, classes)
        if kind == "dropout":
            with model_changes.dropout_on(network.module, strength):
                return _one_at_a_time(explainer, batch, clean, draw)
        if perturbation.function:
            items = []
            for sample in batch.samples.tolist():
                with seeded_globals(seed_for(run.seed, "edit", draw, sample), torch.device("cpu")):
                    arguments = () if strength is None else (strength,)
                    items.append(as_item(perturbation.function(own_copy(batch.data.item(sample)), *arguments)))
            return explainer.of_inputs(collate(items), classes, cached=True)
        values, rebuild = input_changes.changeable(batch.inputs, kind)
        generators = [run.torch_random("input noise", draw, sample) for sample in batch.samples.tolist()]
        if kind == "worst_case":
            start = input_changes.noise(values, generators, uniform=True)
            alone = [replace(explainer, encoders=[encoder]) for encoder in explainer.encoders] or [explainer]

            def explain(one: Explainer, offset: Tensor) -> Explanation:
                return one.of_inputs(rebuild(values + offset), classes, graph=True)[0]

            return [
                _worst_case(partial(explain, one), own, start, strength or 0, perturbation.steps)
                for one, own in zip(alone, clean, strict=True)
            ]
        return explainer.of_inputs(
            rebuild(input_changes.change(values, kind, strength or 0, generators)), classes, cached=True
        )

    return changed


def _one_at_a_time(explainer: Explainer, batch: Batch, clean: list[Explanation], draw: int) -> list[Explanation]:
    """Dropout draws from the global generator, so only single samples get masks that do not depend on their batch."""
    run, classes, singles = explainer.run, clean[0].predicted, []
    for row, sample in enumerate(batch.samples.tolist()):
        with seeded_globals(seed_for(run.seed, "dropout", draw, sample), run.network.device):
            singles.append(
                explainer.of_inputs(take(batch.inputs, row), None if classes is None else classes[row : row + 1])
            )
    joined = []
    for own, parts in zip(clean, zip(*singles, strict=True), strict=True):
        width = own.values.shape[-1]
        values = torch.cat([nn.functional.pad(part.values, (0, width - part.values.shape[-1])) for part in parts])
        predicted = [part.predicted for part in parts if part.predicted is not None]
        joined.append(replace(own, values=values, predicted=torch.cat(predicted) if predicted else None))
    return joined


def _worst_case(
    explain: Callable[[Tensor], Explanation], clean: Explanation, start: Tensor, radius: float, steps: int
) -> Explanation:
    """Projected gradient descent on the cosine, within `radius` on every value. Keeps each sample's worst visit."""
    offset, target = start * radius, nn.functional.normalize(clean.values.flatten(1), eps=1e-30)
    values, predicted = clean.values.clone(), None if clean.predicted is None else clean.predicted.clone()
    lowest = torch.full_like(target[:, 0], torch.inf)
    for _ in range(steps + 1):
        with torch.enable_grad():
            found = explain(offset.requires_grad_())
            cosines = (nn.functional.normalize(found.values.flatten(1), eps=1e-30) * target).sum(1)
            if not cosines.requires_grad:
                raise InputError("The worst-case search needs an explanation that is differentiable in the input.")
            (slope,) = torch.autograd.grad(cosines.sum(), offset, materialize_grads=True)
        worse = cosines < lowest
        lowest[worse], values[worse] = cosines[worse], found.values[worse]
        if predicted is not None and found.predicted is not None:
            predicted[worse] = found.predicted[worse]
        offset = (offset - 2.5 * radius / steps * slope.sign()).clamp(-radius, radius)
    return replace(clean, values=values, predicted=predicted)


def retrained_runs(run: Run, perturbation: Perturbation) -> list[Run]:
    def load(checkpoint: nn.Module | Path | str) -> Run:
        if not isinstance(checkpoint, nn.Module):
            load_weights(module := copy.deepcopy(run.network.module), Path(checkpoint))
            return run.on(module)
        return run.on(checkpoint)

    return [run.remembered(("checkpoint", id(each)), partial(load, each)) for each in perturbation.checkpoints]


def rival_explainers(
    perturbation: Perturbation, explainer: Explainer, sets: Sequence[ConceptSet]
) -> Steps[list[Explainer]]:
    """The same explanation from concepts that are fitted again, or from retrained models."""
    run = explainer.run
    if perturbation.kind == "refit":
        refits = [run.refit(draw + 1) for draw in range(perturbation._draws)]
        encoders = yield from run.together(run.together(each.fitted(other) for each in sets) for other in refits)
        return [replace(explainer, encoders=own) for own in encoders]
    return [
        Explainer(
            explainer.kind,
            other,
            other.execute(other.together(ConceptSet(s.name, s.concepts, other).fitted(other) for s in sets)),
        )
        for other in retrained_runs(run, perturbation)
    ]


def rival_changes(explainer: Explainer, rivals: list[Explainer], unordered: list[bool]) -> Steps[list[Change]]:
    """Concepts without a fixed order are first matched, by the correlation of their scores on the data."""
    run = explainer.run

    def explain(rival: Explainer, batch: Batch, classes: Tensor | None) -> list[Explanation]:
        return rival.of_trace(batch.trace) if rival.run is run else rival.of_inputs(batch.inputs, classes, cached=True)

    def scores(batch: Batch) -> dict[str, Rows]:
        everyone = [replace(each, kind="scores") for each in (explainer, *rivals)]
        return {
            f"{n} {s}": Rows(found.values)
            for n, each in enumerate(everyone)
            for s, found in enumerate(explain(each, batch, None))
        }

    matches: dict[tuple[int, int], tuple[Array, Array]] = {}
    if any(unordered):
        state = yield Pass(run.data, scores, explainer.needs(), inputs=rivals[0].run is not run, keep=True)
        for s in np.flatnonzero(unordered).tolist():
            signless = isinstance(explainer.encoders[s].coder, Principal)
            for n in range(len(rivals)):
                if state[f"0 {s}"].shape != state[f"{n + 1} {s}"].shape:
                    raise InputError(f"Checkpoint {n} has another number of concepts at {explainer.encoders[s].site}.")
                matches[n, s] = match_concepts(state[f"0 {s}"], state[f"{n + 1} {s}"], signless=signless)

    def changed(n: int, batch: Batch, clean: list[Explanation]) -> list[Explanation]:
        found = explain(rivals[n], batch, clean[0].predicted)
        for s, own in enumerate(found):
            if (n, s) in matches:
                partners, signs = matches[n, s]
                values = own.values[:, partners]
                if explainer.kind != "importance":  # there a score and its slope change sign together
                    values = values * torch.as_tensor(signs).to(values.dtype).to(values.device).reshape(
                        -1, *[1] * (values.ndim - 2)
                    )
                found[s] = replace(own, values=values)
        return found

    return [partial(changed, n) for n in range(len(rivals))]
