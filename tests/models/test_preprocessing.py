"""Our framing and normalisation against the real processors of timm and transformers."""

import numpy as np
import pytest
import timm
import torch
import transformers
from models.checks import given_to, grey_levels_between, photos
from PIL import ImageOps
from torch import nn
from torchvision import transforms
from toys import context_of, randn

import conceptgauge as cg
from conceptgauge.data.framing import Framing
from conceptgauge.models.model_inputs import Feeder


def notes_for(module, framing=None, **options):
    feeder = Feeder(cg.Model(module, **options), module, torch.device("cpu"))
    feeder.default_framing(framing or Framing())
    assert feeder.normalization
    return list(feeder.notes)


def from_timm(name):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten())
    module.pretrained_cfg = timm.get_pretrained_cfg(name).to_dict()
    return module


def from_hub(name):
    module = nn.Identity()
    module.name_or_path = str(name)
    return module


def saved_processor(folder, family, **options):
    getattr(transformers, f"{family}ImageProcessor")(**options).save_pretrained(folder)
    return from_hub(folder)


@pytest.mark.parametrize(
    "name", ["resnet18.a1_in1k", "vit_base_patch16_224", "vit_base_patch16_384", "volo_d5_512.sail_in1k"]
)
def test_a_timm_transform_that_we_match_needs_no_note(name):
    assert notes_for(from_timm(name)) == []


def test_a_timm_vit_is_checked_at_the_size_it_was_built_for():
    assert notes_for(timm.create_model("test_vit", img_size=(32, 48))) == []


class Wrapper(nn.Module):
    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    def forward(self, images):
        return self.backbone(images)


@pytest.mark.parametrize("crop_mode", ["center", "squash", "border"])
@pytest.mark.parametrize("wrap", [lambda module: module, nn.DataParallel, Wrapper])
def test_timms_crop_modes_give_its_pixels_also_in_a_wrapper(crop_mode, wrap):
    module = from_timm("resnet18.a1_in1k")
    module.pretrained_cfg |= {"crop_mode": crop_mode, "input_size": (3, 32, 32), "crop_pct": 0.8}
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(module))
    expected = torch.stack([transform(photo) for photo in photos()])
    torch.testing.assert_close(given_to(wrap(module), photos()), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("ViT", {}),
        ("ViT", {"do_normalize": False}),
        ("CLIP", {}),
        ("Siglip", {}),
        ("Bit", {"size": {"shortest_edge": 256}}),
        ("ConvNext", {"size": {"shortest_edge": 224}}),
        ("ConvNext", {"size": {"shortest_edge": 384}}),
    ],
)
def test_a_processor_that_we_match_needs_no_note(tmp_path, family, options):
    assert notes_for(saved_processor(tmp_path, family, **options)) == []


@pytest.mark.parametrize(
    ("family", "options"),
    [
        ("DeiT", {}),
        ("ViT", {"rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"size": 64}),
        ("PoolFormer", {}),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": 32}),
    ],
)
def test_a_processors_crop_scaling_and_channel_order_are_followed(tmp_path, family, options):
    module = saved_processor(tmp_path, family, **options)
    expected = transformers.AutoImageProcessor.from_pretrained(tmp_path)(photos(), return_tensors="pt")
    assert grey_levels_between(given_to(module, photos()), expected["pixel_values"]) < 0.5


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [("Detr", {"size": {"max_height": 200, "max_width": 200}}, "a size of its own"), ("LlavaNext", {}, "into tiles")],
)
def test_a_processor_that_cannot_be_followed_is_refused_until_the_user_chooses(tmp_path, family, options, message):
    module = saved_processor(tmp_path, family, **options)
    with pytest.raises(cg.InputError, match=message):
        notes_for(module)
    assert notes_for(module, Framing((64, 64), "stretch"), normalize="imagenet") == []


def test_a_users_transform_gives_its_pixels_and_moves_the_landmarks():
    steps = [transforms.Resize(40), transforms.CenterCrop(32), transforms.ToTensor(), transforms.Normalize(0.4, 0.2)]
    transform = transforms.Compose(steps)
    model, images = cg.Model(nn.Identity(), transform=transform), photos([(120, 80), (75, 110)])
    expected = torch.stack([transform(image) for image in images])
    torch.testing.assert_close(given_to(model, images), expected, atol=1e-5, rtol=0)
    with context_of(model, cg.Data(images, landmarks=[[[40, 20]]] * 2)) as context:
        moved = context.data.frame(0).points(context.data.landmarks_at(0))
    assert moved.tolist() == [[40 / 2 - 14, 20 / 2 - 4]]


def test_any_other_transform_runs_as_it_is_but_cannot_move_masks():
    def transform(image):
        return transforms.functional.to_tensor(ImageOps.equalize(image.resize((8, 8)).convert("L"))).flip(2)

    model, expected = cg.Model(nn.Identity(), transform=transform), torch.stack(list(map(transform, photos())))
    assert torch.equal(given_to(model, photos()), expected)
    data = cg.Data(photos([(8, 8)] * 2), masks=np.ones((2, 1, 8, 8)))
    with pytest.raises(cg.InputError, match="must move with their image"):
        cg.evaluate(model, data, concepts=cg.Units(""), metrics=cg.UnitIoU())


@pytest.mark.parametrize(
    ("transform", "data", "message"),
    [
        (lambda image: image, cg.Data(photos()), "must give the float tensor"),
        (transforms.ToTensor(), cg.Data(photos(), size=8), "leave the data's `size`"),
        (transforms.ToTensor(), torch.zeros(2, 3, 8, 8), "is for image files"),
    ],
)
def test_a_transform_that_cannot_apply_is_refused(transform, data, message):
    with pytest.raises(cg.InputError, match=message):
        given_to(cg.Model(nn.Identity(), transform=transform), data)


def test_normalised_tensors_are_neither_normalised_again_nor_noised_unawares():
    images = torch.utils.data.TensorDataset(randn(4, 3, 8, 8))
    options = {"concepts": cg.Units(""), "metrics": cg.Robustness(perturbation="gaussian_noise")}
    assert any("already normalised" in warning for warning in cg.evaluate(nn.Identity(), images, **options).warnings)
    with pytest.raises(cg.InputError, match="normalised already"):
        cg.evaluate(cg.Model(nn.Identity(), normalize="imagenet"), images, **options)


def test_a_missing_or_unknown_processor_does_not_stop_the_run(tmp_path):
    (note,) = notes_for(from_hub(tmp_path))
    assert "no normalisation" in note
    (tmp_path / "preprocessor_config.json").write_text('{"image_processor_type": "Unheard", "do_normalize": false}')
    (note,) = notes_for(from_hub(tmp_path))
    assert "could not be checked" in note


@pytest.mark.slow
@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224", "facebook/dinov2-small"])
def test_published_processors_are_matched(name):
    assert notes_for(from_hub(name)) == []
