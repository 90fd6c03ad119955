"""How well the single best concept follows each label."""

from typing import ClassVar

import pandas as pd
import torch
from torch import Tensor

from conceptgauge.core import Chance, Context, Dots, Encoder, Outcome, Score, Steps
from conceptgauge.metrics.shared.formulas import correlation, rounding
from conceptgauge.metrics.shared.labelled import LabelledMetric, LabelSums
from conceptgauge.scores.score import MOST_LISTED

_NO_UNIT = -1
_CHART = Dots(label="{concept}: unit {unit}", value="correlation", axis="held-out correlation", drop_undefined=True)


class UnitAgreement(LabelledMetric):
    """For each label, the correlation on held-out data with the one concept that follows it best on the fit data.

    The unit is the concept whose code has the highest signed Pearson correlation with the 0 or 1 of the label. It
    needs no names, so it scores discovered concepts, latents, neurons and probes alike. Chance is the same concepts on
    randomly rotated activations, with the unit chosen again.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.UnitAgreement())
        >>> report["unit_agreement"].table["unit"].tolist()
        ['0', '1', '2']
    """

    name: ClassVar[str] = "unit_agreement"
    dimension: ClassVar[int] = 5

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        choice = yield from self._choose(context, encoder, _best_units)
        has_unit = choice.units != _NO_UNIT
        held_out = yield from self._held_out(context, choice, lambda codes, labels: _moments(codes * has_unit, labels))
        draws = correlation(*context.resamples.sums(held_out.by_sample).unbind(-1))
        rotated = correlation(*held_out.by_rotation.unbind(-1))
        is_scored = held_out.is_frequent & ~draws[0].isnan()
        is_observed = held_out.by_sample[..., 0] > 0
        names = self._names(context)
        # A resample, or a rotation, in which the unit never varies shows no agreement.
        agreement = Score(
            "correlation",
            draws.nan_to_num().where(is_scored, torch.nan),
            context.resamples.among(is_observed),
            chance=Chance.from_draws(rotated.nan_to_num().where(is_scored, torch.nan)),
            bounds=(-1, 1),
            better="higher",
            for_each=names,
            listed=min(int(is_scored.sum()), MOST_LISTED),
            meaning=lambda label: f"How well the best unit for {names[label]!r} follows it on held-out data.",
            undefined="No label has both enough positives and negatives, and a unit that varies.",
        )
        mean = agreement.mean(
            "mean_correlation",
            "How well a label's best unit follows it on held-out data, as a correlation, averaged over labels.",
            context.resamples.among(is_observed.any(1)),
        )
        warnings = held_out.warnings
        if silent := int((held_out.is_frequent & ~is_scored).sum()):
            warnings.append(f"For {silent} of the labels no unit varies in both data sets, so they have no score.")
        unit_names = pd.Series([encoder.names[unit] for unit in choice.units[0].tolist()])
        units = unit_names.where((held_out.is_frequent & has_unit[0]).tolist())
        columns = {
            "concept": names,
            "unit": units,
            "correlation": agreement.value,
            "positives": held_out.positives,
        }
        return Outcome(
            title="Agreement of units with labels",
            scores=[mean, agreement],
            columns=columns | agreement.columns("correlation"),
            charts=[_CHART],
            warnings=warnings,
            conventions=self._conventions(context, encoder) | {"measure": "Pearson"},
        )


def _best_units(sums: LabelSums) -> Tensor:
    """The first of the concepts with the highest correlation. A label of 0 or 1 is its own square."""
    of_units = correlation(sums.known, sums.totals, sums.positives, sums.squares, sums.positives, sums.among_positives)
    highest = of_units.nan_to_num(-1).amax(-1, keepdim=True)
    is_best = of_units >= highest - rounding(of_units.dtype)
    return is_best.byte().argmax(-1).where(is_best.any(-1), _NO_UNIT)


def _moments(codes: Tensor, labels: Tensor) -> Tensor:
    """... x the six terms whose sums `correlation` takes."""
    is_known = ~labels.isnan()
    codes = codes * is_known
    labels = labels.nan_to_num()
    return torch.stack(torch.broadcast_tensors(is_known, codes, labels, codes**2, labels, codes * labels), dim=-1)
