"""Total Sobol indices of concepts (Fel et al. 2023)."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar

import torch
from pydantic import Field
from torch import Tensor
from torch.quasirandom import SobolEngine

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
    Score,
    State,
    Steps,
    as_floats,
    exact,
    ratio,
)
from conceptgauge.engine.codes import Codes, SparseCodes
from conceptgauge.errors import count_of
from conceptgauge.metrics.influence.active import Slots
from conceptgauge.metrics.influence.class_table import class_table
from conceptgauge.metrics.influence.masking import Masked, MaskingMetric
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import blocks, on_device

_BITS = 30
_MOST_CONCEPTS = 512
_CHART = Dots(label="concept", value="value", axis="total Sobol index", baseline_name="an even share", keep="highest")


def signed_indices(masked: Masked, a: Tensor, b: Tensor) -> Tensor:
    """samples x concepts: Jansen's total index, mean (y(A) - y(C))^2 / (2 var y(A)). NaN for a constant output.

    The masks `a` and `b` are points x samples x concepts, and C is A with one concept's column from B. The straight
    line through each concept's changes has the known variance slope^2 / 12, so only the rest is left to the points.
    Each index has the sign of that slope.
    """
    at_a = exact(masked(a))
    is_swapped = torch.eye(a.shape[-1], dtype=torch.bool, device=a.device)[:, None, None]
    rest_of_a = at_a.clone()
    all_slopes, curved, of_c = at_a.new_empty(3, a.shape[-1], a.shape[1])
    for block in blocks(a.shape[-1], a.numel(), a.device):
        at_c = exact(masked(torch.where(is_swapped[block], b, a)))
        of_c[block] = at_c.var(1)
        changes = at_a - at_c
        own_a, own_b = (exact(masks[..., block]).permute(2, 0, 1) for masks in (a, b))
        steps = own_a - own_b
        slopes = (changes * steps).sum(1, keepdim=True) / steps.square().sum(1, keepdim=True)
        rest_of_a -= (slopes * own_a).sum(0)
        all_slopes[block] = slopes[:, 0]
        curved[block] = (changes - slopes * steps).square().mean(1) / 2
    linear = all_slopes**2 / 12
    # y(A) and y(C) have one variance. Very different ones rest on a few points, as a saturated probability's do.
    of_a = at_a.var(0)
    is_erratic = (of_a.maximum(of_c) > 2 * of_a.minimum(of_c)) & (curved > linear)
    variance = torch.where(is_erratic, (of_a + of_c) / 2, linear.sum(0) + rest_of_a.var(0))
    is_steady = of_a.sqrt() <= 1e-6 * at_a.abs().amax(0)  # no more than rounding
    return ratio(linear + curved, variance.masked_fill(is_steady, 0)).clamp(max=1).copysign(all_slopes).T


def _places_by_effect(masked: Masked, samples: int, count: int, device: torch.device) -> Tensor:
    """`samples` x `count`: each concept's place, by how much the output changes without it."""
    masks = 1 - torch.eye(count + 1, count, device=device)  # the last keeps all
    outputs = masked(masks[:, None].expand(-1, samples, -1))
    return (outputs[:-1] - outputs[-1]).abs().T.argsort(descending=True, stable=True).argsort()


class Sobol(MaskingMetric):
    """The share of a class output's variance that each concept takes part in, when all are scaled at random.

    For each sample it is Jansen's total index, with masks that are uniform from 0 to 1. The score is their mean.
    Of a sparse dictionary, each sample's strongest active latents are scaled. One that is not active has the index 0.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Sobol(points=16))
        >>> len(report["sobol"].table)
        5
    """

    name: ClassVar[str] = "sobol"
    ranks_concepts: ClassVar[bool] = True

    points: Annotated[int, Field(ge=8, le=2**16)] = 128
    """Points of the scrambled Sobol design, rounded up to a power of 2. Each costs one head pass for each concept."""
    latents: Annotated[int, Field(ge=1, le=4096)] = 64
    """For a sparse dictionary: at most this many of a sample's active latents are scaled, the strongest."""

    @property
    def _log_points(self) -> int:
        return (self.points - 1).bit_length()

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if concept_set.count > _MOST_CONCEPTS and not concept_set.is_sparse:
            raise InputError(
                f"{self.name} takes at most {_MOST_CONCEPTS} concepts; {concept_set} has {concept_set.count}. Use tcav."
            )
        super().check_set(context, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        key = ("sobol", encoder, self.decoder, self.target, self.output, self._log_points, self.latents)
        state = (yield from context.work.once(key, lambda: self._indices(context, encoder))).tensors
        signed, is_defined, names = state["indices"], state["is_defined"], encoder.names
        indices = unsigned = signed.abs() if isinstance(signed, Tensor) else signed.with_values(signed.values.abs())
        if isinstance(indices, SparseCodes) and len(indices.values):  # only the latents that were scaled are listed
            latents, columns = indices.concepts.unique(return_inverse=True)
            indices = replace(indices, concepts=columns, shape=(len(indices), len(latents)))
            names = [names[latent] for latent in latents.tolist()]
        draws = ratio(context.resamples.weights @ indices, context.resamples.sums(is_defined)[:, None])
        share = f"The share of the variation in the {self._followed(context)}"
        score = Score(
            "total_index",
            draws,
            context.resamples.among(is_defined),
            for_each=names,
            chance=Chance(level=float(draws[0].mean()), is_tested=False),
            bounds=(0, 1),
            better="neither",
            meaning=lambda row: f"{share} that concept {names[row]} takes part in.",
            undefined="The output does not depend on any concept, or is saturated.",
        )

        # In a ranking, evidence against the target comes last.
        def importance_on(is_used: Array | Tensor) -> Mapping[int | None, Array]:
            means = _MeansByTarget(signed, state["targets"], on_device(is_used, context.device), is_defined)
            return means if encoder.coder.is_sparse else dict(means)

        everyone = torch.ones_like(is_defined)
        by_class = _MeansByTarget(unsigned, state["targets"], everyone, is_defined)
        warnings = []
        if capped := int(state["is_capped"].sum()):
            warnings.append(
                f"In {count_of(capped, 'sample')}, only the {self.latents} strongest active latents were scaled. "
                "The others count as 0 there; raise `latents` to include them."
            )
        if left_out := int((~is_defined).sum()):
            warnings.append(f"Left out {count_of(left_out, 'sample')} with a constant or saturated output.")
        conventions = {
            "points": 2**self._log_points,
            "estimator": "Jansen, with exact linear parts",
            "baseline": "an even share",
        }
        if encoder.coder.is_sparse:
            conventions["latents"] = self.latents
        return Outcome(
            title="Sobol indices",
            scores=[score],
            columns={"concept": names, "value": score},
            extra_tables={"classes": class_table(context.task, encoder, by_class)},
            charts=[_CHART],
            rank_by={"classes": "value"},
            warnings=warnings,
            conventions=self._conventions(encoder) | conventions,
            importance=importance_on(everyone),
            importance_on=importance_on,
        )

    def _indices(self, context: Context, encoder: Encoder) -> Steps[State]:
        """Each sample's signed indices, and its explained target."""
        count = self.latents if encoder.coder.is_sparse else encoder.count
        sampler = SobolEngine(2 * count, scramble=True, seed=context.random.seed_for("sobol"))
        design = sampler.draw_base2(self._log_points, dtype=torch.float64) * 2**_BITS
        design = on_device(design.long(), context.device)

        def update(batch: Batch, targets: Tensor, slots: Slots, masked: Masked) -> dict[str, Contribution]:
            # Each sample gets its own digital shift, so the design's error averages out, and shows in the interval.
            shifts = [context.random("shift", sample).integers(2**_BITS, size=2 * count) for sample in batch.samples]
            points = (design[:, None] ^ on_device(shifts, context.device)).to(slots.means.dtype).div_(2**_BITS)
            scaled = min(count, slots.means.shape[1])
            # Columns of the design go by effect, so that the concepts' order does not matter.
            columns = 2 * _places_by_effect(masked, len(targets), scaled, context.device)[None]
            indices = signed_indices(masked, points.take_along_dim(columns, 2), points.take_along_dim(columns + 1, 2))
            return {
                "indices": Rows(slots.by_concept(indices.nan_to_num(), encoder.count)),
                "is_defined": Rows(~indices[:, 0].isnan()),
                "is_capped": Rows(slots.counts > count),
                "targets": Rows(targets),
            }

        return self._masked_pass(context, encoder, update)


@dataclass(frozen=True, eq=False)
class _MeansByTarget(Mapping[int | None, Array]):
    """The mean of samples x concepts among each target's used samples, and under None among all.

    Each is worked out when it is asked for: targets x latents can take gigabytes. An undefined sample's row is 0.
    """

    by_sample: Codes
    targets: Tensor
    is_used: Tensor
    is_defined: Tensor

    def __iter__(self) -> Iterator[int | None]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __getitem__(self, target: int | None) -> Array:
        if target not in self._keys:
            raise KeyError(target)
        return self._overall if target is None else self._mean(self.is_used & (self.targets == target))

    @cached_property
    def _overall(self) -> Array:
        return self._mean(self.is_used)

    def _mean(self, is_chosen: Tensor) -> Array:
        counted = exact(self.is_defined[is_chosen])[None]
        return as_floats(ratio(counted @ self.by_sample[is_chosen], counted.sum())[0])

    @cached_property
    def _keys(self) -> list[int | None]:
        return [*self.targets[self.is_used].unique().tolist(), None]
