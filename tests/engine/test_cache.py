import errno
import os
import shutil
import threading
import types

import numpy as np
import pytest
import torch
from PIL import Image
from toys import Net, assert_same, every_metric, net, squares

import conceptgauge as cg
from conceptgauge.files.cache import CacheFolder


@pytest.fixture
def images(tmp_path):
    random = np.random.default_rng(0)
    for folder in ("inputs", "concepts/a", "concepts/b", "random"):
        (tmp_path / folder).mkdir(parents=True)
        for number in range(11):
            Image.fromarray(random.integers(0, 256, (20, 20, 3), dtype=np.uint8)).save(
                tmp_path / folder / f"{number}.png"
            )
    return tmp_path


def evaluate(folder, model=None, *, cached=True, normalize="none", size=16, **options):
    concepts = cg.CAVs("early", examples=folder / "concepts", random=folder / "random")
    data, metrics = cg.data.folder(folder / "inputs", size=size), [cg.TCAV(target=0), cg.Robustness()]
    model = cg.Model(model or net(), normalize=normalize)
    return cg.evaluate(
        model, data, concepts=concepts, metrics=metrics, cache=cached and folder / "cache", batch_size=11, **options
    )


def counting():
    model, sizes = net(), []
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return model, sizes


def test_every_metric_gives_the_same_from_a_cold_and_a_warm_cache(tmp_path):
    concepts, metrics = every_metric()
    reports = [
        cg.evaluate(net(), squares(), concepts=concepts, metrics=metrics, fit_data=squares(seed=1), cache=where)
        for where in (False, tmp_path, tmp_path)
    ]
    assert_same(reports[0], reports[1])
    assert_same(reports[0], reports[2])


def test_adding_a_metric_does_not_repeat_the_models_work(tmp_path):
    model, sizes = counting()
    options = {"concepts": cg.Units("late"), "cache": tmp_path, "batch_size": 10}
    cg.evaluate(model, squares(), metrics=[cg.Robustness()], **options)
    assert sizes.count(10) == 4
    cg.evaluate(model, squares(), metrics=[cg.Robustness(), cg.UnitIoU(), cg.Fidelity(decoder="own")], **options)
    assert sizes.count(10) == 4


def swap_images(folder):
    first, second = folder / "concepts/a/3.png", folder / "concepts/b/3.png"
    content = first.read_bytes()
    shutil.copyfile(second, first)
    second.write_bytes(content)


def change_weights(folder):
    model = net()
    model.late[0].weight.data[0] *= -1
    return {"model": model}


def change_buffers(folder):
    model = net()
    model.early[1].running_mean += 0.1
    return {"model": model}


def change_forward(folder):
    model = net()
    model.forward = lambda images: Net.forward(model, images.flip(2))
    return {"model": model}


@pytest.mark.parametrize(
    "change",
    [
        change_weights,
        change_buffers,
        change_forward,
        swap_images,
        lambda folder: (folder / "concepts/a/3.png").unlink(),
        lambda folder: {"normalize": "imagenet"},
        lambda folder: {"size": 12},
        lambda folder: {"model": net().float(), "precision": "bfloat16"},
    ],
)
def test_a_change_never_gives_a_stale_result(images, change):
    before = evaluate(images)
    options = change(images) or {}
    after = evaluate(images, **options)
    assert after.results == evaluate(images, cached=False, **options).results != before.results


@pytest.mark.parametrize(
    "damage", [lambda content: content[:-9], lambda content: content[:-1] + b"?", lambda content: b""]
)
def test_a_damaged_entry_is_recomputed(images, damage):
    model, sizes = counting()
    expected = evaluate(images, model).results
    for entry in (images / "cache").iterdir():
        entry.write_bytes(damage(entry.read_bytes()))
    assert evaluate(images, model).results == expected
    sizes.clear()
    evaluate(images, model)
    assert 11 not in sizes


def test_a_full_disk_costs_only_the_caching_and_leaves_earlier_results_whole(images, monkeypatch):
    first = evaluate(images)
    first.save(images / "first")
    before = {path: path.read_bytes() for folder in ("first", "cache") for path in (images / folder).rglob("*.*")}

    def half_written(path, content):
        with path.open("wb") as file:
            file.write(content[: len(content) // 2])
        raise OSError(errno.ENOSPC, "No space left on device")

    expected = evaluate(images, cached=False, size=12)
    monkeypatch.setattr(type(images), "write_bytes", half_written)
    second = evaluate(images, size=12)
    assert second.results == expected.results and "No space left" in second.warnings[0]
    with pytest.raises(cg.InputError, match="No space left"):
        second.save(images / "second")
    assert {
        path: path.read_bytes() for folder in ("first", "cache") for path in (images / folder).rglob("*.*")
    } == before
    assert not list(images.glob("*second*"))


def test_the_cap_removes_the_oldest_entries_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    keys = [f"{number:064x}" for number in range(6)]
    for age, key in enumerate(keys):
        CacheFolder(tmp_path, 3500 / 1e9).write(key, bytes(996))
        os.utime(tmp_path / f"{key}.entry", (age, age))
    store = CacheFolder(tmp_path, 3500 / 1e9)
    assert [store.read(key) is not None for key in keys] == [False] * 3 + [True] * 3
    store.write(keys[0], bytes(996))  # all that is left is in use by this run
    assert store.read(keys[0]) is None and "full" in store.problem()
    assert CacheFolder(tmp_path).trim(0) == 0 and [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_gradients_by_label_are_cached_by_label(tmp_path):
    inputs = torch.stack([squares().item(sample) for sample in range(8)])
    found = [
        cg.evaluate(
            net(), cg.Data(inputs, labels=[label] * 8), concepts=cg.Units("late"), metrics=cg.TCAV(), cache=tmp_path
        )["tcav"].table["score"]
        for label in (0, 1)
    ]
    assert found[0].tolist() == (1 - found[1]).tolist()


LIMITS = {"clip": 100.0}


class Clipping(torch.nn.Module):
    """Its limits touch only large rows, and the trial batch has none."""

    shared = 100.0

    def __init__(self):
        super().__init__()
        self.settings, self._limits = {"clip": 100.0}, [types.SimpleNamespace(clip=torch.tensor(100.0))]
        self.out = torch.nn.Identity()

    def forward(self, rows):
        return self.out(rows.clamp(max=min(self.settings["clip"], self._limits[0].clip, self.shared, LIMITS["clip"])))


def clipped_accuracy(model, cache):
    rows = torch.tensor([[0.0, 1.0]]).repeat(30, 1)
    rows[11:14] = torch.tensor([8.0, 9.0])
    report = cg.evaluate(model, cg.Data(rows, labels=[1] * 30), metrics=cg.TaskAccuracy(), cache=cache)
    return report.results[0].value, " ".join(report.warnings)


def clip_large_rows(_, inputs):
    return inputs[0].clamp(max=4) if inputs[0].max() > 4 else None


@pytest.mark.parametrize(
    "change",
    [
        lambda model, patch: model.settings.update(clip=4.0),
        lambda model, patch: model._limits[0].clip.fill_(4),
        lambda model, patch: patch.setattr(Clipping, "shared", 4.0),
        lambda model, patch: patch.setitem(LIMITS, "clip", 4.0),
        lambda model, patch: model.out.register_forward_pre_hook(clip_large_rows),
    ],
)
def test_the_cache_follows_a_setting_that_the_trial_batch_does_not_show(tmp_path, monkeypatch, change):
    model = Clipping()
    assert clipped_accuracy(model, tmp_path)[0] == 1 and any(tmp_path.iterdir())
    change(model, monkeypatch)
    assert clipped_accuracy(model, tmp_path)[0] == pytest.approx(0.9)


def test_a_recurrent_layer_is_no_obstacle_to_caching(tmp_path):
    model = Clipping()
    model.memory = torch.nn.LSTM(2, 2)
    assert "cached" not in clipped_accuracy(model, tmp_path)[1] and list(tmp_path.glob("*.entry"))


def test_a_model_that_cannot_be_fingerprinted_is_not_cached(tmp_path):
    model = Clipping()
    model.settings["guard"] = threading.Lock()
    assert "model.settings['guard']" in clipped_accuracy(model, tmp_path)[1] and not list(tmp_path.glob("*.entry"))
