from typing import ClassVar

import pytest
import torch
from torch.nn.functional import normalize
from toys import exposed, linear, measure, randn

import conceptgauge as cg
from conceptgauge.protocol.chance.directions import shuffled_label_directions
from conceptgauge.protocol.chance.spread import layer_spread
from conceptgauge.protocol.positions import Positions


def found_by(steps, inputs, **request):
    """What `steps(positions)` gives for a layer of maps that is the input."""
    found = []

    class Asking(cg.Metric):
        name: ClassVar[str] = "asking"
        dimension: ClassVar[int] = 4

        def measure_set(self, context, encoder):
            found.append((yield from steps(Positions(context, encoder.layer, False))))
            return cg.Outcome(
                results=[
                    cg.Result.of(
                        "asked",
                        context.bootstrap.mean([1.0] * len(context.data)),
                        baseline=0,
                        better="higher",
                        meaning="",
                    )
                ]
            )

    measure(exposed(), inputs, cg.Units("0", layout="channels_first"), Asking(), **request)
    return found[0]


@pytest.mark.parametrize("batch_size", [3, 64])
def test_the_spread_is_that_of_the_positions_of_fit_data_even_with_a_large_mean(batch_size):
    maps = randn(20, 4, 3, 3) + randn(20, 4, 1, 1, seed=1) + 1000
    spread = found_by(layer_spread, randn(5, 4, 3, 3), fit_data=maps, batch_size=batch_size)
    rows = maps.double().transpose(0, 1).flatten(1)
    torch.testing.assert_close(spread.mean, rows.mean(1), atol=1e-4, rtol=0)
    torch.testing.assert_close(spread.covariance, rows.cov(correction=0), atol=1e-3, rtol=0)


def test_meaningless_directions_lie_where_the_positions_or_the_samples_vary():
    def both(positions):
        spread = yield from layer_spread(positions)
        return normalize(randn(50, 4).double() @ spread.root), (yield from shuffled_label_directions(positions, 50))

    maps = torch.full((30, 4, 2, 2), 5.0)
    maps[:, 0] += randn(30, 1, 1)
    maps[:, 1] += torch.tensor([-1.0, 1.0])
    of_positions, of_samples = found_by(both, maps)
    assert (of_positions.abs().mean(0) > 0.1).tolist() == [True, True, False, False]
    assert (of_samples.abs().mean(0) > 1e-6).tolist() == [True, False, False, False]


class WithOwnChance(cg.Concepts):
    """The first channel. Its meaningless concepts are the same channel, so nothing can beat them."""

    def prepare_concepts(self, context, layer):
        first = torch.eye(layer.channels)[:1]
        pool = cg.core.LinearCoder(first * torch.arange(1.0, 31)[:, None])
        return cg.core.Encoder(layer=layer, coder=cg.core.LinearCoder(first), count=1, meaningless=pool)


def test_a_kind_may_bring_its_own_chance():
    model = exposed(linear(torch.eye(16)[:1] * torch.tensor([[1.0], [-1.0]])))
    sets = {"own": WithOwnChance("0"), "plain": cg.Directions("0", vectors=torch.eye(16)[:1])}
    found = measure(model, randn(60, 16), sets, cg.Fidelity(), fit_data=randn(60, 16, seed=1))
    assert found["own", "agreement"].baseline == found["own", "agreement"].value > 0.95
    assert found["plain", "agreement"].baseline < 0.7
