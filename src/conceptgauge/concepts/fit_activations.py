"""What concepts are fitted on: a layer's means over positions on the fit data, or a subsample of its positions."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Data, Features, Layer, Needs, Pass, Rows, Steps, exact
from conceptgauge.engine.state import Spooled
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array, as_array
from conceptgauge.utilities.tensors import on_device

MOST_POSITIONS = 20_000


def layer_means(data: Data, layer: Layer) -> Steps[Tensor]:
    """samples x channels, in exact floats. The activations are kept, for a refit."""

    def update(batch: Batch) -> dict[str, Rows]:
        return {"means": Rows(batch.features(layer).pooled("mean"))}

    state = yield Pass(data, update, Needs([layer]), keep=True)
    return exact(state.tensors["means"])


def drawn_positions(
    context: Context, layer: Layer, most: int, counted: Positions | None = None
) -> Steps[tuple[Tensor, Array]]:
    """Up to `most` positions x channels, spread evenly over the samples, and the sample of each.

    They are drawn from the `counted` positions, or else from all that are not padding.
    """
    data = context.require.fit_data("Discovery")
    samples = context.random.resampled(len(data))
    samples = samples[np.sort(context.random("samples").permutation(len(samples))[:most])]
    positions_per_sample = most // len(samples)

    def update(batch: Batch) -> dict[str, Spooled]:
        features = batch.features(layer)
        mask = features.mask if counted is None else counted.mask(batch)
        is_real = np.ones(features.values.shape[:2], bool) if mask is None else as_array(mask)
        is_drawn = np.zeros_like(is_real)
        is_wanted = np.isin(batch.samples, samples)
        for row in np.flatnonzero(is_wanted):
            shuffled = context.random("positions", int(batch.samples[row])).permutation(np.flatnonzero(is_real[row]))
            is_drawn[row, shuffled[:positions_per_sample]] = True
        return {"drawn": Spooled(Features(features.values, on_device(is_drawn, layer.device)), is_wanted)}

    state = yield counted.visit(data, update, keep=True) if counted else Pass(data, update, Needs([layer]), keep=True)
    activations = state["drawn"].joined(samples.tolist())
    owners = samples.repeat(list(map(state["drawn"].length_of, samples.tolist())))
    return activations.to(torch.promote_types(activations.dtype, torch.float32)), owners
