import numpy as np
import pytest
import torch
from captum.concept import TCAV, Classifier, Concept
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC
from torch import nn
from toys import Net, assert_same, exposed, linear, measure, randn, seeded

import conceptgauge as cg
from conceptgauge.metrics.influence.tcav.classifiers import fit_dual
from conceptgauge.metrics.influence.tcav.products import Products
from conceptgauge.metrics.influence.tcav.significance import Comparison, DirectionTest, runs_statistic, two_sided
from conceptgauge.testing.case import toy_language_case


def curved(width=6):
    return exposed(*seeded(lambda: [nn.Linear(width, 8), nn.Tanh(), nn.Linear(8, 3)]))


def cavs(shift=1.0, count=30, pool=40, layer="0"):
    examples = {"a": randn(count, 6, seed=1) + shift, "b": randn(count, 6, seed=2) - torch.arange(6) * shift / 3}
    return cg.CAVs(layer, examples=examples, random=randn(pool, 6, seed=3))


class MeanDifference(Classifier):
    def __init__(self):
        self._weights = None

    def train_and_eval(self, dataloader, **_):
        inputs, labels = (torch.cat(parts) for parts in zip(*dataloader, strict=True))
        vector = inputs[labels == 0].mean(0) - inputs[labels == 1].mean(0)
        self._weights = torch.stack([vector, -vector])
        return {"accs": 1.0}

    def weights(self):
        return self._weights

    def classes(self):
        return [0, 1]


@pytest.mark.filterwarnings("ignore")
def test_agrees_with_captum_given_the_same_vectors(tmp_path):
    model, inputs = seeded(Net).eval(), randn(40, 3, 16, 16) * 3
    model.late = seeded(lambda: nn.Sequential(nn.Conv2d(5, 6, 8), nn.Tanhshrink()))  # its slope varies between inputs
    concept, pool = randn(12, 3, 16, 16, seed=1) * 2, randn(15, 3, 16, 16, seed=2)
    sets = [
        [
            Concept(n, name, torch.utils.data.DataLoader(rows, 5))
            for n, (name, rows) in enumerate([("c", concept), ("r", pool)])
        ]
    ]
    captum = TCAV(model, ["early"], classifier=MeanDifference(), save_path=str(tmp_path))
    expected = captum.interpret(inputs, sets, target=1)["0-1"]["early"]["sign_count"][0].item()
    found = measure(model, inputs, cg.CAVs("early", examples={"c": concept}, random=pool), cg.TCAV(target=1))
    assert 0 < expected < 1
    assert found["tcav/c"].value == pytest.approx(expected)


def test_score_statistic_and_holm_match_a_plain_implementation():
    model, inputs, concepts = curved(), randn(50, 6) * 2, cavs(shift=0.3)
    table = measure(model, inputs, {"x": concepts, "y": cavs(shift=0.3, layer="1")}, cg.TCAV(target=[0, 2])).table
    for row in table[table["set"] == "x"].itertuples():
        gradients = torch.func.vmap(torch.func.grad(lambda x, row=row: model(x)[int(row.target)]))(inputs).detach()
        own, pool = concepts.examples[row.concept], concepts.random
        vector = own.mean(0) - pool.mean(0)
        test = stats.ttest_ind(own @ gradients.mean(0), pool @ gradients.mean(0), equal_var=False)
        assert row.score == pytest.approx(cg.functional.tcav_score(gradients, vector[None])[0])
        assert (row.statistic, row.p_value) == pytest.approx((test.statistic, test.pvalue), rel=1e-3)
    ordered = table.sort_values("p_value")
    expected = np.minimum(np.maximum.accumulate(ordered["p_value"] * np.arange(8, 0, -1)), 1)
    assert ordered["p_holm"].tolist() == pytest.approx(expected.tolist())
    assert ordered["significant"].tolist() == (expected < 0.05).tolist()


@pytest.mark.parametrize(("output", "score"), [("logit", 1), ("log_probability", 0)])
@pytest.mark.parametrize("slope", [2.0, 3.0])
def test_logit_and_log_probability_can_disagree(output, score, slope):
    found = measure(
        exposed(linear([[1.0], [slope]])),
        randn(9, 1),
        cg.Directions("0", vectors=[[1.0]]),
        cg.TCAV(target=0, output=output),
    )
    assert (found["tcav/0"].value, found["tcav/0"].conventions["output"]) == (score, output)


def test_each_name_keeps_its_score_in_any_order():
    forward = cavs()
    backward = cg.CAVs("0", examples=dict(reversed(forward.examples.items())), random=forward.random)
    first, second = (measure(curved(), randn(30, 6) * 2, each, cg.TCAV(target=0)) for each in (forward, backward))
    assert first["tcav/a"].value != first["tcav/b"].value
    assert all(first[name].value == second[name].value for name in ("tcav/a", "tcav/b"))


def test_with_labels_only_the_targets_inputs_count():
    inputs, labels = randn(40, 6) * 2, np.arange(40) % 3
    labelled = measure(curved(), cg.Data(inputs, labels=labels), cavs(), cg.TCAV(target=1))["tcav/a"]
    subset = measure(curved(), inputs[labels == 1], cavs(), cg.TCAV(target=1))["tcav/a"]
    assert (labelled.value, labelled.n) == (subset.value, 13)


@pytest.mark.parametrize("vector", ["logistic", "svm", "mean"])
def test_separable_sets_have_held_out_accuracy_one(vector):
    concepts = cg.CAVs("0", examples={"a": randn(50, 6, seed=1) + 6}, random=randn(50, 6, seed=2) - 6)
    table = measure(curved(), randn(10, 6), concepts, cg.TCAV(target=0, vector=vector, runs=4)).table
    assert table["accuracy"].item() == 1


def test_a_tiny_pool_warns_and_gives_no_flattering_accuracy():
    concepts = cg.CAVs("0", examples={"a": randn(500, 6, seed=1)}, random=randn(5, 6, seed=2))
    found = measure(curved(), randn(10, 6), concepts, cg.TCAV(target=0, vector="logistic", runs=200))
    assert found.table["accuracy"].item() == pytest.approx(0.5, abs=0.15)
    assert any("500 examples against 5" in warning for warning in found["tcav/a"].warnings)


@pytest.mark.parametrize(("width", "scale"), [(3, 1.0), (200, 1.0), (200, 30.0), (3, 20.0)])
@pytest.mark.parametrize("loss", ["logistic", "svm"])
@pytest.mark.parametrize("is_factored", [False, True])
def test_dual_classifiers_match_scikit_learn(loss, width, scale, is_factored):
    signs = np.repeat([1.0, -1.0], 20)
    rows = (randn(40, width).double().numpy() + 0.4 * signs[:, None]) * scale
    gram = Products(torch.tensor(rows), torch.tensor(rows)) if is_factored else Products(torch.tensor(rows @ rows.T))
    coefficients, _ = fit_dual(gram, torch.arange(40)[None], torch.tensor(signs), loss, 0.01)
    if loss == "logistic":
        expected = LogisticRegression(C=2.5, solver="newton-cholesky", tol=1e-12).fit(rows, signs).coef_[0]
    else:  # the squared hinge is a hard margin with 1 / 2C on the kernel's diagonal
        oracle = SVC(kernel="precomputed", C=1e9, tol=1e-7).fit(rows @ rows.T + np.eye(40) / 5, signs)
        expected = oracle.dual_coef_[0] @ rows[oracle.support_]
    assert np.linalg.norm(coefficients[0].numpy() @ rows - expected) < 5e-3 * np.linalg.norm(expected)


def test_the_usual_t_tests_give_the_known_answers_and_warn():
    scores, random_scores = torch.tensor([[0.9, 0.8, 1, 0.7], [0.5, 0.4, 0.6, 0.5]])
    assert two_sided(*runs_statistic(scores, None)) == pytest.approx((5.4222, 0.012308), rel=1e-4)
    assert two_sided(*runs_statistic(scores, random_scores)) == pytest.approx((4.5826, 0.003760), rel=1e-3)
    assert np.isnan(two_sided(*runs_statistic(torch.full([7], 0.3), None))).all()
    for test in ("one_sample", "two_sample"):
        found = measure(curved(), randn(30, 6) * 3, cavs(0.2), cg.TCAV(target=0, test=test, runs=8))
        assert found.table["p_value"].notna().all()
        assert any("share one concept set" in warning for warning in found["tcav/a"].warnings)


@pytest.mark.parametrize("runs", [None, 20])
@pytest.mark.slow
def test_meaningless_concepts_are_significant_about_one_time_in_twenty(runs):
    examples = {str(seed): randn(20, 6, seed=100 + seed) for seed in range(200)}
    p_values = [
        measure(
            curved(),
            randn(10, 6),
            cg.CAVs("0", examples={name: rows}, random=randn(30, 6, seed=1000 + int(name))),
            cg.TCAV(target=0, runs=runs),
            batch_size=64,
        )
        .table["p_value"]
        .item()
        for name, rows in examples.items()
    ]
    assert stats.binomtest(int((np.array(p_values) < 0.05).sum()), 200, 0.05).pvalue > 0.01


def test_a_zero_gradient_is_undefined():
    found = measure(exposed(linear(torch.zeros(2, 6))), randn(9, 6), cavs(), cg.TCAV(target=0))
    assert found["tcav/a"].value is None and "zero" in found["tcav/a"].reason
    assert found.table[["score", "p_value", "significant"]].isna().all(axis=None)


def test_a_constant_gradient_and_duplicates_warn():
    rows = randn(12, 6, seed=1)
    plain, doubled = (
        measure(
            exposed(linear(randn(2, 6))),
            randn(9, 6),
            cg.CAVs("0", examples={"a": each}, random=randn(12, 6, seed=2)),
            cg.TCAV(target=0),
        )
        for each in (rows, torch.cat([rows, rows[:5]]))
    )
    assert doubled.table["statistic"].item() == pytest.approx(plain.table["statistic"].item(), rel=1e-4)
    assert "5 identical duplicates" in doubled["tcav/a"].warnings[0]
    assert "only score 0 or 1" in plain["tcav/a"].warnings[0]


def test_relative_vectors_of_two_concepts_are_opposite():
    found = measure(
        curved(), randn(30, 6) * 3, cg.CAVs("0", examples=cavs().examples, relative=True), cg.TCAV(target=0)
    )
    assert found["tcav/a"].value == pytest.approx(1 - found["tcav/b"].value)


def test_the_chance_band_of_a_direction_is_that_of_random_directions(monkeypatch):
    class HalfSquare(nn.Module):  # its gradient is its input, so a random direction's score is binomial
        def forward(self, rows):
            return (rows**2).sum(1, keepdim=True) / 2

    monkeypatch.setattr("conceptgauge.metrics.influence.tcav.metric._RANDOM_DIRECTIONS", 1000)
    model = cg.Model(exposed(HalfSquare()), task="regression")
    inputs, fit_data = randn(100, 500), randn(2000, 500, seed=2)  # round, so that both kinds of direction are alike
    found = measure(model, inputs, cg.Directions("0", vectors=randn(1, 500, seed=1)), cg.TCAV(), fit_data=fit_data)[
        "tcav/0"
    ]
    assert (found.baseline, *found.baseline_interval) == pytest.approx((0.5, 0.4, 0.6), abs=0.011)


def test_each_concept_is_compared_with_its_own_pool_as_scipy_does():
    values, classes = randn(90).double(), torch.arange(90) // 7 % 3
    classes[80:] = -1
    concepts = [torch.arange(9), torch.arange(10, 45), torch.arange(80, 90)]
    pools = [torch.arange(9, 90), torch.arange(45, 85), torch.arange(30)]
    pairs = list(zip(concepts, pools, strict=True))
    tests = [stats.ttest_ind(values[concept], values[pool], equal_var=False) for concept, pool in pairs]
    overall = Comparison(concepts + pools, torch.zeros(90, dtype=torch.int64), torch.arange(90))
    assert np.transpose(overall.welch(values)) == pytest.approx(np.array(tests))
    assert np.isnan(overall.welch(torch.full_like(values, 0.1))).all()
    tables = [[classes[side[side < 80]].bincount(minlength=3).tolist() for side in pair] for pair in pairs[:2]]
    expected = [stats.chi2_contingency(table, correction=False).pvalue < 0.05 for table in tables]
    confounded = Comparison(concepts + pools, classes, torch.arange(90)).is_confounded()
    assert confounded[:2].tolist() == expected == [True, False]
    assert confounded.isna().tolist() == [False, False, True]


def test_a_group_counts_once_and_a_group_on_both_sides_is_a_pair():
    values, one_class = randn(60).double(), torch.zeros(60, dtype=torch.int64)
    sides = [torch.arange(30), torch.arange(30, 60)]
    sizes = [16, 4, 5, 5, 1, 2, 20, 7]
    means = [part.mean() for part in values.split(sizes)]
    grouped = Comparison(sides, one_class, torch.arange(8).repeat_interleave(torch.tensor(sizes)))
    assert np.ravel(grouped.welch(values)) == pytest.approx(stats.ttest_ind(means[:4], means[4:], equal_var=False))
    paired = Comparison(sides, one_class, torch.arange(30).repeat(2))
    assert np.ravel(paired.welch(values)) == pytest.approx(stats.ttest_rel(values[:30], values[30:]))


@pytest.mark.parametrize("from_labels", [True, False])
def test_near_copies_in_a_group_add_no_evidence(from_labels):
    def measured(copies):
        groups = np.arange(16).repeat(copies)
        rows = randn(16, 6, seed=1)[groups] + 1e-5 * randn(len(groups), 6)
        data = cg.Data(rows, concepts={"a": groups < 8}, groups=groups)
        concepts = cg.CAVs("0", examples={"a": data.select(groups < 8)}, random=data.select(groups >= 8))
        concepts = cg.CAVs("0") if from_labels else concepts
        return measure(curved(), randn(30, 6) * 3, concepts, cg.TCAV(target=0), fit_data=data)

    once, repeated = measured(1), measured(5)
    columns = ["score", "statistic", "p_value"]
    assert repeated.table[columns].to_numpy() == pytest.approx(once.table[columns].to_numpy(), rel=1e-2)
    assert repeated["tcav/a"].interval == pytest.approx(once["tcav/a"].interval, abs=0.1)
    assert any("8 groups of examples against 8" in warning for warning in repeated["tcav/a"].warnings)


@pytest.mark.parametrize("samples", [60, 400])
@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_both_kinds_of_meaningless_direction_are_seldom_significant(samples, power):
    spreads = torch.arange(1.0, 101).double() ** -power
    deviations = randn(samples, 100).double() * spreads
    shuffled, uniform = randn(2000, samples, seed=1).double() @ deviations, randn(2000, 100, seed=2)
    for gradient in (spreads**2, 1 / spreads):
        for directions in (shuffled, uniform):
            _, (_, p_values) = DirectionTest(directions, deviations)(gradient)
            assert (p_values < 0.05).mean() < 0.065


def test_a_real_difference_of_means_is_found_beside_strong_directions():
    spreads = torch.tensor([5.0] * 4 + [1.0] * 60)
    inputs = randn(400, 64) * spreads
    is_present = inputs[:, 10] > 0
    vector = inputs[is_present].mean(0) - inputs[~is_present].mean(0)
    model = exposed(linear(torch.eye(64)[10:12]))
    found = measure(model, inputs, cg.Directions("0", vectors=vector[None]), cg.TCAV(target=0))
    assert found["tcav/0"].verdict == "above chance"


def test_a_language_models_default_ignores_what_all_tokens_share():
    case = toy_language_case()
    assert case.evaluate(cg.TCAV(target=5)).results[0].conventions["output"] == "log_probability"
    assert case.evaluate(cg.TCAV(target=5, output="logit")).results[0].conventions["output"] == "logit"
    assert cg.testing.try_change(cg.TCAV(target=5), case, "logit_shift") == cg.testing.ChangeEffect()


@pytest.mark.parametrize("vector", ["mean", "logistic"])
def test_a_narrow_layer_gives_what_it_gives_with_empty_channels_added(vector):
    """The narrow one keeps the products as two factors, and the wide one as a matrix."""

    def run(width):
        model = nn.Sequential(nn.ConstantPad1d((0, width - 6), 0), nn.ConstantPad1d((0, 6 - width), 0), curved())
        concepts = cg.CAVs("0", examples={"a": randn(30, 6, seed=1) + 0.3}, random=randn(40, 6, seed=2))
        metric = cg.TCAV(target=0, vector=vector, runs=5 if vector == "logistic" else None)
        return cg.evaluate(model, randn(30, 6), concepts=concepts, metrics=metric)

    assert_same(run(6), run(100), tolerance=1e-4)
