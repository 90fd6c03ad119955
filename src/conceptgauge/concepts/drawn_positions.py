"""A subsample of the fit data's positions, to fit on."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Batch, Context, Features, Layer, Needs, Pass, Steps
from conceptgauge.engine.state import Spooled
from conceptgauge.protocol.positions import Positions
from conceptgauge.utilities.arrays import Array

MOST_POSITIONS = 20_000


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
        is_real = torch.ones(features.values.shape[:2], dtype=torch.bool) if mask is None else mask.cpu()
        is_drawn = torch.zeros_like(is_real)
        for row, sample in enumerate(batch.samples.tolist()):
            shuffled = context.random("positions", sample).permutation(np.flatnonzero(is_real[row].numpy()))
            is_drawn[row, shuffled[:positions_per_sample]] = True
        return {"drawn": Spooled(Features(features.values, is_drawn.to(layer.device)), np.isin(batch.samples, samples))}

    state = yield counted.visit(data, update, keep=True) if counted else Pass(data, update, Needs([layer]), keep=True)
    parts = [state["drawn"].get(sample) for sample in samples.tolist()]
    activations = torch.cat(parts)
    owners = samples.repeat([len(part) for part in parts])
    return activations.to(torch.promote_types(activations.dtype, torch.float32)), owners
