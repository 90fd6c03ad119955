"""Which positions count, their codes, and their means on the reference data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from conceptgauge.data.dataset import Data
from conceptgauge.engine.codes import Codes, exact_codes
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Batch, Pass, Steps
from conceptgauge.engine.state import Contribution, Sum
from conceptgauge.errors import InputError
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.trace import Needs
from conceptgauge.protocol.coders import Coder
from conceptgauge.protocol.encoder import Encoder
from conceptgauge.protocol.metric import Metric
from conceptgauge.utilities.tensors import exact, on_device, sums_by

NORM_STEPS = 512
"""Norms are counted in this many bins for each doubling, so their median is known to about 0.1%."""
NORM_BINS = 128 * NORM_STEPS


@dataclass(frozen=True, eq=False)
class Activity:
    """How each concept behaves on the reference data. The means of sparse codes are not gathered, and are 0."""

    rates: Tensor
    """The share of positions at which its code is not 0."""
    means: Tensor
    mean_squares: Tensor
    is_signed: Tensor
    """Whether its code takes both signs."""


class CountingMetric(Metric):
    """A metric of the positions that count: a text's ordinary tokens after the first, and an image's patches."""

    class_token: bool = False
    """Also count the class token of a ViT, or the first token of a text classifier."""

    def _positions(self, context: Context, layer: Layer) -> "Positions":
        return Positions(context, layer, self.class_token)


@dataclass(frozen=True)
class Positions:
    """The counted positions of one layer. Rows are in the order of the batch, and then of the positions.

    Equal ones share their work, whichever metric made them.
    """

    context: Context = field(compare=False)
    layer: Layer
    class_token: bool = False
    norm_limit: tuple[Layer, float] | None = None
    """A layer, and the largest norm there of a position that counts."""

    def at(self, layer: Layer) -> "Positions":
        """The same positions of another layer."""
        return replace(self, layer=layer)

    def without_outliers(self, max_norm_ratio: float | None) -> Steps["Positions"]:
        """Those whose norm is at most so many times the reference data's median."""
        if max_norm_ratio is None:
            return self

        def totals(batch: Batch) -> dict[str, Tensor]:
            bins = norm_bins(self.activations(batch))
            return {"by norm": sums_by(bins, torch.ones_like(bins), NORM_BINS)}

        shares = (yield from self.averages("norms", totals, keep=True))["by norm"]
        median = 2 ** ((median_bin(shares) + 0.5 - NORM_BINS / 2) / NORM_STEPS)
        return replace(self, norm_limit=(self.layer, max_norm_ratio * median))

    def left_out(self, batch: Batch) -> Tensor:
        """How many of a batch's positions are over the `norm_limit`."""
        return replace(self, norm_limit=None).mask(batch).sum() - self.mask(batch).sum()

    @property
    def _reads_tokens(self) -> bool:
        return self.layer.is_padded and self.context.has_model

    @property
    def conventions(self) -> dict[str, Any]:
        """Which positions count, for a metric's conventions."""
        if self.context.task.name == "next_token":
            return {"counted": "tokens, without the first and special ones"}
        return {"class_token": self.class_token}

    def visit(
        self,
        data: Data,
        update: Callable[[Batch], Mapping[str, Contribution]],
        *,
        keep: bool = False,
        also: Sequence[Layer] = (),
    ) -> Pass:
        """A pass whose `update` may use this object, and `also` its positions `at` other layers."""
        layers = [self.layer, *also, *(self.norm_limit or ())[:1]]
        return Pass(data, update, Needs(tuple(dict.fromkeys(layers))), inputs=self._reads_tokens, keep=keep)

    def mask(self, batch: Batch) -> Tensor:
        """samples x positions."""
        return batch.remembered((self, "mask"), lambda: self._mask(batch))

    def owners(self, batch: Batch) -> Tensor:
        """Each row's sample, as a row of the batch."""
        return batch.remembered((self, "owners"), lambda: self._places(batch) // self.mask(batch).shape[1])

    def activations(self, batch: Batch) -> Tensor:
        """rows x channels."""
        return batch.remembered((self, "activations"), lambda: self._rows(batch, batch.features(self.layer)))

    def sums(self, batch: Batch, values: Tensor) -> Tensor:
        """samples x anything, in exact floats, from rows x anything."""
        return sums_by(self.owners(batch), exact(values), len(batch.samples))

    def codes(self, batch: Batch, encoder: Encoder, stand_in: Coder | None = None) -> Codes:
        """rows x concepts, of the concepts or of a stand-in for them."""
        if stand_in is not None:
            return stand_in.encode_rows(self.activations(batch), encoder.count)
        if not encoder.coder.is_sparse:
            return self._rows(batch, encoder.codes(batch))
        is_counted = self.mask(batch)[batch.features(self.layer).is_valid]
        return encoder.sparse_codes(batch)[is_counted]

    def mean_codes(self, batch: Batch, encoder: Encoder, stand_in: Coder | None = None) -> Codes:
        """samples x concepts, in exact floats. They are 0 for a sample without a counted position."""
        codes = exact_codes(self.codes(batch, encoder, stand_in))
        sizes = self.mask(batch).sum(1).clamp(min=1)
        if isinstance(codes, Tensor):
            return self.sums(batch, codes) / sizes[:, None]
        totals = codes.sums_by(self.owners(batch), len(sizes))
        return totals.with_values(totals.values / sizes[totals.rows])

    def averages(
        self, key: Hashable, totals: Callable[[Batch], dict[str, Tensor]], *, keep: bool = False
    ) -> Steps[dict[str, Tensor]]:
        """The batches' `totals` for each position of the reference data, and under "count" how many those are.

        The reference data is the fit data, or else the data, whose activations `keep` then stores for a later pass.
        """
        context = self.context
        data = context.data if context.fit_data is None else context.fit_data

        def update(batch: Batch) -> dict[str, Sum]:
            return {name: Sum(total) for name, total in totals(batch).items()} | {"count": Sum(self.mask(batch).sum())}

        def measure() -> Steps[dict[str, Tensor]]:
            state = (yield self.visit(data, update, keep=keep and data is context.data)).tensors
            count = state["count"]
            if count == 0:
                raise InputError(f"No position of {self.layer} counts: the texts have only first or special tokens.")
            return {name: exact(total) / count for name, total in state.items()} | {"count": count}

        return context.work.once((self, key), measure)

    def mean(self) -> Steps[Tensor]:
        """The mean activation of the reference data."""
        means = yield from self.averages("mean", lambda batch: {"x": exact(self.activations(batch)).sum(0)}, keep=True)
        return on_device(means["x"], self.layer.device, self.layer.dtype)

    def activity(self, encoder: Encoder) -> Steps[Activity]:
        """What the concepts do on the reference data."""

        def totals(batch: Batch) -> dict[str, Tensor]:
            codes = self.codes(batch, encoder)
            uses = codes.count_nonzero(0)
            if isinstance(codes, Tensor):
                dense, negative = exact(codes), (codes < 0).sum(0)
            else:
                dense = exact(torch.zeros_like(uses)[None])
                negative = codes.with_values(codes.values.clamp(max=0)).count_nonzero(0)
            return {"uses": uses, "z": dense.sum(0), "squares": dense.square().sum(0), "negative": negative}

        means = yield from self.averages(("activity", encoder), totals)
        is_signed = (means["negative"] > 0) & (means["negative"] < means["uses"])
        return Activity(means["uses"], means["z"], means["squares"], is_signed)

    def _places(self, batch: Batch) -> Tensor:
        """Each row's place among all the batch's positions. Finding them waits for the device, so it is done once."""
        return batch.remembered((self, "places"), lambda: self.mask(batch).flatten().nonzero()[:, 0])

    def _rows(self, batch: Batch, features: Features) -> Tensor:
        rows, places = features.values.flatten(0, 1), self._places(batch)
        return rows if len(places) == len(rows) else rows[places]

    def _mask(self, batch: Batch) -> Tensor:
        features = batch.features(self.layer)
        mask = features.is_valid.clone()
        if self.norm_limit is not None:
            layer, limit = self.norm_limit
            mask &= batch.features(layer).values.norm(dim=2) <= limit
        if self.context.task.name == "next_token":
            return mask
        mask[:, int(self.class_token) : features.prefix] = False
        tokens = self.context.model.tokens(batch.inputs) if self._reads_tokens else None
        if tokens is not None:
            mask &= tokens.is_counted | (tokens.is_first & self.class_token)
        return mask


def norm_bins(rows: Tensor) -> Tensor:
    """The bin of each row's norm."""
    return (exact(rows.norm(dim=1)).log2() * NORM_STEPS + NORM_BINS / 2).clamp(0, NORM_BINS - 1).long()


def median_bin(counts: Tensor) -> int:
    """From how many rows each bin has."""
    return int((counts.cumsum(0) < counts.sum() / 2).sum())
