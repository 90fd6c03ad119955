"""The task next_token, against plain implementations that run each text alone."""

import numpy as np
import pytest
import torch
import transformers
from dictionaries import tiny
from hypothesis import given, strategies
from toys import assert_same, context_of, measure, seeded

import conceptgauge as cg
from conceptgauge.metrics.robustness.typos import with_typos

DATA, FIT_DATA = tiny.sentences(9, 0), tiny.sentences(12, 1)
WEIGHTS = tiny.weights()


@pytest.fixture(scope="module")
def sae(tmp_path_factory):
    return cg.SAE(tiny.sae_lens_folder(tmp_path_factory.mktemp("sae")))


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


def test_insertion_follows_the_centred_logit_after_the_last_token(sae):
    token = tiny.tokenizer()(" cat")["input_ids"][0]
    metric = cg.Insertion(target=" cat", ranking=cg.TCAV(target=" cat"), steps=1)
    table = measure(tiny.model(), DATA, sae, metric).table
    expected = []
    for replace in (WEIGHTS["b_dec"].double().expand_as, tiny.reconstructed):
        logits = [tiny.run_alone(tiny.network(), text, tiny.LAYER, replace)[1] for text in tiny.texts_of(DATA)]
        expected.append(np.mean([(of_text[-1, token] - of_text[-1].mean()).item() for of_text in logits]))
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
