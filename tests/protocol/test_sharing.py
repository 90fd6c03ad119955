"""What metrics share, and what they must not."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import exposed, linear, randn

import conceptgauge as cg


class Counting(cg.Concepts):
    calls: Any

    def encode(self, activations):
        self.calls.append(activations.clone())
        return activations + 1


class Keeping(cg.Metric):
    name = "keeping"
    dimension = 3
    kept: Any

    def update(self, batch):
        self.kept.append((batch.maps, batch.mask))
        batch.scores[:] = -1  # its own copy
        return {"scores": cg.Rows(batch.scores)}

    def compute(self, state, context):
        result = cg.Result.of(
            "mean", context.bootstrap.mean(state["scores"][:, 0]), baseline=0, better="neither", meaning=""
        )
        return cg.Outcome(results=[result], table=pd.DataFrame())


def test_a_batch_is_coded_once_for_all_metrics():
    concepts = Counting("early", calls=[])
    metrics = [cg.PartDistance(), cg.PartPurity(), cg.PartConsistency(), cg.Fidelity(), Keeping(kept=[])]
    case = cg.testing.toy_case(concepts=concepts)
    replace(case, fit_data=case.fit_data.select(range(10))).evaluate(*metrics, batch_size=12)
    sizes = [len(rows) // 64 for rows in concepts.calls]
    assert [size for size in sizes if size > 4] == [10, 12, 12]  # after the trials: the fit data, and the data


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding.from_pretrained(torch.tensor([[100.0] * 2, [1.0] * 2, [3.0] * 2]))

    def forward(self, input_ids, attention_mask):
        return self.embedding(input_ids).mean(1)


def test_padding_is_never_coded_and_is_zero_in_maps():
    ids = torch.tensor([[1, 2, 0], [2, 0, 0], [1, 1, 1]])
    concepts, metric = Counting("embedding", calls=[]), Keeping(kept=[])
    report = cg.evaluate(Tokens(), {"input_ids": ids, "attention_mask": ids > 0}, concepts=concepts, metrics=metric)
    ((maps, mask),) = metric.kept
    assert maps[:, 0, 0].tolist() == [[2, 4, 0], [4, 0, 0], [2, 2, 2]]
    assert mask[:, 0].tolist() == (ids > 0).tolist()
    assert set(torch.cat(concepts.calls).unique().tolist()) == {0.25, 0.75, 1, 3, 4, 12}  # trials scale 1 and 3
    assert report["keeping"]["mean"].value == pytest.approx(3)


def deletion_area(*metrics):
    model = exposed(linear([[8, 4, 2, 1], [1, 2, 4, 8]]))
    inputs = 1 + 0.02 * randn(20, 4)
    result = cg.evaluate(model, inputs, concepts=cg.Units("0"), metrics=metrics)["deletion"]["area"]
    return result.value, result.warnings


def test_deletion_ranks_for_itself_whatever_else_is_in_the_run():
    alone, _ = deletion_area(cg.Deletion(target=0))
    assert alone == pytest.approx(np.trapezoid([0, -3.5, -4.5, -3.5, 0]) / 4, abs=0.05)
    assert deletion_area(cg.Deletion(target=0), cg.Sobol(target=1)) == (alone, ())


def test_a_ranking_may_be_named_or_given():
    alone, _ = deletion_area(cg.Deletion(target=0))
    assert deletion_area(cg.Deletion(target=0, ranking=cg.Sobol(target=0))) == (alone, ())
    value, warnings = deletion_area(
        cg.Deletion(target=0, ranking="mine"), cg.Sobol(id="mine", target=0, output="probability")
    )
    assert value >= alone and "output='probability'" in warnings[0]
    with pytest.raises(cg.InputError, match="ranking 'sobol' is for another"):
        deletion_area(cg.Deletion(target=0, ranking="sobol"), cg.Sobol(target=1))
    with pytest.raises(cg.InputError, match="does not rank concepts"):
        deletion_area(cg.Deletion(ranking=cg.Fidelity()))


def test_a_users_metric_can_be_the_ranking():
    class LastFirst(Keeping):
        ranks_concepts = True

        def compute(self, state, context):
            return replace(super().compute(state, context), importance={None: np.arange(4)})

    value, _ = deletion_area(cg.Deletion(target=0, ranking="keeping"), LastFirst(kept=[]))
    assert value == pytest.approx(np.trapezoid([0, 3.5, 4.5, 3.5, 0]) / 4, abs=0.05)


def test_each_refit_is_another_draw():
    class Drawn(cg.Concepts):
        draws: Any

        def prepare_concepts(self, context, layer):
            return cg.core.Outline(count=2)

        def fit_concepts(self, context, layer):
            self.draws.append(tuple(context.random.resampled(24)))
            return cg.core.Encoder(layer=layer, coder=cg.core.LinearCoder.random(2, 5, context.random()), count=2)

    concepts = Drawn("early", draws=[])
    cg.testing.toy_case(concepts=concepts).evaluate(cg.Robustness(perturbation="refit"))
    assert len(set(concepts.draws)) == 4 and tuple(range(24)) in concepts.draws
