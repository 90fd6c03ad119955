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


def probe_aucs(context: Context, means: Tensor, removed: Tensor | float, labels: Array) -> tuple[Tensor, Tensor]:
    """The held-out AUC of a ridge probe on `means - removed`: under each resample, and under each shuffle of labels."""
    bootstrap, device = context.bootstrap, context.device
    generators = context.random.each(SHUFFLES, "erased labels")
    donors = shuffles(generators, len(labels), device, groups=bootstrap.groups, known=~np.isnan(labels))
    targets = np.column_stack([labels, labels[as_array(donors)].T])

    deviation, mean = torch.std_mean(means - removed, dim=0, correction=0)
    varies = deviation > _ROUNDING * means.abs().amax(0)  # or what rounding left of an erased channel would be read
    # The solver's penalty is 1, which on these features is one of the number of channels.
    features = (means - removed - mean) * ratio(varies, deviation * len(mean) ** 0.5).nan_to_num()
    if len(features) < len(mean):  # the same probe, in as many dimensions as the samples span
        features = torch.linalg.qr(features.T).R.T
    ridge = HeldOutRidge(exact(targets, device), bootstrap.folds(_FOLDS))
    scores = ridge.predictions(features[None], [features.shape[1]])[0, 0]

    def aucs(columns: slice, weights: Tensor) -> Tensor:
        truth = ConceptLabels.binary(list(map(str, range(1 + SHUFFLES)))[columns], targets[:, columns])
        return Predictions(scores[:, columns], truth, "logit").agreements(weights)["binary", "roc_auc"].draws

    weights = context.resamples.counts
    return aucs(slice(1), weights)[:, 0], aucs(slice(1, None), weights[:1])[0]
