"""The factorisations against scikit-learn's, and against a known answer."""

import pytest
import torch
from sklearn.decomposition import NMF
from toys import randn

from conceptgauge.concepts.coders import NonNegative
from conceptgauge.concepts.nmf import nmf, semi_nmf


def error(rows, vectors):
    coder = NonNegative(torch.nn.functional.normalize(vectors))
    return float((coder.decoder(coder.encode(rows)) - rows).square().sum())


@pytest.mark.parametrize(("positions", "channels", "count"), [(400, 20, 5), (60, 600, 4), (30, 12, 8)])
def test_nmf_is_as_good_as_scikit_learns(positions, channels, count):
    rows = (randn(positions, 9) @ randn(9, channels, seed=1) + randn(positions, channels, seed=2)).relu()
    theirs = NMF(count, init="nndsvda", max_iter=2000, tol=1e-3, random_state=0).fit(rows.numpy()).components_
    vectors, _ = nmf(rows, count, seed=0)
    assert vectors.min() >= 0 and error(rows, vectors) <= 1.01 * error(rows, torch.tensor(theirs))


def test_semi_nmf_finds_a_cone_of_signed_vectors():
    rows = randn(300, 3).relu() @ randn(3, 10, seed=1)
    vectors, _ = semi_nmf(rows, 3, seed=0)
    assert error(rows, vectors) < 1e-3 * rows.square().sum()


@pytest.mark.parametrize("factorise", [nmf, semi_nmf])
def test_more_concepts_than_the_layer_holds_stay_finite(factorise):
    rows = torch.eye(6)[:2].repeat(10, 1)
    vectors, _ = factorise(rows, 4, seed=0)
    assert vectors.isfinite().all() and error(rows, vectors) < 1e-3
