import numpy as np
import pandas as pd
import pytest
import torch
from metrics import audit_references
from toys import exposed, measure

import conceptgauge as cg


def leakage(scores, labels, concepts, *, names=None, **options):
    data = cg.Data(torch.tensor(scores), labels=labels, concepts=concepts)
    model = cg.Model(exposed(torch.nn.Linear(scores.shape[1], max(labels) + 1).double()), task="classification")
    return measure(model, data, cg.Units("0", names=names), cg.Leakage(**options))


def world(count, seed=0):
    random = np.random.default_rng(seed)
    return random, random.integers(2, size=(count, 3)).astype(float), random.integers(3, size=count)


def test_scores_that_repeat_their_labels_leak_nothing_and_a_faint_trace_leaks_all():
    _, concepts, labels = world(600)
    labels %= 2
    clean = leakage(0.1 + 0.8 * concepts, labels, concepts)
    assert [(result.value, result.verdict) for result in clean] == [(0, "within chance")] * 2
    found = leakage(0.1 + 0.8 * concepts + [0.01, 0, 0] * labels[:, None], labels, concepts)["task_leakage"]
    assert (found.value, found.verdict) == (pytest.approx(1, abs=0.05), "worse than chance")
    assert "Wrong concept labels" in found.warnings[0]


def test_missing_labels_categories_and_embeddings_agree_with_scikit_learn():
    random, codes, labels = world(80)
    codes[:, 2] = random.integers(3, size=80)
    scores = random.normal(size=(80, 10)) + labels[:, None] + codes[:, [1]]
    codes[-8:] = np.nan
    labels[:7] = -1
    table = pd.DataFrame({"a": codes[:, 0], "b": codes[:, 1], "c": pd.Categorical(codes[:, 2])})
    found = leakage(scores, labels, table, channels=2)
    target = audit_references.class_target(np.where((labels < 0) | np.isnan(codes[:, 0]), np.nan, labels))
    expected = audit_references.leakages(target, codes, np.split(scores, [2, 4], 1), cg.core.Bootstrap(80, 0).folds(5))
    assert {result.score: result.value for result in found} == pytest.approx(expected)
    assert found["task_leakage"].n == 65


@pytest.mark.parametrize("leaking", [1, 3])
def test_missing_labels_neither_hide_a_leak_nor_enlarge_it(leaking):
    random, concepts, labels = world(1500)
    scores = concepts + 0.01 * (labels % 2)[:, None] * (np.arange(3) < leaking)
    scores[:, 2] += 0.1 * concepts[:, 1] * (leaking == 1)
    whole = leakage(scores, labels % 2, concepts)
    concepts[random.random(concepts.shape) < 0.5] = np.nan
    for result in leakage(scores, labels % 2, concepts):
        assert result.value == pytest.approx(whole[result.score].value, abs=0.08)


def test_what_only_a_missing_label_hides_is_no_leak_of_the_task():
    random, concepts, _ = world(600)
    scores, labels = concepts + 0.1 * concepts[:, [0]], concepts[:, 0].astype(int)
    concepts[random.random(600) < 0.4, 0] = np.nan
    assert leakage(scores, labels, concepts)["task_leakage"].value == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_no_rising_change_of_the_scores_matters(seed):
    random, concepts, labels = world(60, seed)
    scores = concepts + random.normal(size=concepts.shape)
    assert leakage(scores, labels, concepts).results == leakage(np.exp(3 * scores), labels, concepts).results


def test_the_table_names_the_leaking_pair_and_leaves_continuous_concepts_out():
    random, codes, labels = world(500)
    concepts = {"wing": codes[:, 0], "beak": codes[:, 1], "size": random.normal(size=500)}
    scores = np.column_stack([codes[:, 1] + codes[:, 0] / 4, codes[:, 0], concepts["size"]])
    found = leakage(scores, labels, concepts, names=["beak", "wing", "size"])
    pairs = found.table.set_index(["concept", "target"])["leakage"].to_dict()
    assert pairs == pytest.approx({("beak", "wing"): 1, ("wing", "beak"): 0}, abs=0.02)
    assert "left out: size" in found["task_leakage"].warnings[0]


def test_labels_for_each_class_warn_even_where_no_linear_fit_shows_it():
    random = np.random.default_rng(0)
    labels = np.arange(80) % 8
    concepts = (labels[:, None] >> np.arange(3)) & 1
    found = leakage(concepts + random.normal(size=(80, 3)), labels, concepts)
    assert any("Read concept_leakage" in warning for warning in found["task_leakage"].warnings)


def test_what_is_undefined_says_why_and_a_wrong_width_is_refused():
    random, concepts, labels = world(20)
    found = leakage(random.normal(size=(20, 1)), [1] * 20, concepts[:, :1])
    assert [result.value for result in found] == [None, None]
    assert "do not vary" in found["task_leakage"].reason and "two binary" in found["concept_leakage"].reason
    with pytest.raises(cg.InputError, match="set channels=4"):
        leakage(random.normal(size=(20, 12)), labels, concepts)


def test_noise_is_no_leak_where_there_are_nearly_as_many_concepts_as_samples():
    found = []
    for seed in range(20):
        random = np.random.default_rng(seed)
        concepts = random.integers(2, size=(40, 30))
        outcome = leakage(concepts + random.normal(size=(40, 30)), random.integers(5, size=40), concepts)
        found.append(outcome["task_leakage"])
    assert np.mean([result.value for result in found]) > 0.2  # the bias that the chance band must allow for
    assert sum(result.finding == "above" for result in found) <= 2
