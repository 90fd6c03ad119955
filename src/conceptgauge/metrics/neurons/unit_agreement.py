"""How well the single best concept follows each label."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from conceptgauge.core import Chance, Context, Dots, Encoder, Outcome, Score, Steps, exact
from conceptgauge.metrics.shared.formulas import correlation
from conceptgauge.metrics.shared.labelled import LabelledMetric
from conceptgauge.protocol.chance.stand_ins import against_stand_ins
from conceptgauge.scores.score import MOST_LISTED

_CHART = Dots(label="{concept}: unit {unit}", value="correlation", axis="held-out correlation", drop_undefined=True)


class UnitAgreement(LabelledMetric):
    """For each label, the correlation on held-out data with the one concept that follows it best on the fit data.

    The unit is the concept whose code has the highest Pearson correlation with the 0 or 1 of the label. One without a
    name whose code takes both signs, such as a principal component, may be turned round; its `sign` is then -1. The
    metric needs no names, so it scores discovered concepts, latents, neurons and probes alike. Chance is as many random
    directions, as often active, with the unit chosen again.

    Examples:
        >>> report = cg.testing.toy_case(concepts=cg.Units("bottleneck")).evaluate(cg.UnitAgreement())
        >>> report["unit_agreement"].table["unit"].tolist()
        ['0', '1', '2']
    """

    name: ClassVar[str] = "unit_agreement"
    dimension: ClassVar[int] = 5
    depends_on: ClassVar = {}

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        choice = yield from self._choose(context, encoder, 1, any_sign=False)
        held_out = yield from self._held_out(context, choice, lambda codes, labels: _moments(codes[..., 0], labels))
        draws = correlation(*context.resamples.sums(held_out.by_sample).unbind(-1))
        by_chance = correlation(*held_out.by_stand_in.unbind(-1))
        is_scored = held_out.is_frequent & ~draws[0].isnan()
        is_observed = held_out.by_sample[..., 0] > 0
        names = self._names(context)
        # A resample, or a stand-in, in which the unit never varies shows no agreement.
        agreement = Score(
            "correlation",
            draws.nan_to_num().where(is_scored, torch.nan),
            context.resamples.among(is_observed),
            chance=_pooled_chance(by_chance.nan_to_num().where(is_scored, torch.nan)),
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
        units, signs = choice.units[0, :, 0], choice.signs[0, :, 0]
        has_unit = held_out.is_frequent & (signs != 0)
        unit_names = pd.Series([encoder.names[unit] for unit in units.tolist()])
        columns = {
            "concept": names,
            "unit": unit_names.where(has_unit.tolist()),
            "correlation": agreement.value,
            "positives": held_out.positives,
        }
        return Outcome(
            title="Agreement of units with labels",
            scores=[against_stand_ins(mean), against_stand_ins(agreement)],
            columns=columns | agreement.columns("correlation") | {"sign": exact(signs).where(has_unit, torch.nan)},
            charts=[_CHART],
            warnings=warnings,
            conventions=self._conventions(context, encoder) | {"measure": "Pearson"},
        )


def _pooled_chance(draws: Tensor) -> Chance:
    """From draws x labels. A few draws say little about one label's variance, so it is moved towards all labels' mean.

    The more alike the labels' variances are, the further it moves, as in the moderated t-test.
    """
    chance = Chance.from_draws(draws)
    if chance.draws is None:
        return chance
    variances = chance.draws.var(0, ddof=1)
    usable = variances[variances > 0]
    if len(usable) < 2:
        return chance
    own_freedom = len(draws) - 1
    unlikeness = np.log(usable).var(ddof=1) - special.polygamma(1, own_freedom / 2)
    # Labels are often related, so each other one counts for half a degree of freedom at most.
    lent_freedom = 2 / max(unlikeness, 4 / (len(usable) - 1))
    freedom = own_freedom + lent_freedom
    pooled = (own_freedom * variances + lent_freedom * usable.mean()) / freedom
    return replace(Chance.around(chance.level, np.sqrt(pooled * (1 + 1 / len(draws))), freedom), draws=chance.draws)


def _moments(codes: Tensor, labels: Tensor) -> Tensor:
    """... x the six terms whose sums `correlation` takes."""
    is_known = ~labels.isnan()
    codes = codes * is_known
    labels = labels.nan_to_num()
    return torch.stack(torch.broadcast_tensors(is_known, codes, labels, codes**2, labels, codes * labels), dim=-1)
