"""A run that names no metrics, layer or fit data."""

import tomllib

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from dictionaries import tiny
from hypothesis import given, strategies
from PIL import Image
from torch import nn
from toys import NAMES, assert_same, inputs_of, net, randn, seeded, squares
from typer.testing import CliRunner

import conceptgauge as cg
from conceptgauge.cli import app
from conceptgauge.cli.argument_tables import concept_tables, data_table
from conceptgauge.data.holding_out import held_out
from conceptgauge.engine import progress
from conceptgauge.engine.run_setup import open_run
from conceptgauge.planning.layers import choose_layer

MODEL = """
import torch
from torch import nn

def build():
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 8, 4, 4), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 5))
"""


def numbered(count, **annotations):
    return cg.Data(torch.arange(count)[:, None].float(), **annotations)


def numbers_in(data):
    return [int(data.item(sample)) for sample in range(len(data))]


@given(strategies.lists(strategies.integers(5, 40), min_size=1, max_size=6), strategies.floats(0.2, 0.8))
def test_each_class_gives_its_share_to_fit_on(class_sizes, share):
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    data, fit_data = held_out(numbered(len(labels), labels=labels), share, seed=0)
    assert sorted(numbers_in(data) + numbers_in(fit_data)) == list(range(len(labels)))
    assert np.abs(np.bincount(fit_data.labels, minlength=len(class_sizes)) - share * np.array(class_sizes)).max() <= 1


def test_groups_stay_whole_and_the_seed_decides():
    whole = numbered(90, groups=np.random.default_rng(0).integers(30, size=90), labels=np.arange(90) % 2)
    data, fit_data = held_out(whole, 0.3, seed=0)
    assert set(data.groups).isdisjoint(fit_data.groups) and abs(len(fit_data) - 27) <= 4
    assert numbers_in(held_out(whole, 0.3, seed=0)[1]) == numbers_in(fit_data) != numbers_in(held_out(whole, 0.3, 1)[1])


@pytest.mark.parametrize(("count", "share", "message"), [(1, 0.4, "only 1 sample"), (9, 1.5, "between 0 and 1")])
def test_a_share_that_cannot_be_taken_is_refused(count, share, message):
    with pytest.raises(cg.InputError, match=message):
        cg.evaluate(nn.Linear(1, 2), numbered(count), fit_data=share)


def layer_of(model, data):
    with open_run(model, data) as setup:
        return choose_layer(cg.core.Context(setup), setup.source)[0]


def test_the_layer_is_the_last_whose_positions_count():
    assert layer_of(net(), squares()) == "late"
    assert layer_of(nn.Sequential(nn.Linear(3, 6), nn.ReLU(), nn.Linear(6, 2)), randn(4, 3)) == "1"
    assert layer_of(tiny.model(), ["the cat sat"]) == "transformer.h.0"
    sizes = {"hidden_size": 6, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.ViTConfig(image_size=8, patch_size=4, **sizes)
    vit = seeded(lambda: transformers.ViTForImageClassification(config))
    blocks = [name for name, part in vit.named_modules() if type(part).__name__ == "ViTLayer"]
    assert layer_of(vit, randn(2, 3, 8, 8)) == blocks[1]  # after the last, only the class token is read


@pytest.mark.slow
def test_annotations_unlock_their_dimensions():
    plain = cg.evaluate(net(), inputs_of(squares(60)))
    annotated = cg.evaluate(net(), squares(60))
    assert {result.dimension for result in plain.results} == {3, 4, 6}
    assert {result.dimension for result in annotated.results} == {1, 2, 3, 4, 5, 6}
    assert "landmarks" in plain.provenance.choices.left_out["part_distance"]
    assert "concept_accuracy" not in annotated  # three discovered concepts are not the three labelled ones
    assert (plain.provenance.config["data"]["samples"], plain.provenance.config["fit_data"]["samples"]) == (36, 24)


def test_each_of_a_users_concept_sets_gets_the_metrics_that_suit_it():
    concepts = {"named": cg.Units("bottleneck", names=NAMES), "pca": cg.Discovered("late", method="pca", count=3)}
    report = cg.evaluate(net(), squares(40), concepts=concepts, fit_data=squares(30, 1))
    sets_of = {id: {result.set for result in report[id]} for id in report}
    assert sets_of["concept_accuracy"] == sets_of["intervention"] == {"named"}
    assert sets_of["reconstruction"] == sets_of["unit_iou"] == {"pca"}
    assert sets_of["robustness"] == {"named", "pca"}


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(MODEL)
    for number, pixels in enumerate(np.random.default_rng(0).integers(256, size=(30, 4, 4, 3), dtype=np.uint8)):
        folder = tmp_path / "photos" / ("cats", "dogs")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).resize((16, 16)).save(folder / f"{number}.png")
    return tmp_path


def test_the_command_writes_a_config_that_repeats_its_run_from_anywhere(photos, monkeypatch):
    command = ["evaluate", "model.py:build", "photos", "--out", "first", "--layer", "1", "--normalize", "none"]
    done = CliRunner().invoke(app, [*command, "--size", "16"], catch_exceptions=False)
    assert "12 samples were set apart" in done.stdout
    first = cg.Report.load(photos / "first")
    assert "Chosen for you" in (photos / "first/report.html").read_text()
    # Two folders are not the model's five classes, so nothing is scored against them as its outputs.
    assert "task_accuracy" not in first and "2 classes" in first.provenance.choices.left_out["task_accuracy"]
    assert "accuracy_ratio" not in {result.score for result in first["fidelity"] if result.value is not None}
    assert tomllib.loads((photos / "first/config.toml").read_text())["concepts"]["nmf"]["layer"] == "1"
    monkeypatch.chdir(photos / "photos")
    CliRunner().invoke(app, ["run", "../first/config.toml", "--out", "../again"], catch_exceptions=False)
    assert_same(first, cg.Report.load(photos / "again"))


@pytest.mark.slow
def test_the_command_sweeps_and_its_config_keeps_the_lists_and_the_controls(photos):
    command = "evaluate model.py:build photos --out first --layer 1 --normalize none --size 16 --untrained"
    sweep = "--method pca --method kmeans --count 2 --fit-seed 0 --fit-seed 1"
    done = CliRunner().invoke(app, f"{command} {sweep}".split(), catch_exceptions=False)
    assert done.stdout.startswith("found/pca/0: ")
    config = tomllib.loads((photos / "first/config.toml").read_text())
    assert (config["rivals"], config["untrained"]) == (True, True)
    listed = {"kind": "discovered", "layer": "1", "method": ["pca", "kmeans"], "count": 2, "seed": [0, 1]}
    assert config["concepts"] == {"found": listed}
    assert set(cg.Report.load(photos / "first").sweep["seeds"]) == {2}


def test_dictionaries_on_the_command_line_stand_alone_unless_concepts_are_asked_for():
    tables, discovery = concept_tables(["hf:a/b/c"], layer=["3"], count=None)
    assert (tables, discovery) == ({"sae": {"kind": "sae", "path": "hf:a/b/c", "layer": "3"}}, {})
    tables, discovery = concept_tables(["hf:a/b/c", "hf:a/b/d"], layer=None, count=[4, 8])
    assert (list(tables), discovery) == (["sae_1", "sae_2"], {"count": [4, 8]})


def test_a_config_may_leave_the_metrics_out(photos):
    (photos / "run.toml").write_text(
        'fit_data = 0.5\nmodel.source = "model.py:build"\ndata = { format = "folder", path = "photos", size = 16 }'
    )
    CliRunner().invoke(app, ["run", "run.toml", "--out", "run"], catch_exceptions=False)
    report = cg.Report.load("run")
    assert report.provenance.config["fit_data"]["samples"] == 15 and {"fidelity", "robustness"} <= set(report)


@pytest.mark.parametrize(
    ("columns", "named", "roles"),
    [
        ({"Text": ["a b", "c"], "Label": [0, 1], "stars": [1, 2]}, [], {"text": "Text", "label": "Label"}),
        ({"filename": ["a.JPG", "b.png"], "class": ["x", "y"]}, [], {"image": "filename", "label": "class"}),
        ({"id": [1, 2], "a": [0.5, 1], "b": [2, 3], "target": [0, 1]}, [], {"features": ["a", "b"], "label": "target"}),
        ({"title": ["a", "b"], "body": ["c", "d"]}, ["body"], {"text": "body"}),
    ],
)
def test_a_tables_columns_are_told_by_their_names_and_cells(tmp_path, columns, named, roles):
    pd.DataFrame(columns).to_csv(tmp_path / "data.csv", index=False)
    table = data_table(tmp_path / "data.csv", named, None)
    assert table == {"format": "table", "path": str(tmp_path / "data.csv"), **roles}


def test_columns_that_could_each_be_the_input_are_asked_about(tmp_path):
    pd.DataFrame({"title": ["a"], "body": ["c"]}).to_csv(tmp_path / "data.csv", index=False)
    with pytest.raises(cg.InputError, match="title, body.*--input"):
        data_table(tmp_path / "data.csv", [], None)


@pytest.mark.parametrize(
    ("seconds_per_batch", "said"),
    [(0.01, ""), (3, "Fit data: about 2 minutes to go. The whole run takes 5 minutes or more.")],
)
def test_a_long_run_says_how_long_it_will_take(monkeypatch, capsys, seconds_per_batch, said):
    class Clock:
        now = 0.0

        def perf_counter(self):
            self.now += seconds_per_batch
            return self.now

    monkeypatch.setattr(progress, "time", Clock())
    concepts = cg.Discovered("0", method="pca", count=1)
    cg.evaluate(
        nn.Sequential(nn.Linear(3, 3)),
        randn(100, 3),
        fit_data=0.4,
        concepts=concepts,
        metrics=cg.Reconstruction(),
        batch_size=1,
    )
    assert capsys.readouterr().err.partition("\n")[0] == said


@pytest.mark.slow
def test_one_command_on_photos_and_on_lines_of_text(shared_data, tmp_path):
    reviews = cg.data.cebab(shared_data / "cebab/dev.json").select(slice(None, None, 30))
    (tmp_path / "lines.txt").write_text("\n".join(" ".join(reviews.item(n).split()) for n in range(len(reviews))))
    for model, data, layer in (
        ("timm:resnet18.a1_in1k", shared_data / "zebra/inputs", "layer4"),
        ("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english", tmp_path / "lines.txt", "layer.4"),
    ):
        out = tmp_path / layer
        CliRunner().invoke(app, ["evaluate", model, str(data), "--out", str(out)], catch_exceptions=False)
        report = cg.Report.load(out)
        assert report.provenance.config["concepts"]["nmf"]["layer"].endswith(layer)
        assert len(list(report)) >= 5 and {result.dimension for result in report.results} == {3, 4, 6}
        assert report["reconstruction"]["explained_variance"].beats_baseline
