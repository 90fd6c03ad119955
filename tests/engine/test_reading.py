"""Reading ahead of the model, and batching texts by length."""

import os
from itertools import count

import pandas as pd
import pytest
import torch
from dictionaries import tiny
from torch.utils.data import Dataset
from toys import assert_same, exposed, linear, randn

import conceptgauge as cg
from conceptgauge.engine import sweep
from conceptgauge.engine.fingerprints import content_digest

MODEL = exposed(linear(randn(2, 3)))


class Counting(Dataset):
    """It notes the items that the process which made it reads."""

    def __init__(self, broken=None):
        self.read_here, self.owner, self.broken = [], os.getpid(), broken

    def __len__(self):
        return 200

    def __getitem__(self, index):
        if os.getpid() == self.owner:
            self.read_here.append(index)
        return randn(4 if index == self.broken else 3, seed=index), index % 2


def evaluate(dataset, **settings):
    return cg.evaluate(MODEL, dataset, metrics=cg.TaskAccuracy(), device="cpu", **settings)


def test_workers_give_the_main_threads_results_and_spare_it_the_reading():
    here, there = Counting(), Counting()
    alone, with_workers = evaluate(here), evaluate(there, workers=2)
    assert_same(alone, with_workers, tolerance=0)
    assert alone.provenance.fingerprints == with_workers.provenance.fingerprints
    assert len(set(here.read_here)) == 200
    assert len(set(there.read_here)) <= 66  # those that show the task, and the trial batch


def test_a_workers_refusal_reads_as_the_main_threads():
    with pytest.raises(cg.InputError, match=r"^The inputs differ in shape: \(3,\) and \(4,\)"):
        evaluate(Counting(broken=20), workers=1)


def test_workers_are_suggested_where_reading_takes_the_time(monkeypatch):
    class Clock:
        """A second passes for each item that is read."""

        def perf_counter(self):
            return len(dataset.read_here)

    dataset = Counting()
    monkeypatch.setattr(sweep, "time", Clock())
    assert [text for text in evaluate(dataset).warnings if "`workers`" in text]
    ticks = count(step=1e-6)
    monkeypatch.setattr(Clock, "perf_counter", lambda _: next(ticks))
    assert not [text for text in evaluate(dataset).warnings if "`workers`" in text]


def test_texts_of_one_length_share_a_batch():
    widths = []

    class Widths(cg.Metric):
        name, dimension = "widths", 3

        def update(self, batch):
            widths.append(batch.maps.shape[-1])
            return {"scores": cg.Rows(batch.scores[:, 0])}

        def compute(self, state, context):
            assert (state["scores"][::2] == state["scores"][0]).all()
            return mean_outcome(state["scores"], context)

    texts = ["the", "the cat cat cat"] * 4
    cg.evaluate(tiny.model(), texts, concepts=cg.Units(tiny.LAYER), metrics=Widths(), batch_size=4)
    assert widths == [5, 2]


def mean_outcome(values, context):
    result = cg.Result.of("mean", context.bootstrap.mean(values), baseline=0, better="neither", meaning="A mean.")
    return cg.Outcome(results=[result], table=pd.DataFrame())


def test_a_jobs_digest_follows_its_content():
    def job(value=0.0, label=1, count=3):
        data = cg.Data(torch.tensor([[1.0], [value]]), labels=[0, label], groups=["a", "b"])
        return content_digest([data, {"pca": cg.Discovered("0", count=count)}, cg.Data(Counting())])

    assert len({job(), job(), job(value=1e-9), job(label=0), job(count=4)}) == 4
