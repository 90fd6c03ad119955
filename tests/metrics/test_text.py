"""Hugging Face text classifiers, on a tiny one made here."""

import numpy as np
import pytest
import torch
import transformers
from small_tokenizers import bert_tokenizer
from toys import assert_same, measure, seeded

import conceptgauge as cg

WORDS = ["good", "bad", "food", "service", "the", "was", "very", "and"]
LAYER = "distilbert.transformer.layer.0"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    bert_tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]).save_pretrained(folder)
    config = transformers.DistilBertConfig(
        vocab_size=13, dim=12, n_layers=2, n_heads=2, hidden_dim=16, initializer_range=0.5, id2label={0: "NO", 1: "YES"}
    )
    seeded(lambda: transformers.DistilBertForSequenceClassification(config)).double().save_pretrained(folder)
    return folder


def texts(count, seed, *words):
    random = np.random.default_rng(seed)
    return [" ".join([*words, *random.choice(WORDS, random.integers(2, 9))]) for _ in range(count)]


def labelled(source, count, seed):
    model, sentences = transformers.pipeline("text-classification", source, device="cpu"), texts(count, seed)
    return cg.Data(sentences, labels=[found["label"].lower() for found in model(sentences)])


def test_padding_changes_nothing_in_any_metric(source):
    concepts = {
        "cavs": cg.CAVs(LAYER, examples={"praise": texts(12, 2, "good")}, random=texts(12, 3)),
        "pca": cg.Discovered(LAYER, method="pca", count=3),
    }
    metrics = [
        cg.TCAV(),
        cg.CaCE(edit=lambda text, concept, value: f"{concept} {value} {text}", values={"food": ["bad", "good"]}),
        cg.Completeness(),
        cg.Completeness(id="mlp", decoder="mlp", steps=2, concepts="pca"),
        cg.ConceptSHAP(),
        cg.Deletion(concepts="pca", ranking="tcav"),
        cg.Robustness(perturbation=cg.Perturbation("edit", function=lambda text: f"{text} and")),
        cg.Robustness(id="maps", perturbation="weight_noise", explanation="maps", measure="spearman"),
        cg.Robustness(id="attention", perturbation="weight_noise", explanation="attention"),
        cg.Robustness(id="saliency", perturbation=cg.Perturbation("dropout", strength=0.1), explanation="saliency"),
    ]
    data, fit_data = labelled(source, 14, 0), labelled(source, 20, 1)
    padded, unpadded = (
        cg.evaluate(f"hf:{source}", data, concepts=concepts, metrics=metrics, fit_data=fit_data, batch_size=n)
        for n in (14, 1)
    )
    assert_same(padded, unpadded)
    assert padded["completeness"].table["model_accuracy"].tolist() == [1, 1]
    assert set(padded["cace"].table["class"]) == {"NO", "YES"}


def test_dict_inputs_padded_to_three_or_five_tokens_score_the_same(source):
    ids = torch.tensor([[2, 5, 3, 0, 0], [2, 6, 3, 0, 0], [2, 3, 0, 0, 0]])
    short, long = (
        measure(
            f"hf:{source}",
            {"input_ids": ids[:, :n], "attention_mask": (ids[:, :n] > 0).long()},
            cg.Units(LAYER),
            cg.Robustness(perturbation="weight_noise"),
        )
        for n in (3, 5)
    )
    assert_same({"": short}, {"": long})


def test_all_units_are_complete_and_examples_come_from_text_files(source, tmp_path):
    (tmp_path / "concepts").mkdir()
    (tmp_path / "concepts" / "praise.txt").write_text("\n".join(texts(12, 2, "good")))
    (tmp_path / "pool.txt").write_text("\n\n".join(texts(12, 3)))
    model, data = f"hf:{source}", texts(9, 0)
    from_files = measure(
        model, data, cg.CAVs(LAYER, examples=tmp_path / "concepts", random=tmp_path / "pool.txt"), cg.TCAV(target="YES")
    )
    in_memory = measure(
        model, data, cg.CAVs(LAYER, examples={"praise": texts(12, 2, "good")}, random=texts(12, 3)), cg.TCAV(target=1)
    )
    assert_same({"": from_files}, {"": in_memory})
    assert measure(model, data, cg.Units(LAYER), cg.Fidelity(decoder="own"))["relative_error"].value < 1e-9


def test_image_perturbations_are_refused_for_texts(source):
    with pytest.raises(cg.InputError, match="For texts, use the kind 'edit'"):
        measure(f"hf:{source}", texts(3, 0), cg.Units(LAYER), cg.Robustness())


def tokenizer():
    return bert_tokenizer(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS])


class Pooling(torch.nn.Module):
    """It ignores the mask."""

    def __init__(self, pool):
        super().__init__()
        self.pool = pool
        self.embed = torch.nn.Embedding(13, 4)

    def forward(self, input_ids, attention_mask, token_type_ids=None):
        return self.pool(self.embed(input_ids))


def decoder_classifier():
    """It takes the last token before the first `[MASK]` for the end of a text."""
    config = transformers.GPT2Config(
        vocab_size=13, n_embd=8, n_layer=1, n_head=2, pad_token_id=4, initializer_range=0.5
    )
    return transformers.GPT2ForSequenceClassification(config)


@pytest.mark.parametrize(
    ("make", "batch_size"),
    [
        (decoder_classifier, 5),
        (lambda: Pooling(lambda tokens: tokens[:, -2]), 5),
        (lambda: Pooling(lambda tokens: tokens.mean(1)), 1),
    ],
    ids=["two_pad_tokens", "reads_from_the_end", "averages_the_padding"],
)
def test_a_batch_gives_what_each_text_gives_alone(make, batch_size):
    network, sentences = seeded(make).eval(), texts(10, 0)
    with torch.no_grad():
        alone = [network(**tokenizer()(text, return_tensors="pt")) for text in sentences]
    data = cg.Data(sentences, labels=[int(getattr(output, "logits", output).argmax()) for output in alone])
    report = cg.evaluate(cg.Model(network, tokenizer=tokenizer()), data, metrics=[cg.TaskAccuracy()], batch_size=5)
    assert report["task_accuracy"]["accuracy"].value == 1
    assert report.provenance.config["batch_size"] == batch_size


def test_ids_padded_on_the_left_or_without_a_mask_score_as_their_texts(source):
    sentences = texts(6, 0)
    left = tokenizer()(sentences, padding=True, padding_side="left", return_tensors="pt")
    expected, *others = (
        measure(f"hf:{source}", inputs, cg.Units(LAYER), cg.Robustness(perturbation="weight_noise"))
        for inputs in (sentences, {name: left[name] for name in ("input_ids", "attention_mask")}, left["input_ids"])
    )
    assert [other["similarity"].value for other in others] == pytest.approx([expected["similarity"].value] * 2)


def test_a_tokenizer_that_knows_none_of_the_words_is_refused(source):
    with pytest.raises(cg.InputError, match="does not know 100% of the tokens.*`tokenizer`"):
        measure(f"hf:{source}", ["kein bekanntes wort"], cg.Units(LAYER), cg.Duplicates())
    report = cg.evaluate(f"hf:{source}", ["good wort"], concepts=cg.Units(LAYER), metrics=[cg.Duplicates()])
    assert any("does not know 50%" in warning for warning in report.warnings)
