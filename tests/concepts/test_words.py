"""Concepts that are given as words, and unrelated words as their chance."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from engine.test_devices import assert_same_there
from image_text import UNRELATED, VOCABULARY, Quarters, plain_words, save_tiny, tinted, toy_words
from sklearn.preprocessing import normalize
from toys import context_of, net, randn, squares
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.concepts.ridge import Ridge
from conceptgauge.models.image_text import HuggingFaceEmbedder
from conceptgauge.testing import toy_case


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clip")
    save_tiny(folder, "CLIP")
    return f"hf:{folder}"


def test_vectors_scores_and_the_unrelated_words_are_as_scikit_learn_fits_them():
    case = toy_case(concepts=toy_words(template="some {}"))
    scores, _, vectors = plain_words(case)
    with case.opened() as (context, encoder):
        batch = context.trial(encoder.needs)
        of_unrelated = encoder.meaningless.encode(batch.features(encoder.layer).mean())
        found = torch.cat([encoder.scores(batch), of_unrelated], dim=1)
    assert encoder.names == ["red", "green", "wool"]
    assert found.numpy() == pytest.approx(scores[batch.samples], abs=1e-5)
    assert encoder.coder.vectors.numpy() == pytest.approx(vectors[:3], rel=1e-3, abs=1e-3)


def test_copies_do_not_make_the_smallest_penalty_look_best():
    inputs, noise = randn(30, 40).double(), randn(30, 5, seed=1).double()
    alone = Ridge(inputs, noise).best_penalty(np.arange(30))
    doubled = Ridge(inputs.repeat(2, 1), noise.repeat(2, 1))
    assert doubled.best_penalty(np.arange(60) % 30) == pytest.approx(2 * alone)
    assert doubled.best_penalty(np.arange(60)) < alone / 1000


def test_relevance_tells_colours_from_junk_and_the_conclusion_says_so():
    sets = {"colours": toy_words(["red", "green"]), "junk": toy_words(["wool", "tax"])}
    report = cg.evaluate(net(), squares(60), fit_data=squares(60, 1), concepts=sets, metrics=[cg.WordRelevance()])
    found = report["word_relevance"]
    assert [found[name, "relevance"].verdict for name in sets] == ["better than chance", "within chance"]
    assert found.table["best_share"][:2].tolist() == [0.5, 0.5]
    assert "unrelated" in report.conclusions["junk"][2]
    assert "better than unrelated" in report.conclusions["colours"][1]
    assert report.conclusions["colours"][2] == "No weak point was found."


def test_tcav_ranks_among_the_unrelated_words():
    case = toy_case(concepts=toy_words())
    network = case.model.source
    gradient = (network.classifier.weight @ network.bottleneck.weight)[1].detach().numpy()
    leans = np.abs(normalize(plain_words(case)[2]) @ gradient)
    table = case.evaluate(cg.TCAV(target=1))["tcav"].table
    assert table["p_value"].tolist() == pytest.approx([(1 + (leans[3:] >= own).sum()) / 101 for own in leans[:3]])


def test_tcav_cannot_tell_where_no_test_could_pass():
    case = toy_case(concepts=toy_words())
    results = case.evaluate(cg.TCAV())["tcav"]
    assert {result.verdict for result in results} == {"cannot tell"}
    assert all(any("at least 120 `unrelated`" in warning for warning in result.warnings) for result in results)
    sets = {"first": toy_words(), "second": toy_words(layer="early")}
    report = cg.evaluate(case.model, case.data, fit_data=case.fit_data, concepts=sets, metrics=[cg.TCAV(target=1)])
    assert all(any("none of 6 tests" in warning for warning in result.warnings) for result in report["tcav"])


@pytest.mark.parametrize(
    "metric",
    [cg.Fidelity(), cg.Completeness(), cg.Duplicates(), cg.DictionaryStability(), cg.SparseProbing(k=1, min_count=2)],
    ids=lambda metric: metric.name,
)
def test_chance_is_the_value_where_the_unrelated_words_are_the_words_again(metric):
    class TwoMeanings(Quarters):
        def embed_texts(self, texts):
            return super().embed_texts(["red" if int(text[-1]) % 2 else "green" for text in texts])

    words = toy_words(["word1"], image_text_model=TwoMeanings())
    if metric.name == "duplicates":  # among three of two opposite meanings, two are always equal
        words = words.model_copy(update={"words": ["word1", "word2", "word3"]})
    headline = next(iter(toy_case(concepts=words).evaluate(metric)[metric.name]))
    assert headline.verdict in ("within chance", "cannot tell")
    assert headline.baseline == pytest.approx(headline.value, abs=0.15 if metric.name == "duplicates" else 1e-4)
    assert "own meaningless" in headline.conventions["baseline"]


@pytest.mark.slow
def test_a_run_embeds_each_photo_once_and_says_what_is_model_labelled(tmp_path):
    model = Quarters()
    sets = {layer: toy_words(layer=layer, image_text_model=model) for layer in ("early", "late")}
    naming = cg.Naming(image_text_model=model, words=["red", "green"], top=5, concepts="units")
    metrics = [cg.WordRelevance(concepts=list(sets)), cg.Fidelity(), naming]
    request = {"fit_data": squares(22, 1), "concepts": sets | {"units": cg.Units("late")}, "metrics": metrics}
    report = cg.evaluate(net(), squares(20), untrained=True, **request)
    assert model.images_seen == 42
    for result in report.results:
        is_said = any("model-labelled: Quarters" in warning for warning in result.warnings)
        assert is_said == (result.set != "units" or result.metric == "naming")
    report.save(tmp_path / "run")
    assert not list((tmp_path / "run").glob("concepts/*"))


def test_warnings_name_a_shared_start_and_words_that_the_layer_lacks():
    framed = toy_case(concepts=toy_words(["A photo of red", "a photo of green"])).evaluate(cg.WordRelevance())
    assert "'a photo'" in " ".join(framed["word_relevance"]["relevance"].warnings)
    found = toy_case(concepts=toy_words(["red", "green", *UNRELATED[:9]])).evaluate(cg.WordRelevance())
    table, warning = found["word_relevance"].table, found["word_relevance"]["relevance"].warnings[-1]
    assert repr(table["concept"][table["correlation"] < 0.45].iloc[0]) in warning
    assert "'red'" not in warning


@pytest.mark.parametrize(
    ("options", "changes", "cause"),
    [
        ({}, {"fit_data": None}, "Give fit_data"),
        ({}, {"fit_data": squares(19)}, "at least 20 photos"),
        ({}, {"fit_data": cg.Data(randn(20, 3, 16, 16).double())}, "original photos"),
        ({"unrelated": None}, {}, "give `unrelated`"),
        ({"unrelated": UNRELATED[:99] * 2}, {}, "at least 100 `unrelated` words, and there are 99"),
        ({"words": UNRELATED[:34]}, {}, "at least 102"),
        ({"words": [" "]}, {}, "empty"),
        ({"words": ["red", "red "]}, {}, "only one"),
        ({"image_text_model": "siglip"}, {}, "hf:NAME"),
        ({}, {"concepts": cg.Units("late")}, "kind 'words'"),
    ],
)
def test_refusals_come_before_any_photo_is_embedded(options, changes, cause):
    model = Quarters()
    case = toy_case(concepts=toy_words(**{"image_text_model": model, **options}))
    with pytest.raises(cg.InputError, match=cause):
        replace(case, **changes).evaluate(cg.WordRelevance())
    assert not model.images_seen


@pytest.mark.parametrize("text", ["a bird", "{} or {}"])
def test_a_frame_has_one_gap(text):
    for make in (lambda: toy_words(template=text), lambda: cg.Model("hf:any", zero_shot=text)):
        with pytest.raises(cg.InputError, match="exactly one"):
            make()


@pytest.mark.slow
def test_the_default_unrelated_words_are_the_tokenizers_whole_words_but_the_lists_own(clip):
    with context_of(net(), squares(2)) as context:
        _, unrelated = cg.Words("", words=["Green", "red"], image_text_model=clip)._lists(context)
    assert sorted(unrelated) == sorted(VOCABULARY)


@pytest.mark.slow
def test_a_second_run_embeds_only_what_is_new_and_another_model_everything(tmp_path, monkeypatch):
    module, _ = save_tiny(tmp_path / "model", "Siglip")
    embedded = []
    for name in ("embed_images", "embed_texts"):
        embed = getattr(HuggingFaceEmbedder, name)
        monkeypatch.setattr(
            HuggingFaceEmbedder, name, lambda self, items, embed=embed: embedded.extend(items) or embed(self, items)
        )

    def run(*words):
        embedded.clear()
        concepts = cg.Words("late", words=words, image_text_model=f"hf:{tmp_path}/model", unrelated=VOCABULARY)
        request = {"concepts": concepts, "metrics": [cg.WordRelevance()], "cache": tmp_path / "cache"}
        return cg.evaluate(net(), squares(10), fit_data=squares(20, 1), **request).results, len(embedded)

    results, count = run("red", "green")
    assert count == 30 + 2 + len(VOCABULARY)
    assert run("red", "green") == (results, 0)
    assert run("red", "a red")[1] == 1
    module.vision_model.post_layernorm.bias.data += 1
    module.save_pretrained(tmp_path / "model")
    assert run("red", "green")[1] == count


@pytest.mark.slow
@pytest.mark.parametrize("family", ["CLIP", "Siglip"])
def test_zero_shot_outputs_are_the_models_own_logits_for_the_datas_classes(tmp_path, family):
    module, processor = save_tiny(tmp_path, family)
    images = tinted(4, 0)
    data = cg.Data(images, labels=[0, 1, 0, 1], class_names=["001.Red_Make", "002.green"])
    inputs = processor(text=["a red make", "a green"], images=images, padding="max_length", return_tensors="pt")
    with context_of(cg.Model(f"hf:{tmp_path}", zero_shot="a {}"), data) as context:
        batch = context.trial(cg.core.Needs(outputs=True))
        assert list(context.task.names) == data.class_names
    torch.testing.assert_close(batch.outputs, module(**inputs).logits_per_image[batch.samples], atol=1e-4, rtol=0)


@pytest.mark.slow
def test_what_zero_shot_refuses(clip):
    for source, data, names, cause in [
        (net(), squares(2), ["a", "b"], "image-text model"),
        (clip, tinted(2, 0), None, "class_names"),
        (clip, ["a red", "a green"], ["a", "b"], "classifies images"),
    ]:
        with (
            pytest.raises(cg.InputError, match=cause),
            context_of(cg.Model(source, zero_shot="{}", class_names=names), data),
        ):
            pass


@pytest.mark.slow
def test_the_command_takes_a_file_of_words_and_its_config_repeats_the_run(clip, tmp_path):
    for number, photo in enumerate(tinted(60, 0)):
        folder = tmp_path / "photos" / ("red", "green")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        photo.save(folder / f"{number}.png")
    (tmp_path / "words.txt").write_text("red\ngreen\na red make\n")
    options = ["--words", tmp_path / "words.txt", "--image-text-model", clip, "--zero-shot", "a {}", "--no-rivals"]
    for command in (
        ["evaluate", clip, tmp_path / "photos", *options, "--out", tmp_path / "first"],
        ["run", tmp_path / "first/config.toml", "--out", tmp_path / "second"],
    ):
        ended = CliRunner().invoke(app, list(map(str, command)), catch_exceptions=False)
        assert ended.exit_code == 0
        assert "model-labelled" in ended.output
    first, second = (cg.Report.load(tmp_path / name) for name in ("first", "second"))
    assert {result.set for result in first.results} == {"", "words"}
    assert {"word_relevance", "task_accuracy", "fidelity"} <= set(first)
    assert second["word_relevance"]["relevance"].value == pytest.approx(first["word_relevance"]["relevance"].value)
    page = (tmp_path / "first/report.html").read_text(encoding="utf-8")
    assert "model-labelled: hf:" in page
    assert str(tmp_path.parent) not in page


@pytest.mark.slow
def test_the_manuals_recipe_runs_with_a_tiny_model_for_siglip(clip, shared_data, tmp_path, monkeypatch, capsys):
    for folder in ("inputs", "concepts/striped", "random/random500_0"):
        (tmp_path / "zebra" / folder).mkdir(parents=True)
        for file in sorted((shared_data / "zebra" / folder).iterdir())[:10]:
            (tmp_path / "zebra" / folder / file.name).symlink_to(file)
    page = (
        (Path(__file__).parents[2] / "docs/recipes.md").read_text(encoding="utf-8").partition("## Concepts as words")[2]
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cg, "Words", partial(cg.Words, image_text_model=clip), raising=False)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {})
    assert re.search(r"stripes +\d\.\d+ +\d\.\d+", capsys.readouterr().out)


@pytest.mark.slow
def test_the_unrelated_words_stay_on_another_device_in_every_metric_that_draws_them():
    metrics = [cg.TCAV(target=1), cg.Fidelity(), cg.Duplicates(), cg.DictionaryStability(), cg.Steering()]
    metrics.append(cg.SparseProbing(k=1, min_count=2, rotations=3))
    assert_same_there(net(), squares(24), fit_data=squares(24, 1), concepts=toy_words(), metrics=metrics)
