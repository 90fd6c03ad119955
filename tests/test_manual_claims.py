"""What the manual says is refused, or always so, tried as a reader would try it."""

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, TensorDataset, WeightedRandomSampler
from toys import net, randn, squares

import conceptgauge as cg

ROWS = TensorDataset(randn(10, 3), torch.arange(10) % 2)


class Noisy(nn.Module):
    def forward(self, rows):
        return rows + torch.randn_like(rows)


class Centred(nn.Module):
    def forward(self, rows):
        return rows - rows.mean(0)


def accuracy_of(*layers, **options):
    model = cg.Model(nn.Sequential(*layers, nn.Linear(3, 2)).double(), **options)
    return cg.evaluate(model, cg.Data(ROWS), metrics=cg.TaskAccuracy())


def concepts_in(column):
    return cg.Data(randn(4, 2), concepts={"wing": column}).concepts


REFUSED = {
    "a generator": lambda: cg.Data(row for row in randn(4, 2)),
    "a weighted sampler": lambda: cg.Data(DataLoader(ROWS, sampler=WeightedRandomSampler([1] * 10, 10))),
    "a sampler of fewer": lambda: cg.Data(DataLoader(ROWS, sampler=RandomSampler(ROWS, num_samples=4))),
    "-1 beside 0 and 1": lambda: concepts_in([-1, 0, 1, 1]),
    "-1 among grades from 0": lambda: concepts_in([-1, 0, 2, 3]),
    "numbers among words": lambda: concepts_in([1, 2, "many", 1]),
    "two spellings": lambda: concepts_in(["Red", "red", "blue", "blue"]),
    "a random model": lambda: accuracy_of(Noisy()),
    "a model that mixes its batch": lambda: accuracy_of(Centred()),
    "a stream without a budget": lambda: cg.data.text("word" for _ in range(5)),
    "a size beyond the limit": lambda: cg.Data([Image.new("RGB", (4, 4))], size=8193),
}


@pytest.mark.parametrize("claim", REFUSED)
def test_it_is_refused(claim):
    with pytest.raises(cg.InputError):
        REFUSED[claim]()


def test_a_loader_gives_each_sample_that_it_draws_from_once():
    assert len(cg.Data(DataLoader(ROWS, batch_size=4, shuffle=True, drop_last=True))) == 10
    assert len(cg.Data(DataLoader(ROWS, sampler=SubsetRandomSampler([1, 5, 7])))) == 3


@pytest.mark.parametrize(("layer", "fault"), [(Noisy(), "randomness"), (Centred(), "batch_effects")])
def test_a_fault_can_be_allowed(layer, fault):
    assert accuracy_of(layer, allow=[fault]).results[0].value is not None


@pytest.mark.parametrize(
    "text", ["id,x\na,1\na,2\n", "x,x\n1,2\n3,4\n", "id,x\na,1\nb,2,3\nc,4\n", "id;x\na;1,234\nb;2,345\n"]
)
def test_an_ambiguous_table_is_refused_by_its_name(text, tmp_path):
    (tmp_path / "rows.csv").write_text(text)
    with pytest.raises(cg.InputError, match=r"rows\.csv"):
        cg.data.table(tmp_path / "rows.csv", features="x")


@pytest.mark.parametrize("cell", ["", "NA", "N/A", "#N/A", "NaN", "null", "missing", "?", "-", "None", "."])
def test_each_mark_of_a_missing_number_is_read_so(cell, tmp_path):
    (tmp_path / "rows.csv").write_text(f"x,wing\n1,1\n2,{cell}\n3,0\n")
    values = cg.data.table(tmp_path / "rows.csv", features="x", concepts="wing").concepts.values
    assert np.isnan(values[:, 0]).tolist() == [False, True, False]


def test_the_model_is_as_before_also_after_an_error():
    model = net().train()
    before = [id(parameter) for parameter in model.parameters()]
    with pytest.raises(cg.InputError):
        cg.evaluate(model, squares(8), concepts=cg.Units("no such layer"), metrics=cg.Duplicates())
    assert model.training and [id(parameter) for parameter in model.parameters()] == before


def test_a_verdict_needs_five_groups_and_data_that_was_not_fitted_on():
    rows, labels = randn(40, 3), torch.arange(40) % 2
    for groups, has_verdict in ((4, False), (5, True)):
        data = cg.Data(rows, labels=labels, groups=np.arange(40) % groups)
        result = cg.evaluate(nn.Linear(3, 2).double(), data, metrics=cg.TaskAccuracy()).results[0]
        assert (result.verdict is not None) == has_verdict
    data = squares(16)
    concepts = cg.Discovered("early", method="pca", count=2)
    fitted = cg.evaluate(net(), data, fit_data=data, concepts=concepts, metrics=cg.Reconstruction()).results[0]
    assert fitted.value is not None and fitted.verdict is None


def test_rivals_change_no_other_number():
    case = cg.testing.toy_case(concepts=cg.Discovered("early", count=2))
    request = {"fit_data": case.fit_data, "concepts": case.concepts, "metrics": cg.Fidelity()}
    plain, beside = (cg.evaluate(case.model, case.data, rivals=on, **request).results for on in (False, True))
    assert [(own.value, own.interval, own.baseline) for own in plain] == [
        (own.value, own.interval, own.baseline) for own in beside
    ]
