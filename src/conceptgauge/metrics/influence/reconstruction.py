"""How much of a layer's variance its concepts give back, and with how many of them."""

import math
from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from conceptgauge.core import Batch, Chance, Coder, Context, Encoder, Outcome, Rows, Sampling, Score, Steps, Sum
from conceptgauge.engine.codes import Codes
from conceptgauge.metrics.influence.rebuilding import Rebuild, RebuildingMetric, lucky_share, without_latents
from conceptgauge.metrics.shared.formulas import variation
from conceptgauge.protocol.chance.stand_ins import Rotations, against_stand_ins, stand_ins
from conceptgauge.protocol.positions import NORM_BINS, NORM_STEPS, median_bin, norm_bins
from conceptgauge.utilities.tensors import exact, ratio, sums_by

_OUTLIER_NORM = 5


class Reconstruction(RebuildingMetric):
    """The share of a layer's variance that the concepts give back.

    explained_variance = 1 - sum |x - y|^2 / sum |x - mean x|^2, over the counted positions. `l0` is the mean number of
    concepts that are not zero at a position, and `dead_share` the share that never are. Chance is as many random
    directions, with as many active. Its band reaches down to 0, which the mean alone explains. A transcoder is
    scored on the layer that it predicts, and its chance is itself without latents.

    Examples:
        >>> case = cg.testing.toy_case(concepts=cg.Discovered("early", method="pca", count=3))
        >>> case.evaluate(cg.Reconstruction())["reconstruction"]["l0"].value
        3.0
    """

    name: ClassVar[str] = "reconstruction"
    dimension: ClassVar[int] = 4
    depends_on: ClassVar = {}

    rotations: Rotations = None
    """How many randomly turned stand-ins give the chance level, each at the cost of an encoding. Default: 30 up to 64
    concepts, else 5."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        positions = yield from self._scored_positions(context, encoder)
        read = positions.at(encoder.layer)
        chance: list[Coder] = []
        bare: Rebuild | None = None
        if encoder.target is None:
            chance = yield from stand_ins(positions, encoder, self.rotations, rebuild=True)
        else:
            bare = yield from without_latents(positions, encoder)
        mean = yield from positions.mean()

        def update(batch: Batch) -> dict[str, Rows | Sum]:
            x, y = read.activations(batch), positions.activations(batch)
            versions = [_coded(encoder.coder, x, read.codes(batch, encoder), y)]
            versions += [_coded(stand_in, x, read.codes(batch, encoder, stand_in), y) for stand_in in chance]
            errors, active, uses = (torch.stack(parts, dim=1) for parts in zip(*versions, strict=True))
            deviations = exact(y) - mean  # about a point near the mean, squares lose nothing to cancellation
            squares = deviations.norm(dim=1).square()
            by_row = {"positions": torch.ones_like(squares), "totals": deviations, "squares": squares}
            if bare is not None:
                errors = torch.cat([errors, (y - bare(batch)).square().sum(1, keepdim=True)], dim=1)
            by_row |= {"errors": errors, "active": active}
            by_sample = {name: Rows(positions.sums(batch, values)) for name, values in by_row.items()}
            totals = {"uses": Sum(uses), "by norm": _by_norm(y, squares), "left out": Sum(positions.left_out(batch))}
            return {**by_sample, **totals}

        state = (yield positions.visit(context.data, update, also=[encoder.layer])).tensors
        scores = _scores(context, state, encoder)
        warnings = _outlier_warnings(*state["by norm"].T)
        if warnings:
            scores[0] = replace(scores[0], chance=replace(scores[0].baseline, obstacle=warnings[0]))
        columns = {score.name: score.value for score in scores} | {"positions": int(state["positions"].sum())}
        if self.max_norm_ratio is not None:
            columns["left_out"] = int(state["left out"])
        return Outcome(
            title="Reconstruction",
            scores=scores,
            columns=columns | scores[0].columns("explained_variance"),
            charts=[],
            warnings=warnings,
            conventions=self._conventions(positions, encoder) | {"variance": "about each channel's mean"},
        )


def _coded(coder: Coder, x: Tensor, codes: Codes, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's squared distance from y, how many concepts are active in it, and in how many rows each concept is."""
    return coder.squared_errors(codes, x, y), codes.count_nonzero(1), codes.count_nonzero(0)


def _scores(context: Context, state: dict[str, Tensor], encoder: Encoder) -> list[Score]:
    """`errors`, `active` and `uses` have a column for the concepts as they are, and then one for each stand-in.

    A transcoder has no stand-ins, and its second column of `errors` is that without latents.
    """
    names = ("errors", "squares", "totals", "positions", "active")
    errors, squares, totals, positions, active = (context.resamples.sums(state[name]) for name in names)
    explained = 1 - ratio(errors, variation(squares, totals.square().sum(1), positions)[:, None])
    l0 = ratio(active, positions[:, None])
    dead_share = exact(state["uses"] == 0).mean(0).where(positions[0] > 0, torch.nan)
    sampling = context.resamples.among(state["positions"] > 0)
    # Chance has only an estimate of the mean, which costs it about this much.
    mean_error = 2 / _reference_units(context)
    if context.task.name == "next_token":  # a few long texts give the mean well, since tokens vary mostly within them
        mean_error *= _share_between_samples(state)
    if encoder.target is not None:
        luck = mean_error + lucky_share(encoder, encoder.target.layer.channels)
        chance = _paired_chance(explained[:, 0], explained[:, 1], sampling, luck)
    else:
        chance = _chance_of_stand_ins(explained[0, 1:], mean_error)
    # Latents that are never active together must not widen the interval of a constant L0.
    most_active = float(ratio(state["active"][:, 0], state["positions"]).nan_to_num().max())
    return [
        Score(
            "explained_variance",
            explained[:, 0],
            sampling,
            chance=chance,
            bounds=(-math.inf, 1),
            better="higher",
            meaning="The share of the layer's variance that the concepts give back.",
            undefined="The activations do not vary over the counted positions.",
        ),
        Score(
            "l0",
            l0[:, 0],
            sampling,
            chance=replace(Chance.from_draws(l0[0, 1:], bounds=(0, math.inf)), is_tested=False),
            bounds=(0, min(2 * most_active + 1, len(state["uses"]))),
            better="lower",
            meaning="How many concepts are active at a position, on average.",
            undefined="No position counts.",
        ),
        Score(
            "dead_share",
            dead_share[:1],
            Sampling(0, sampling.n),
            chance=Chance(level=float(dead_share[1:].mean()), is_tested=False),
            better="lower",
            meaning=f"The share of concepts that are active at none of the {int(positions[0]):,} positions.",
            undefined="No position counts.",
            no_interval="It has no interval: more data can only lower it.",
        ),
    ]


def _chance_of_stand_ins(explained: Tensor, mean_error: float) -> Chance:
    chance = Chance.from_draws(explained)
    # What they leave unexplained varies as a ratio, so a few draws do not push the band past 1.
    log_unexplained = Chance.from_draws((1 - explained).clamp(min=1e-12).log())
    return replace(chance, low=min(chance.low, -mean_error), high=1 - math.exp(log_unexplained.low) + mean_error)


def _paired_chance(explained: Tensor, bare: Tensor, sampling: Sampling, luck: float) -> Chance:
    """The transcoder without latents was scored on the same samples, so the test is of the difference."""
    level = float(bare[0])
    reach = luck * (1 - level)
    none = Chance(level=0, low=-reach, high=reach)
    gain = Score("gain", explained - bare, sampling, chance=none, better="higher", meaning="The latents' gain.")
    return against_stand_ins(gain).paired(Chance(level=level, low=level - reach, high=level + reach))


def _share_between_samples(state: dict[str, Tensor]) -> float:
    """Of the layer's variance."""
    totals, sizes, squares = state["totals"], state["positions"], state["squares"].sum()
    within = squares - ratio(totals.square().sum(1), sizes).nan_to_num().sum()
    whole = variation(squares, totals.sum(0).square().sum(), sizes.sum())
    return float((1 - ratio(within, whole)).nan_to_num(1).clamp(0, 1))


def _reference_units(context: Context) -> int:
    data = context.fit_data or context.data
    return len(data) if data.groups is None else len(set(data.groups.tolist()))


def _by_norm(x: Tensor, squares: Tensor) -> Sum:
    """For each bin of the rows' norms, how many rows it has, and the sum of their `squares`."""
    filled, bin_of_row = norm_bins(x).unique(return_inverse=True)
    sums = sums_by(bin_of_row, torch.stack([torch.ones_like(squares), squares], dim=1), len(filled))
    return Sum(sums, at=(filled,), shape=(NORM_BINS, 2))


def _outlier_warnings(counts: Tensor, squares: Tensor) -> list[str]:
    outliers = slice(median_bin(counts) + round(math.log2(_OUTLIER_NORM) * NORM_STEPS), None)
    share = float(ratio(squares[outliers].sum(), squares.sum()))
    if not share > 0.5:
        return []
    return [
        f"{int(counts[outliers].sum()):,} of {int(counts.sum()):,} positions have over {_OUTLIER_NORM} times the "
        f"median norm, and hold {share:.0%} of the variance. The explained variance is mostly about those, which "
        "flatters it. Set `max_norm_ratio` to leave such positions out."
    ]
