import copy

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn
from toys import Net, assert_same, context_of, exposed, inputs_of, linear, measure, net, randn, seeded, squares

import conceptgauge as cg
from conceptgauge.engine.run_setup import Settings, open_run
from conceptgauge.models.trace import Needs


def captured(model, inputs, layer, **site):
    with context_of(model, inputs) as context:
        where = context.layer(layer, **site)
        features = context.trial(Needs([where], outputs=context.task.count > 0)).features(where)
    return features.with_values(features.values.cpu())


class Apply(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, inputs):
        return self.function(inputs)


def test_an_in_place_relu_changes_neither_the_capture_nor_the_callers_tensor():
    inputs = torch.tensor([[-1.0, 1.0]] * 2)
    model = exposed(nn.ReLU(inplace=True), linear([[1, 1], [0, 0]]))
    assert captured(model, inputs, "0").values[0, 0].tolist() == [-1, 1]
    assert measure(model, inputs, cg.Units("0"), cg.TCAV(target=0)).table["score"].fillna(-1).tolist() == [-1, 1]
    assert inputs[0].tolist() == [-1, 1]


def test_a_module_called_twice_needs_a_choice():
    double = Apply(lambda inputs: inputs * 2)
    model, inputs = nn.Sequential(double, double), torch.ones(2, 3)
    with pytest.raises(cg.InputError, match="called 2 times.*call=0 to call=1"):
        captured(model, inputs, "0")
    assert [captured(model, inputs, "0", call=call).values.max().item() for call in (0, 1)] == [2, 4]


@pytest.mark.parametrize(
    "wrap",
    [
        lambda x: (x, None),
        lambda x: {"logits": x, "other": x * 0},
        lambda x: transformers.modeling_outputs.ImageClassifierOutput(logits=x),
    ],
)
def test_tuples_and_dicts_score_like_tensors(wrap):
    def model(wrap, unwrap):
        return nn.Sequential(Apply(wrap), Apply(unwrap), nn.Tanh(), linear(randn(3, 4)), Apply(wrap))

    options = {
        "concepts": cg.Directions("0", vectors=randn(2, 4)),
        "metrics": [cg.TCAV(target=1), cg.Fidelity()],
        "fit_data": randn(9, 4, seed=1),
    }
    plain = cg.evaluate(model(torch.clone, torch.clone), randn(12, 4), **options)
    assert_same(
        plain,
        cg.evaluate(model(wrap, lambda x: x[0] if isinstance(x, tuple) else x["logits"]), randn(12, 4), **options),
        1e-5,
    )


def test_a_training_model_gives_evaluation_scores_and_is_restored_after_an_error():
    options = {"concepts": cg.Units("late"), "metrics": [cg.Robustness(perturbation="flip")]}
    model = net().train()
    assert_same(cg.evaluate(model, squares(), **options), cg.evaluate(net(), squares(), **options))
    before, parameters = copy.deepcopy(model.state_dict()), list(model.parameters())

    def fail(item):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        measure(model, squares(), cg.Units("late"), cg.Robustness(perturbation=cg.Perturbation("edit", function=fail)))
    assert all(part.training and not part._forward_hooks for part in model.modules())
    assert all(a is b and a.requires_grad for a, b in zip(parameters, model.parameters(), strict=True))
    assert all(torch.equal(value, before[name]) for name, value in model.state_dict().items())


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_dtypes_and_inference_mode(dtype):
    def scores(dtype):
        metrics = [cg.TCAV(target=0), cg.UnitIoU(quantile=0.8), cg.Fidelity(decoder="own")]
        return cg.evaluate(seeded(Net).to(dtype), squares(), concepts=cg.Units("early"), metrics=metrics)

    expected = scores(torch.float32)
    with torch.inference_mode():
        found = scores(dtype)
    assert found["tcav"].table["score"].tolist() == pytest.approx(expected["tcav"].table["score"].tolist(), abs=0.11)
    assert found["unit_iou"]["mean_iou"].value == pytest.approx(expected["unit_iou"]["mean_iou"].value, abs=0.01)


def test_nan_names_the_samples():
    inputs = randn(8, 3)
    inputs[[4, 6]] = torch.nan
    with pytest.raises(cg.InputError, match="NaN or infinity in layer '0' for sample 4, sample 6"):
        measure(exposed(), inputs, cg.Units("0"), cg.Robustness())


@pytest.mark.parametrize(("channels", "size"), [(5, (16, 24)), (8, (16, 16)), (12, (16, 24)), (3, (6, 6))])
@pytest.mark.parametrize("last", [False, True])
def test_channels_last_and_non_square_layers(channels, size, last):
    convolution, images = seeded(lambda: nn.Conv2d(3, channels, 2, 2)), randn(2, 3, *size)
    model = nn.Sequential(convolution, Apply(lambda x: (x.permute(0, 2, 3, 1) if last else x).relu().contiguous()))
    torch.testing.assert_close(captured(model, images, "1").maps(), convolution(images).relu())


def test_an_ambiguous_layout_is_an_error_until_it_is_given():
    cube = randn(2, 4, 4, 4)
    with pytest.raises(cg.InputError, match="layout of layer '0' is ambiguous"):
        captured(exposed(), cube, "0")
    torch.testing.assert_close(captured(exposed(), cube, "0", layout="channels_last").maps(), cube.permute(0, 3, 1, 2))


@pytest.mark.parametrize("tokens", [2, 5])
def test_a_sequence_first_layer_is_read_correctly(tokens):
    inputs = randn(2, tokens, 7)
    model = nn.Sequential(Apply(lambda x: x.transpose(0, 1)), Apply(lambda x: x.mean(0)))
    torch.testing.assert_close(captured(model, inputs, "0").values, inputs)


def test_a_model_that_views_its_tensors_works():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), Apply(lambda x: x.view(len(x), -1)), nn.Linear(16, 2))
    assert measure(model, randn(5, 3, 4, 4), cg.Units("0"), cg.Fidelity(decoder="own"))["relative_error"].value < 1e-6


def test_timm_tokens_become_maps_without_class_and_register_tokens():
    model = seeded(
        lambda: timm.models.VisionTransformer(
            img_size=(16, 24), patch_size=4, embed_dim=12, depth=1, num_heads=2, reg_tokens=3, num_classes=0
        )
    ).eval()
    images = randn(2, 3, 16, 24)
    features = captured(model, images, "norm")
    assert (features.grid, features.prefix) == ((4, 6), 4)
    torch.testing.assert_close(
        features.maps(),
        model.forward_intermediates(images, 1, norm=True, intermediates_only=True)[0],
        atol=1e-4,
        rtol=1e-4,
    )


def test_hugging_face_vit_takes_other_sizes_and_swin_is_channels_last():
    config = transformers.ViTConfig(
        hidden_size=12, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8, image_size=16, patch_size=4
    )
    features = captured(transformers.ViTModel(config), randn(2, 3, 16, 24), "layernorm")
    assert (features.grid, features.prefix) == ((4, 6), 1)
    swin = timm.models.SwinTransformer(img_size=32, embed_dim=8, depths=(1, 1), num_heads=(1, 1), window_size=2).eval()
    images = randn(2, 3, 32, 32)
    first = swin.layers[0](swin.patch_embed(images))  # 8 x 8 x 8
    torch.testing.assert_close(
        captured(swin, images, "layers.0").maps(), first.permute(0, 3, 1, 2), atol=1e-4, rtol=1e-4
    )


def test_images_get_a_timm_models_own_preprocessing():
    model = nn.Sequential(nn.Identity())
    model.pretrained_cfg = timm.get_pretrained_cfg("resnet18.a1_in1k").to_dict()
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (301, 417, 3), dtype=np.uint8))
    expected = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))(image)
    torch.testing.assert_close(captured(model, [image, image], "0").maps()[0], expected)


def test_a_model_without_normalisation_warns_once():
    pixels = (inputs_of(squares(4)) * 255).byte()
    options = {"concepts": cg.Units("late"), "metrics": cg.Robustness()}
    assert "no normalisation" in cg.evaluate(net(), pixels, **options).warnings[0]
    assert not cg.evaluate(cg.Model(net(), normalize="none"), pixels, **options).provenance.warnings


def test_probabilities_and_a_single_logit_stand_for_logits():
    data = cg.Data(torch.tensor([[0.0], [1.0]]), concepts=[[0], [1]], groups=[0, 0])
    models = [
        linear([[0], [2]]),
        nn.Sequential(linear([[0], [2]]), nn.Softmax(1)),
        cg.Model(linear([[2]]), task="binary"),
    ]
    for model in models:
        assert measure(model, data, None, cg.CaCE()).table["effect"][1] == pytest.approx(
            torch.sigmoid(torch.tensor(2.0)).item() - 0.5
        )
    with pytest.raises(cg.InputError, match="'binary'"):
        measure(linear([[2]]), data, None, cg.CaCE())


def test_class_names_are_matched_to_the_models():
    data, model = cg.Data(torch.eye(3)[[2, 0]], labels=["ant", "zebra"]), exposed(linear(torch.eye(3)))
    with pytest.raises(cg.InputError, match="data has 2 classes and the model has 3"):
        measure(model, data, cg.Units("0"), cg.Completeness(decoder="own"))
    found = measure(
        cg.Model(model, class_names=["Zebra", "bee", "ant"]), data, cg.Units("0"), cg.Completeness(decoder="own")
    )
    assert found.table["model_accuracy"].item() == 1


def test_a_users_dataset_is_read_once_and_scores_like_tensors():
    tensors, reads = squares(), []

    class Own(torch.utils.data.Dataset):
        def __len__(self):
            return len(tensors)

        def __getitem__(self, index):
            reads.append(index)
            return tensors.item(index), int(tensors.labels[index])

    options = {"concepts": cg.Units("late"), "metrics": [cg.TCAV(target=1), cg.Completeness(decoder="own")]}
    assert_same(
        cg.evaluate(net(), Own(), **options),
        cg.evaluate(net(), cg.Data(inputs_of(tensors), labels=tensors.labels), **options),
    )
    assert sorted(index for index in reads if index > 1) == list(range(2, 20))


@pytest.mark.parametrize(("channels", "given", "used"), [(4, None, 16), (128, None, 8), (128, 20, 20)])
def test_the_default_cpu_batch_is_halved_for_large_layers(channels, given, used):
    model = nn.Sequential(nn.Conv2d(1, channels, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())  # 128 give 2 MiB a sample
    with open_run(model, randn(3, 1, 64, 64), settings=Settings(device="cpu", batch_size=given)) as run:
        assert run.batch_size == used
