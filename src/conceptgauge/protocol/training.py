"""The decoder of Yeh et al.: two layers, trained so that the frozen rest of the model predicts well through it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize
from torch.nn.utils.rnn import pad_sequence

from conceptgauge.data.batches import load_inputs
from conceptgauge.data.dataset import Data
from conceptgauge.engine.context import Context
from conceptgauge.engine.passes import Pass, Steps
from conceptgauge.engine.spool import Spool
from conceptgauge.engine.state import Spooled
from conceptgauge.models.heads import Head, Rest
from conceptgauge.models.layout import Features, Layer
from conceptgauge.models.model_inputs import padding_mask
from conceptgauge.models.trace import Needs
from conceptgauge.utilities.arrays import Array
from conceptgauge.utilities.tensors import on_device

HIDDEN_UNITS = 500
MINIBATCH = 128
LEARNING_RATE = 0.001


def gated_scores(activations: Tensor, vectors: Tensor, threshold: float) -> Tensor:
    """The activations' dot product with each unit vector where the cosine is above `threshold`, else 0."""
    products = activations @ normalize(vectors, dim=-1).T
    gated: Tensor = products * (products > threshold * activations.norm(dim=-1, keepdim=True))
    return gated


@dataclass(frozen=True, eq=False)
class TrainedDecoder:
    """relu((codes / their sum) @ hidden) @ output, at each position.

    Args:
        hidden: concepts x hidden units.
        output: hidden units x channels.
    """

    hidden: Tensor
    output: Tensor

    def __call__(self, codes: Tensor) -> Tensor:
        return self._hidden_units(codes) @ self.output

    def through(self, codes: Features, head: Head, rest: Rest) -> Tensor:
        """The model's outputs from decoded codes. `rest` is the `head`, bound to their batch."""
        if head.affine is None:
            return rest(self(codes.values))
        mean_hidden = codes.with_values(self._hidden_units(codes.values)).mean()
        return mean_hidden @ self.output @ head.affine.weight + head.affine.bias

    def _hidden_units(self, codes: Tensor) -> Tensor:
        return (codes / (codes.sum(-1, keepdim=True) + 0.001) @ self.hidden).relu()


@dataclass(frozen=True, eq=False)
class DecoderTraining:
    """A layer's activations on the labelled fit data, to train decoders on. `gather` makes it.

    Attributes:
        spool: Each sample's activations, as positions x channels.
    """

    _context: Context
    _layer: Layer
    _data: Data
    spool: Spool

    @classmethod
    def gather(cls, context: Context, layer: Layer) -> Steps[Self]:
        """Read the layer on the fit data, once for all who train on it."""
        data = context.require.fit_data("A trained decoder")

        def read() -> Steps[Spool]:
            state = yield Pass(data, lambda batch: {"all": Spooled(batch.features(layer))}, Needs([layer]), keep=True)
            context.task.check_labels(data.labels)
            spool: Spool = state["all"]
            return spool

        return cls(context, layer, data, (yield from context.work.once(("training set", layer), read)))

    def train(
        self,
        encode: Callable[[Features], tuple[Tensor, Tensor | float]],
        *,
        count: int,
        steps: int,
        also: Sequence[Tensor] = (),
    ) -> TrainedDecoder:
        """Train a decoder with Adam, on the task's loss.

        Args:
            encode: From a minibatch's features to their codes, and a penalty to add to the loss.
            count: How many concepts the codes have.
            steps: How many minibatches to train on.
            also: Tensors within `encode` that are trained with the decoder.
        """
        context = self._context
        head = context.model.head(self._layer)
        first_activations = self._minibatch(np.arange(min(len(self._data), MINIBATCH)))[0].valid()
        scale = first_activations.square().mean().sqrt()  # makes the learning rate independent of the layer's units
        generator = context.random.torch("decoder")
        hidden = torch.rand(count, HIDDEN_UNITS, generator=generator) * 2 - 1
        output = (torch.rand(HIDDEN_UNITS, self._layer.channels, generator=generator) * 2 - 1) / math.sqrt(HIDDEN_UNITS)
        hidden = hidden.to(first_activations).requires_grad_()
        output = output.to(first_activations).requires_grad_()
        labels = on_device(self._data.labels, self._layer.device)
        if labels.is_floating_point():
            labels = labels.to(self._layer.dtype)
        trained = [hidden, output, *also]
        optimizer = torch.optim.Adam(trained, lr=LEARNING_RATE)
        with context.work.progress("Training a decoder", steps) as advance:
            for samples in self._minibatches(steps):
                features, rest = self._minibatch(samples)
                with torch.enable_grad():
                    codes, penalty = encode(features)
                    outputs = TrainedDecoder(hidden, output * scale).through(features.with_values(codes), head, rest)
                    optimizer.zero_grad()
                    (context.task.loss(outputs, labels[samples]) + penalty).backward(inputs=trained)
                optimizer.step()
                advance(1)
        return TrainedDecoder(hidden.detach(), output.detach() * scale)

    def _minibatches(self, steps: int) -> Iterator[Array]:
        context = self._context
        labelled = np.flatnonzero(context.task.performance(self._data.labels).known)
        labelled = labelled[context.random.resampled(len(labelled))]
        random = context.random("minibatches")
        for _ in range(steps):
            yield random.choice(labelled, min(MINIBATCH, len(labelled)), replace=False)

    def _minibatch(self, samples: Array) -> tuple[Features, Rest]:
        model = self._context.model
        head = model.head(self._layer)
        device = self._layer.device
        rows = [self.spool.get(sample) for sample in samples.tolist()]
        values = pad_sequence(rows, batch_first=True)
        inputs = load_inputs(self._data, samples) if head.needs_inputs else None
        mask = None
        if self._layer.is_padded:
            lengths = torch.tensor([len(row) for row in rows], device=device)
            mask = torch.arange(values.shape[1], device=device) < lengths[:, None]
            if inputs is not None and (padding := padding_mask(model.prepare(inputs))) is not None:
                # The model pads as its inputs do, which may be on the left.
                values = values.new_zeros(*padding.shape, values.shape[2]).index_put((padding,), values[mask])
                mask = padding
        features = Features(values, mask)
        return features, head.bind(features, inputs)
