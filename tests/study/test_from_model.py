import numpy as np
import pytest
import torch
from study.support import CLASSES, SHORT, design, planted_cue
from torch import nn

from conceptgauge import study
from conceptgauge.concepts.units import Units
from conceptgauge.data.dataset import Data
from conceptgauge.errors import InputError
from conceptgauge.models.model import Model
from conceptgauge.study import learner, marking
from conceptgauge.study.evidence import Pole
from conceptgauge.study.explaining import _most_important
from conceptgauge.study.manifest import open_study


class CueDetector(nn.Module):
    """Unit 0 finds the red cue and unit 1 the blue one. Unit 2 fires everywhere and is not used."""

    def __init__(self):
        super().__init__()
        self.cues, self.pooled = nn.AvgPool2d(4), nn.Flatten()

    def maps(self, pixels):
        colours = torch.tensor([[230, 40, 40], [40, 40, 230]])[:, :, None, None] / 255
        found = torch.relu(1 - 100 * (pixels[:, None] - colours.to(pixels)).abs().sum(2))
        return self.cues(torch.cat([found, pixels[:, :1] + 1], dim=1))

    def forward(self, pixels):
        maps = self.maps(pixels)
        return self.pooled(maps.mean((2, 3), keepdim=True)) @ maps.new_tensor([[1.0, -1], [-1, 1], [0, 0]])


class SignedDetector(CueDetector):
    """Its one unit is positive on the red cue and negative on the blue one."""

    def __init__(self):
        super().__init__()
        self.signed = nn.Identity()

    def forward(self, pixels):
        maps = self.maps(pixels)
        redness = self.signed(maps[:, :1] - maps[:, 1:2]).mean((2, 3))
        return torch.cat([redness, -redness], dim=1) + 5 * redness  # what both logits gain decides nothing


def create(out, images, labels, concepts=None, model=CueDetector, **options):
    study.create(
        Model(model(), normalize="none"),
        Data(torch.from_numpy(images).permute(0, 3, 1, 2), labels=labels, class_names=CLASSES),
        concepts=concepts or {"maps": Units("cues"), "named": Units("pooled", names=["red", "blue", "unused"])},
        design=design(**options),
        out=out,
    )
    return open_study(out)


def signed_study(out, **options):
    images, _, labels, _ = planted_cue(0)
    return create(out, images, labels, {"signed": Units("signed", names=["redness"])}, SignedDetector, **options)


def sample_of(item):
    return int(item.source.removeprefix("sample "))


def test_the_explanations_show_what_the_model_uses(tmp_path):
    images, masks, labels, predictions = planted_cue(0)
    opened = create(tmp_path / "study", images, labels)
    manifest = opened.manifest
    assert list(manifest.conditions) == ["baseline", "control", "maps", "named"]
    assert all(item.prediction == predictions[sample_of(item)] for item in manifest.items())
    maps, named = manifest.conditions["maps"], manifest.conditions["named"]
    assert [(row.caption, row.importance) for row in named.panel] == [("red", (0.5, -0.5)), ("blue", (-0.5, 0.5))]
    for item in manifest.blocks[0].training:
        (figure,), (plain,) = maps.explanations[item.id], named.explanations[item.id]
        assert (figure.caption, figure.weight) == (f"Concept {item.prediction}", 1)
        assert (plain.caption, plain.picture) == (["red", "blue"][item.prediction], None)
        image, drawn = (learner.look_at(opened.pictures[name]) for name in (item.picture, figure.picture))
        lit = learner.highlighted(image, drawn, "spotlight")
        assert lit[masks[sample_of(item)].ravel()].mean() > 10 * lit.mean()
    report = study.simulate(tmp_path / "study", participants=3)
    assert any("'named' have no maps" in warning for warning in report.warnings)
    assert report["simulated_utility"]["simulated_utility/named"].value is None


def test_each_end_of_a_signed_concept_speaks_for_one_answer(tmp_path):
    opened, masks = signed_study(tmp_path / "study", **SHORT), planted_cue(0)[1]
    signed, texts = opened.manifest.conditions["signed"], opened.manifest.design.texts
    rows = [(row.caption, row.importance) for row in signed.panel]
    assert rows == [("redness", (0.5, -0.5)), ("redness (low)", (-0.5, 0.5))]
    assert all(texts.low_help in text and texts.marks_help in text for text in (signed.instructions, signed.panel_help))
    for item in opened.manifest.blocks[0].training:
        (figure,) = signed.explanations[item.id]
        assert (figure.caption, figure.weight) == (rows[item.prediction][0], 1)
        image, drawn = (learner.look_at(opened.pictures[name]) for name in (item.picture, figure.picture))
        lit = learner.highlighted(image, drawn, "spotlight")
        assert lit[masks[sample_of(item)].ravel()].mean() > 10 * lit.mean()


def test_the_panel_has_a_concept_for_each_of_nine_answers():
    importance = {Pole(concept, 1): row for concept, row in enumerate(np.eye(20, 9))}
    assert _most_important(importance) == list(importance)[:9]


def test_no_test_item_or_copy_of_one_is_drawn_in_an_explanation(tmp_path, monkeypatch):
    images, _, labels, _ = planted_cue(0)
    drawn, marked = set(), marking.marked
    monkeypatch.setattr(marking, "marked", lambda image, heat: drawn.add(image.tobytes()) or marked(image, heat))
    manifest = create(tmp_path / "study", np.tile(images, (2, 1, 1, 1)), np.tile(labels, 2)).manifest
    tests = [item for block in (manifest.practice, *manifest.blocks) for item in block.test]
    assert len(drawn) >= 17 and drawn.isdisjoint(images[sample_of(item) % 48].tobytes() for item in tests)
    assert not {item.picture for item in tests} & {
        p for row in manifest.conditions["named"].panel for p in row.pictures
    }


def test_a_model_that_is_never_wrong_or_data_without_labels_is_refused(tmp_path):
    images, _, labels, predictions = planted_cue(0)
    with pytest.raises(InputError, match="too few mistakes"):
        create(tmp_path / "study", images, predictions)
    with pytest.raises(InputError, match="needs class labels"):
        create(tmp_path / "study", images, None)
    with pytest.raises(InputError, match="concept sets by name"):
        create(tmp_path / "study", images, labels, Units("cues"))
    assert not list(tmp_path.iterdir())
