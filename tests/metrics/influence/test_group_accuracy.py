import numpy as np
import pandas as pd
import pytest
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
    worst, unusable = found
    assert worst.value == pytest.approx(groups.mean().min())
    assert unusable.value is None and "No group has 5" in unusable.reason
