"""The task next_token, against plain implementations that run each text alone."""

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from hypothesis import given, strategies
from torch import nn
from toys import assert_same, context_of, measure, seeded

import conceptgauge as cg
from conceptgauge.metrics.robustness.typos import with_typos

DATA, FIT_DATA = tiny.sentences(9, 0), tiny.sentences(12, 1)
WEIGHTS = tiny.weights()


@pytest.fixture(scope="module")
def sae(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae")))


def reconstructed(rows):
    return tiny.decoded(tiny.top_codes(rows, WEIGHTS), WEIGHTS)


def plain_losses(module, layer, at_input=False):
    def run(text, replace=None):
        return tiny.run_alone(module, text, layer, replace, at_input=at_input)

    mean = torch.cat([run(text)[0] for text in tiny.texts_of(FIT_DATA)]).mean(0)
    replacements = {"clean": None, "spliced": reconstructed, "zero": torch.zeros_like, "mean": mean.expand_as}
    truth = torch.cat([tiny.ids_of(text)[0, 2:] for text in tiny.texts_of(DATA)])
    logs = {
        name: torch.cat([run(text, replace)[1][1:-1] for text in tiny.texts_of(DATA)]).log_softmax(1)
        for name, replace in replacements.items()
    }
    row = {f"loss_{name}": nn.functional.nll_loss(values, truth).item() for name, values in logs.items()}
    kl = {name: (logs["clean"].exp() * (logs["clean"] - values)).sum(1).mean().item() for name, values in logs.items()}
    return row | {"kl": kl["spliced"], "kl_recovered": 1 - kl["spliced"] / kl["mean"], "predictions": len(truth)}


@pytest.mark.parametrize(
    ("family", "hook", "layer", "at_input"),
    [
        ("GPT2", "blocks.0.hook_resid_post", "transformer.h.0", False),
        ("GPT2", "blocks.1.hook_resid_pre", "transformer.h.1", True),
        ("GPT2", "blocks.1.hook_attn_out", "transformer.h.1.attn", False),
        ("GPT2", "blocks.0.attn.hook_z", "transformer.h.0.attn.c_proj", True),
        ("GPT2", "h.1.mlp", "transformer.h.1.mlp", False),
        ("GPTNeoX", "blocks.1.hook_mlp_out", "gpt_neox.layers.1.mlp", False),
        ("Gemma2", "blocks.1.hook_mlp_out", "model.layers.1.post_feedforward_layernorm", False),
        ("Gemma2", "blocks.0.attn.hook_z", "model.layers.0.self_attn.o_proj", True),
    ],
)
def test_each_hook_gives_the_losses_of_texts_run_alone(family, hook, layer, at_input, tmp_path):
    concepts = cg.SAE(tiny.sae_lens_folder(tmp_path, metadata={"hook_name": hook}))
    results = measure(tiny.model(family), DATA, concepts, cg.LossRecovered(), fit_data=FIT_DATA, batch_size=4)
    expected = plain_losses(tiny.network(family), layer, at_input)
    assert results.table.iloc[0][list(expected)].to_dict() == pytest.approx(expected, abs=1e-5)
    assert results["kl"].conventions["task"] == "next_token"


def test_reconstruction_counts_neither_the_first_nor_special_tokens(sae):
    texts = ["the cat", "", "<|endoftext|>dog<|endoftext|> sat"]
    rows = [tiny.run_alone(tiny.network(), text, tiny.LAYER)[0] for text in (texts[0], "dog<|endoftext|> sat")]
    rows = torch.cat([rows[0], rows[1][:2], rows[1][3:]])
    table = measure(tiny.model(), texts, sae, cg.Reconstruction()).table
    codes = tiny.top_codes(rows, WEIGHTS)
    assert table.iloc[0][["explained_variance", "l0", "dead_share", "positions"]].tolist() == pytest.approx(
        [
            1 - ((rows - reconstructed(rows)) ** 2).sum().item() / ((rows - rows.mean(0)) ** 2).sum().item(),
            codes.count_nonzero().item() / len(rows),
            (codes == 0).all(0).double().mean().item(),
            len(rows),
        ]
    )


def test_a_text_gets_one_bos_and_no_eos_whatever_the_tokenizer_adds():
    adding = tiny.tokenizer(add_bos_token=True, add_eos_token=True)
    with context_of(cg.Model(tiny.network(), tokenizer=adding), ["the cat"]) as context:
        assert torch.equal(context.model.prepare(["the cat"])["input_ids"], tiny.ids_of("the cat"))


def test_a_dictionary_made_without_bos_runs_without_unless_the_model_says_otherwise(sae, tmp_path):
    without = cg.SAE(tiny.sae_lens_folder(tmp_path, metadata={"hook_name": tiny.LAYER, "prepend_bos": False}))

    def positions(concepts, **options):
        return measure(tiny.model(**options), DATA, concepts, cg.Reconstruction()).table["positions"].item()

    assert positions(without) == positions(sae) - len(DATA)
    assert positions(without, prepend_bos=True) == positions(sae)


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


def test_words_beyond_the_length_limit_are_left_out_with_a_warning(sae):
    results = measure(tiny.model(max_length=6), DATA, sae, cg.UnitAgreement(min_count=1), fit_data=FIT_DATA)
    assert 0 < results.table["positives"].sum() < sum(len(DATA.words_at(sample)) for sample in range(len(DATA)))
    assert any("without a counted token" in warning for warning in results["mean_correlation"].warnings)


def test_deletion_follows_the_logit_after_the_last_token(sae):
    token = tiny.tokenizer()(" cat")["input_ids"][0]
    metric = cg.Deletion(target=" cat", ranking=cg.TCAV(target=" cat"), steps=1)
    table = measure(tiny.model(), DATA, sae, metric).table
    expected = []
    for replace in (reconstructed, WEIGHTS["b_dec"].double().expand_as):
        logits = [tiny.run_alone(tiny.network(), text, tiny.LAYER, replace)[1] for text in tiny.texts_of(DATA)]
        expected.append(np.mean([of_text[-1, token].item() for of_text in logits]))
    assert table["output"].tolist() == pytest.approx(expected)
    with pytest.raises(cg.InputError, match="' dog' is 3 tokens"):
        measure(tiny.model(), DATA, sae, cg.TCAV(target=" dog"))


@pytest.mark.parametrize("metric", [cg.Completeness(), cg.Fidelity(), cg.ConceptSHAP(), cg.TaskAccuracy()])
def test_metrics_of_classes_refuse_a_language_model_by_name(metric, sae):
    data = cg.Data(tiny.texts_of(DATA), labels=np.arange(len(DATA)) % 2)
    with pytest.raises(cg.InputError, match=f"{metric.name}.*'next_token'"):
        measure(tiny.model(), data, sae, metric, fit_data=data)


def test_a_model_that_sees_later_tokens_or_gives_no_logits_is_refused():
    config = transformers.BertConfig(
        vocab_size=265, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, initializer_range=0.4
    )
    masked = cg.Model(
        seeded(lambda: transformers.BertForMaskedLM(config)), task="next_token", tokenizer=tiny.tokenizer()
    )
    with pytest.raises(cg.InputError, match="needs a causal model"):
        measure(masked, ["the cat", "dog"], cg.Units("bert.encoder.layer.0"), cg.LossRecovered())
    headless = cg.Model(tiny.network().transformer, task="next_token", tokenizer=tiny.tokenizer())
    with pytest.raises(cg.InputError, match="ForCausalLM"):
        measure(headless, DATA, cg.Units("h.0"), cg.LossRecovered())


def test_any_module_from_token_ids_to_logits_will_do():
    bigram = seeded(lambda: nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)))
    ids = torch.randint(5, (6, 7), generator=torch.Generator().manual_seed(0))
    row = measure(cg.Model(bigram, task="next_token"), ids, cg.Units("0"), cg.LossRecovered()).table.iloc[0]
    expected = nn.functional.cross_entropy(bigram(ids)[:, 1:-1].flatten(0, 1), ids[:, 2:].flatten()).item()
    assert row[["loss_clean", "loss_spliced", "predictions"]].tolist() == pytest.approx([expected, expected, 30])


def test_the_cache_changes_nothing(sae, tmp_path):
    def run(cache):
        metrics = [cg.Reconstruction(), cg.Robustness(perturbation="typos")]
        return cg.evaluate(tiny.model(), DATA, concepts=sae, metrics=metrics, cache=cache)

    uncached = run(False)
    assert uncached["robustness"]["similarity"].value < 1
    assert_same(uncached, run(tmp_path))
    assert_same(uncached, run(tmp_path))


@given(strategies.lists(strategies.text("abQzéß水", min_size=2), min_size=1), strategies.floats(0.01, 1))
def test_typos_change_their_share_of_the_words_by_one_letter_each(words, share):
    mistyped = with_typos(" 7, ".join(words), share, np.random.default_rng(0)).split(" 7, ")
    changed = [(before, after) for before, after in zip(words, mistyped, strict=True) if before != after]
    assert len(changed) == max(round(share * len(words)), 1)
    assert all(abs(len(before) - len(after)) <= 1 for before, after in changed)


def test_typos_need_texts():
    with pytest.raises(cg.InputError, match="'typos' needs inputs that are texts"):
        cg.testing.toy_case().evaluate(cg.Robustness(perturbation="typos"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "metric",
    [
        cg.Reconstruction(),
        cg.LossRecovered(),
        cg.UnitAgreement(min_count=2),
        cg.SparseProbing(min_count=2, k=2),
        cg.TCAV(target=" cat"),
        cg.Insertion(ranking=cg.Sobol(points=8, latents=2), steps=2),
        cg.Robustness(perturbation="typos"),
    ],
    ids=lambda metric: metric.name,
)
def test_it_passes_the_harness_on_a_language_model(metric, sae):
    case = cg.testing.Case(model=tiny.model(), data=DATA, fit_data=FIT_DATA, concepts=sae)
    assert list(cg.testing.check_metric(metric, cases=[case])) == ["next_token"]
