"""ConceptSHAP: each concept's Shapley value for completeness (Yeh et al. 2020)."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor
from torch.nn.functional import pad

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
    Pass,
    Rows,
    Steps,
    Sum,
    exact,
    together,
)
from conceptgauge.metrics.influence.class_table import class_table
from conceptgauge.metrics.influence.completeness import GainMetric, ModelGain, performance_for
from conceptgauge.metrics.influence.decoding import Surrogate, decoded_outputs
from conceptgauge.metrics.influence.least_squares import LeastSquares
from conceptgauge.metrics.influence.shapley import MOST_EXACT_PLAYERS, MOST_PERMUTATIONS, Design, with_order_noise
from conceptgauge.models.heads import Affine
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import blocks, on_device, sums_by

_MOST_SAMPLED_CONCEPTS = 200
_MOST_DECODERS = {"linear": 2**18, "mlp": 2000}
_MLP_PERMUTATIONS = 8
_SUBSETS_AT_ONCE = 64
_CHART = Dots(
    label="concept", value="value", axis="Shapley value", baseline_name="a meaningless concept", keep="highest"
)


class ConceptSHAP(GainMetric):
    """Each concept's Shapley value for completeness, the decoder fitted anew for each subset.

    The values add up to the completeness of all the concepts less that of none. Where each sample has one class,
    the extra table `classes` splits each value among the classes.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.ConceptSHAP())
        >>> values = report["concept_shap"].table["value"]
        >>> bool(np.isclose(values.sum(), report["concept_shap"]["total"].value))
        True
    """

    name: ClassVar[str] = "concept_shap"
    needs_model: ClassVar[bool] = True
    ranks_concepts: ClassVar[bool] = True

    decoder: Literal["linear", "mlp"] = "linear"
    """`linear` is least squares, and `mlp` the original's decoder, trained once for each subset."""
    permutations: Annotated[int, Field(ge=4, le=MOST_PERMUTATIONS)] | None = None
    """Sample this many orders. Default: exact for `linear`, which allows 16 concepts; 8 orders for `mlp`."""

    @property
    def _permutations(self) -> int | None:
        if self.permutations is None and self.decoder == "mlp":
            return _MLP_PERMUTATIONS
        return self.permutations

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        count = concept_set.count
        if self._permutations is None and count > MOST_EXACT_PLAYERS:
            raise InputError(
                f"{self.name}: exact values for the {count} concepts of {concept_set} need 2^{count} subsets; "
                f"the limit is {MOST_EXACT_PLAYERS} concepts. Sample them instead, with for example permutations=200."
            )
        subsets = min(count * (self._permutations or 0), 2**count)
        if count > _MOST_SAMPLED_CONCEPTS or subsets > _MOST_DECODERS[self.decoder]:
            raise InputError(
                f"{self.name}: {concept_set} would need {subsets:,} {self.decoder} decoders for {count} concepts. "
                f"Use fewer `permutations` or at most {_MOST_SAMPLED_CONCEPTS} concepts, "
                "or rank them with sobol or tcav."
            )
        super().check_set(context, concept_set)

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        design = Design.of(encoder.count, self._permutations, context.random("orders"), context.device)
        parts: list[Steps[Any]] = [self._predictions(context, encoder), self._shared_credit(context, encoder, design)]
        predictions, (credit, worth) = yield from together(parts)
        gain = ModelGain(context, predictions.of_model, self.chance)
        performance = gain.performance
        worth = worth / performance.possible.nansum()

        # The values add up to completeness(all) - completeness(none), so random directions share that difference.
        of_none = float(gain.completeness(worth[0]))
        by_chance = gain.completeness(performance.of_each(predictions.by_chance)) - of_none
        added = performance.draws(context.resamples, credit.where(performance.known[:, None], torch.nan))
        draws = gain.resampled(gain.chance + added)
        total = gain.score(
            "total",
            draws.sum(1),
            chance=predictions.chance(draws[0].sum(), by_chance, best=1 - of_none),
            better="higher",
            meaning="The completeness that all the concepts add to having none; their Shapley values share it out.",
        )
        errors = design.standard_errors(worth) * gain.slope
        names = encoder.names
        values = gain.score(
            "value",
            with_order_noise(draws, errors, context.random.seed_for("order noise")),
            events=1 / max(encoder.count, 2),
            for_each=names,
            chance=Chance(level=total.baseline.level / encoder.count, is_tested=False),
            better="neither",
            meaning=lambda row: f"The completeness that concept {names[row]} adds, on average over the sets of others.",
        )

        importance_on = partial(_importance, context, credit * gain.slope / performance.possible.nansum())
        importance = importance_on(as_array(performance.known))
        return Outcome(
            title="ConceptSHAP",
            scores=[total, values],
            columns={"concept": names, "value": values, "standard_error": errors},
            extra_tables={"classes": class_table(context.task, encoder, importance)}
            if context.task.has_one_class
            else {},
            charts=[_CHART],
            rank_by={"classes": "value"},
            warnings=gain.warnings,
            conventions=self._conventions(context, encoder)
            | gain.conventions
            | {"permutations": self._permutations or "exact"},
            importance=importance,
            importance_on=importance_on,
        )

    def _shared_credit(self, context: Context, encoder: Encoder, design: Design) -> Steps[tuple[Tensor, Tensor]]:
        """Each sample's Shapley values for its credit, and each subset's total credit."""
        head = context.model.head(encoder.layer)
        surrogates: list[Surrogate]
        if self.decoder == "mlp":
            surrogates = yield from together(self._trained_surrogate(context, encoder, own) for own in design.subsets)
        elif head.affine:
            return (yield from _folded_credit(context, encoder, head.affine, design, self.chance))
        else:
            moments = yield from LeastSquares.fit(context, encoder)

            def through(subset: int, batch: Batch) -> Tensor:
                return decoded_outputs(head, encoder, moments.decoder(design.subsets[subset]), batch)

            surrogates = [partial(through, subset) for subset in range(len(design.subsets))]
        performance = performance_for(context, self.chance)

        def update(batch: Batch) -> dict[str, Contribution]:
            predictions = torch.stack([context.task.predict(surrogate(batch)) for surrogate in surrogates])
            credit = performance.credit(predictions, batch.samples).nan_to_num()
            return {"values": Rows(credit.T @ design.coefficients), "worth": Sum(credit.sum(1))}

        state = yield Pass(context.data, update, encoder.needs, inputs=head.needs_inputs)
        return state.tensors["values"], state.tensors["worth"]


def _folded_credit(
    context: Context, encoder: Encoder, head: Affine, design: Design, chance: float | None
) -> Steps[tuple[Tensor, Tensor]]:
    """The same under an affine head, which folds into each subset's decoder and never runs."""
    moments = yield from LeastSquares.fit(context, encoder)
    state = yield Pass(context.data, lambda batch: {"means": Rows(encoder.codes(batch).mean())}, encoder.needs)
    standardised = (state.tensors["means"] - moments.mean_code) * moments.inverse_spread
    codes = pad(standardised, (0, 1), value=1).to(moments.dtype)  # the 1 takes the bias
    cross = moments.cross @ exact(head.weight)
    bias = moments.mean_activation @ exact(head.weight) + head.bias
    labels = on_device(context.labels, context.device)
    performance = performance_for(context, chance)
    samples = torch.arange(len(codes), device=context.device)
    possible = performance.possible.nan_to_num()[:, None]

    values = torch.zeros_like(standardised)
    worth = values.new_zeros(len(design.subsets))
    for start in context.work.split("Subsets", range(0, len(worth), _SUBSETS_AT_ONCE), totals=[values, worth]):
        chosen = slice(start, start + _SUBSETS_AT_ONCE)
        slopes = moments.slopes(design.subsets[chosen], cross).permute(1, 2, 0)
        weights = torch.cat([slopes, bias[:, None].expand_as(slopes[:1])]).to(codes.dtype)
        for rows in blocks(len(codes), weights[0].numel(), context.device):
            outputs = torch.tensordot(codes[rows], weights, dims=1)  # samples x targets x subsets
            if context.task.has_one_class:
                credit = _is_top_class(outputs, labels[rows]) * possible[rows]
            else:
                credit = (
                    performance.credit(context.task.predict(outputs.permute(2, 0, 1)), samples[rows]).nan_to_num().T
                )
            values[rows] += credit @ design.coefficients[chosen]
            worth[chosen] += credit.sum(0)
    return values, worth


def _is_top_class(logits: Tensor, labels: Tensor) -> Tensor:
    """samples x subsets: whether the first maximum is at the label. A maximum is far cheaper than its index."""
    places = torch.arange(len(labels), device=labels.device), labels.clamp(min=0)
    of_label = logits[places]
    logits[places] = -torch.inf
    of_rival = logits.amax(1)
    if (of_label == of_rival).any():
        return logits.index_put_(places, of_label).argmax(1) == labels[:, None]
    return (of_label > of_rival) & (labels >= 0)[:, None]


def _importance(context: Context, shares: Tensor, is_used: Array) -> dict[int | None, Array]:
    """The sum of the used samples' `shares` of each value: by class, and over all."""
    used = shares[on_device(is_used, shares.device)]
    importance: dict[int | None, Array] = {}
    if context.task.has_one_class:
        classes, class_of = on_device(context.labels[is_used], shares.device).unique(return_inverse=True)
        by_class = zip(classes.tolist(), as_array(sums_by(class_of, used, len(classes))), strict=True)
        importance = {label: sums for label, sums in by_class if label >= 0}
    return importance | {None: as_array(used.sum(0))}
