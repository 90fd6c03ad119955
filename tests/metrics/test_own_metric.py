import numpy as np
import pandas as pd
import pytest
import torch
from toys import exposed, linear, measure, randn

import conceptgauge as cg


class Sparsity(cg.Metric):
    name = "sparsity"
    dimension = 3
    needs_outputs = True
    level: float = 0.0

    def update(self, batch):
        assert batch.outputs.shape == (len(batch.samples), 2) and batch.maps.shape[2:] == (1, 1)
        return {
            "off": cg.Rows((batch.scores <= self.level).mean(1)),
            "counts": cg.Sum((batch.scores > self.level).sum(0)),
        }

    def compute(self, state, context):
        result = cg.Result.of(
            "off", context.bootstrap.mean(state["off"]), baseline=0.5, better="higher", meaning="Off."
        )
        return cg.Outcome(results=[result], table=pd.DataFrame({"concept": context.names, "on": state["counts"]}))


class Halves(cg.Concepts):
    kind = "halves"

    def encode(self, activations):
        return activations[:, ::2]


def test_a_users_metric_runs_on_a_users_concept_kind():
    inputs = randn(21, 4)
    found = measure(
        exposed(linear(randn(2, 4))), inputs, Halves("0", names=["a", "c"]), Sparsity(level=0.2), batch_size=4
    )
    assert found["off"].value == pytest.approx((inputs[:, ::2] <= 0.2).float().mean().item())
    assert found.table["on"].tolist() == (inputs[:, ::2] > 0.2).sum(0).tolist()
    assert found.table["concept"].tolist() == ["a", "c"]


def test_its_fields_are_validated():
    with pytest.raises(cg.InputError, match="unknown key 'levle'. Did you mean 'level'"):
        Sparsity(levle=1)


def test_sums_stay_exact_beyond_float32():
    class Count(Sparsity):
        def update(self, batch):
            return {
                "off": cg.Rows(np.ones(len(batch.samples))),
                "counts": cg.Sum(torch.tensor([2**24 + 1], dtype=torch.int32)),
            }

    found = measure(exposed(linear([[1.0], [2.0]])), randn(200, 1), cg.Units("0"), Count(), batch_size=1)
    assert found.table["on"].item() == 200 * (2**24 + 1)
