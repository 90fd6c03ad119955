"""A model that breaks what a run takes for granted gets the right result, or a refusal with the cause."""

import copy

import pytest
import timm
import torch
import transformers
from models.checks import outputs_of
from timm.models.hiera import Hiera
from torch import nn
from torch.nn import functional
from toys import context_of, seeded

import conceptgauge as cg
from conceptgauge.models.assumptions.faults import check_rows_are_coded_alone

ROWS = seeded(lambda: torch.randn(12, 6))
IMAGES = seeded(lambda: torch.randn(2, 3, 16, 24))
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, values):
        return self.function(values)


def around(function):
    return seeded(lambda: nn.Sequential(nn.Linear(6, 8), Step(function), nn.Linear(8, 3)))


def features_of(model, data, name, **options):
    with context_of(model, data) as context:
        layer = context.layer(name, **options)
        return context.trial(cg.core.Needs([layer])).features(layer)


def obstacle_of(model, data):
    with context_of(model, data) as context:
        return context.task.obstacle


@pytest.mark.parametrize(
    ("function", "fault", "cause"),
    [
        (functional.dropout, "randomness", "differ from run to run"),
        (lambda rows: rows + torch.randn_like(rows) / 20, "randomness", "differ from run to run"),
        (lambda rows: rows - rows.mean(0), "batch_effects", "other samples"),
        (lambda rows: rows / rows.max(), "batch_effects", "other samples"),
        (lambda rows: rows / rows.min(), "batch_effects", "other samples"),
    ],
)
def test_only_what_comes_after_a_fault_is_refused(function, fault, cause):
    model = around(function)
    torch.testing.assert_close(features_of(model, ROWS, "0").values[:, 0], model[0](ROWS[:2]))
    with pytest.raises(cg.InputError, match=f"layer '1' gives .*{cause}.*allow=\\['{fault}'\\]"):
        features_of(model, ROWS, "1")
    with pytest.raises(cg.InputError, match=cause):
        cg.evaluate(model, ROWS, concepts=cg.Units("0"), metrics=cg.TCAV(target=0))
    report = cg.evaluate(cg.Model(model, allow=[fault]), ROWS, concepts=cg.Units("1"), metrics=cg.TCAV(target=0))
    assert sum(cause in warning for warning in report.warnings) == 1


def test_a_batch_that_is_only_rearranged_is_no_fault():
    model = around(lambda rows: rows.T.relu().T.flip(0).flip(0))
    torch.testing.assert_close(outputs_of(model, ROWS), model(ROWS[:2]))


def test_a_coder_must_code_each_row_alone():
    check_rows_are_coded_alone(lambda rows: rows * (rows >= rows.topk(2).values[:, -1:]), ROWS)
    with pytest.raises(cg.InputError, match="batch_size"):
        check_rows_are_coded_alone(lambda rows: rows * (rows >= rows.flatten().topk(2 * len(rows)).values[-1]), ROWS)
    with pytest.raises(cg.InputError, match="each time"):
        check_rows_are_coded_alone(functional.dropout, ROWS)


class Tokens(nn.Module):
    """Patches on a grid of 4 x 6 and some learnt tokens, in a given order, through attention and then an MLP."""

    def __init__(self, order, overlap=0):
        super().__init__()
        self.order = order
        self.patches = nn.Conv2d(3, 8, 4 + overlap, 4, overlap)
        self.extra = nn.Parameter(torch.randn(len(order) - 24, 8))
        self.attention = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
        self.across = nn.Linear(len(order), len(order))
        self.mixed = nn.Identity()
        self.head = nn.Linear(len(order) * 8, 3)

    def forward(self, images):
        patches = self.patches(images).flatten(2).mT
        tokens = torch.cat([self.extra.expand(len(images), -1, -1), patches], dim=1)
        tokens = self.attention(tokens[:, self.order])
        return self.head(self.mixed(tokens + self.across(tokens.mT).mT).flatten(1))


ORDERS = {
    "rows": torch.arange(25),
    "columns": torch.arange(24).view(4, 6).T.flatten(),
    "class token last": torch.arange(25).roll(-1),
    "class token in the middle": torch.tensor([*range(1, 13), 0, *range(13, 25)]),
    "many tokens behind": torch.tensor([0, *range(40, 64), *range(1, 40)]),
    "shuffled": seeded(lambda: torch.randperm(25)),
}


@pytest.mark.parametrize("overlap", [0, 3])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_tokens_are_put_in_the_images_order_and_back(order, overlap):
    model, seen = seeded(lambda: Tokens(order, overlap)).eval(), []
    with model.mixed.register_forward_hook(lambda *call: seen.append(call[2])):
        logits = model(IMAGES)
    with context_of(model, IMAGES) as context:
        layer = context.layer("mixed", layout="channels_last")
        batch = context.trial(cg.core.Needs([layer]))
        features = batch.features(layer)
        assert (features.grid, features.prefix) == ((4, 6), len(order) - 24)
        torch.testing.assert_close(features.values, seen[0][:, order.argsort()])
        torch.testing.assert_close(context.model.head(layer).bind(features, batch.inputs)(features.values), logits)


def test_tokens_that_are_no_grid_get_none_unless_it_is_given():
    model = seeded(lambda: Tokens(torch.arange(24) // 2))  # the upper half of the image, twice
    assert features_of(model, IMAGES, "mixed", layout="channels_last").grid is None
    assert features_of(model, IMAGES, "mixed", layout="channels_last", grid=(4, 6)).grid == (4, 6)


def hugging_face(name, **settings):
    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


TOKEN_MODELS = {
    "hiera": (lambda: Hiera(img_size=(64, 64), embed_dim=8, stages=(1, 1, 1, 1), num_classes=3), "blocks.1"),
    "hugging face hiera": (
        lambda: hugging_face("HieraModel", image_size=[64, 64], embed_dim=8, depths=[1] * 4),
        "encoder.stages.1.layers.0",
    ),
    "yolos": (lambda: hugging_face("YolosModel", image_size=[64, 64], patch_size=16, **ENCODER), "encoder.layer.0"),
    "mae": (lambda: hugging_face("ViTMAEModel", image_size=64, patch_size=16, **ENCODER), "layernorm"),
    "two heads' biases": (
        lambda: timm.create_model("vit_relpos_small_patch16_224", img_size=64, embed_dim=24, depth=1, num_heads=2),
        "blocks.0",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("build", "name"), TOKEN_MODELS.values(), ids=TOKEN_MODELS)
def test_a_changed_patch_shows_at_its_own_place(build, name):
    cells = functional.interpolate(torch.eye(17, 16).view(17, 1, 4, 4), 64)
    images = cells.expand(-1, 3, -1, -1) * 3
    with context_of(seeded(build), images) as context:
        layer = context.layer(name)
        maps = context.model.trace(images, cg.core.Needs([layer])).features(layer).maps()
    rows, columns = torch.unravel_index((maps[:-1] - maps[-1]).abs().sum(1).flatten(1).argmax(1), layer.grid)
    side = layer.grid[0] // 4
    assert (rows // side * 4 + columns // side).tolist() == list(range(16))


@pytest.mark.slow
def test_a_detectors_queries_are_no_grid():
    backbone = transformers.ResNetConfig(hidden_sizes=[8] * 4, depths=[1] * 4, embedding_size=8)
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    model = seeded(lambda: hugging_face("DetrModel", backbone_config=backbone, num_queries=20, **sizes))
    images = seeded(lambda: torch.randn(2, 3, 128, 128))
    assert features_of(model, images, "encoder.layers.0").grid == (4, 4)
    assert features_of(model, images, "decoder.layers.0").grid is None


def without_head(name):
    return seeded(lambda: timm.create_model(name, num_classes=0))


def pooled(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


@pytest.mark.parametrize(
    ("build", "sign"),
    [
        (lambda: without_head("test_resnet"), "classifier was taken out"),
        (lambda: nn.Sequential(without_head("test_convnext")), "classifier was taken out"),
        (lambda: pooled(*list(without_head("test_resnet").children())[:-2]), "residual block"),
        (lambda: nn.Sequential(pooled(nn.Conv2d(3, 8, 1)), nn.LayerNorm(8)), "normalisation"),
    ],
)
def test_features_are_not_taken_for_classes(build, sign):
    model, images = build(), seeded(lambda: torch.randn(2, 3, 32, 32))
    assert sign in obstacle_of(model, images)
    assert not obstacle_of(cg.Model(model, task="classification"), images)


def test_classifiers_of_other_forms_are_kept():
    assert not obstacle_of(pooled(nn.Conv2d(3, 5, 1), nn.ReLU()), IMAGES)  # as SqueezeNet ends
    backbone = without_head("test_resnet")
    assert not obstacle_of(nn.Sequential(backbone, nn.Linear(backbone.num_features, 3)), IMAGES)
    normalised = nn.Sequential(nn.Linear(6, 3), nn.LayerNorm(3))
    assert not obstacle_of(normalised, cg.Data(ROWS, labels=torch.arange(12) % 3))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_weights_run_in_float32_and_stay_as_they_are(dtype):
    model = seeded(lambda: nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Linear(8, 3))).to(dtype).eval()
    torch.testing.assert_close(outputs_of(model, ROWS), copy.deepcopy(model).float()(ROWS[:2]))
    assert {tensor.dtype for tensor in model.state_dict().values()} == {dtype, torch.int64}


def test_a_model_that_runs_only_in_half_precision_does_and_says_so():
    model = around(lambda rows: rows.bfloat16()).bfloat16()
    report = cg.evaluate(model, ROWS, concepts=cg.Units("0"), metrics=cg.TCAV(target=1))
    assert report.provenance.config["precision"] == "bfloat16"
    assert any("weights are in bfloat16" in warning for warning in report.warnings)
