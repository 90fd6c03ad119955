import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import linear, measure

import conceptgauge as cg


def bars():
    """(vertical, red): 90% of class 0 and 10% of class 1 are red."""
    labels, red = np.repeat([0, 1], 10), np.array([1] * 9 + [0] * 10 + [1])
    return cg.Data(torch.tensor(np.stack([labels, red], 1)).float(), labels=labels, concepts={"red": red})


def paint(row, concept, value):
    row[1] = value
    return row


class Exact:
    latent_size = 1

    def __init__(self, error=0.0):
        self.error = error

    def encode(self, inputs, concepts, labels):
        return torch.zeros(len(inputs), 1)

    def decode(self, latent, concepts, labels):
        return torch.stack([labels.float(), concepts[:, 0] * (1 - self.error)], dim=1)


SOURCES = [{"edit": paint}, {"generator": Exact()}, {"generator": Exact(), "method": "encdec"}]


@pytest.mark.parametrize("source", SOURCES)
def test_a_correlated_colour_has_no_effect_and_a_used_one_has(source):
    data = bars()
    blind, reliant = (
        measure(linear(w, [50.0, 0]), data, None, cg.CaCE(**source)).table
        for w in ([[0, 0], [100, 0]], [[0, 0], [0, 100]])
    )
    assert blind[["effect", "observational"]].values.tolist() == [[0, pytest.approx(0.8)], [0, pytest.approx(-0.8)]]
    assert reliant["effect"].tolist() == pytest.approx([-1, 1])
    assert data.item(0).tolist() == [0, 1]


def test_encdec_compares_with_the_original_and_dec_with_a_decoding():
    model, generator = linear([[0, 0], [0, 2]]), Exact(error=0.5)
    dec, encdec = (
        measure(model, bars(), None, cg.CaCE(generator=generator, method=m)).table["effect"][1]
        for m in ("dec", "encdec")
    )
    half, whole = torch.sigmoid(torch.tensor([1.0, 2.0])).numpy() - 0.5
    assert (dec, encdec) == pytest.approx((half, (half + whole) / 2))


def test_the_label_as_a_concept_is_large():
    found = measure(linear([[0, 0], [100, 0]], [50.0, 0]), bars(), None, cg.CaCE(generator=Exact(), diagnostics=True))
    assert (found["effect/red"].value, found["effect/(label)"].value) == pytest.approx((0, 1))


def test_n_way_effects_divide_by_n_minus_one():
    assert cg.functional.cace([[0.9]], [[[0.3]], [[0.6]]]) == pytest.approx(-0.45)
    probabilities = torch.tensor([[0.9, 0.1], [0.3, 0.7], [0.6, 0.4]] * 2)
    data = cg.Data(probabilities, concepts={"hue": list("bxy") * 2}, groups=[0, 0, 0, 1, 1, 1])
    table = measure(nn.Identity(), data, None, cg.CaCE()).table.set_index(["from", "to", "class"])
    assert table["effect"]["(others)", "b", "0"] == pytest.approx(0.45)
    assert table["effect"]["b", "x", "0"] == pytest.approx(-0.6) == -table["effect"]["x", "b", "0"]


def test_every_pair_of_a_group_counts_once_and_only_if_one_concept_differs():
    concepts = pd.DataFrame({"a": [0, 1, 1, 1, 0, 1], "b": [0, 0, 0, 1, 1, 1], "c": [0] * 6})
    first = torch.tensor([0.1, 0.3, 0.5, 0.9, 0.1, 0.7])
    data = cg.Data(torch.stack([first, 1 - first], 1), concepts=concepts, groups=list("gggghh"))
    found = measure(nn.Identity(), data, None, cg.CaCE())
    row = found.table.iloc[0]
    assert (row["concept"], row["n"], row["effect"]) == ("a", 3, pytest.approx((0.2 + 0.4 + 0.6) / 3))
    assert "no counterfactual pair for c" in found["effect/a"].warnings[0]
    with pytest.raises(cg.InputError, match="no counterfactual pair for 'c'"):
        measure(nn.Identity(), data, None, cg.CaCE(only=["c"]))


def test_data_without_counterfactuals_is_refused():
    with pytest.raises(cg.InputError, match="needs counterfactuals"):
        measure(linear([[1, 0], [0, 1]]), bars(), None, cg.CaCE())


def test_the_diagnostic_is_listed_after_the_twenty_largest_effects():
    class Copying(Exact):
        def decode(self, latent, concepts, labels):
            return concepts

    concepts = np.random.default_rng(0).integers(2, size=(12, 22))
    data = cg.Data(
        torch.tensor(concepts).float(), labels=np.arange(12) % 2, concepts=pd.DataFrame(concepts).add_prefix("c")
    )
    weights = [[0.0] * 22, [0.001 * (place + 1) for place in range(22)]]
    found = measure(linear(weights), data, None, cg.CaCE(generator=Copying(), diagnostics=True))
    assert [result.concept for result in found] == [*(f"c{place}" for place in range(21, 1, -1)), "(label)"]
