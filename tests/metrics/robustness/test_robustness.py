import copy
from itertools import permutations

import numpy as np
import pytest
import timm
import torch
from captum.attr import InputXGradient
from engine.pretend import pretending
from hypothesis import given, strategies as st
from safetensors.torch import save_file
from scipy import stats
from torch import nn
from toys import exposed, inputs_of, linear, measure, net, randn, seeded, squares

import conceptgauge as cg
from conceptgauge.functional import similarity
from conceptgauge.metrics.robustness.attention import AttentionReader
from conceptgauge.metrics.robustness.similarity import similarities, unit_vectors

PIXELS = (inputs_of(squares(10)) * 255).byte()


def robustness(model, data, concepts, kind, *, explanation="scores", fit_data=None, measure_by="cosine", **options):
    metric = cg.Robustness(
        perturbation=cg.Perturbation(kind, **options), explanation=explanation, measure=measure_by, k=2
    )
    return measure(model, data, concepts, metric, fit_data=fit_data)


def test_known_similarities():
    assert similarity([[1, 0, 1], [1, 2, 0]], [[1, 1, 0], [2, 4, 0]]) == pytest.approx([0.5, 1])
    assert similarity([4, 3, 2, 1], [4, 1, 3, 2], measure="top_k", k=2) == pytest.approx(0.5)
    a, b = np.random.default_rng(0).integers(5, size=(2, 30))
    assert similarity(a, b, measure="spearman") == pytest.approx(stats.spearmanr(a, b).statistic)
    assert np.isnan(similarity([0, 0], [1, 2]))


@given(st.sampled_from([100, 1e-10, 1e-200, 1e200]), st.integers(0, 99))
def test_the_cosine_ignores_scale(scale, seed):
    a, b = np.random.default_rng(seed).normal(size=(2, 3, 5))
    assert similarity(a * scale, b * scale) == pytest.approx(similarity(a, b))


@pytest.mark.parametrize("measure_by", ["cosine", "spearman", "top_k"])
def test_flip_and_the_baseline_match_a_plain_implementation(measure_by):
    model, images = net(), inputs_of(squares(9))
    found = robustness(model, images, cg.Units("early"), "flip", measure_by=measure_by)
    clean, flipped = (model.early(each).mean((2, 3)) for each in (images, images.flip(3)))
    expected = similarity(clean, flipped, measure=measure_by, k=2)
    pairs = [similarity(clean[i], flipped[j], measure=measure_by, k=2) for i, j in permutations(range(9), 2)]
    assert (found["similarity"].value, found["worst"].value) == pytest.approx((expected.mean(), expected.min()))
    assert found["similarity"].baseline == pytest.approx(np.mean(pairs))


@pytest.mark.parametrize(
    ("kind", "small", "large"),
    [
        ("gaussian_noise", 0.02, 0.4),
        ("uniform_noise", 0.02, 0.4),
        ("blur", 0.4, 3),
        ("brightness", 0.05, 1),
        ("contrast", 0.1, 0.9),
        ("jpeg", 2, 95),
        ("rotation", 3, 40),
        ("worst_case", 0.01, 0.1),
        ("weight_noise", 0.02, 0.6),
        ("dropout", 0.02, 0.6),
    ],
)
def test_one_at_strength_zero_and_lower_when_stronger(kind, small, large):
    curve = robustness(net(), PIXELS, cg.Units("early"), kind, strength=[0, small, large], explanation="maps").table[
        "similarity"
    ]
    assert curve[0] == pytest.approx(1) and curve[0] > curve[1] > curve[2]


@pytest.mark.parametrize(("kind", "strength"), [("flip", None), ("shift", 0.25), ("rotation", 90)])
def test_maps_are_warped_back(kind, strength):
    found = robustness(
        nn.Sequential(nn.AvgPool2d(2)), randn(4, 2, 16, 16), cg.Units("0"), kind, strength=strength, explanation="maps"
    )
    assert found["worst"].value == pytest.approx(1, abs=1e-5)


def test_the_worst_case_reaches_the_known_optimum_and_beats_noise():
    inputs = torch.tensor([[1.0, 0.0]] * 3)
    found = robustness(exposed(), inputs, cg.Units("0"), "worst_case", strength=0.3, steps=30)["similarity"].value
    assert found == pytest.approx(0.7 / np.hypot(0.7, 0.3), abs=1e-4)
    assert found < robustness(exposed(), inputs, cg.Units("0"), "uniform_noise", strength=0.3)["similarity"].value


def test_dropout_leaves_normalisation_in_evaluation_mode():
    found = robustness(net(), PIXELS, cg.Units("early.1"), "dropout")["similarity"]
    assert found.value == pytest.approx(1) and "No explanation changed" in found.warnings[0]
    assert found.finding == "undecidable"


def test_lower_precision_changes_a_little():
    found = robustness(net().float(), PIXELS, cg.Units("early"), "precision", explanation="maps")["similarity"]
    assert 0.999 < found.value < 1 - 1e-8


def test_retrained_units_that_differ_only_in_order_score_one(tmp_path):
    model, order = net(), [2, 0, 1, 5, 3, 4]
    other = copy.deepcopy(model)
    other.late[0].load_state_dict({name: value[order] for name, value in model.late[0].state_dict().items()})
    other.bottleneck.weight.data = model.bottleneck.weight[:, order].contiguous()
    save_file(other.state_dict(), tmp_path / "other.safetensors")
    change = cg.Perturbation("checkpoints", checkpoints=[other, tmp_path / "other.safetensors"])
    for explanation in ("maps", "importance"):
        matched, unmatched = (
            measure(
                model,
                squares(),
                cg.Units("late"),
                cg.Robustness(perturbation=change, explanation=explanation, match=match),
            )
            for match in (None, False)
        )
        assert matched["worst"].value == pytest.approx(1) and unmatched["similarity"].value < 0.999


def test_refitted_concepts_that_differ_only_in_order_score_one():
    corners = torch.eye(4).repeat(25, 1)
    concepts, change = cg.Discovered("0", method="kmeans", count=4), cg.Perturbation("refit", repeats=4)
    matched, unmatched = (
        measure(exposed(), corners[:20], concepts, cg.Robustness(perturbation=change, match=m), fit_data=corners)
        for m in (None, False)
    )
    assert matched["worst"].value == pytest.approx(1) and unmatched["similarity"].value < 0.9


def test_importance_is_each_concepts_contribution_to_the_class_predicted_at_first():
    weights, inputs, vectors = randn(3, 4), randn(8, 4, seed=1), randn(4, 4, seed=2)
    model, moved = exposed(linear(weights)), inputs + 1.5
    slopes = weights[model(inputs).argmax(1)]
    cases = [
        (cg.Units("0"), torch.eye(4)),
        (cg.Units("0", predictor=weights), torch.eye(4)),
        (cg.Directions("0", vectors=vectors), vectors),
    ]
    for concepts, basis in cases:
        found = robustness(model, inputs, concepts, "edit", function=lambda row: row + 1.5, explanation="importance")
        expected = similarity(*(rows @ basis.T * (slopes @ basis.inverse()) for rows in (inputs, moved)))
        assert found["similarity"].value == pytest.approx(expected.mean(), abs=1e-4)
        assert (
            found["changed_predictions"].value == (model(inputs).argmax(1) != model(moved).argmax(1)).float().mean() > 0
        )


def test_saliency_and_a_captum_function():
    model, images = net(), inputs_of(squares(6))
    classes = model(images).argmax(1)

    def gradients(rows):
        rows = rows.clone().requires_grad_()
        return torch.autograd.grad(model(rows).gather(1, classes[:, None]).sum(), rows)[0]

    def attribute(module, inputs, target):
        return InputXGradient(module).attribute(inputs.requires_grad_(), target=target)

    clean, flipped = gradients(images), gradients(images.flip(3)).flip(3)
    saliency, captum = (
        robustness(model, images, None, "flip", explanation=each)["similarity"].value
        for each in ("saliency", attribute)
    )
    assert saliency == pytest.approx(similarity(clean.abs().amax(1), flipped.abs().amax(1)).mean())
    assert captum == pytest.approx(similarity(clean * images, flipped * images).mean())


def test_attention_is_read_from_fused_and_plain_implementations():
    model = seeded(
        lambda: timm.models.VisionTransformer(
            img_size=16, patch_size=4, embed_dim=12, depth=2, num_heads=2, num_classes=3
        )
    ).eval()
    images, plain = randn(3, 3, 16, 16) * 9, []
    fused = robustness(model, images, None, "flip", explanation="attention")["similarity"].value
    for block in model.blocks:
        block.attn.fused_attn = False
    with model.blocks[-1].attn.attn_drop.register_forward_hook(
        lambda *call: plain.append(call[2][:, :, 0, 1:].mean(1).view(3, 4, 4))
    ):
        model(images), model(images.flip(3))
    expected = similarity(plain[0], plain[1].flip(2)).mean()
    assert 1 - fused == pytest.approx(1 - expected, rel=1e-2)
    assert robustness(model, images, None, "flip", explanation="attention")["similarity"].value == pytest.approx(
        expected
    )
    layer, tokens = nn.MultiheadAttention(8, 2, batch_first=True).eval(), randn(2, 5, 8)
    with torch.no_grad(), AttentionReader() as reader:
        layer(tokens, tokens, tokens, need_weights=False)
    torch.testing.assert_close(reader.weights, layer(tokens, tokens, tokens)[1][:, 0])


def test_zero_explanations_are_left_out_and_counted():
    inputs = torch.cat([torch.zeros(3, 2), torch.ones(4, 2)])
    some, none = (
        robustness(exposed(), rows, cg.Units("0"), "edit", function=lambda row: row * 2)["similarity"]
        for rows in (inputs, inputs[:3])
    )
    assert (some.value, some.n) == (pytest.approx(1), 4) and "3 samples" in some.warnings[0]
    assert none.value is None and "zero" in none.reason


def test_an_explanation_that_vanishes_has_changed_wholly():
    inputs = torch.arange(1.0, 9)[:, None].expand(8, 2)
    found = robustness(exposed(), inputs, cg.Units("0"), "edit", function=lambda row: row * (row > 6))
    assert (found["similarity"].value, found["similarity"].n, found["worst"].value) == (pytest.approx(0.25), 8, 0)


def test_an_edit_is_not_charged_with_random_augmentation():
    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.rand(2), 0

    with pytest.raises(cg.InputError, match="augmentation"):
        robustness(exposed(), Augmented(), cg.Units("0"), "edit", function=lambda row: row)


@pytest.mark.parametrize("measure_by", ["cosine", "spearman", "top_k"])
def test_padding_takes_no_part_in_a_similarity(measure_by):
    before, after = torch.as_tensor(np.random.default_rng(0).integers(-3, 4, size=(2, 3, 9)))
    lengths = [9, 6, 4]
    is_entry = torch.arange(9) < torch.tensor(lengths)[:, None]
    found = similarities(*(unit_vectors(rows, measure_by, 2, is_entry) for rows in (before, after)))
    for row, length in enumerate(lengths):
        assert found[row].item() == pytest.approx(
            similarity(before[row, :length], after[row, :length], measure=measure_by, k=2)[0]
        )


@pytest.mark.parametrize("measure_by", ["cosine", "spearman", "top_k"])
def test_a_gap_makes_a_similarity_undefined(measure_by):
    found = similarity([[1, np.nan, 3], [1, 2, 3]], [[1, 2, 3], [1, 2, 3]], measure=measure_by, k=1)
    assert found == pytest.approx([np.nan, 1], nan_ok=True)


@pytest.mark.slow
@pytest.mark.parametrize("measure_by", ["spearman", "top_k"])
def test_refitted_maps_are_matched_and_compared_on_a_device_without_float64(measure_by):
    def run(device):
        metric = cg.Robustness(perturbation="refit", explanation="maps", measure=measure_by)
        concepts = cg.Discovered("early", method="pca", count=3)
        model = copy.deepcopy(net()).float()
        report = cg.evaluate(
            model, squares(12), fit_data=squares(12, 1), concepts=concepts, metrics=metric, device=device
        )
        return report["robustness"]["similarity"]

    on_cpu = run("cpu")
    with pretending(has_float64=False) as device:
        there = run(device)
    assert (there.value, there.baseline) == pytest.approx((on_cpu.value, on_cpu.baseline), abs=1e-4)
