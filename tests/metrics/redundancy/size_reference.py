"""Explanation size written plainly, for the toy network."""

import numpy as np
from metrics.audit_references import bottleneck_of


def explanation_size(case):
    classifier = case.model.source.classifier
    weights, scores = classifier.weight.detach().numpy(), bottleneck_of(case)
    top = (scores @ weights.T + classifier.bias.detach().numpy()).argmax(1)

    def fewest(contributions):
        falling = sorted(contributions, reverse=True)
        return next(count for count in range(len(falling) + 1) if sum(falling[:count]) >= 0.95 * sum(falling))

    ncc = np.array([[fewest(np.abs(row * of_class)) for of_class in weights] for row in scores])
    largest = np.abs(scores[:, None] * weights).max(0)
    right = {
        "ncc": ncc.mean(),
        "nec": (largest > 1e-5).sum() / len(weights),
        "global_size": (largest > 1e-3).any(0).sum(),
        "local_size": np.mean([(np.abs(row * weights) > 1e-3).any(0).sum() for row in scores]),
    }
    if case.model.task != "regression":
        right["ncc_predicted"] = ncc[np.arange(len(top)), top].mean()
    return right
