import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import metrics
from toys import exposed, measure, randn

import conceptgauge as cg
from conceptgauge.core import Bootstrap, InputError, Resamples, exact
from conceptgauge.data.labels import ConceptLabels
from conceptgauge.functional import concept_accuracy
from conceptgauge.metrics.accuracy.concept_accuracy import accuracy_outcome
from conceptgauge.metrics.accuracy.predictions import Predictions
from conceptgauge.utilities.tensors import CPU

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def outcome(scores, truth, seed=0, groups=None, **options):
    labels = truth if isinstance(truth, ConceptLabels) else ConceptLabels.of(truth)
    resamples = Resamples(Bootstrap(len(labels), seed, groups=groups), CPU)
    return accuracy_outcome(exact(scores), labels, resamples, np.random.default_rng(seed), **options)


def by_score(found):
    return {result.score: result for result in found.results}


def test_the_known_binary_answers():
    truth, predicted = [[1, 0], [1, 0], [0, 0], [0, 1]], [[0.9, 0.2], [0.5, 0.6], [0.4, 0.1], [0.7, 0.3]]
    found = outcome(predicted, truth)
    expected = {"error": 3 / 8, "pooled_f1": 4 / 7, "mean_f1": 0.4, "roc_auc": 17 / 24}
    expected |= {"pooled_balanced_accuracy": 19 / 30, "balanced_accuracy": 13 / 24}
    assert {name: by_score(found)[name].value for name in expected} == pytest.approx(expected)
    assert (found.results[0].score, found.results[0].baseline) == ("error", 3 / 8)
    assert concept_accuracy(predicted, truth)["f1"].tolist() == [0.8, 0]
    assert found.extra_tables["confusion"]["count"].tolist() == [1, 1, 2, 2, 1, 1]


def test_the_mean_and_the_pooled_rmse_are_named_apart():
    truth = np.array([[0.5, 1.5], [2.5, 5.5]])
    results = by_score(outcome(truth + np.array([[1, 3], [-1, -3]]), truth))
    assert (results["mean_rmse"].value, results["mean_rmse"].baseline) == (2, 1.5)
    assert results["pooled_rmse"].value == pytest.approx(5**0.5)


def test_every_score_agrees_with_scikit_learn_under_every_weighting():
    random = np.random.default_rng(0)
    truth = pd.DataFrame(
        {"b": random.integers(2, size=80), "c": random.choice(list("uvw"), 80), "x": random.random(80)}
    )
    scores = random.integers(11, size=(80, 5)) / 10  # with ties
    labels = ConceptLabels.of(truth.mask(random.random((80, 3)) < 0.1))
    weights = Bootstrap(80, 0).weights[:4]
    predictions = Predictions(exact(scores), labels, "auto")
    found = predictions.errors(exact(weights)) | predictions.agreements(exact(weights))
    present, best = scores[:, 0] >= 0.5, scores[:, 1:4].argmax(axis=1)
    oracles = [
        ("error", 0, metrics.zero_one_loss, present, {}),
        ("f1", 0, metrics.f1_score, present, {}),
        ("balanced_accuracy", 0, metrics.balanced_accuracy_score, present, {}),
        ("roc_auc", 0, metrics.roc_auc_score, scores[:, 0], {}),
        ("average_precision", 0, metrics.average_precision_score, scores[:, 0], {}),
        ("error", 1, metrics.zero_one_loss, best, {}),
        ("f1", 1, metrics.f1_score, best, {"average": "macro"}),
        ("mse", 2, metrics.mean_squared_error, scores[:, 4], {}),
        ("rmse", 2, metrics.root_mean_squared_error, scores[:, 4], {}),
    ]
    for name, column, oracle, said, options in oracles:
        known = ~np.isnan(true := labels.values[:, column])
        expected = [oracle(true[known], said[known], sample_weight=row[known], **options) for row in weights]
        np.testing.assert_allclose(found[labels.concepts[column].type, name].draws[:, 0], expected, err_msg=name)


def test_f1_is_undefined_without_positives():
    found = outcome([[1, 0], [0, 0]], [[1, 0], [0, 0]])
    np.testing.assert_array_equal(found.table["f1"], [1, np.nan])
    assert by_score(found)["mean_f1"].value == 1
    assert "leaves out 1 concept" in " ".join(by_score(found)["mean_f1"].warnings)
    nothing = by_score(outcome([[0], [0]], [[0], [0]]))["mean_f1"]
    assert nothing.value is None and "positive" in nothing.reason


def test_missing_labels_are_skipped_and_missing_predictions_are_named():
    assert concept_accuracy([1, 0, 1], [1, 0, None]).loc[0, ["error", "n"]].tolist() == [0, 2]
    found = outcome([[1], [np.nan], [0]], [1, 1, 0], ids=list("abc"))
    assert (found.results[0].value, found.results[0].n) == (0, 2)
    assert found.warnings == ["Left out 1 label with no usable prediction, in 1 sample: b."]


def test_the_scale_is_decided_once_for_all_scores():
    found = outcome([[0.3], [-2]], [1, 0])
    assert (found.results[0].value, found.conventions["scale"]) == (0, "logit")
    assert concept_accuracy([[0.3, 2], [0.1, -2]], [[1, 1], [1, 0]])["error"].tolist() == [0, 0]
    assert concept_accuracy([0.3, 0.1], [1, 1], scale="logit")["error"].item() == 0
    with pytest.raises(InputError, match="not probabilities"):
        concept_accuracy([0.3, -2], [1, 0], scale="probability")


@pytest.mark.parametrize("scores", [[90, 5] * 10, [0.9, 0.1] * 9 + [0.9, -999]], ids=["percent", "stray"])
def test_a_doubtful_scale_is_not_guessed_silently(scores):
    with pytest.raises(InputError, match="The scores run from"):
        concept_accuracy(scores, [1, 0] * 10)
    assert "check the scale" in outcome(np.c_[scores], [1, 0] * 10).warnings[0]


def test_categories_from_values_or_from_scores():
    for predicted in ([2, 0, 0], [[0, 1, 5], [3, 1, 2], [9, 8, 7]]):
        assert concept_accuracy(predicted, [2, 0, 1], types="categorical")["error"].item() == pytest.approx(1 / 3)
    with pytest.raises(InputError, match="equally many samples"):
        concept_accuracy([1, 0], [1, 0, 1])


def test_a_perfect_score_has_an_interval_and_groups_widen_one():
    truth = np.tile([[0], [1]], (10, 30))
    assert outcome(truth, truth).results[0].interval == pytest.approx((0, 0.161), abs=1e-3)  # Wilson's, for 20
    truth, predicted = np.ones((200, 1)), np.repeat([0, 1], 100)[:, None]
    alone, grouped = (outcome(predicted, truth, groups=groups).results[0] for groups in (None, np.arange(200) // 20))
    assert np.ptp(grouped.interval) > 3 * np.ptp(alone.interval)


def test_a_random_ranking_of_rare_concepts_does_not_beat_the_baseline():
    random = np.random.default_rng(0)
    results = by_score(outcome(random.random((200, 100)), random.random((200, 100)) < 0.03))
    precision = results["average_precision"]
    assert precision.baseline > 1.5 * 0.03 and precision.verdict == "within chance"  # well above the prevalence


@pytest.mark.slow
@pytest.mark.parametrize(
    ("samples", "concepts", "share", "signal", "correlation"),
    [(30, 1, 0.3, 1, 0), (50, 10, 0.1, 1, 0.5), (100, 10, 0.2, 2.3, 0.7), (250, 40, 0.03, 0.8, 0)],
)
def test_intervals_cover_the_population_value(samples, concepts, share, signal, correlation):
    random = np.random.default_rng(1)

    def draw(count):
        present, kind = random.random((count, concepts)) < share, random.choice(3, count, p=[0.6, 0.3, 0.1])
        shared, own = random.normal(size=(count, 1)), random.normal(size=(count, concepts))
        logits = (2 * present - 1) * (signal + correlation**0.5 * shared + (1 - correlation) ** 0.5 * own)
        level = random.normal(size=count)
        truth = pd.DataFrame(present).assign(kind=pd.Categorical(kind, range(3)), level=level)
        labels = ConceptLabels.of(truth)
        others = labels.targets()[:, concepts:] * signal
        return np.c_[logits, others + random.normal(size=others.shape)], labels

    def results_of(count, seed):
        return outcome(*draw(count), seed, scale="logit").results

    population = {result.score: result.value for result in results_of(40_000, 0)}
    covered = [
        {r.score: float(r.interval[0] <= population[r.score] <= r.interval[1]) for r in results if r.interval}
        for results in (results_of(samples, seed) for seed in range(400))
    ]
    coverage = pd.DataFrame(covered).mean()
    print(coverage.round(3).to_dict())
    assert coverage.min() >= 0.9


@pytest.mark.parametrize("batch_size", [1, 2])
def test_logit_or_probability_is_decided_once(batch_size):
    data = cg.Data(torch.tensor([[0.3], [-2]]), concepts=[[1], [0]])
    found = measure(exposed(), data, cg.Units("0"), cg.ConceptAccuracy(), batch_size=batch_size)["error"]
    assert (found.value, found.conventions["scale"]) == (0, "logit")


def test_scores_are_matched_by_name_and_agree_with_scikit_learn():
    scores, random = randn(60, 6), np.random.default_rng(0)
    truth = pd.DataFrame(
        {
            "wing": random.integers(2, size=60),
            "hue": random.choice(["a", "b"], 60),
            "size": random.normal(size=60),
            "lone": 1,
        }
    )
    names = ["size", "hue::b", "hue::c", "wing", "hue::a", "extra"]
    found = measure(exposed(), cg.Data(scores, concepts=truth), cg.Units("0", names=names), cg.ConceptAccuracy())
    table, hue = found.table.set_index("concept"), np.array(["b", "c", "a"])[scores[:, [1, 2, 4]].argmax(1)]
    assert table["f1"]["wing"] == pytest.approx(metrics.f1_score(truth["wing"], scores[:, 3] >= 0))
    assert table["roc_auc"]["wing"] == pytest.approx(metrics.roc_auc_score(truth["wing"], scores[:, 3]))
    assert table["error"]["hue"] == pytest.approx(1 - metrics.accuracy_score(truth["hue"], hue))
    assert table["rmse"]["size"] == pytest.approx(metrics.root_mean_squared_error(truth["size"], scores[:, 0]))
    assert "lone" in found["error"].warnings[0] and "extra" in found["error"].warnings[1]


def test_unnamed_units_of_another_number_are_refused():
    with pytest.raises(cg.InputError, match="3 unnamed concepts.*need 2"):
        measure(exposed(), cg.Data(randn(4, 3), concepts=np.eye(4)[:, :2]), cg.Units("0"), cg.ConceptAccuracy())


def test_shuffles_deal_each_concepts_predictions_among_its_labelled_samples():
    truth = [[1, 1], [0, None], [0, 0], [1, 0]]
    predictions = Predictions(exact([[1, 1], [1, 1], [0, 0], [0, 1]]), ConceptLabels.of(truth), "auto")
    dealt = torch.stack(
        [other.truth.clone() for other in predictions.shuffled(np.random.default_rng(0), np.arange(4), 30)]
    )
    assert (dealt.isnan() == predictions.truth.isnan()).all()
    assert (dealt.nansum(2) == torch.tensor([2, 1])).all()
    assert len(dealt[:, 0].unique(dim=0)) == 6


def test_z_scores_have_no_threshold_and_a_misplaced_one_is_named():
    random = np.random.default_rng(0)
    truth = random.random((300, 2)) < 0.15
    scores = 3 * truth + random.normal(size=truth.shape)
    z_scores = (scores - scores.mean(0)) / scores.std(0)
    found = outcome(z_scores, truth)
    assert (found.results[0].score, found.results[0].verdict) == ("roc_auc", "better than chance")
    assert "standardised" in by_score(found)["error"].reason
    stated = outcome(z_scores, truth, scale="logit")
    assert by_score(stated)["error"].verdict == "worse than chance"
    assert "threshold" in stated.warnings[-1]


def test_one_score_above_one_does_not_turn_the_rest_into_logits():
    is_present = torch.arange(40)[:, None] % 4 == 0
    scores = 0.1 + 0.8 * is_present
    scores[0] = 1.004
    data = cg.Data(scores, concepts=is_present)
    results = cg.evaluate(torch.nn.Identity(), data, concepts=cg.Units(""), metrics=cg.ConceptAccuracy())
    error, ranking = (results["concept_accuracy"][name] for name in ("error", "roc_auc"))
    assert error.value is None and "scale" in error.reason and ranking.value == 1
