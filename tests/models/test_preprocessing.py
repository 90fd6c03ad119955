"""Our framing and normalisation against the real processors of timm and transformers."""

import numpy as np
import pytest
import timm
import torch
import transformers
from PIL import Image
from torch import nn

import conceptgauge as cg
from conceptgauge.data.framing import Framing
from conceptgauge.models.feeding import Feeder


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


@pytest.mark.parametrize("crop_mode", ["squash", "border"])
def test_a_timm_transform_that_frames_otherwise_is_a_warning_of_the_run(crop_mode):
    module = from_timm("resnet18.a1_in1k")
    module.pretrained_cfg["crop_mode"] = crop_mode
    images = [Image.fromarray(pixels) for pixels in np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)]

    def is_warned(**options):
        data = cg.Data(images, **options)
        report = cg.evaluate(module, data, concepts=cg.Units("0"), metrics=cg.Robustness(perturbation="blur"))
        return any("crops, pads or stretches" in warning for warning in report.warnings)

    assert is_warned() and not is_warned(resize="stretch")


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
    ("family", "options", "message"),
    [
        ("DeiT", {}, "crops, pads or stretches"),
        ("Detr", {}, "makes it 1066 x 800, but here it is 800 x 800"),
        ("Detr", {"size": {"max_height": 200, "max_width": 200}}, "makes it 200 x 150, but here it is 400 x 300"),
        ("ViT", {"do_resize": False}, "makes it 400 x 300, but here it is 224 x 224"),
        ("ViT", {"rescale_factor": 1 / 127.5}, "uses mean = [0.25, 0.25, 0.25] and std = [0.25, 0.25, 0.25]"),
        ("MobileViT", {"size": {"shortest_edge": 288}}, "reorders or mixes the colour channels"),
        ("LlavaNext", {}, "into tiles"),
    ],
)
def test_a_difference_is_named(tmp_path, family, options, message):
    (note,) = notes_for(saved_processor(tmp_path, family, **options))
    assert message in note


def test_what_the_user_chose_is_not_checked(tmp_path):
    module = saved_processor(tmp_path, "Detr", rescale_factor=1)
    assert len(notes_for(module)) == 2
    assert notes_for(module, Framing((64, 64), "stretch"), normalize="imagenet") == []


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
