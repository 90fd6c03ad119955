"""Scores of subgroups, and their verdicts."""

import numpy as np
import pandas as pd
import pytest
from engine.pretend import pretending
from toys import exposed, net, randn, squares

import conceptgauge as cg
from conceptgauge.engine.subgroups import _dealt
from conceptgauge.testing import toy_case

NAMES = ["wing", "beak", "tail"]
SITES = np.array(["arm", "back", "<b>face</b>"] * 100)


def tables(errors, count=300, seed=0):
    random = np.random.default_rng(seed)
    truth = pd.DataFrame(random.random((count, 3)) < 0.4, columns=NAMES).astype(float)
    return (truth - (random.random(truth.shape) < errors)).abs(), truth


def in_subgroups(data, **subgroups):
    data._subgroups = cg.Data(np.zeros(len(data)), subgroups=subgroups).subgroups
    return data


def findings(report):
    return report.subgroups["verdict"].isin(["better", "worse"])


@pytest.fixture(scope="module")
def audit():
    predicted, truth = tables(np.where(SITES[2] == SITES, 0.3, 0.05)[:, None])
    truth = truth.assign(site=SITES, ward=["NA"] * 5 + [""] * 15 + ["01", "1"] * 140)
    return predicted, truth, cg.evaluate_tables(predicted, truth, subgroups=["site", "ward"])


def test_values_differences_and_verdicts(audit):
    predicted, truth, report = audit
    wrong = predicted != truth[NAMES]
    wrong = wrong.add_prefix("error/").assign(error=wrong.mean(axis=1))
    assert len(report.subgroups) == 4 * 6 and list(report["concept_accuracy"].table["concept"]) == NAMES
    for row in report.subgroups.itertuples():
        inside = truth[row.by] == row.subgroup
        value, others = (wrong[row.score][own].mean() for own in (inside, ~inside & (truth[row.by] != "")))
        assert (row.n, row.value, row.difference) == pytest.approx((inside.sum(), value, value - others))
        assert row.low <= row.value < row.high and (row.verdict == "") == (row.n < 10)
    verdicts = report.subgroups.query("score == 'error'").set_index("subgroup")["verdict"]
    assert verdicts[[SITES[2], "arm", "01"]].tolist() == ["worse", "better", "unclear"]
    assert f"`site: {SITES[2]}` is served worse" in report.conclusions["predicted"][2]


def test_an_interval_is_about_that_of_the_subgroup_alone(audit):
    predicted, truth, report = audit
    row = report.subgroups.query("score == 'error' and subgroup == 'arm'").iloc[0]
    alone = cg.evaluate_tables(predicted[::3], truth[NAMES][::3])["concept_accuracy"]["error"]
    assert (row["low"], row["high"]) == pytest.approx(alone.interval, abs=0.008)


@pytest.mark.slow
def test_they_are_stored_and_shown(audit, tmp_path):
    report = audit[2]
    report.save(tmp_path / "run")
    loaded = cg.Report.load(tmp_path / "run").without_samples()
    assert loaded.subgroups.to_dict() == report.subgroups.to_dict() and loaded.conclusions == report.conclusions
    assert list(pd.read_csv(tmp_path / "run/subgroups.csv")) == list(report.subgroups)
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "Concept accuracy by site" in page and SITES[2] not in page


@pytest.mark.parametrize(
    "task", ["classification", *(pytest.param(own, marks=pytest.mark.slow) for own in ("multilabel", "regression"))]
)
def test_each_metric_gives_what_a_run_on_the_subgroup_alone_gives(task):
    case = toy_case(task)
    sides = np.array(["a", "a", "b", "a", "b", "b"] * 4)
    concepts = {
        "own": cg.Units("bottleneck"),
        "early": cg.Units("early"),
        "pca": cg.Discovered("late", method="pca", count=1),
    }
    concepts["classes"] = cg.Prototypes("early", maps="similarity", classes=[0, 0, 1, 1, 1])
    metrics = [
        cg.TaskAccuracy(),
        cg.ConceptAccuracy(concepts="own"),
        cg.Fidelity(concepts="pca"),
        cg.Robustness(concepts="early", perturbation=cg.Perturbation("brightness", strength=[0.5, 1])),
        cg.PartDistance(concepts=["early", "classes"] if task == "classification" else "early", min_images=3),
    ]
    request = {"concepts": concepts, "metrics": metrics, "fit_data": case.fit_data}
    table = cg.evaluate(case.model, in_subgroups(case.data, side=sides), **request).subgroups
    assert set(table["id"]) == {metric.name for metric in metrics}
    alone = cg.evaluate(case.model, case.data.select(sides == "a"), intervals=False, **request)
    for row in table.query("subgroup == 'a' and not score.str.startswith('error/')").itertuples():
        assert row.value == pytest.approx(alone[row.id][row.set, row.score].value, abs=1e-6)
    assert (alone.subgroups["verdict"] == "").all() and alone.subgroups["low"].isna().all()


@pytest.mark.slow
@pytest.mark.parametrize("has_float64", [True, False])
def test_another_device_gives_the_same(has_float64):
    data = in_subgroups(squares(24), side=[0, 1] * 12)
    metrics = [cg.TaskAccuracy(), cg.ConceptAccuracy(concepts="own"), cg.PartDistance(concepts="early")]
    request = {"concepts": {"own": cg.Units("bottleneck"), "early": cg.Units("early")}, "metrics": metrics}
    with pretending(has_float64=has_float64) as device:
        there = cg.evaluate(net().float(), data, device=device, **request).subgroups
    pd.testing.assert_frame_equal(there, cg.evaluate(net().float(), data, **request).subgroups, atol=1e-4)


def test_scores_without_a_threshold_give_their_own_headline():
    scores = randn(60, 2)
    data = cg.Data(scores.exp(), concepts=scores > 0, subgroups={"sex": ["f", "m"] * 30})
    table = cg.evaluate(exposed(), data, concepts=cg.Units("0"), metrics=cg.ConceptAccuracy()).subgroups
    assert table[["score", "value"]].to_numpy().tolist() == [["roc_auc", 1.0]] * 2


def test_whole_groups_trade_their_subgroups_and_the_others_shuffle_theirs():
    groups, codes = np.array([0, 0, 1, 1, 1, 2, 3, 3, 3, 4]), np.array([0, 0, 1, 1, 1, 1, 0, 2, -1, -1])
    [dealt] = _dealt(codes, groups, np.random.default_rng(0), 100)
    assert (dealt[0] == codes).all() and (dealt[:, 8:] == -1).all()
    assert {tuple(row) for row in dealt[:, 6:8].tolist()} == {(0, 2), (2, 0)}
    assert {tuple(row) for row in dealt[:, :6].tolist()} == {(0, 0, 1, 1, 1, 1), (1, 1, 0, 0, 0, 1), (1, 1, 1, 1, 1, 0)}


@pytest.mark.slow
@pytest.mark.parametrize("world", ["patients", "gaps"])
def test_nothing_is_found_where_only_groups_or_gaps_go_with_the_subgroups(world):
    found = 0
    for seed in range(20):
        predicted, truth = tables(0.2, seed=seed)
        truth["site"] = SITES
        if world == "patients":  # five near copies of each sample
            rows = np.repeat(range(60), 5)
            predicted, truth = (table.iloc[rows].reset_index(drop=True) for table in (predicted, truth))
            truth["patient"] = rows
        else:
            truth.loc[(SITES == "arm") & (truth.index > 40), NAMES] = np.nan
        report = cg.evaluate_tables(predicted, truth, subgroups="site", group="patient" if "patient" in truth else None)
        found += findings(report).any()
    assert found <= 3


def test_a_table_and_a_subset_keep_them(tmp_path):
    rows = {"x1": [0.1, 0.2, 0.3], "wing": [1, 0, 1], "smoker": ["yes", "no", ""]}
    pd.DataFrame(rows).to_csv(tmp_path / "table.csv", index=False)
    data = cg.data.table(tmp_path / "table.csv", features="x1", concepts="*", subgroups="Smoker")
    assert data.concepts.names == ["wing"] and data.select([2, 0]).subgroups.to_dict("list") == {
        "Smoker": [None, "yes"]
    }
    report = cg.evaluate(exposed(), data, concepts=cg.Units("0"), metrics=cg.ConceptAccuracy())
    assert set(report.subgroups["subgroup"]) == {"yes", "no"}


def test_a_run_that_has_no_score_for_them_says_so():
    data = in_subgroups(squares(8), side=[0, 1] * 4)
    report = cg.evaluate(net(), data, concepts=cg.Units("bottleneck"), metrics=cg.Leakage(), intervals=False)
    assert report.subgroups.empty and "no scores for subgroups" in report.warnings[0]


@pytest.mark.parametrize(
    ("subgroups", "message"),
    [
        (["f", "m"], "by name"),
        ({"sex": "f"}, "by name"),
        ({"sex": ["f"]}, "1 rows of subgroups"),
        ({"age": np.arange(200) / 2}, "bands"),
        ({"sex": ["Male", "male"] * 100}, "Spell them alike"),
    ],
)
def test_mistakes_are_refused(subgroups, message):
    with pytest.raises(cg.InputError, match=message):
        cg.Data(randn(200, 2), subgroups=subgroups)
