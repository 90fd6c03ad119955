import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from PIL import Image
from study.support import SHORT, create, design

from conceptgauge.errors import InputError
from conceptgauge.study.manifest import open_study
from conceptgauge.study.selection import Pool, select


def pool(labels, predictions, *, shade=lambda sample: sample, groups=None):
    return Pool(
        labels=np.array(labels),
        predictions=np.array(predictions),
        class_names="abcdefghijkl"[: max(*labels, *predictions) + 1],
        content=lambda sample: Image.new("I", (1, 1), shade(sample)),
        source=str,
        groups=groups,
    )


@pytest.fixture
def own_source(source, tmp_path):
    return shutil.copytree(source, tmp_path / "source")


def test_items_are_balanced_and_only_examples_are_explained(source, tmp_path):
    manifest = open_study(create(source, tmp_path / "study")).manifest
    assert [(len(block.training), len(block.test)) for block in manifest.blocks] == [(5, 7)] * 3
    tests = [item for block in manifest.blocks for item in block.test]
    for items in (tests, *(block.test for block in manifest.blocks), *(block.training for block in manifest.blocks)):
        cells = Counter((item.label, item.prediction) for item in items)
        assert len(cells) == 4 and max(cells.values()) - min(cells.values()) <= 1
        assert abs(sum(item.label != item.prediction for item in items) - len(items) / 2) <= 0.5
        assert abs(sum(item.prediction for item in items) - len(items) / 2) <= 0.5
    assert len({item.picture for item in manifest.items()}) == 40
    examples = {item.id for block in (manifest.practice, *manifest.blocks) for item in block.training}
    explained = {name: set(condition.explanations) for name, condition in manifest.conditions.items()}
    assert explained == {"baseline": set(), "control": examples, "cue": examples}


def test_the_seed_alone_decides_the_study(source, tmp_path):
    first, again, other = (open_study(create(source, tmp_path / f"{n}", seed=n // 2, **SHORT)) for n in range(3))
    assert first.sha256 == again.sha256
    assert list(first.manifest.items()) != list(other.manifest.items())


@pytest.mark.parametrize("twins", [{"shade": lambda sample: sample % 48}, {"groups": np.arange(96) % 48}])
def test_copies_and_counterfactuals_are_used_once(twins):
    chosen = select(pool([0, 1] * 48, [0, 0, 1, 1] * 24, **twins), design())
    assert len({sample % 48 for sample in chosen.training + chosen.test}) == 40


@settings(max_examples=120, deadline=None)
@given(
    st.integers(2, 12),
    st.fixed_dictionaries(
        {},
        optional={
            "blocks": st.integers(1, 4),
            "training_trials": st.integers(1, 14),
            "test_trials": st.integers(1, 14),
            "practice_trials": st.integers(0, 5),
            "mistake_share": st.floats(0, 1),
        },
    ),
)
def test_an_answer_is_shown_before_it_is_asked_for_and_rounds_are_alike(classes, options):
    said = np.arange(140 * classes) % classes
    is_wrong = np.arange(len(said)) < len(said) / 2
    try:
        chosen = select(pool((said + is_wrong) % classes, said), design(classes=list(range(classes)), **options))
    except InputError as error:
        if classes > 9:
            assert "classes" in str(error) and "at most 9" in str(error)
        else:
            assert min(options.get("training_trials", classes), options.get("test_trials", classes)) < classes
            assert f"Set `training_trials` and `test_trials` to at least {classes}" in str(error)
        return
    assert all(set(said[test]) <= set(said[training]) for training, test in chosen.blocks)
    counts = (chosen.design.training_trials, chosen.design.test_trials)
    for rounds, trials in zip(zip(*chosen.blocks[1:], strict=True), counts, strict=True):
        answers = np.array([np.bincount(said[samples], minlength=classes) for samples in rounds])
        mistakes = is_wrong[np.array(rounds)].sum(axis=1)
        assert set(answers.sum(axis=1)) == {trials} and np.ptp(mistakes) <= 1
        assert len(rounds) == 1 or (answers.min() >= 1 and np.ptp(answers) <= 1)
        assert abs(mistakes.sum() - answers.sum() * chosen.design.mistake_share) <= 0.5 + 1e-9


@pytest.mark.parametrize("classes", [2, 9])
def test_too_few_mistakes_are_refused_with_a_size_and_a_share_that_do(classes):
    def rarely_wrong(count):
        said = np.arange(count) % classes
        return pool((said + (np.arange(count) // classes % 20 == 0)) % classes, said)

    names = list(range(classes))
    with pytest.raises(InputError, match=r"too few mistakes.* wrongly says '\w' on 2 distinct images") as refusal:
        select(rarely_wrong(40 * classes), design(classes=names))
    size, share = re.search(r"about ([\d,]+) such images.*`mistake_share = ([\d.]+)`", str(refusal.value)).groups()
    assert select(rarely_wrong(int(size.replace(",", ""))), design(classes=names)).design.mistake_share == 0.5
    chosen = select(rarely_wrong(40 * classes), design(classes=names, mistake_share=float(share)))
    assert f"{float(share):.0%} of the items" in chosen.warnings[-1]
    with pytest.raises(InputError, match="too few mistakes"):
        select(rarely_wrong(40 * classes), design(classes=names, mistake_share=float(share) + 0.01))


def test_of_many_classes_the_most_confused_pair_is_taken_unless_others_are_named():
    labels, predictions = (
        [0, 1, 2] * 30 + [1, 2] * 10 + [0] * 30 + [1] * 3,
        [0, 1, 2] * 30 + [2, 1] * 10 + [1] * 30 + [0] * 3,
    )
    assert select(pool(labels, predictions), design()).classes == [1, 2]
    chosen = select(pool(labels, predictions), design(classes=["c", 0, "b"], mistake_share=0))
    assert Counter(predictions[sample] for sample in chosen.test[2:]) == {0: 7, 1: 7, 2: 7}
    with pytest.raises(InputError, match="no class 'e'"):
        select(pool(labels, predictions), design(classes=["a", "e"]))


def test_no_metadata_reaches_the_pictures(own_source, tmp_path):
    exif = Image.Exif()
    exif[0x010E] = "the model says dog"
    for path in own_source.glob("*/*.png"):
        Image.open(path).convert("RGB").save(path, "JPEG", exif=exif, comment=b"the model says dog")
    pictures = open_study(create(own_source, tmp_path / "study", **SHORT)).pictures
    assert pictures and not any(b"model says" in jpeg for jpeg in pictures.values())


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0.png,cat,dog", "lines 2, 50: image '0.png' occurs more than once"),
        ("99.png,cat,dog", "line 50: .*99.png does not exist"),
        ("../cue/0.png,cat,dog", "line 50: .* inside the folder"),
        ("99.png,,dog", "line 50: the column 'label' has no value"),
    ],
)
def test_a_fault_in_the_items_leaves_nothing_behind(own_source, tmp_path, row, message):
    with (own_source / "items.csv").open("a") as file:
        file.write(row)
    with pytest.raises(InputError, match=message):
        create(own_source, tmp_path / "study")
    assert list(tmp_path.iterdir()) == [own_source]


def test_explanations_are_found_by_name_whatever_the_extension(own_source, tmp_path):
    (own_source / "cue" / "7.png").rename(own_source / "cue" / "7.JPG")
    (own_source / "cue" / "8.png").unlink()
    with pytest.raises(InputError, match="no explanation picture for 1 image: 8.png"):
        create(own_source, tmp_path / "study")


@pytest.mark.parametrize("name", ["Baseline", "random", "N/A", " "])
def test_names_that_would_clash_in_the_results_are_refused(source, tmp_path, name):
    with pytest.raises(InputError, match="cannot be called"):
        create(source, tmp_path / "study", name=name)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"texts": {"titel": "x"}}, "Did you mean 'title'"),
        ({"quiz": [{"question": "?", "options": ["a", "b"], "answer": "c"}]}, "one of the options"),
        ({"catch_trials": 6}, "more than training_trials"),
        ({"class_names": ["a", "b"]}, "needs `classes`"),
        ({"consent": " "}, "consent"),
    ],
)
def test_a_faulty_design_is_explained(options, message):
    with pytest.raises(InputError, match=message):
        design(**options)


def test_texts_left_in_english_are_listed(short_study):
    (warning,) = open_study(short_study(texts={"language": "de", "agree": "Ja"})).manifest.warnings
    assert "decline" in warning and "quiz." in warning and "agree" not in warning


def test_a_frozen_study_cannot_be_edited(short_study):
    folder = short_study()
    record = json.loads((folder / "study.json").read_text())
    next((folder / "pictures").iterdir()).write_bytes(b"another picture")
    with pytest.raises(InputError, match="jpg is missing or was changed"):
        open_study(folder)
    record["design"]["max_failed_catch_trials"] = 0
    (folder / "study.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="study.json was changed"):
        open_study(folder)
    (folder / "study.json").write_text(json.dumps(record | {"format_version": 3}))
    with pytest.raises(InputError, match="format version 3"):
        open_study(folder)
