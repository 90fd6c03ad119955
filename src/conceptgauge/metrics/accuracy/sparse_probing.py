"""How well a few concepts predict each label (Gurnee et al. 2023)."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any, ClassVar, TypeAlias

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

from conceptgauge.core import Batch, Chance, Context, Dots, Encoder, Features, Outcome, Score, Steps, Widening, ratio
from conceptgauge.engine.state import Spooled
from conceptgauge.metrics.shared.labelled import Choice, LabelledMetric
from conceptgauge.protocol.chance.stand_ins import against_stand_ins
from conceptgauge.protocol.fitting import fit_logistic
from conceptgauge.scores.intervals import UNIT
from conceptgauge.utilities.arrays import as_array
from conceptgauge.utilities.options import ONE_OR_MORE
from conceptgauge.utilities.tensors import blocks

_CHART = Dots(label="{concept}, k = {k}", value="balanced_accuracy", axis="balanced accuracy", drop_undefined=True)
_CONVENTIONS = {"choice": "standardised difference of means", "classes": "balanced weights"}
_Units: TypeAlias = Annotated[int, Field(ge=1, le=4_096)]


class SparseProbing(LabelledMetric):
    """The held-out balanced accuracy of a logistic regression on the k concepts that differ most with a label.

    The k are those whose mean codes differ most between positives and negatives on the fit data, in standard
    deviations. They are standardised, and the regression has C = 1 and balanced class weights. Chance is as many random
    directions, as often active, chosen and fitted again; guessing gives 0.5.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.SparseProbing(k=1, labels="classes"))
        >>> report["sparse_probing"]["top_1"].value
        1.0
    """

    name: ClassVar[str] = "sparse_probing"
    dimension: ClassVar[int] = 1
    depends_on: ClassVar = {}

    k: Annotated[Sequence[_Units] | _Units, ONE_OR_MORE, Field(min_length=1)] = (1, 2, 5)
    """How many concepts a probe may use. Each number gives a score. A set with fewer concepts uses all of them."""

    @property
    def _ks(self) -> list[int]:
        given: Any = self.k
        return sorted(set(given))

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        choice = yield from self._choose(context, encoder, max(self._ks), any_sign=True)
        probes = yield from self._probes(context, choice)
        held_out = yield from self._held_out(context, choice, lambda codes, labels: _counts(probes, codes, labels))
        is_frequent = held_out.is_frequent[:, None]
        draws = _balanced_accuracy(context.resamples.sums(held_out.by_sample)).where(is_frequent, torch.nan)
        by_chance = _balanced_accuracy(held_out.by_stand_in).where(is_frequent, torch.nan)
        sampling = context.resamples.among(held_out.by_sample.flatten(1).any(1))
        scores = []
        for place, k in enumerate(self._ks):
            top_k = Score(
                f"top_{k}",
                draws[..., place].nanmean(1),
                sampling,
                chance=Chance.from_draws(by_chance[..., place].nanmean(1)),
                bounds=UNIT,
                better="higher",
                meaning=f"The held-out balanced accuracy of a probe on a label's best {min(k, encoder.count)} of the "
                "concepts, averaged over labels. Guessing gives 0.5.",
                undefined="No label has enough positives and negatives.",
            )
            scores.append(against_stand_ins(top_k))

        names, ks = zip(*product(self._names(context), self._ks), strict=True)
        positives = held_out.positives.repeat_interleave(len(self._ks))
        known = held_out.known.repeat_interleave(len(self._ks))
        of_probes = Score(
            "balanced_accuracy",
            draws.flatten(1),
            sampling,
            chance=Chance.from_draws(by_chance.flatten(1)),
            bounds=UNIT,
            better="higher",
            for_each=names,
            meaning="The held-out balanced accuracy of one probe.",
            # A mean of two shares varies as one share of this many trials does.
            widening=Widening(share=True, trials=as_array(ratio(4 * positives * (known - positives), known))),
        )
        listed = []
        for units, has_score in zip(choice.units[0].tolist(), held_out.is_frequent.tolist(), strict=True):
            unit_names = [encoder.names[unit] for unit in units]
            listed += [", ".join(unit_names[:k]) if has_score else None for k in self._ks]
        columns = {"concept": names, "k": ks, "units": listed, of_probes.name: of_probes.value, "positives": positives}
        return Outcome(
            title="Sparse probing",
            scores=scores,
            columns=columns | of_probes.columns(of_probes.name),
            charts=[_CHART],
            warnings=held_out.warnings,
            conventions=self._conventions(context, encoder) | _CONVENTIONS,
        )

    def _probes(self, context: Context, choice: Choice) -> Steps[Tensor]:
        """versions x labels x ks x (each unit's weight, and then the intercept). A rare label's are 0."""
        observer = self._observer(context, choice.versions.encoder, context.require.fit_data(self.name))

        def update(batch: Batch) -> dict[str, Spooled]:
            kept = {str(version): codes for version, codes in enumerate(choice.codes(batch, observer).unbind(1))}
            kept["labels"] = observer.observe(batch).labels
            is_first = batch.samples == batch.samples[0]  # one entry for all of a batch's observations is faster
            return {name: Spooled(Features(values[None]), is_first) for name, values in kept.items()}

        spools = yield observer.positions.visit(observer.data, update)

        def gathered(name: str) -> Tensor:
            return torch.as_tensor(spools[name].joined(sorted(spools[name].keys()))).transpose(0, 1)

        labels = gathered("labels")
        frequent = choice.is_frequent.nonzero()[:, 0]
        version_count, label_count, unit_count = choice.units.shape
        probes = labels.new_zeros(version_count, label_count, len(self._ks), unit_count + 1)
        for versions in blocks(version_count, labels.numel() * unit_count, context.device):
            codes = torch.stack([gathered(str(version)) for version in range(version_count)[versions]])
            for block in blocks(len(frequent), codes[:, 0].numel(), context.device):
                chosen = frequent[block]
                probes[versions, chosen] = _fit(codes[:, chosen], labels[chosen], self._ks)
        return probes


def _fit(codes: Tensor, labels: Tensor, ks: list[int]) -> Tensor:
    """All the probes at once, from versions x labels x observations x units and from labels x observations."""
    labels = labels[..., None]
    codes = codes.masked_fill(labels.isnan(), torch.nan)
    mean = codes.nanmean(-2, keepdim=True)
    deviation = (codes - mean).square().nanmean(-2, keepdim=True).sqrt()
    scale = deviation.reciprocal().where(deviation > 1e-6 * mean.abs(), 0)
    inputs = (codes - mean).nan_to_num() * scale
    share = labels.nanmean(-2, keepdim=True)
    class_weights = 0.5 / torch.where(labels == 1, share, 1 - share)
    probes = []
    for k in ks:
        weights, intercepts = fit_logistic(inputs[..., :k], labels.expand(*inputs.shape[:-1], 1), class_weights)
        weights = pad(weights, (0, 0, 0, codes.shape[-1] - weights.shape[-2])) * scale.mT
        probes.append(torch.cat([weights[..., 0], intercepts - (mean @ weights)[..., 0]], dim=-1))
    return torch.stack(probes, dim=2)


def _counts(probes: Tensor, codes: Tensor, labels: Tensor) -> Tensor:
    """... x ks x 4: whether an observation is a positive that was found, a positive, and the same for negatives."""
    says_yes = torch.einsum("ovlu,vlku->ovlk", pad(codes, (0, 1), value=1), probes) > 0
    is_positive = labels[..., None] == 1
    is_negative = labels[..., None] == 0
    terms = torch.broadcast_tensors(is_positive & says_yes, is_positive, is_negative & ~says_yes, is_negative)
    return torch.stack(terms, dim=-1).float()


def _balanced_accuracy(counts: Tensor) -> Tensor:
    found_positives, positives, found_negatives, negatives = counts.unbind(-1)
    return (ratio(found_positives, positives) + ratio(found_negatives, negatives)) / 2
