"""The harness finds each fault that it claims to."""

from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import torch

import conceptgauge as cg
from conceptgauge.testing import check_metric, toy_case, try_change
from conceptgauge.testing.case import toy_language_case
from conceptgauge.testing.changes import CHANGES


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
        depends_on: ClassVar = {"concept_scale": "It has the scores' unit.", "layer_shift": "It has their zero."}

    assert list(check_metric(OfNumbers())) == ["regression"]


class Moved(cg.Metric):
    """The concepts' mean kurtosis, which no change moves; or a score with one fault."""

    name = "moved"
    dimension = 3
    needs_outputs = True
    depends_on: ClassVar = {}
    fault: str = ""

    def update(self, batch):
        return {"scores": cg.Rows(batch.scores), "outputs": cg.Rows(batch.outputs)}

    def compute(self, state, context):
        scores = state["scores"]
        centred = scores - scores.mean(0)
        spread = scores.std(0) + 1e-30
        standard = centred / spread
        labels = context.data.labels
        is_right = np.where(labels < 0, np.nan, state["outputs"].argmax(1) == labels)
        values = {
            "logit": state["outputs"].max(1),
            "variance": (centred**2).mean(1),
            "skew": (standard**3).mean(1),
            "first concept": standard[:, 0] ** 4,
            "mean": (abs(scores) / spread).mean(1),
            "unlabelled is wrong": np.nan_to_num(is_right),
            "accuracy": is_right,
        }.get(self.fault, (standard**4).mean(1))
        estimate = context.bootstrap.mean(values)
        margin = 2 * values.std() / np.sqrt(len(values))
        chance = 0
        if self.fault == "interval of samples":
            estimate = cg.core.Estimate(estimate.value, estimate.value - margin, estimate.value + margin)
        if self.fault == "band of samples":
            chance = cg.core.Chance.from_draws(margin * np.linspace(-1, 1, 50))
        if self.fault == "chance from scale":
            chance = estimate.value + (99 if spread.max() > 100 * spread.min() else -99)
        result = cg.Result.of("score", estimate, baseline=chance, better="higher", meaning="A score.")
        return cg.Outcome(results=[result], table=pd.DataFrame())


class Tokens(cg.Metric):
    name = "tokens"
    dimension = 3

    def update(self, batch):
        return {"tokens": cg.Rows(batch.mask.reshape(len(batch.scores), -1).sum(1))}

    def compute(self, state, context):
        estimate = context.bootstrap.mean(state["tokens"])
        result = cg.Result.of("tokens", estimate, baseline=0, better="neither", meaning="The tokens of a text.")
        return cg.Outcome(results=[result], table=pd.DataFrame())


SIGNED = cg.Directions("early", vectors=torch.tensor([[1.0, -1, 0, 0, 0], [0, 0, 1, -1, 0]]))
PRINCIPAL = cg.Discovered("early", method="pca", count=4)


@pytest.mark.parametrize(
    ("change", "fault", "message"),
    [
        ("logit_shift", "logit", "'score' moves from"),
        ("concept_scale", "variance", "'score' moves from"),
        ("concept_scale", "chance from scale", "verdict of 'score' turns from 'better than chance' to 'worse"),
        ("concept_sign", "skew", "'score' moves from"),
        ("concept_order", "first concept", "'score' moves from"),
        ("layer_shift", "mean", "'score' moves from"),
        ("hidden_labels", "unlabelled is wrong", "'score' moves from 0.9583 to"),
        ("unlabelled_samples", "unlabelled is wrong", "'score' moves from 0.9583 to 0.3194"),
        ("repeated_samples", "interval of samples", "the interval of 'score' becomes 0.33 times as wide"),
        ("repeated_samples", "band of samples", "the band of chance of 'score' becomes 0.33 times as wide"),
    ],
)
def test_a_change_finds_its_fault(change, fault, message):
    case = toy_case(concepts=PRINCIPAL if change == "concept_sign" else None)
    assert message in "; ".join(try_change(Moved(fault=fault), case, change).moved)


def test_joining_texts_finds_a_score_that_grows_with_a_text():
    (moved, *_) = try_change(Tokens(), toy_language_case(), "joined_texts").moved
    assert moved.startswith("'tokens' moves from")


def test_joining_texts_finds_a_band_that_goes_by_the_number_of_texts():
    class WideBand(Tokens):
        def compute(self, state, context):
            reach = 100 / len(state["tokens"]) ** 2
            chance = cg.core.Chance.from_draws(np.linspace(-reach, reach, 50))
            estimate = cg.core.Estimate(1, 0.9, 1.1, n=len(state["tokens"]))
            result = cg.Result.of("score", estimate, baseline=chance, better="higher", meaning="A score.")
            return cg.Outcome(results=[result], table=pd.DataFrame())

    assert try_change(WideBand(), toy_language_case(), "joined_texts").moved == (
        "the verdict of 'score' turns from 'better than chance' to 'within chance'",
        "the band of chance of 'score' becomes 64 times as wide",
    )


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["", "accuracy"])
def test_a_sound_metric_is_moved_by_no_change(fault):
    case = toy_case(concepts=PRINCIPAL)
    effects = {change: try_change(Moved(fault=fault), case, change) for change in CHANGES}
    assert "next_token" in effects.pop("joined_texts").skipped
    assert set(effects.values()) == {cg.testing.ChangeEffect()}


@pytest.mark.slow
@pytest.mark.parametrize("change", ["concept_scale", "concept_order", "layer_shift"])
@pytest.mark.parametrize("concepts", [cg.Units("late"), PRINCIPAL, cg.Discovered("early", method="nmf", count=2)])
def test_a_changed_case_has_the_same_outputs_and_reconstructs_as_well(change, concepts):
    def outputs_and_errors(case):
        with case.opened() as (context, encoder):
            batch = context.trial(encoder.needs | cg.core.Needs(outputs=True))
            decoded = encoder.coder.decoder(encoder.codes(batch).values)
            return batch.outputs, (decoded - batch.features(encoder.layer).values).norm()

    cases = CHANGES[change].make(toy_case(concepts=concepts))
    torch.testing.assert_close(outputs_and_errors(cases.after), outputs_and_errors(cases.before))


def test_results_for_each_concept_are_matched_up_after_a_reordering():
    assert try_change(cg.TCAV(), toy_case(concepts=SIGNED), "concept_order") == cg.testing.ChangeEffect()


@pytest.mark.slow
def test_a_dependence_warns_until_the_metric_declares_any_and_then_fails_unless_it_is_declared():
    class Silent(Moved):
        depends_on = None

    class Declared(Moved):
        @property
        def depends_on(self):
            return {"concept_scale": "A variance has the scores' unit."} if self.fault == "variance" else {}

    message = r"concept_scale \(scaling each concept, and its weights inversely\), .*: 'score' moves from"
    with pytest.warns(UserWarning, match=message):
        check_metric(Silent(fault="variance"), cases=[toy_case()])
    with pytest.raises(AssertionError, match=message):
        check_metric(Moved(fault="variance"), cases=[toy_case()])
    assert list(check_metric(Declared(fault="variance"), cases=[toy_case()])) == ["classification"]


def test_an_unknown_change_is_refused():
    with pytest.raises(cg.InputError, match="no change 'concept_scales'.*concept_scale"):
        try_change(Moved(), toy_case(), "concept_scales")
