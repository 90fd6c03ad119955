import pytest
import torch
from sklearn.decomposition import PCA
from toys import randn

from conceptgauge.concepts.pca import principal_components


@pytest.mark.parametrize(
    ("positions", "channels", "count"),
    [(200, 6, 3), (30, 20, 4), (12, 40, 4), (600, 90, 5), (40, 600, 5), (600, 70, 60)],
)
def test_components_and_signs_are_scikit_learns_under_each_of_its_solvers(positions, channels, count):
    activations = randn(positions, channels).double() + 3
    found = principal_components(activations, count, seed=7)
    expected = PCA(count, random_state=7).fit(activations.numpy())
    torch.testing.assert_close(found.vectors, torch.tensor(expected.components_.copy()))
    torch.testing.assert_close(found.mean, torch.tensor(expected.mean_))
