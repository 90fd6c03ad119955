"""Each prediction, taken apart into what its concepts add to it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import Tensor

from conceptgauge.core import (
    Batch,
    Best,
    ConceptSet,
    Context,
    Contribution,
    Dots,
    Encoder,
    InputError,
    Outcome,
    Rows,
    Score,
    State,
    Steps,
    Sum,
    exact,
    ratio,
    table_of,
    together,
)
from conceptgauge.engine.codes import Codes
from conceptgauge.metrics.influence.edits.metric import EditingMetric
from conceptgauge.metrics.influence.edits.predictions import Prediction, Readout, View
from conceptgauge.metrics.influence.edits.vectors import Ruler, codes_of, concept_vectors, has_codes
from conceptgauge.metrics.shared.importance import times_slopes
from conceptgauge.protocol.chance.spread import layer_spread
from conceptgauge.protocol.strongest_samples import scores_and_marks
from conceptgauge.scores.intervals import UNIT
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device, sums_by

_MIDPOINTS = 8
_MOST_ERROR = 0.1
_WRONG_SHOWN, _OTHERS_SHOWN = 40, 12
_CONCEPTS_SHOWN = 10


@dataclass(frozen=True, eq=False)
class _Removal:
    """All concepts at once: each position loses its `amounts` (rows x concepts) of the `vectors`."""

    vectors: Tensor | None
    """None where the concepts are the channels."""
    amounts: Callable[[Tensor], Codes]

    def removed(self, amounts: Codes) -> Tensor:
        """rows x channels."""
        if self.vectors is None and isinstance(amounts, Tensor):
            return amounts
        assert self.vectors is not None
        return amounts @ self.vectors

    def shares(self, amounts: Codes, gradients: Tensor) -> Codes:
        """rows x concepts: each amount times the slope along its vector."""
        if isinstance(amounts, Tensor):
            return amounts * (gradients if self.vectors is None else gradients @ self.vectors.T)
        assert self.vectors is not None
        return times_slopes(amounts, gradients, self.vectors)


class Contributions(EditingMetric):
    """What each concept adds to each prediction: output = rest + the sum of the contributions + error.

    The output is the log-odds against `versus`, or else the target's logit minus the others' mean. `rest` is what
    remains of it once all concepts are removed. A contribution is the concept's integrated gradient along that
    removal. The report lets a reader open single predictions, the wrong ones first.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Contributions(top=2))
        >>> report["contributions"].extra_tables["largest"].shape[0]
        48
    """

    name: ClassVar[str] = "contributions"
    depends_on: ClassVar = {"layer_shift": "A code is taken to 0, so it matters where its 0 lies."}

    top: Annotated[int, Field(ge=1, le=10_000)] = 10
    """How many concepts are listed for each sample and each class: those with the largest contributions."""
    against_label: bool = False
    """Explain a wrong prediction by its log-odds against the labelled class, which asks why the model erred."""

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        super().check_run(context, sets)
        if self.against_label:
            context.require.labels(f"{self.name} with against_label")
            if self.target is not None or self.versus is not None:
                raise InputError(f"{self.name}: against_label chooses both classes, so give no `target` or `versus`.")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        super().check_set(context, concept_set)
        if not concept_set.reconstructs:
            self._check_reference(context)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        readout = self._readout(context, encoder)
        removal = yield from self._removal(readout, encoder)
        has_labels, _ = self._class_labels(context)
        top = min(self.top, encoder.count)

        def update(batch: Batch) -> dict[str, Contribution]:
            labels = on_device(batch.labels if has_labels else np.full(len(batch.samples), -1), context.device)
            parts = _taken_apart(readout, removal, batch, labels, against_label=self.against_label)
            contributions, targets = parts.pop("contributions"), parts["target"]
            largest = contributions.abs().topk(top).indices
            kept: dict[str, Contribution] = {
                "concepts": Rows(largest),
                "largest": Rows(contributions.gather(1, largest)),
                "amounts": Rows(parts.pop("amounts").gather(1, largest)),
                "total": Rows(contributions.sum(1)),
                "sizes": Sum(contributions.abs().sum(0)),
            }
            if context.intervals:  # a run of the values alone has no examples
                kept["shown"] = _shown(batch, encoder, parts, largest[:, :_CONCEPTS_SHOWN])
            # Only the targets that occur get a sum, since a language model has many that do not.
            present, places = targets.unique(return_inverse=True)
            for target, sums in zip(present.tolist(), sums_by(places, contributions, len(present)), strict=True):
                kept[f"target {target}"] = Sum(sums)
            return kept | {name: Rows(values) for name, values in parts.items()}

        state = yield readout.visit(update)
        self._check_finite(context, state.tensors["total"] + state.tensors["rest"])
        return self._outcome(readout, encoder, state)

    def _removal(self, readout: Readout, encoder: Encoder) -> Steps[_Removal]:
        positions = readout.positions
        if encoder.coder.is_identity:
            return _Removal(None, lambda rows: rows)
        if has_codes(encoder.coder):
            rows = yield from concept_vectors(self.name, positions, encoder)
            return _Removal(rows, lambda rows: codes_of(encoder, rows))
        parts: list[Steps[Any]] = [layer_spread(positions), concept_vectors(self.name, positions, encoder)]
        spread, vectors = yield from together(parts)
        ruler = Ruler.of(spread)
        steps = ruler.steps(vectors)
        return _Removal(steps.to(encoder.layer.dtype), ruler.amounts_of(steps, jointly=True))

    def _outcome(self, readout: Readout, encoder: Encoder, state: State) -> Outcome:
        context, tensors = readout.positions.context, state.tensors
        conventions = {"target": "predicted class"} | self._conventions(readout)
        conventions["output"] = "centred logit" if readout.versus is None else "log-odds"
        conventions["against_label"] = self.against_label
        removed, rest = (tensors["output"] - tensors["rest"]), tensors["rest"]
        errors = removed - tensors["total"]
        of_concepts, of_rest = (context.resamples.sums(part.abs()) for part in (removed, rest))
        explained = Score(
            "explained",
            ratio(of_concepts, of_concepts + of_rest),
            context.resamples.among(),
            better="neither",
            bounds=UNIT,
            meaning="The share of the output that goes when all concepts are removed from the layer.",
            undefined="The output is 0 for every sample.",
            no_baseline="It describes the explanation, and is not tested.",
        )
        has_labels, warnings = self._class_labels(context)
        if (share := float(ratio(errors.abs().sum(), of_concepts[0]))) > _MOST_ERROR:
            warnings.append(
                f"The contributions miss {share:.0%} of what they should add up to, because the model bends sharply "
                "after this layer. Read each sample's `error`, or choose a later layer."
            )

        def class_names(indices: Array) -> list[str | None]:
            known = {index: context.task.names[index] for index in np.unique(indices).tolist() if index >= 0}
            return [known.get(index) for index in indices.tolist()]

        count, names = len(context.data), np.array(encoder.names, object)
        samples: dict[str, Any] = {"sample": np.arange(count), "id": list(map(context.data.id, range(count)))}
        samples |= {"target": [conventions["target"]] * count if readout.target else class_names(state["target"])}
        samples |= {"output": tensors["output"], "rest": rest, "others": tensors["total"] - tensors["largest"].sum(1)}
        samples |= {"error": errors, "prediction": class_names(state["prediction"])}
        if has_labels:
            samples["label"] = class_names(context.labels)
        largest = {
            "sample": np.arange(count).repeat(state["concepts"].shape[1]),
            "concept": names[state["concepts"].ravel()],
            "contribution": state["largest"].ravel(),
            "amount": state["amounts"].ravel(),
        }
        totals = torch.stack([sums for key, sums in tensors.items() if key.startswith("target ")]).sum(0)
        return Outcome(
            scores=[explained],
            columns={"concept": encoder.names, "mean": totals / count, "size": tensors["sizes"] / count},
            extra_tables={
                "largest": table_of(largest),
                "samples": table_of(samples),
                "classes": _by_class(state, samples["target"], names),
            },
            charts=[Dots(label="concept", value="size", axis="mean size of the contribution", keep="highest")],
            rank_by={"largest": "contribution", "classes": "mean"},
            warnings=warnings,
            conventions=conventions,
            sample_maps=_sample_maps(state, names) if "shown" in state else {},
        )


def _taken_apart(
    readout: Readout, removal: _Removal, batch: Batch, labels: Tensor, *, against_label: bool
) -> dict[str, Tensor]:
    """Each has a row for each sample. `contributions` and the mean `amounts` have a column for each concept."""
    task = readout.positions.context.task
    views = readout.views(batch)
    unedited = readout.unedited(views)
    predicted = task.explained(unedited.logits[0])
    targets = predicted if readout.target is None else torch.full_like(predicted, readout.target[0])
    is_wrong = (labels >= 0) & (labels != predicted)

    def output_of(prediction: Prediction) -> Tensor:
        if readout.versus is not None:
            return exact(prediction.log_odds[0])
        logits = exact(prediction.logits[0])
        own, of_label = logits.gather(1, torch.stack([targets, labels.clamp(min=0)], dim=1)).T
        return torch.where(
            is_wrong & against_label, own - of_label, (own - logits.mean(1)) * task.count / (task.count - 1)
        )

    midpoints = _MIDPOINTS if readout.affine is None else 1
    of_views = [_along_removal(view, removal, output_of, midpoints) for view in views]
    rests, contributions, amounts = (torch.stack(parts) for parts in zip(*of_views, strict=True))
    return {
        "target": targets,
        "prediction": predicted,
        "is_wrong": is_wrong,
        "output": output_of(unedited),
        "rest": rests.sum(0),
        "contributions": contributions.sum(0),
        "amounts": amounts[0],
    }


def _along_removal(
    view: View, removal: _Removal, output_of: Callable[[Prediction], Tensor], midpoints: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The output without the concepts, their contributions, and their mean amounts."""

    def output_at(values: Tensor) -> Tensor:
        return exact(view.odds_alone(values)) if view.odds_alone else output_of(view.predict(values[None]))

    values, amounts = view.features.values, removal.amounts(view.rows)
    removed = view.placed(removal.removed(amounts))
    rest = output_at(values - removed)
    gradients = torch.zeros_like(values)
    for step in range(midpoints):
        with torch.enable_grad():
            between = values.sub(removed, alpha=(step + 0.5) / midpoints).requires_grad_()
            output = output_at(between).sum()
            if not output.requires_grad:
                raise InputError("contributions needs gradients, and the model detaches the layer from its output.")
            gradients += torch.autograd.grad(output, between)[0]
    owners = view.is_counted.nonzero()[:, 0]

    def by_sample(codes: Codes) -> Tensor:
        if isinstance(codes, Tensor):
            return exact(sums_by(owners, codes, len(values)))
        return exact(codes.dense_sums_by(owners, len(values)))

    shares = removal.shares(amounts, gradients[view.is_counted] / midpoints)
    return rest, by_sample(shares), by_sample(amounts) / view.is_counted.sum(1, keepdim=True).clamp(min=1)


def _shown(batch: Batch, encoder: Encoder, parts: Mapping[str, Tensor], concepts: Tensor) -> Best:
    """The wrong predictions and the others that the concepts move most, with where their `concepts` are strong."""
    is_wrong = parts["is_wrong"]
    moved = (parts["output"] - parts["rest"]).abs().nan_to_num()
    _, marks_of = scores_and_marks(batch, encoder)

    def marks(rows: Tensor, _: Tensor) -> Tensor:
        pairs = marks_of(rows.repeat_interleave(concepts.shape[1]), concepts[rows].flatten())
        return pairs.view(len(rows), concepts.shape[1], *pairs.shape[1:])

    return Best(moved[:, None].where(torch.stack([is_wrong, ~is_wrong], dim=1), -torch.inf), marks, _WRONG_SHOWN)


def _sample_maps(state: State, names: Array) -> dict[str, Any]:
    """A row for each pair of a shown sample and one of its concepts."""
    samples, _, marks = (array.swapaxes(0, 1) for array in state["shown"])
    is_kept = samples >= 0
    is_kept[1, _OTHERS_SHOWN:] = False
    samples, marks = samples[is_kept], marks[is_kept]
    each = marks.shape[1]
    found = {
        "names": names[state["concepts"][samples, :each].ravel()].tolist(),
        "samples": samples.repeat(each)[:, None],
        "scores": state["largest"][samples, :each].reshape(-1, 1),
    }
    if marks.ndim == 4:
        found["maps" if marks.dtype == np.uint8 else "tokens"] = marks.reshape(-1, 1, *marks.shape[2:])
    return found


def _by_class(state: State, target_names: Sequence[Any], names: Array) -> pd.DataFrame:
    rows = []
    for target, first, count in zip(*np.unique(state["target"], return_index=True, return_counts=True), strict=True):
        means = state.tensors[f"target {target}"] / int(count)
        concepts = means.abs().topk(state["concepts"].shape[1]).indices
        pairs = zip(names[as_array(concepts)], means[concepts].tolist(), strict=True)
        rows += [(target_names[first], *pair) for pair in pairs]
    return pd.DataFrame(rows, columns=["target", "concept", "mean"])
