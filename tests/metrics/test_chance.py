"""Chance levels that are known without drawing, and the cases in which a score cannot tell."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg


def test_the_f1_of_guesses_depends_on_how_often_they_say_yes():
    random = np.random.default_rng(0)
    truth, guesses = (pd.DataFrame((random.random((2000, 2)) < rate) * 1, columns=["a", "b"]) for rate in (0.2, 0.6))
    found = cg.evaluate_tables(guesses, truth)["concept_accuracy"]["mean_f1"]
    expected = (2 * truth.mean() * guesses.mean() / (truth.mean() + guesses.mean())).mean()
    assert (found.baseline, found.verdict) == (pytest.approx(expected, abs=0.005), "within chance")


def test_a_column_of_file_names_is_no_concept():
    random = np.random.default_rng(0)
    truth = pd.DataFrame({"file": [f"{n}.jpg" for n in range(100)], "wing": random.integers(2, size=100)})
    report = cg.evaluate_tables(truth.assign(wing=1 - truth["wing"]), truth)
    assert report["concept_accuracy"]["error"].value == 1
    assert "file" in " ".join(report.warnings)


def test_one_random_direction_of_four_explains_a_quarter():
    weight = randn(1, 4)
    data, fit_data = (cg.Data(rows, labels=(rows @ weight.T)[:, 0]) for rows in randn(2, 2000, 4, seed=1))
    model = cg.Model(exposed(linear(weight)), task="regression")
    found = measure(model, data, cg.Directions("0", vectors=weight), cg.Completeness(), fit_data=fit_data).results[0]
    # The squared cosine with a random direction is Beta(1/2, 3/2): mean and deviation 1/4. There are 20 draws.
    assert (found.value, found.baseline) == (pytest.approx(1, abs=1e-3), pytest.approx(0.25, abs=2 * 0.25 / 20**0.5))


def test_as_many_directions_as_channels_cannot_be_told_from_random_ones():
    model = exposed(linear(randn(3, 4)))
    concepts = cg.Directions("0", vectors=torch.eye(4))
    found = measure(model, randn(50, 4), concepts, cg.Fidelity(), fit_data=randn(50, 4, seed=1)).results[0]
    assert (found.value, found.baseline, found.verdict, found.beats_baseline) == (1, 1, "cannot tell", False)


class ClassToken(nn.Module):
    def forward(self, tokens):
        return tokens[:, 0, :2]


def test_patches_cannot_tell_where_the_class_token_decides():
    class Tokens(nn.Module):
        def forward(self, images):
            patches = images.flatten(2).transpose(1, 2)
            return torch.cat([patches.mean(1, keepdim=True), patches], 1)

    model, images = nn.Sequential(Tokens(), ClassToken()), randn(2, 30, 6, 4, 4)
    concepts = cg.Directions("0", vectors=randn(2, 6), layout="channels_last")
    found = measure(model, images[0], concepts, cg.Fidelity(), fit_data=images[1]).results[0]
    assert found.verdict == "cannot tell" and "class token" in " ".join(found.warnings)


def test_tcav_of_a_direction_is_set_against_random_ones_which_reach_both_bounds():
    weight = randn(2, 16)
    vectors = torch.stack([weight[0], weight[1] - weight[0] * (weight[0] @ weight[1]) / (weight[0] @ weight[0])])
    vectors[1] += 0.01 * weight[0]
    found = measure(exposed(linear(weight)), randn(40, 16), cg.Directions("0", vectors=vectors), cg.TCAV(target=0))
    assert [(one.value, one.baseline, one.baseline_interval) for one in found] == [(1, 0.5, (0, 1))] * 2
    assert [one.verdict for one in found] == ["above chance", "within chance"]


@pytest.mark.parametrize("metric", [cg.Deletion, cg.Insertion])
def test_the_gain_is_positive_for_the_right_order_and_negative_for_its_reverse(metric):
    model = exposed(linear([[4, 2, 1, 0.5], [0, 0, 0, 0]]))
    right, wrong = (
        measure(model, randn(40, 4).abs() + 1, cg.Units("0"), metric(ranking=order))["gain"]
        for order in (["0", "1", "2", "3"], ["3", "2", "1", "0"])
    )
    assert (right.verdict, wrong.verdict) == ("better than chance", "worse than chance")
    assert right.value > right.baseline == 0 == wrong.baseline > wrong.value


def test_five_copies_of_each_picture_are_no_more_evidence_than_one():
    pictures, present = randn(40, 1, 2, 2), randn(40, 1, seed=1) > 0
    single, copied = (
        cg.evaluate(
            exposed(),
            cg.Data(pictures.repeat(times, 1, 1, 1), concepts=present.repeat(times, 1)),
            concepts=cg.Units("0", layout="channels_first"),
            metrics=[cg.ConceptAccuracy()],
        )
        for times in (1, 5)
    )
    widths = [np.diff(report["concept_accuracy"]["roc_auc"].interval) for report in (single, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.15)
    assert "resampled as one" in " ".join(copied.warnings)
