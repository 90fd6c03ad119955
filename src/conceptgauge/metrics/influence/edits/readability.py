"""Whether a new probe can read a concept from a layer, before and after it is erased."""

import numpy as np
import torch
from torch import Tensor

from conceptgauge.core import Context, exact, ratio, shuffles
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.metrics.accuracy.held_out_ridge import HeldOutRidge
from conceptgauge.metrics.accuracy.predictions import Predictions
from conceptgauge.utilities.arrays import Array, as_array

SHUFFLES = 20
_FOLDS = 5
_ROUNDING = 1e-6


def aucs_before(context: Context, means: Tensor, labels: Array) -> Tensor:
    """The held-out AUC for each column of labels, from samples x channels."""
    return _aucs(_held_out_scores(context, means, 0, labels), labels, context.resamples.counts[:1])[0]


def aucs_after(context: Context, means: Tensor, removed: Tensor, labels: Array) -> tuple[Tensor, Tensor]:
    """The same for one concept's labels once it is `removed`: under each resample, and under each shuffle of them."""
    generators, weights = context.random.each(SHUFFLES, "erased labels"), context.resamples.counts
    donors = shuffles(generators, len(labels), context.device, groups=context.bootstrap.groups, known=~np.isnan(labels))
    targets = np.column_stack([labels, labels[as_array(donors)].T])
    scores = _held_out_scores(context, means, removed, targets)
    return _aucs(scores[:, :1], targets[:, :1], weights)[:, 0], _aucs(scores[:, 1:], targets[:, 1:], weights[:1])[0]


def _held_out_scores(context: Context, means: Tensor, removed: Tensor | float, targets: Array) -> Tensor:
    """Of ridge regression on standardised channels, with their number as the penalty."""
    deviation, mean = torch.std_mean(means - removed, dim=0, correction=0)
    varies = deviation > _ROUNDING * means.abs().amax(0)  # or what rounding left of an erased channel would be read
    features = (means - removed - mean) * ratio(varies, deviation * len(mean) ** 0.5).nan_to_num()  # its penalty is 1
    if len(features) < len(mean):  # the same probe, in as many dimensions as the samples span
        features = torch.linalg.qr(features.T).R.T
    ridge = HeldOutRidge(exact(targets, context.device), context.bootstrap.folds(_FOLDS))
    return ridge.predictions(features[None], [features.shape[1]])[0, 0]


def _aucs(scores: Tensor, targets: Array, weights: Tensor) -> Tensor:
    truth = ConceptLabels.binary(list(map(str, range(targets.shape[1]))), targets)
    return Predictions(scores, truth, "logit").agreements(weights)["binary", "roc_auc"].draws
