"""Collecting each concept's top examples, and which concepts a page holds."""

import json
import re

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, strategies as st
from report import runs
from report.made import concept_table, metric, outcome, page_of, report

import conceptgauge as cg
from conceptgauge.engine.top_samples import TopSamples
from conceptgauge.report import browser
from conceptgauge.report.examples import Sample


def browser_data(page):
    return json.loads(re.search('<script id="concept-data"[^>]*>(.*?)</script>', page)[1])


def marked(pieces):
    return "".join(f"[{text}]" if level else text for text, level in pieces)


@given(st.integers(0, 10_000), st.integers(1, 7), st.integers(1, 3))
def test_top_samples_are_the_best_of_each_group_in_any_order_of_batches_and_processes(seed, batch_size, processes):
    random = np.random.default_rng(seed)
    scores = random.choice([-np.inf, -1, 0, 1, 2], size=(15, 4))
    groups = random.integers(7, size=15)
    payloads = random.random((15, 4, 2))
    parts = [TopSamples.empty(3, torch.tensor(scores), torch.tensor(payloads[0])) for _ in range(processes)]
    for turn, batch in enumerate(np.array_split(random.permutation(15), -(-15 // batch_size))):
        *rivals, own = map(torch.tensor, (batch[:, None], groups[batch, None], scores[batch], payloads[batch]))
        parts[turn % processes].admit(*rivals, lambda *at, own=own: own[at])
    for other in parts[1:]:
        parts[0].join(other)
    for column in range(4):
        frame = pd.DataFrame({"score": scores[:, column], "group": groups}).query("score > -inf")
        best = list(frame.sort_values("score", ascending=False, kind="stable").drop_duplicates("group").index[:3])
        assert parts[0].samples[:, column].tolist() == best + [-1] * (3 - len(best))
        assert (parts[0].payloads[: len(best), column].numpy() == payloads[best, column]).all()


@pytest.fixture(scope="module")
def dissection():
    return runs.dissection()


def test_every_unit_has_its_strongest_pictures_with_their_regions(dissection):
    own = dissection._examples.sets["units"]
    assert own.samples.tolist() == [list(range(unit % 3, 15, 3)) for unit in range(40)]
    expected = np.zeros((8, 8))
    expected[5:7, 5:7] = 255
    assert (own.maps[37, 0] == expected).all()


def test_a_page_holds_each_picture_once_and_a_saved_run_gives_the_same(dissection, tmp_path):
    dissection.save(tmp_path)
    page = page_of(cg.Report.load(tmp_path))
    assert page == page_of(dissection)
    pictures = [sample["jpeg"] for sample in browser_data(page)["samples"].values()]
    assert len(pictures) == 15
    assert all(page.count(jpeg) == pictures.count(jpeg) for jpeg in pictures)


@pytest.mark.parametrize("damage", [b"", b"not tensors"])
def test_damaged_examples_are_named(dissection, tmp_path, damage):
    dissection.save(tmp_path)
    (tmp_path / "examples/units.safetensors").write_bytes(damage)
    with pytest.raises(cg.InputError, match="damaged.*examples/units.safetensors"):
        cg.Report.load(tmp_path)


def test_past_the_limits_a_page_keeps_the_chosen_and_the_leading_concepts(dissection, monkeypatch):
    monkeypatch.setattr(browser, "MOST_CONCEPTS", 5)
    monkeypatch.setattr(browser, "MOST_PICTURES", 7)
    table = concept_table([str(unit) for unit in range(40)])
    run = report(metric({"units": outcome(table=table)}), examples=lambda: dissection._examples)
    (shelf,) = json.loads(run._document(["30"]).browser.as_json())["sets"]
    assert (shelf["concepts"], shelf["total"]) == (["30", "0", "1", "2", "3"], 40)
    assert ([len(examples) for examples in shelf["examples"]], shelf["missing"]) == ([5, 5, 1, 1, 5], 8)
    assert run._document(["20-26", "3"]).browser.shelves[0].kept == [*map(str, range(20, 27)), "3"]


@pytest.mark.parametrize("choice", ["40", "5-2", "30-99", "wing"])
def test_an_unknown_concept_is_refused(dissection, tmp_path, choice):
    with pytest.raises(cg.InputError, match=f"no concept '{choice}'. Its lowest and highest numbers are 0, 39"):
        dissection.export(tmp_path / "paper", concepts=choice)
    assert not list(tmp_path.iterdir())


def test_a_label_chooses_the_units_that_match_it_best(dissection):
    assert set(dissection._document(["blue"]).browser.shelves[0].chosen) == set(map(str, range(2, 40, 3)))
    with pytest.raises(cg.InputError, match="Did you mean 'blue'"):
        dissection._document(["bleu"])


def test_beside_units_the_concept_column_holds_labels():
    table = pd.DataFrame({"concept": ["noun", "verb", "rare"], "unit": [7, 7, None], "value": [0.9, 0.2, None]})
    (shelf,) = browser_data(page_of(report(metric({"s": outcome(table=table)}))))["sets"]
    (stored,) = shelf["tables"]
    assert (shelf["concepts"], stored["concepts"], stored["columns"][0]["labels"]) == (["7"], [0, 0], ["noun", "verb"])


def test_copies_of_a_sample_are_shown_once():
    rows = torch.tensor([[3.0], [3.0], [1.0], [2.0]])
    run = cg.evaluate(torch.nn.Sequential(torch.nn.Identity()), rows, concepts=cg.Units("0"), metrics=runs.MeanScore())
    (shelf,) = browser_data(page_of(run))["sets"]
    assert shelf["examples"] == [[[0, 3], [3, 2], [2, 1]]]


@given(st.lists(st.text("ab 条", max_size=12), min_size=1, max_size=90), st.integers(0, 89))
def test_an_excerpt_is_a_short_stretch_of_the_text_with_the_marked_token_and_a_sign_at_each_cut(tokens, position):
    position %= len(tokens)
    tokens[position] = "MARK"
    whole, pieces = "".join(tokens), Sample(name="", tokens=tokens, rest="").excerpt([[position, 255]])
    shown = "".join(text for text, _ in pieces)
    before, after = shown.split("MARK")
    assert [piece for piece in pieces if piece[1]] == [("MARK", 2)]
    assert shown.strip("…") in whole and len(shown) <= 222
    assert (before == whole.split("MARK")[0]) != before.startswith("…")
    assert (after == whole.split("MARK")[1]) != after.endswith("…")


@pytest.mark.slow
def test_a_text_concept_has_its_words_marked_in_texts_of_different_groups():
    (shelf,) = browser_data(page_of(runs.reviews()))["sets"]
    found = dict(zip(shelf["concepts"], shelf["examples"], strict=True))
    short, long = (marked(pieces) for _, _, pieces in found["is good"])
    assert short == "The food was [GOOD]"
    assert re.fullmatch(r"… .{80,110} \[good\]ness .{80,110}…", long)
    assert marked(found["is [SEP]"][0][2]) == "The food was GOOD [[SEP]] "
    assert marked(found["is bad"][1][2]) == "<b>[bad]</b> and </script>"
    assert found["is [MASK]"] is None


class Spread:
    """Each token's unit is latent 1,000 times its number, among 20,000."""

    def encode(self, activations):
        return activations.new_zeros(len(activations), 20_000).index_copy(1, torch.arange(13) * 1000, activations)


@pytest.mark.slow
@pytest.mark.parametrize("batch_size", [1, 16])
def test_a_large_sparse_dictionary_gets_the_examples_of_dense_codes(batch_size):
    sets = {"dense": cg.Units("embedding"), "sparse": cg.Autoencoder("embedding", Spread())}
    run = runs.reviews(sets, batch_size=batch_size)
    dense, sparse = run._examples.sets.values()
    for name in ("samples", "scores", "tokens"):
        assert (getattr(sparse, name)[:13_000:1000] == getattr(dense, name)).all()
    shelf = browser_data(page_of(run))["sets"][1]
    assert (len(shelf["concepts"]), shelf["total"]) == (2048, 20_000)
    assert sum(examples is not None for examples in shelf["examples"]) == 11
