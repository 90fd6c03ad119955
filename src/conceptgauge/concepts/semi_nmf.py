"""Semi-NMF (Ding, Li and Jordan 2010): codes of at least 0, on vectors of either sign."""

import numpy as np

from conceptgauge.utilities.arrays import Array

_MOST_STEPS = 400
_TOLERANCE = 1e-4


def semi_nmf(activations: Array, count: int, seed: int) -> tuple[Array, bool]:
    """The `count` x channels vectors for which codes @ vectors is nearest the activations; and whether they settled.

    As in the paper, it starts from k-means. It then alternates least squares for the vectors with a round of
    coordinate descent for the codes, which needs fewer steps than the paper's multiplicative rule.
    """
    from sklearn.cluster import KMeans  # slow to import

    rows = activations.astype(np.float64)
    clusters = KMeans(count, n_init=1, random_state=seed).fit_predict(activations)
    codes = np.asfortranarray(np.eye(count)[clusters] + 0.2)
    total = (rows**2).sum()
    error = np.inf
    for _ in range(_MOST_STEPS):
        vectors = np.linalg.lstsq(codes.T @ codes, codes.T @ rows)[0]
        gram = vectors @ vectors.T
        products = rows @ vectors.T
        for concept in np.flatnonzero(gram.diagonal()):
            step = (products[:, concept] - codes @ gram[concept]) / gram[concept, concept]
            codes[:, concept] = np.maximum(codes[:, concept] + step, 0)
        previous_error = error
        error = total - 2 * (codes * products).sum() + (codes.T @ codes * gram).sum()
        if previous_error - error <= _TOLERANCE * max(error, _TOLERANCE * total):
            return vectors, True
    return vectors, False
