"""The decoder of Yeh et al.: two layers, trained so that the frozen rest of the model classifies well through it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.arrays import Array
from conceptgauge.concepts.coders import scaled_by_sum
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.run import Run
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Spooled
from conceptgauge.engine.sweep import load_inputs
from conceptgauge.models.feeding import padding_mask
from conceptgauge.models.heads import Head, Rest
from conceptgauge.models.layout import Features
from conceptgauge.models.sites import Site
from conceptgauge.models.trace import Needs

HIDDEN_UNITS, MINIBATCH, LEARNING_RATE = 500, 128, 0.001


@dataclass(frozen=True, eq=False)
class TrainedDecoder:
    hidden: Tensor
    output: Tensor

    def logits(self, scores: Features, head: Head, rest: Rest) -> Tensor:
        hidden = (scaled_by_sum(scores.values) @ self.hidden).relu()
        if head.affine is None:
            return rest(hidden @ self.output)
        return scores.with_values(hidden).mean() @ self.output @ head.affine.weight + head.affine.bias


@dataclass(frozen=True, eq=False)
class TrainingSet:
    """A layer's activations on the labelled fit data, on disk."""

    run: Run
    site: Site
    spool: Spool

    @classmethod
    def gather(cls, run: Run, site: Site) -> Steps["TrainingSet"]:
        def read() -> Steps[Spool]:
            data = run.require_fit_data("A trained decoder")
            state = yield Pass(
                data, lambda batch: {"all": Spooled(batch.trace.features(site))}, Needs((site,)), keep=True
            )
            run.check_labels(data.labels)
            spool: Spool = state["all"]
            return spool

        return cls(run, site, (yield from run.refit(0).once(("training set", site), read)))

    def train(
        self,
        score: Callable[[Features], tuple[Tensor, Tensor | float]],
        count: int,
        steps: int,
        also: Sequence[Tensor] = (),
    ) -> TrainedDecoder:
        """Train on `score`'s `count` gated scores and its penalty, and with the decoder the tensors in `also`."""
        head, generator = self.run.head(self.site), self.run.torch_random("decoder")
        like = self._minibatch(np.arange(min(len(self.spool.keys()), MINIBATCH)))[0].valid()
        scale = like.square().mean().sqrt()  # makes the learning rate independent of the layer's units

        def initial(rows: int, columns: int) -> Tensor:
            values = (torch.rand(rows, columns, generator=generator) * 2 - 1) / math.sqrt(
                rows if rows == HIDDEN_UNITS else 1
            )
            return values.to(like).requires_grad_()

        hidden, output = initial(count, HIDDEN_UNITS), initial(HIDDEN_UNITS, like.shape[1])
        optimizer = torch.optim.Adam([hidden, output, *also], lr=LEARNING_RATE)
        with self.run.progress.bar("Training a decoder", steps) as advance:
            for samples in self._minibatches(steps):
                features, labels, rest = self._minibatch(samples)
                with torch.enable_grad():
                    scores, penalty = score(features)
                    logits = TrainedDecoder(hidden, output * scale).logits(features.with_values(scores), head, rest)
                    optimizer.zero_grad()
                    (cross_entropy(logits, labels) + penalty).backward(inputs=[hidden, output, *also])
                optimizer.step()
                advance(1)
        return TrainedDecoder(hidden.detach(), output.detach() * scale)

    def _minibatches(self, steps: int) -> Iterator[Array]:
        labelled = np.flatnonzero(self.run.require_fit_data("A trained decoder").labels >= 0)
        labelled, random = labelled[self.run.resampled(len(labelled))], self.run.random("minibatches")
        for _ in range(steps):
            yield random.choice(labelled, min(MINIBATCH, len(labelled)), replace=False)

    def _minibatch(self, samples: Array) -> tuple[Features, Tensor, Rest]:
        network, head, data = self.run.network, self.run.head(self.site), self.run.require_fit_data("A trained decoder")
        rows = [torch.from_numpy(self.spool.get(sample)) for sample in samples.tolist()]
        values = pad_sequence(rows, batch_first=True).to(network.device)
        inputs = load_inputs(data, samples) if head.needs_inputs else None
        mask = None
        if network.layout(self.site).padded:
            lengths = torch.tensor([len(row) for row in rows], device=network.device)
            mask = torch.arange(values.shape[1], device=network.device) < lengths[:, None]
            if inputs is not None and (padding := padding_mask(network.feeder.prepare(inputs))) is not None:
                values, mask = (
                    values.new_zeros(*padding.shape, values.shape[2]).index_put((padding,), values[mask]),
                    padding,
                )
        return (
            Features(values, mask),
            torch.as_tensor(data.labels_at(samples), device=network.device),
            head.bind(inputs),
        )
