import numpy as np
import pandas as pd
import pytest
from inputs.miniatures import write
from sklearn import metrics

from conceptgauge.data.labels import ConceptLabels
from conceptgauge.errors import InputError
from conceptgauge.functional import concept_accuracy
from conceptgauge.metrics.accuracy.formulas import Comparison
from conceptgauge.metrics.accuracy.summary import accuracy_outcome
from conceptgauge.metrics.accuracy.table_comparison import compare_tables
from conceptgauge.scores.bootstrap import Bootstrap

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def outcome(scores, truth, seed=0, groups=None, **options):
    labels = ConceptLabels.of(truth)
    bootstrap = Bootstrap(len(labels), seed, groups=groups)
    return accuracy_outcome(np.array(scores, float), labels, bootstrap, np.random.default_rng(seed), **options)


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
    assert found.extra_tables["confusion"]["count"].tolist() == [1, 1, 0, 2, 2, 1, 1, 0]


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
    found = Comparison(scores, labels, "auto").scores(weights)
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
        np.testing.assert_allclose(found[name].draws[:, column], expected, err_msg=name)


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

    def measure(count, seed):
        bootstrap, shuffles = Bootstrap(count, seed), np.random.default_rng(seed)
        return accuracy_outcome(*draw(count), bootstrap, shuffles, scale="logit").results

    population = {result.score: result.value for result in measure(40_000, 0)}
    covered = [
        {r.score: float(r.interval[0] <= population[r.score] <= r.interval[1]) for r in results if r.interval}
        for results in (measure(samples, seed) for seed in range(400))
    ]
    coverage = pd.DataFrame(covered).mean()
    print(coverage.round(3).to_dict())
    assert coverage.min() >= 0.9


TRUTH = (
    "id,Has Wings,colour,weight,sure,notes\n"
    "007,yes,red,1.5,yes,a\n8,no,none,2.5,maybe,b\n9,-,red,3,no,c\n10,no,red,1,no,\n"
)
PREDICTED = (
    "ID,sure,weight,colour::red,colour::none,colour::blue,has_wings,extra\n"
    "9,no,4,0,0,1,0.9,1\n8,yes,1.5,0.2,0.8,0,0.6,1\n007,Yes,2.5,0.7,0.3,0,0.5,1\n11,no,1,1,0,0,0,1\n"
)


def test_tables_are_matched_by_id_and_name_and_leftovers_are_reported(tmp_path):
    found = compare_tables(write(tmp_path / "p.csv", PREDICTED), write(tmp_path / "t.csv", TRUTH))
    table = found.table.set_index("concept")
    assert table["type"].tolist() == ["binary", "categorical", "continuous", "categorical"]
    assert table["n"].tolist() == [2, 3, 3, 3]
    np.testing.assert_allclose(table["error"], [1 / 2, 1 / 3, np.nan, 1 / 3])
    assert (table.loc["weight", "rmse"], found.results[0].value) == (1, 3 / 8)
    endings = [warning.rpartition(": ")[2] for warning in found.warnings]
    assert endings == ["11.", "10.", "extra.", "notes.", "blue."]


def test_frames_and_bare_arrays(tmp_path):
    truth = pd.DataFrame({"a": [1, 0, 1], "b": [0, 0, 1]}, index=[5, 6, 7])
    assert compare_tables(truth.iloc[::-1, ::-1], truth.rename_axis("id").reset_index()).results[0].value == 0
    assert concept_accuracy(truth[["b", "a"]], truth)["error"].tolist() == [0, 0]
    np.save(tmp_path / "t.npy", truth)
    np.save(tmp_path / "p.npy", 1 - truth)
    found = compare_tables(tmp_path / "p.npy", tmp_path / "t.npy")
    assert found.results[0].value == 1 and "by position" in found.warnings[0]


def test_a_concept_without_any_label_is_undefined(tmp_path):
    predicted, truth = write(tmp_path / "p.csv", "id,a,c\n1,1,red\n"), write(tmp_path / "t.csv", "id,a,c\n1,1,\n")
    np.testing.assert_array_equal(compare_tables(predicted, truth).table["error"], [0, np.nan])


@pytest.mark.parametrize(
    ("predicted", "message"),
    [
        ("id,has_wings\n8,1\n8,0\n", "lines 2, 3: id '8' occurs more than once"),
        ("id,has_wings\n7,1\n8,0\n", "'7' and .*'007'"),
        ("id,has_wings\nx,1\n", "No id is in both"),
        ("name,has_wings\n8,1\n", "no column 'id'"),
        ("id,legs\n8,1\n", "No predicted column"),
        ("id,has_wings\n8,high\n", "has 'high' for '8'"),
        ("id,has_wings\n8,65\n", "The scores run from"),
        ("id,colour\n8,0.7\n", "is categorical"),
        ("id,colour::red\n8,0.7\n", "no predicted column colour::none"),
        ("id,colour,colour::red\n8,red,1\n", "Keep one kind"),
    ],
)
def test_doubtful_tables_are_refused(tmp_path, predicted, message):
    with pytest.raises(InputError, match=message):
        compare_tables(write(tmp_path / "p.csv", predicted), write(tmp_path / "t.csv", TRUTH))
