"""Windows, given ids, and the positions that do not count, against each piece of text run alone."""

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from toys import context_of, seeded

import conceptgauge as cg

DATA = tiny.sentences(6, 0)
TEXTS = tiny.texts_of(DATA)
IDS = [tiny.ids_of(text)[0] for text in TEXTS]


def dictionary(folder, **metadata):
    """It states all that might otherwise be tried."""
    metadata = {"hook_name": "blocks.0.hook_resid_post", **metadata}
    return cg.SAE(tiny.sae_lens_folder(folder, metadata=metadata), center=False, scale=1)


def run(model, data, concepts, *more):
    return cg.evaluate(model, data, concepts=concepts, metrics=[cg.Reconstruction(rotations=3), *more])


@torch.no_grad()
def assert_scored(report, pieces, positions=slice(1, None)):
    states = [tiny.network()(ids[None], output_hidden_states=True).hidden_states[1][0] for ids in pieces]
    rows = torch.cat([own[positions] for own in states])
    explained = 1 - (rows - tiny.reconstructed(rows)).square().sum() / (rows - rows.mean(0)).square().sum()
    assert report["reconstruction"].table["positions"].item() == len(rows)
    assert report["reconstruction"]["explained_variance"].value == pytest.approx(explained.item())


def test_long_texts_run_in_windows_of_the_context_unless_max_length_is_given(tmp_path):
    concepts = dictionary(tmp_path, context_size=4)
    windows = [torch.nn.functional.pad(piece, (1, 0)) for ids in IDS for piece in ids[1:].split(3)]
    assert_scored(run(tiny.model(), DATA, concepts), windows)
    whole = run(tiny.model(max_length=99), DATA, concepts)
    assert_scored(whole, IDS)
    assert any("context_size is 4" in warning for warning in whole.warnings)


def test_a_window_has_its_texts_labels_and_group_and_its_own_words():
    words = [DATA.words_at(sample) for sample in range(6)]
    data = cg.Data(TEXTS, words=words, concepts={"odd": np.arange(6) % 2})
    with context_of(tiny.model(max_length=3), data) as context:
        windows = context.data
    owners = np.repeat(np.arange(6), [len(ids) // 2 for ids in IDS])
    assert windows.groups.tolist() == owners.tolist()
    assert windows.concepts.values[:, 0].tolist() == (owners % 2).tolist()
    found = [(windows.item(n)[word.end - 1], word.label) for n in range(len(windows)) for word in windows.words_at(n)]
    assert found == [(text[word.end - 1], word.label) for text, own in zip(TEXTS, words, strict=True) for word in own]


def test_equal_windows_of_different_texts_are_not_copies():
    report = run(tiny.model(max_length=3), TEXTS, cg.Units(tiny.LAYER))
    assert not any("same content" in warning for warning in report.warnings)


def test_the_models_own_number_of_positions_ends_a_window():
    config = transformers.GPT2Config(vocab_size=265, n_embd=8, n_layer=1, n_head=2, n_positions=6, bos_token_id=0)
    model = cg.Model(seeded(lambda: transformers.GPT2LMHeadModel(config)), tokenizer=tiny.tokenizer())
    table = run(model, DATA, cg.Units(tiny.LAYER))["reconstruction"].table
    assert table["positions"].item() == sum(len(ids) - 1 for ids in IDS)


def test_only_the_positions_that_a_dictionary_was_trained_on_count(tmp_path):
    assert_scored(run(tiny.model(), DATA, dictionary(tmp_path, seqpos_slice=[3, None])), IDS, slice(3, None))
    ids = torch.stack([own[:4] for own in IDS])
    assert_scored(run(tiny.model(), ids, dictionary(tmp_path, context_size=3)), ids, slice(1, 3))
    assert_scored(run(tiny.model(), ids, dictionary(tmp_path, context_size=4, seqpos_slice=[2, -1])), ids, slice(2, 3))


def test_a_start_that_all_texts_share_does_not_count_and_gets_no_typos(tmp_path):
    prompt = "Be brief:"
    texts = [prompt + text for text in TEXTS]
    report = run(tiny.model(), texts, dictionary(tmp_path))
    assert_scored(report, [tiny.ids_of(text)[0] for text in texts], slice(tiny.ids_of(prompt).shape[1], None))
    assert any(repr(prompt) in warning for warning in report.warnings)
    with context_of(tiny.model(), texts) as context:
        assert context.model.shared_start_of(texts[0]) == prompt


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("has_mask", [True, False])
def test_given_ids_score_as_each_row_does_alone(side, has_mask, tmp_path):
    model = cg.Model(tiny.network(), tokenizer=tiny.tokenizer(pad_token="<|endoftext|>"))
    ids = torch.nn.utils.rnn.pad_sequence(IDS, batch_first=True, padding_side=side)
    mask = torch.nn.utils.rnn.pad_sequence([torch.ones_like(own) for own in IDS], batch_first=True, padding_side=side)
    inputs = {"input_ids": ids, "attention_mask": mask} if has_mask else ids
    report = run(model, inputs, dictionary(tmp_path), cg.LossRecovered())
    assert_scored(report, IDS)
    assert report["loss_recovered"].table["predictions"].item() == sum(len(own) - 2 for own in IDS)


def test_a_marker_that_the_tokenizer_flags_as_special_does_not_count():
    tokenizer = tiny.tokenizer.__wrapped__()
    tokenizer.backend_tokenizer.add_special_tokens(["don"])
    with context_of(cg.Model(tiny.network(), tokenizer=tokenizer), TEXTS) as context:
        assert context.model.tokens(["don cat"]).is_counted.tolist() == [[False, False, True]]


def test_a_few_long_documents_give_the_mean_well_so_chance_stays_narrow():
    data, fit_data = (
        cg.Data([" ".join(tiny.texts_of(tiny.sentences(8, seed))) for seed in seeds]) for seeds in (range(8), (8, 9))
    )
    concepts = cg.Discovered(tiny.LAYER, method="pca", count=2)
    metrics = [cg.Reconstruction(rotations=3)]
    report = cg.evaluate(tiny.model(max_length=32), data, fit_data=fit_data, concepts=concepts, metrics=metrics)
    low, _ = report["reconstruction"]["explained_variance"].baseline_interval
    assert -0.3 < low < 0  # were each document one observation, two of them would give -1
