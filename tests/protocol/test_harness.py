"""The harness finds each fault that it claims to."""

import numpy as np
import pandas as pd
import pytest
import torch

import conceptgauge as cg
from conceptgauge.testing import check_metric, toy_case


class Faulty(cg.Metric):
    name = "faulty"
    dimension = 3
    fault: str = ""

    def check_run(self, context, sets):
        if self.fault == "nameless refusal":
            raise cg.InputError("No.")
        if self.fault == "refusal":
            raise cg.InputError("faulty cannot.")
        if self.fault == "model":
            context.model.module.classifier.bias += 1

    def measure_set(self, context, encoder):
        def update(batch):
            scores = encoder.scores(batch)
            if self.fault == "in place":
                scores += 1
            values = scores.mean(1)
            if self.fault == "batch":
                values = values - values.max()
            if self.fault == "unseeded":
                values = values + np.random.default_rng().random()
            if self.fault == "global generator":
                values = values + torch.stack([torch.rand(()) for _ in values])
            return {"values": cg.Rows(values)}

        state = yield cg.core.Pass(context.data, update, encoder.needs)
        estimate = context.bootstrap.mean(state["values"])
        if self.fault == "interval":
            estimate = cg.core.Estimate(estimate.value, 5, 6)
        if self.fault == "single sample":
            estimate = cg.core.Estimate(estimate.value, -9, 9)
        chart = cg.core.Dots(label="concept", value="lost" if self.fault == "chart" else "value", axis="value")
        return cg.Outcome(
            results=[cg.Result.of("mean", estimate, baseline=0, better="neither", meaning="The mean score.")],
            table=pd.DataFrame({"concept": encoder.names, "value": 1.0}),
            charts=[chart],
        )


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nameless refusal", "refuses without its name"),
        ("refusal", "refuses every case: faulty cannot"),
        ("model", "the model is different afterwards"),
        ("in place", "changed a batch's tensor in place"),
        ("batch", "depends on the batch size"),
        ("unseeded", "other results in a second run"),
        ("global generator", "depends on the run's other metrics"),
        ("interval", "outside its own interval"),
        ("single sample", "single sample: 'mean' has an interval"),
        ("chart", "no column 'lost'"),
    ],
)
def test_a_fault_is_found(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_metric(Faulty(fault=fault), cases=[toy_case()])


def test_a_value_is_held_against_the_reference():
    with pytest.raises(AssertionError, match="differs from the reference: 'mean' is 0.*should be 7"):
        check_metric(Faulty(), cases=[toy_case()], reference=lambda case: {"mean": 7})


def test_a_metric_may_keep_to_some_tasks():
    class OfNumbers(Faulty):
        supported_tasks = ("regression",)

    assert list(check_metric(OfNumbers())) == ["regression"]
