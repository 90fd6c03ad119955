"""What the metrics share that choose concepts for a label on the fit data, and score them on the data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from conceptgauge.core import Batch, ConceptSet, Context, Data, Encoder, InputError, Rows, Steps, Sum, exact, together
from conceptgauge.engine.codes import Codes, columns_of
from conceptgauge.errors import count_of, listing
from conceptgauge.metrics.shared.formulas import correlation, rounding
from conceptgauge.metrics.shared.observations import Labels, Observer, has_labels, label_names
from conceptgauge.protocol.chance.directions import chance_name
from conceptgauge.protocol.chance.stand_ins import STAND_INS, Rotations, stand_ins
from conceptgauge.protocol.coders import Coder
from conceptgauge.protocol.positions import Activity, CountingMetric
from conceptgauge.utilities.options import Count
from conceptgauge.utilities.tensors import blocks, sums_by

_KINDS: tuple[Labels, ...] = ("words", "concepts", "classes")


@dataclass(frozen=True, eq=False)
class Versions:
    """The concepts as they are, and then each of their stand-ins."""

    encoder: Encoder
    activity: Activity
    stand_ins: list[Coder]

    def codes(self, batch: Batch, observer: Observer) -> list[Codes]:
        """Each one's observations x concepts. Dense codes are centred, so that a large mean does not swamp squares."""
        own = observer.codes(batch, self.encoder, None)
        if isinstance(own, Tensor):
            own = own - self.activity.means
        return [own, *(observer.codes(batch, self.encoder, stand_in) for stand_in in self.stand_ins)]


@dataclass(frozen=True, eq=False)
class Choice:
    """The units chosen on the fit data, the best first."""

    versions: Versions
    units: Tensor
    """versions x labels x places."""
    signs: Tensor
    """For each of them: -1 if it is turned round, 0 if it is constant, and else 1."""
    is_frequent: Tensor
    left_out: int

    def codes(self, batch: Batch, observer: Observer) -> Tensor:
        """The units' codes times their signs, as observations x versions x labels x places."""
        pairs = zip(self.versions.codes(batch, observer), self.units, strict=True)
        return torch.stack([columns_of(codes, units) for codes, units in pairs], 1) * self.signs


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Sums of a metric's terms over the data, with the labels on their second axis."""

    by_sample: Tensor
    by_stand_in: Tensor
    positives: Tensor
    known: Tensor
    is_frequent: Tensor
    warnings: list[str]


class LabelledMetric(CountingMetric):
    """A metric that looks for each label among the concepts."""

    labels: Literal["auto", "words", "concepts", "classes"] = "auto"
    """What to look for: the labels of `words`, the samples' binary and categorical `concepts`, or their `classes`.
    `auto` takes the first of these that both data sets have."""
    min_count: Count = 10
    """A label with fewer positives or negatives than this, in either data set, gets no score."""
    rotations: Rotations = None
    """How many randomly turned stand-ins give the chance level, with the units chosen again in each. Default: 30 up to
    64 concepts, else 5."""

    @property
    def uses_fit_data(self) -> bool:
        return True

    def check_run(self, context: Context, sets: Sequence[ConceptSet]) -> None:
        if self._kind(context) == "words":
            context.require.model(f"{self.name} of words").token_spans([str(context.data.item(0))])
        if not self._names(context):
            raise InputError(
                f"{self.name} needs binary or categorical labels, and the data's {self._kind(context)} have none."
            )
        if set(self._names(context)).isdisjoint(label_names(context.require.fit_data(self.name), self._kind(context))):
            raise InputError(f"{self.name}: fit_data has none of the data's labels, {listing(self._names(context))}.")

    def check_set(self, context: Context, concept_set: ConceptSet) -> None:
        if self._kind(context) == "words" and not concept_set.layer.is_padded:
            raise InputError(f"{self.name} of words needs a vector for each token, which {concept_set.layer} lacks.")

    def _kind(self, context: Context) -> Labels:
        fit_data = context.require.fit_data(self.name)
        kinds = _KINDS if self.labels == "auto" else (self.labels,)
        for kind in kinds:
            if has_labels(context.data, kind) and has_labels(fit_data, kind):
                return kind
        raise InputError(f"{self.name} needs labels of {' or '.join(kinds)}, in both the data and fit_data.")

    def _names(self, context: Context) -> list[str]:
        kind = self._kind(context)
        return context.work.remembered(("label names", kind), lambda: label_names(context.data, kind))

    def _observer(self, context: Context, encoder: Encoder, data: Data) -> Observer:
        positions = self._positions(context, encoder.layer)
        kind = self._kind(context)
        key = ("observer", positions, data, kind)
        return context.work.remembered(key, lambda: Observer(positions, data, kind, self._names(context)))

    def _choose(self, context: Context, encoder: Encoder, places: int, *, any_sign: bool) -> Steps[Choice]:
        """For each label, the units with the highest correlation.

        Without `any_sign`, only a concept whose sign is arbitrary may be turned round: its codes take both signs, and
        it stands for no label, as a named concept or the unit of a bottleneck does.
        """
        observer = self._observer(context, encoder, context.require.fit_data(self.name))
        key = ("label sums", observer, encoder, self.rotations)
        versions, state = yield from context.work.once(key, lambda: _fit_sums(encoder, observer, self.rotations))
        is_bottleneck = encoder.coder.is_identity and encoder.count == len(observer.names)
        may_turn = versions.activity.is_signed & (encoder.given_names is None and not is_bottleneck)
        may_turn |= any_sign or encoder.coder.is_signless
        known, positives, products = state["known"], state["positives"], state["among positives"]
        totals, squares = (state[name].expand_as(products) for name in ("totals", "squares"))
        # A label of 0 or 1 is its own square.
        sums = (known[:, None, None], totals, positives[:, None, None], squares, positives[:, None, None], products)
        chosen = []
        for labels in blocks(len(known), totals[0].numel(), context.device):
            chosen.append(_best_units(correlation(*(part[labels] for part in sums)), may_turn, places))
        units, signs = (torch.cat(parts).transpose(0, 1) for parts in zip(*chosen, strict=True))
        return Choice(versions, units, signs, self._is_frequent(state), int(state["left out"]))

    def _held_out(self, context: Context, choice: Choice, terms: Callable[[Tensor, Tensor], Tensor]) -> Steps[HeldOut]:
        """`terms` takes the chosen codes and the labels, and gives observations x versions x labels x anything."""
        observer = self._observer(context, choice.versions.encoder, context.data)

        def update(batch: Batch) -> dict[str, Rows | Sum]:
            observed = observer.observe(batch)
            values = terms(choice.codes(batch, observer), observed.labels[:, None])
            by_sample = sums_by(observed.owners, values[:, 0], len(batch.samples))
            return {"own": Rows(by_sample), "stand-ins": Sum(values[:, 1:].sum(0)), **_label_counts(observer, batch)}

        state = (yield observer.positions.visit(context.data, update)).tensors
        is_frequent = choice.is_frequent & self._is_frequent(state)
        warnings = []
        if rare := [name for name, is_kept in zip(observer.names, is_frequent.tolist(), strict=True) if not is_kept]:
            warnings.append(f"No score for {listing(rare)}: fewer than {self.min_count} positives or negatives.")
        if left_out := choice.left_out + int(state["left out"]):
            what = count_of(left_out, "word" if self._kind(context) == "words" else "sample")
            warnings.append(f"Left out {what} without a counted token, as beyond the model's max_length.")
        return HeldOut(state["own"], state["stand-ins"], state["positives"], state["known"], is_frequent, warnings)

    def _is_frequent(self, counts: dict[str, Tensor]) -> Tensor:
        return torch.minimum(counts["positives"], counts["known"] - counts["positives"]) >= self.min_count

    def _conventions(self, context: Context, encoder: Encoder) -> dict[str, Any]:
        kind = self._kind(context)
        conventions = {
            "labels": kind,
            "code": "the word's last token" if kind == "words" else "mean over positions",
            "min_count": self.min_count,
            "baseline": chance_name(encoder, STAND_INS),
        }
        return self._positions(context, encoder.layer).conventions | conventions


def _best_units(correlations: Tensor, may_turn: Tensor, places: int) -> tuple[Tensor, Tensor]:
    """... x `places`: the best of ... x concepts, and their signs. Ties, give or take rounding, go to the first."""
    signs = torch.where(may_turn & (correlations < 0), -1, 1) * ~correlations.isnan()
    steps = ((correlations * signs).nan_to_num(-2) / rounding(correlations.dtype)).round()
    if places == 1:
        units = steps.argmax(-1, keepdim=True)
    else:
        units = steps.argsort(descending=True, stable=True)[..., :places].clone()  # a view would keep all alive
    return units, signs.gather(-1, units)


def _fit_sums(encoder: Encoder, observer: Observer, draws: int | None) -> Steps[Any]:
    """The versions of the concepts, and the sums of their codes over the fit data."""
    positions = observer.positions

    def keep_activations() -> Steps[Any]:
        return (yield positions.visit(observer.data, lambda _: {}, keep=True))

    meaningless = stand_ins(positions, encoder, draws, rebuild=False, of_samples=not observer.of_words)
    chance, _ = yield from together([meaningless, keep_activations()])
    versions = Versions(encoder, (yield from positions.activity(encoder)), chance)

    def update(batch: Batch) -> dict[str, Sum]:
        labels = observer.observe(batch).labels
        is_known = ~labels.isnan() if observer.has_gaps else ~labels[:, :1].isnan()
        codes = versions.codes(batch, observer)
        return _label_counts(observer, batch) | {
            "totals": _sum_among(is_known, codes),
            "squares": _sum_among(is_known, [own.square() for own in codes]),
            "among positives": _sum_among(labels == 1, codes),
        }

    state = yield positions.visit(observer.data, update)
    return versions, state.tensors


def _label_counts(observer: Observer, batch: Batch) -> dict[str, Sum]:
    """For each label, how many observations have it, and for how many it is known."""
    observed = observer.observe(batch)
    return {
        "positives": Sum((observed.labels == 1).sum(0)),
        "known": Sum((~observed.labels.isnan()).sum(0)),
        "left out": Sum(observed.left_out),
    }


def _sum_among(groups: Tensor, versions: list[Codes]) -> Sum:
    """groups x versions x concepts, from a mask of observations x groups. A batch may have few of the groups."""
    if groups.shape[1] <= len(groups):  # then finding those saves little, and would wait for the device
        members = exact(groups.T)
        return Sum(torch.stack([members @ codes for codes in versions], dim=1))
    present = groups.any(0).nonzero()[:, 0]
    members = exact(groups.T[present])
    sums = torch.stack([members @ codes for codes in versions], dim=1)
    return Sum(sums, at=(present,), shape=(groups.shape[1], *sums.shape[1:]))
