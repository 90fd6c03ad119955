"""The agreement of units with the labels of samples and of words."""

import numpy as np
import pytest
import torch
from dictionaries import tiny
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.metrics.neurons.unit_agreement import _pooled_chance

DATA, FIT_DATA = tiny.sentences(9, 0), tiny.sentences(12, 1)
WEIGHTS = tiny.weights()


@pytest.fixture(scope="module")
def sae(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae")))


def column(codes, labels):
    return cg.Data(torch.tensor(codes).float()[:, None], concepts={"a": labels})


@pytest.mark.parametrize(
    ("labels", "expected"), [([1, 1, 0, 0], 1), ([1, 0, 0, 0], 0.577), ([1, 1, 1, 0], 0.577), ([1, None, 0, 0], 1)]
)
def test_unit_agreements_known_answers(labels, expected):
    data = column([2, 2, 0, 0], labels)
    results = measure(exposed(), data, cg.Units("0"), cg.UnitAgreement(min_count=1), fit_data=data)
    assert results["correlation/a"].value == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("codes", "concepts", "expected"),
    [
        ([-1, -1, 1, 1], cg.Directions("0", vectors=[[1.0]]), 1),
        ([0, 0, 2, 2], cg.Directions("0", vectors=[[1.0]]), -1),
        ([-1, -1, 1, 1], cg.Directions("0", vectors=[[1.0]], names=["a"]), -1),
        ([-1, -1, 1, 1], cg.Units("0"), -1),
    ],
)
def test_only_a_signed_concept_that_stands_for_no_label_is_turned_round(codes, concepts, expected):
    data = column(codes, [1, 1, 0, 0])
    table = measure(exposed(), data, concepts, cg.UnitAgreement(min_count=1), fit_data=data).table
    assert table[["correlation", "sign"]].iloc[0].tolist() == pytest.approx([expected, -expected])


def test_a_large_mean_does_not_swamp_the_correlation_in_float32(monkeypatch):
    monkeypatch.setattr("conceptgauge.utilities.tensors.exact_dtype", lambda device: torch.float32)
    rows = randn(100, 3)
    data = cg.Data(rows + 3000, concepts={"a": rows[:, 1] > 0})
    results = measure(exposed(), data, cg.Units("0"), cg.UnitAgreement(rotations=3), fit_data=data)
    assert results["correlation/a"].value == pytest.approx(np.corrcoef(rows[:, 1], rows[:, 1] > 0)[0, 1], abs=1e-3)


def test_labels_lend_each_other_their_variance_only_as_far_as_they_are_alike():
    draws = randn(5, 200)
    assert _pooled_chance(draws).freedom > 15
    assert _pooled_chance(draws * torch.logspace(-2, 0, 200)).freedom < 5


def test_probes_and_discovered_concepts_are_scored_side_by_side():
    case = cg.testing.toy_case()
    concepts = {"probe": cg.Probe("late"), "pca": cg.Discovered("late", method="pca", count=3)}
    table = measure(case.model, case.data, concepts, cg.UnitAgreement(), fit_data=case.fit_data).table
    assert table["unit"][:3].tolist() == ["red", "green", "large"]
    assert table["correlation"].notna().all()


def test_a_word_has_the_code_of_the_last_token_that_holds_its_last_character(sae):
    # "don't" is the tokens "don" and "'t", and each byte of "é" is a token.
    texts = ["don't é", "the don't", "cat é don't"]
    words = [
        [(0, 2, "a"), (2, 5, "b"), (6, 7, "a")],
        [(0, 3, "b"), (4, 6, "a"), (6, 9, "b")],
        [(0, 3, "b"), (4, 5, "a"), (6, 8, "a"), (8, 11, "b")],
    ]
    tokens = [[0, 1, 4], [0, 2, 3], [0, 3, 5, 6]]
    rows = [tiny.run_alone(tiny.network(), text, tiny.LAYER)[0][at] for text, at in zip(texts, tokens, strict=True)]
    codes = tiny.top_codes(torch.cat(rows), WEIGHTS).numpy()
    is_a = [word[2] == "a" for of_text in words for word in of_text]
    correlations = {unit: np.corrcoef(code, is_a)[0, 1] for unit, code in enumerate(codes.T) if code.any()}
    data = cg.Data(texts, words=words)
    row = measure(tiny.model(), data, sae, cg.UnitAgreement(min_count=1), fit_data=data).table.iloc[0]
    assert (row["positives"], row["correlation"]) == (5, pytest.approx(max(correlations.values())))


def test_words_without_a_counted_token_are_left_out_with_a_warning(sae):
    results = measure(
        tiny.model(max_length=6, prepend_bos=False), DATA, sae, cg.UnitAgreement(min_count=1), fit_data=FIT_DATA
    )
    assert 0 < results.table["positives"].sum() < sum(len(DATA.words_at(sample)) for sample in range(len(DATA)))
    assert any("without a counted token" in warning for warning in results["mean_correlation"].warnings)


@pytest.mark.parametrize("metric", [cg.UnitAgreement(min_count=1), cg.SparseProbing(min_count=1)])
def test_a_batch_may_have_no_word_or_none_with_a_known_label(metric, sae):
    texts = ["the cat", "the dog", "cat", "the", ""]
    words = [[(0, 3, "a"), (4, 7, "b")], [(0, 3, "a"), (4, 7, "b")], [], [(0, 3, "other")], []]
    data, fit_data = cg.Data(texts[:3], words=words[:3]), cg.Data(texts, words=words)
    alone, together = (
        measure(tiny.model(), data, sae, metric, fit_data=fit_data, batch_size=size).results[0] for size in (1, 8)
    )
    assert (alone.value, alone.n) == (pytest.approx(together.value), 2)


def test_fused_words_are_one_observation_with_both_tags(sae):
    words = [(0, 3, "ADP"), (0, 3, "DET"), (4, 7, "NOUN")]
    data = cg.Data(["the cat", "the dog", "sat cat"], words=[words] * 3)
    table = measure(tiny.model(), data, sae, cg.UnitAgreement(min_count=1), fit_data=data).table.set_index("concept")
    apart = cg.Data(["the cat", "the dog", "sat cat"], words=[words[1:]] * 3)
    expected = measure(tiny.model(), apart, sae, cg.UnitAgreement(min_count=1), fit_data=apart).table["correlation"][0]
    assert table["correlation"][["ADP", "DET"]].tolist() == pytest.approx([expected] * 2)
