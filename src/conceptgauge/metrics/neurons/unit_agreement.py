"""How well the single best concept follows each label."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import (
    Batch,
    Chance,
    Context,
    Contribution,
    Dots,
    Encoder,
    Outcome,
    Result,
    Rows,
    Steps,
    Sum,
    exact,
    interval,
)
from conceptgauge.metrics.shared.formulas import correlation
from conceptgauge.metrics.shared.labelled import FitSums, LabelledMetric, label_counts
from conceptgauge.metrics.shared.listing import chance_columns, highest_first
from conceptgauge.scores.result import corrected
from conceptgauge.utilities.arrays import Array, defined_mean

_BOUNDS = (-1.0, 1.0)
_NO_UNIT = -1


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
        fit = yield from self._fit_sums(context, encoder)
        units = _best_units(fit)
        observer = self._observer(context, encoder, context.data)

        def update(batch: Batch) -> dict[str, Contribution]:
            observed = observer.observe(batch)
            moments = []
            for rotation, chosen in zip(fit.versions, units, strict=True):
                codes = observer.codes(batch, encoder, rotation)[:, chosen.clip(min=0)].toarray()
                moments.append(_moments(codes * (chosen != _NO_UNIT), observed.labels))
            return label_counts(observer, batch) | {
                "moments": Rows(observed.by_sample(moments[0], len(batch.samples))),
                "rotated": Sum(np.stack(moments[1:]).sum(1)),
            }

        state = yield observer.positions.visit(context.data, update)
        is_frequent = self._is_frequent(fit.positives, fit.known)
        is_frequent &= self._is_frequent(state["positives"], state["known"])
        has_unit = is_frequent & (units[0] != _NO_UNIT)
        draws = _correlations(np.tensordot(context.bootstrap.weights, state["moments"], axes=1))
        draws[:, ~has_unit] = np.nan
        rotated = _correlations(state["rotated"])
        is_scored = ~np.isnan(draws[0])
        # A resample, or a rotation, in which the unit never varies shows no agreement.
        draws = np.where(is_scored, np.nan_to_num(draws), np.nan)
        rotated = np.where(is_scored, np.nan_to_num(rotated), np.nan)

        is_observed = state["moments"][:, :, 0] > 0
        independent = [context.bootstrap.units_in(column) for column in is_observed.T]
        low, high = interval(draws, independent, bounds=_BOUNDS)
        table = {
            "concept": observer.names,
            "unit": pd.Series([encoder.names[unit] for unit in units[0]]).where(has_unit),
            "correlation": draws[0],
            "positives": state["positives"],
            "low": low,
            "high": high,
        }
        warnings = self._warnings(context, is_frequent, int(state["left out"] + fit.state["left out"]))
        if silent := int((is_frequent & ~is_scored).sum()):
            warnings.append(f"For {silent} of the labels no unit varies in both data sets, so they have no score.")
        return Outcome(
            title="Agreement of units with labels",
            results=_results(context, observer.names, draws, rotated, is_observed),
            table=pd.DataFrame(table | chance_columns(rotated, _BOUNDS)),
            charts=[
                Dots(
                    label="{concept}: unit {unit}",
                    value="correlation",
                    axis="held-out correlation",
                    drop_undefined=True,
                )
            ],
            warnings=warnings,
            conventions=self._conventions(context, encoder) | {"measure": "Pearson"},
        )


def _best_units(fit: FitSums) -> Array:
    """versions x labels."""
    units = np.full((len(fit.versions), len(fit.positives)), _NO_UNIT)
    for version, label in np.ndindex(units.shape):
        totals, squares, among_positives = fit.of(version, label)
        positives = fit.positives[label]
        sums = (fit.known[label], totals, positives, squares, positives, among_positives)
        correlations = correlation(*map(exact, sums)).numpy()
        if not np.isnan(correlations).all():
            units[version, label] = np.nanargmax(correlations.round(12))  # ties must not fall by rounding
    return units


def _moments(codes: Array, labels: Array) -> Array:
    """observations x labels x the six terms whose sums `correlation` takes."""
    is_known = ~np.isnan(labels)
    codes = codes * is_known
    labels = np.nan_to_num(labels)
    return np.stack([is_known, codes, labels, codes**2, labels, codes * labels], axis=-1)


def _correlations(moments: Array) -> Array:
    return correlation(*exact(moments).unbind(-1)).numpy()


def _results(context: Context, names: list[str], draws: Array, rotated: Array, is_observed: Array) -> list[Result]:
    bootstrap = context.bootstrap
    mean = Result.of(
        "mean_correlation",
        bootstrap.estimate(defined_mean(draws, axis=1), bounds=_BOUNDS, among=is_observed.sum(1) > 0),
        baseline=Chance.from_draws(defined_mean(rotated, axis=1), bounds=_BOUNDS),
        better="higher",
        meaning="How well a label's best unit follows it on held-out data, as a correlation, averaged over labels.",
        undefined="No label has both enough positives and negatives, and a unit that varies.",
    )
    scored = np.flatnonzero(~np.isnan(draws[0]))
    by_label = []
    for label in scored.tolist():
        result = Result.of(
            f"correlation/{names[label]}",
            bootstrap.estimate(draws[:, label], bounds=_BOUNDS, among=is_observed[:, label]),
            baseline=Chance.from_draws(rotated[:, label], bounds=_BOUNDS),
            better="higher",
            meaning=f"How well the best unit for {names[label]!r} follows it on held-out data.",
            concept=names[label],
        )
        by_label.append(result)
    by_label = corrected(by_label)
    return [mean, *(by_label[place] for place in highest_first(draws[0, scored]))]
