"""Finished work outlasts a metric's error and a lack of memory; and a fit is not judged on its own samples."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import assert_same, linear, net, randn, squares

import conceptgauge as cg
from conceptgauge.engine.copies import overlap_matters


class FailsAtTheEnd(cg.Metric):
    name, dimension = "mine", 3

    def update(self, batch):
        return {"first": cg.Rows(batch.scores[:, 0])}

    def compute(self, state, context):
        raise ZeroDivisionError("a slip")


class FailsInABatch(FailsAtTheEnd):
    def update(self, batch):
        if 17 in batch.samples:
            raise ZeroDivisionError("a slip")
        return super().update(batch)


class FailsAtOnce(FailsAtTheEnd):
    def measure_set(self, context, encoder):
        raise cg.InputError("a mistake")


def evaluate(model, metrics):
    return cg.evaluate(model, squares(), concepts=cg.Units("late"), metrics=metrics, batch_size=12)


@pytest.mark.parametrize("failing", [FailsAtTheEnd, FailsInABatch])
def test_an_error_carries_the_other_metrics_results(failing):
    with pytest.raises(ZeroDivisionError, match="a slip") as caught:
        evaluate(net(), [failing(), cg.TaskAccuracy()])
    assert caught.value.report.results == evaluate(net(), [cg.TaskAccuracy()]).results
    assert "mine failed" in caught.value.report.warnings[0]


def test_a_mistake_before_the_passes_ends_the_run_at_once():
    with pytest.raises(cg.InputError, match="a mistake") as caught:
        evaluate(net(), [cg.TaskAccuracy(), FailsAtOnce()])
    assert not hasattr(caught.value, "report")


@pytest.mark.slow
def test_the_command_saves_what_finished(tmp_path):
    (tmp_path / "code.py").write_text(
        "import torch, conceptgauge as cg\n"
        "build = lambda: torch.nn.Sequential(torch.nn.Linear(4, 2))\n"
        "rows = lambda: cg.Data(torch.rand(8, 4), labels=[0, 1] * 4)\n"
        "class Mine(cg.Metric):\n"
        "    name, dimension = 'mine', 3\n"
        "    def update(self, batch): raise KeyError('a slip')\n"
    )
    (tmp_path / "config.toml").write_text(
        "cache = false\nmodel.source = 'code.py:build'\ndata.format = 'code.py:rows'\n"
        "concepts.units = {kind = 'units', layer = '0'}\nmetrics = [{name = 'code.py:Mine'}, {name = 'task_accuracy'}]"
    )
    line = [sys.executable, "-m", "conceptgauge", "run", "config.toml", "--out", "run"]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "a slip" in done.stderr
    assert list(cg.Report.load(tmp_path / "run")) == ["task_accuracy"]


def with_room_for(samples):
    def check(_, inputs):
        if len(inputs[0]) > samples:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    model = net()
    model.register_forward_pre_hook(check)
    return model


def test_batches_that_do_not_fit_are_split():
    metrics = [cg.TaskAccuracy(), cg.Robustness(), cg.UnitIoU()]
    split = evaluate(with_room_for(4), metrics)
    assert_same(split, evaluate(net(), metrics))
    assert any("batch_size" in text for text in split.warnings)


def test_a_fit_gets_no_verdict_on_its_own_samples():
    images = torch.rand(160, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    everything = cg.Data(images, concepts={"coin": np.arange(160) % 2})
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 2))

    def fitted_from(start):
        options = {"concepts": cg.Probe("0"), "metrics": cg.ConceptAccuracy()}
        return cg.evaluate(
            model, everything.select(np.arange(80)), fit_data=everything.select(np.arange(start, 160)), **options
        )

    inside, beside = fitted_from(0), fitted_from(79)
    assert inside.results[0].value < 0.3 and {result.verdict for result in inside.results} == {None}
    assert beside.results[0].verdict and "1 evaluated sample" in " ".join(beside.warnings)
    assert set(cg.compare({"beside": beside, "inside": inside}).table["verdict"]) == {""}


def test_rows_that_agree_by_coincidence_are_no_overlap():
    rows = [bytes([number % 7]) for number in range(100)]
    assert overlap_matters(rows, rows, are_features=False) and not overlap_matters(rows, rows, are_features=True)


def rows_seen_by(model):
    sizes = []
    for module in model.modules():
        module.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


THROUGH_THE_HEAD = [
    cg.Sobol(points=8),
    cg.Deletion(),
    cg.Insertion(),
    cg.Completeness(decoder="mlp", steps=2),
    cg.ConceptSHAP(),
    cg.Fidelity(),
    cg.LossRecovered(),
]


@pytest.mark.parametrize("metric", THROUGH_THE_HEAD, ids=lambda metric: metric.name)
def test_a_given_batch_size_also_holds_for_the_rest_of_the_model(metric):
    def run(model, **settings):
        concepts = cg.Discovered("early", method="pca", count=2)
        return cg.evaluate(model, squares(6), fit_data=squares(8, 1), concepts=concepts, metrics=metric, **settings)

    model = net()
    sizes = rows_seen_by(model)
    assert_same(run(model, batch_size=5), run(net()))
    assert max(sizes) == 5


def test_a_head_that_runs_the_whole_model_takes_its_inputs_in_parts():
    class Branching(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = linear([[1.0, 2.0], [3.0, -1.0]]), linear([[1.0, -1.0], [2.0, 1.0]])

        def forward(self, rows):
            assert rows.isfinite().all()  # which a graph cannot trace
            return self.last(self.first(rows).tanh() + rows)

    def run(model, **settings):
        data, fit_data = (cg.Data(randn(9, 2, seed=seed), labels=np.arange(9) % 2) for seed in (0, 1))
        metric = cg.Completeness(decoder="mlp", steps=5)
        return cg.evaluate(model, data, fit_data=fit_data, concepts=cg.Units("first"), metrics=metric, **settings)

    model = Branching()
    sizes = rows_seen_by(model)
    assert_same(run(model, batch_size=3), run(Branching()))
    assert max(sizes) == 3


def test_versions_that_do_not_fit_are_split():
    def check(_, inputs):
        if len(inputs[0]) > 20:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory.")

    def run(model):
        return cg.evaluate(model, squares(4), concepts=cg.Units("early"), metrics=cg.Sobol(points=8))

    model = net()
    model.late.register_forward_pre_hook(check)
    assert_same(run(model), run(net()))


@pytest.mark.parametrize("metric", [cg.PartDistance(), cg.UnitIoU()], ids=["landmarks", "masks"])
def test_places_in_randomly_augmented_pictures_are_refused(metric):
    class Augmented(torch.utils.data.Dataset):
        def __len__(self):
            return 6

        def __getitem__(self, index):
            return torch.rand(3, 4, 4), 0

    data = cg.Data(Augmented(), landmarks=torch.ones(6, 1, 2), masks=torch.ones(6, 1, 4, 4, dtype=torch.bool))
    model = torch.nn.Sequential(torch.nn.Conv2d(3, 2, 1), torch.nn.Flatten(), torch.nn.Linear(32, 2))
    with pytest.raises(cg.InputError, match=r"to fit the pictures.*augmentation"):
        cg.evaluate(model, data, concepts=cg.Units("0"), metrics=[metric])
