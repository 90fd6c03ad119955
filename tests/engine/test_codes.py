"""Sparse codes give what the same codes give as a dense tensor."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from engine.pretend import pretending
from toys import randn

from conceptgauge.engine.codes import SparseCodes, columns_of
from conceptgauge.engine.state import Merger, Rows

DENSE = randn(6, 9).float().relu() * torch.tensor([0, 1, 1, 0, 1, 0])[:, None]


@pytest.fixture(params=["cpu", "without float64"])
def device(request):
    with nullcontext(torch.device("cpu")) if request.param == "cpu" else pretending(has_float64=False) as chosen:
        yield chosen


def assert_equal(got, expected):
    torch.testing.assert_close(got.to_dense().cpu(), expected)


@pytest.mark.parametrize("dense", [DENSE, DENSE * 0, DENSE[:0]])
def test_products_and_counts_are_those_of_the_dense_codes(dense, device):
    codes = SparseCodes.from_dense(dense.to(device))
    basis, weights = randn(9, 4).float(), randn(3, len(dense)).float()
    assert_equal(codes, dense)
    assert_equal(codes @ basis.to(device), dense @ basis)
    assert_equal(weights.to(device) @ codes, weights @ dense)
    assert_equal(codes.square(), dense.square())
    for axis in (0, 1):
        assert_equal(codes.count_nonzero(axis), dense.count_nonzero(axis))


@pytest.mark.parametrize("rows", [slice(1, 4), torch.tensor([4, 0, 4, 1]), torch.arange(6) > 1, torch.arange(6) > 9])
def test_rows_are_chosen_as_of_a_tensor(rows, device):
    assert_equal(SparseCodes.from_dense(DENSE).to(device)[rows], DENSE[rows])


def test_columns_may_repeat_and_have_any_shape(device):
    concepts = torch.tensor([[8, 2, 2], [0, 8, 5]])
    assert_equal(columns_of(SparseCodes.from_dense(DENSE.to(device)), concepts.to(device)), DENSE[:, concepts])


def test_rows_are_summed_by_group(device):
    groups = torch.tensor([1, 2, 0, 0, 2, 1])
    codes = SparseCodes.from_dense(DENSE.to(device))
    expected = torch.zeros(4, 9).index_add(0, groups, DENSE)
    assert_equal(codes.sums_by(groups.to(device), 4), expected)
    assert_equal(codes.dense_sums_by(groups.to(device), 4), expected)


def test_slots_that_hold_0_are_dropped():
    codes = SparseCodes.from_slots(torch.tensor([[3, 1], [2, 2]]), torch.tensor([[5.0, 4.0], [0.0, 0.0]]), 4)
    assert codes.concepts.tolist() == [3, 1]
    assert codes.to_dense().tolist() == [[0, 4, 0, 5], [0, 0, 0, 0]]


def test_batches_are_merged_in_the_order_of_the_data(device):
    merger = Merger(None)
    for samples in (np.array([1, 4, 5]), np.array([0, 2, 3])):
        merger.add({"codes": Rows(SparseCodes.from_dense(DENSE[samples].to(device)))}, samples)
    assert_equal(merger.merged(device).tensors["codes"], DENSE)
