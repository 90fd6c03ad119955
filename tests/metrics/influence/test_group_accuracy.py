import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from toys import randn

import conceptgauge as cg


def test_groups_match_pandas_where_labels_are_missing():
    random = np.random.default_rng(0)
    outputs, labels = randn(200, 3), random.integers(-1, 3, 200)
    water = random.choice([0, 1, np.nan], 200)
    only_without_class = np.where(labels < 0, water, np.nan)
    data = cg.Data(outputs, labels=labels, concepts={"unusable": only_without_class, "water": water})
    found = cg.evaluate(nn.Identity(), data, metrics=cg.GroupAccuracy())["group_accuracy"]

    samples = pd.DataFrame({"water": water, "label": labels, "right": outputs.argmax(1).numpy() == labels})
    groups = samples[labels >= 0].groupby(["water", "label"])["right"]
    assert found.table["accuracy"].tolist() == pytest.approx(groups.mean().tolist())
    assert found.table["n"].tolist() == groups.size().tolist()
    worst, unusable, gap = found
    assert gap.score == "accuracy_gap/water"
    assert worst.value == pytest.approx(groups.mean().min())
    assert unusable.value is None and "No group has 5" in unusable.reason


def audit(labels, water, is_right, **annotations):
    classes = labels.max() + 1
    outputs = torch.eye(classes)[np.where(is_right, labels, (labels + 1) % classes)]
    data = cg.Data(outputs, labels=labels, concepts={"water": water}, **annotations)
    return cg.evaluate(nn.Identity(), data, metrics=cg.GroupAccuracy())["group_accuracy"]


def test_chance_keeps_to_the_samples_that_have_a_label():
    place = np.arange(800)
    found = audit(place % 2, np.where(place < 400, place // 2 % 2, np.nan), (place >= 400) | (place // 4 % 2 == 0))
    assert found["worst_group/water"].baseline == pytest.approx(0.5, abs=0.07)
    assert {result.verdict for result in found} == {"within chance"}


@pytest.mark.parametrize(("size", "value"), [(3, 0), (1, 49 / 60)])
def test_a_small_group_counts_unless_its_errors_may_be_luck(size, value):
    water = np.repeat([0, 1, 0], [60, size, 60])
    is_right = np.repeat([False, True, False, True], [11, 49, size, 60])
    worst = audit(np.repeat([0, 1], [60 + size, 60]), water, is_right)["worst_group/water"]
    assert worst.value == pytest.approx(value)
    assert any("leaves out 1 group" in warning for warning in worst.warnings) == (size == 1)


def test_a_few_errors_in_each_of_many_classes_add_up():
    place = np.arange(144)
    gap = audit(place // 12, place % 12 < 6, place % 12 >= 2)["accuracy_gap/water"]
    assert (gap.value, gap.verdict) == (pytest.approx(-1 / 3), "below chance")


def test_the_errors_of_one_patient_are_one_error():
    patients = np.arange(400) // 10
    world = patients % 2, patients < 8, patients != 0
    assert audit(*world)["worst_group/water"].verdict == "worse than chance"
    assert not any(result.beats_baseline or result.finding == "below" for result in audit(*world, groups=patients))
