"""Built-in edits, group accuracy, TCAV within classes, and CaCE on large groups."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from statsmodels.stats.proportion import proportion_confint
from torch import nn
from toys import exposed, linear, measure, randn

import conceptgauge as cg

PICTURES = torch.tensor(np.random.default_rng(0).integers(256, size=(20, 3, 8, 12), dtype=np.uint8))


def pixel_reader(row, column, channel=1):
    weights = torch.zeros(1, 3, 8, 12)
    weights[0, channel, row, column] = 1
    return cg.Model(nn.Sequential(nn.Flatten(), linear(weights.flatten(1))), task="regression", normalize="none")


@pytest.mark.parametrize(("mode", "colour", "opacity"), [("RGB", (0, 255, 0), 1), ("RGBA", (0, 255, 0, 51), 0.2)])
def test_a_patch_is_pasted_at_x_and_y_with_its_transparency(tmp_path, mode, colour, opacity):
    Image.new(mode, (3, 2), colour).save(tmp_path / "logo.png")
    metric = cg.CaCE(edit={"kind": "paste", "patch": tmp_path / "logo.png", "at": [7, 1]})
    found = measure(pixel_reader(2, 9), PICTURES, None, metric)
    green = PICTURES[:, 1].numpy() / 255
    effect, placebo = opacity * (1 - green[:, 2, 9]).mean(), opacity * (green[:, 6, 3] - green[:, 2, 9]).mean()
    assert found.table[["effect", "placebo"]].values.tolist() == [pytest.approx([effect, placebo], abs=1e-6)]
    assert found["excess/patch"].value == pytest.approx(effect - abs(placebo), abs=1e-6)
    assert found["excess/patch"].verdict == "above chance"
    ignored = measure(pixel_reader(3, 9), PICTURES, None, metric)["excess/patch"]
    assert (ignored.value, ignored.verdict) == (0, "within chance")


def test_a_paste_that_cannot_be_right_is_refused(tmp_path):
    Image.new("RGB", (3, 2)).save(tmp_path / "logo.png")
    (tmp_path / "text.png").write_text("no picture")
    for inputs, options, message in (
        (PICTURES, {"at": [10, 0]}, "does not fit into the model's input of 12 x 8"),
        (PICTURES, {"patch": tmp_path / "text.png"}, "Cannot read the image"),
        (PICTURES, {"patch": tmp_path / "absent.png"}, "does not exist"),
        (PICTURES, {"kind": "blur"}, "'paste' or 'fill'"),
        (randn(4, 3, 8, 12), {}, "not normalised yet"),
        (randn(4, 288), {}, "need images"),
    ):
        with pytest.raises(cg.InputError, match=message):
            edit = {"kind": "paste", "patch": tmp_path / "logo.png"} | options
            measure(pixel_reader(0, 0), inputs, None, cg.CaCE(edit=edit))


def test_a_fill_says_when_it_has_no_images_or_no_room_for_a_placebo():
    masks = np.zeros((20, 2, 8, 12), bool)
    masks[:, 0, :, 1:] = True
    data = cg.Data(PICTURES, masks=masks, mask_names=["sky", "ruler"])
    sky, ruler = (
        measure(pixel_reader(0, 0), data, None, cg.CaCE(edit={"kind": "fill", "mask": mask})).results[0]
        for mask in ("sky", "ruler")
    )
    assert "far fewer pixels" in sky.warnings[0] and sky.finding == "undecidable"
    assert (ruler.value, ruler.reason) == (None, "No image has the mask 'ruler' on a part of it.")
    with pytest.raises(cg.InputError, match="no mask 'rular'.*ruler"):
        measure(pixel_reader(0, 0), data, None, cg.CaCE(edit={"kind": "fill", "mask": "rular"}))


def test_large_groups_give_the_mean_over_all_pairs_without_listing_them():
    count = 1600
    groups, values, outputs = np.sqrt(np.arange(count)).astype(int) // 14, np.arange(count) % 3 // 2, randn(count, 1)
    data = cg.Data(outputs, concepts={"c": values}, groups=groups)
    tracemalloc.start()
    row = measure(cg.Model(nn.Identity(), task="regression"), data, None, cg.CaCE(), batch_size=count).table.iloc[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    is_pair = (groups[:, None] == groups) & (values[:, None] > values)
    changes = (outputs - outputs.T).double().numpy()[is_pair]
    assert (row["effect"], row["n"]) == (pytest.approx(changes.mean(), abs=1e-6), len(changes))
    assert peak < 100 * len(changes) + 30e6  # a weight for each pair in each resample would take 2,400 bytes


def answers(right_of_each, size=20):
    """Groups of (class, value) = (0, 0), (0, 1), (1, 0), (1, 1), with so many right answers in each."""
    labels, values = np.repeat(list(product([0, 1], [0, 1])), size, axis=0).T
    is_right = (np.arange(size) < np.array(right_of_each)[:, None]).ravel()
    return torch.eye(2)[np.where(is_right, labels, 1 - labels)], labels, values


def test_the_worst_group_is_below_chance_only_if_the_errors_go_with_the_concept():
    outputs, labels, values = answers([90, 90, 90, 50], size=100)
    concepts = {"parity": np.arange(400) % 2, "same": labels, "water": values, "rare": np.arange(400) >= 397}
    found = measure(nn.Identity(), cg.Data(outputs, labels=labels, concepts=concepts), None, cg.GroupAccuracy())
    worst = found.results[0]
    assert (worst.score, worst.value, worst.verdict) == ("worst_group/water", 0.5, "worse than chance")
    low, high = proportion_confint(50, 100, method="wilson")
    assert worst.interval[0] <= low + 1e-9 and worst.interval[1] >= high - 1e-9
    assert (found["worst_group/parity"].value, found["worst_group/parity"].verdict) == (0.7, "within chance")
    assert found["worst_group/same"].verdict == "cannot tell"
    assert found["worst_group/rare"].value == pytest.approx(140 / 197)  # three samples are too few to compete
    assert found.table.query("concept == 'water'")["accuracy"].tolist() == [0.9, 0.9, 0.9, 0.5]


def test_groups_that_are_all_small_have_no_worst():
    outputs, labels, values = answers([1, 2, 3, 4], size=4)
    found = measure(nn.Identity(), cg.Data(outputs, labels=labels, concepts={"c": values}), None, cg.GroupAccuracy())
    assert (found.results[0].value, found.results[0].reason) == (None, "No group has 5 labelled samples.")


def tcav(weight, labels, artefact, *, as_examples=False):
    evidence = 2 * labels - 1 + 0.7 * np.random.default_rng(0).normal(size=len(labels))
    inputs = torch.tensor(np.column_stack([evidence, 2 * artefact - 1])).float()
    fit_data, concepts = cg.Data(inputs, labels=labels, concepts={"c": artefact}), cg.CAVs("0")
    if as_examples:
        concepts = cg.CAVs("0", examples={"c": fit_data.select(artefact == 1)}, random=fit_data.select(artefact == 0))
    model = exposed(linear([[0, 0], [1, weight]]))
    return evidence, measure(model, randn(10, 2), concepts, cg.TCAV(target=1), fit_data=fit_data)


@pytest.mark.parametrize(("weight", "as_examples"), [(0, False), (0, True), (1.5, False)])
def test_tcav_of_an_artefact_that_goes_with_a_class_needs_an_effect_within_classes(weight, as_examples):
    labels = np.arange(400) % 2
    _, found = tcav(weight, labels, np.where(np.arange(400) < 40, 1 - labels, labels), as_examples=as_examples)
    row = found.table.iloc[0]
    assert row["p_value"] < 1e-10 and row["confounded"]
    assert row["significant"] == row["beyond_chance"] == found.results[0].beats_baseline == bool(weight)
    assert any("use cace" in warning for warning in found.results[0].warnings)


def test_with_one_shared_class_the_test_is_welchs_and_with_none_there_is_no_verdict():
    labels = np.repeat([0, 1], 40)
    evidence, found = tcav(0, labels, (np.arange(80) >= 30).astype(int))
    welch = stats.ttest_ind(evidence[30:40], evidence[:30], equal_var=False)
    assert found.table["p_within_class"].item() == pytest.approx(welch.pvalue, abs=1e-5)
    _, found = tcav(1.5, labels, labels)
    assert (found.results[0].verdict, found.table["significant"].item()) == ("cannot tell", False)


def test_tcav_says_when_it_could_not_check_the_classes():
    concepts = cg.CAVs("0", examples={"c": randn(12, 2)}, random=randn(12, 2, seed=1))
    found = measure(exposed(linear(torch.eye(2))), randn(4, 2), concepts, cg.TCAV(target=1))
    assert "confounded" not in found.table and "was not checked" in found.results[0].warnings[-1]
