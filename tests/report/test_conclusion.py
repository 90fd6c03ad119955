"""The second verdict, the conclusion, the sweep's table and the gauges, from results that are made by hand."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.made import AWKWARD, mean_of, metric, outcome, page_of, report, result, words_of
from scipy import stats

import conceptgauge as cg
from conceptgauge.report.differences import against_rivals, difference
from conceptgauge.report.plots import Scale
from conceptgauge.scores.result import Rival

NOISE = np.random.default_rng(0).normal(size=(21, 200)) / 3
NOISE -= NOISE.mean(1, keepdims=True)


def draws(mean, deviation):
    offsets = stats.zscore(np.arange(20), ddof=1) * deviation
    return [mean_of(mean + offset + noise) for offset, noise in zip(offsets, NOISE[1:], strict=True)]


def test_the_second_verdict_adds_the_draws_prediction_interval_in_squares():
    own = mean_of(0.831 + NOISE[0])
    rival = against_rivals(own, {"sampled": draws(0.454, 0.117)})
    paired_reach = np.ptp(difference(own, mean_of(0.454 + NOISE[1:].mean(0)), same_data=True).interval) / 2
    reach = np.hypot(stats.t.ppf(0.975, 19) * 0.117 * 1.05**0.5, paired_reach)
    assert (rival.name, rival.verdict, rival.value) == ("sampled", "better", pytest.approx(0.454))
    assert rival.interval == pytest.approx((0.377 - reach, 0.377 + reach), abs=0.005)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_result_must_beat_every_rival_and_losing_is_corrected_for_their_number(sign):
    own = mean_of(NOISE[0], better="higher" if sign > 0 else "lower")
    reach = np.ptp(against_rivals(own, {"pca": [mean_of(NOISE[1])]}).interval) / 2
    weak, slightly_stronger = ([mean_of(sign * value + NOISE[1])] for value in (-1, 1.08 * reach))
    assert against_rivals(own, {"units": weak}).verdict == "better"
    assert against_rivals(own, {"pca": slightly_stronger}).verdict == "worse"
    both = against_rivals(own, {"units": weak, "pca": slightly_stronger})
    assert (both.name, both.verdict) == ("pca", "unclear")
    assert against_rivals(own, {"units": weak, "object": draws(-sign * 1.5, 1)}).verdict == "unclear"


def scored(value, rival=None, **more):
    if rival:
        more["rival"] = Rival(name="sampled", value=0.5, difference=value - 0.5, interval=(-1, 1), verdict=rival)
    return result(value=value, interval=(value - 0.01, value + 0.01), best=1, **more)


def concluded(*, count=10, classes=None, pca=None, rivals=True, name="set", **headlines):
    shown = pd.DataFrame({"score": "overlap", "rival": "pca", "draw": 0, "value": [pca], "judged": False})
    metrics = [
        metric({"" if id == "task_accuracy" else name: outcome(own, extra_tables={"rivals": shown} if pca else {})}, id)
        for id, own in headlines.items()
    ]
    made = report(*metrics, config={"rivals": rivals})
    facts = {"concept_counts": {name: count}, "channels": {name: 64}, "predicted_classes": classes}
    return cg.Report({id: made[id] for id in made}, replace(made.provenance, **facts))


GOOD, WEAK = scored(0.9, "better"), scored(0.6, "better")


@pytest.mark.parametrize(
    ("given", "point", "step"),
    [
        ({"task_accuracy": scored(0.2), "fidelity": WEAK}, "`task_accuracy`", "`weights`"),
        ({"fidelity": scored(1, finding="undecidable", warnings=("Too easy.",))}, "`fidelity`", "Too easy."),
        ({"fidelity": WEAK, "leakage": scored(0.1)}, "worse than chance on `leakage`", "section on `leakage`"),
        ({"fidelity": WEAK, "pca": 0.75}, "lose 40%", "`method`"),
        ({"fidelity": WEAK, "pca": 0.65}, "lose 40%", "`count` of 20"),
        ({"fidelity": WEAK, "count": 40}, "`fidelity`", "`count` of 64"),
        ({"fidelity": WEAK, "classes": 21}, "`fidelity`", "fewer classes, or a `count` of 21"),
        ({"loss_recovered": WEAK, "count": 100}, "`loss_recovered`", "`active`"),
        ({"loss_recovered": scored(0.6, "unclear"), "count": 100}, "`loss_recovered`", "`method`"),
        ({"reconstruction": WEAK, "fidelity": GOOD, "unit_iou": scored(0.4, "worse")}, "`unit_iou`", "`method`"),
        ({"fidelity": GOOD}, "`unit_agreement`", "`labels`"),
        ({"fidelity": GOOD, "unit_iou": scored(0.9), "rivals": False}, "`unit_iou`", "`rivals`"),
        ({"fidelity": GOOD, "unit_iou": scored(0.6, "unclear")}, "`unit_iou`", "`method`"),
        ({"fidelity": GOOD, "unit_iou": GOOD}, "No weak point", "`study`"),
        ({"concept_accuracy": replace(scored(0.71), baseline=0.5)}, "far from their labels", "`concept_accuracy`"),
        ({"concept_accuracy": replace(scored(0.95), baseline=0.5)}, "No weak point", "`study`"),
        ({"unit_iou": scored(0.9)}, "No weak point", "`study`"),
    ],
)
def test_the_weakest_point_and_the_next_step(given, point, step):
    sentences = concluded(**given).conclusions["set"]
    assert point in sentences[2]
    assert step in sentences[3]


def test_the_first_two_sentences_state_what_is_kept_and_each_comparison():
    matched = scored(0.6, "unclear", untrained=0.595)
    made = concluded(reconstruction=scored(0.7, "worse", untrained=0.1), fidelity=WEAK, unit_iou=matched, pca=0.65)
    assert made.conclusions["set"][:2] == (
        "The 10 concepts keep 60% of the model's predictions (`fidelity`), and as many principal components keep 65%.",
        "Against cheap rivals, they are better on `fidelity`; worse on `reconstruction`; not clearly different on "
        "`unit_iou`; an untrained model does as well on `unit_iou`.",
    )


def test_beating_the_rivals_does_not_hide_being_within_chance():
    sentences = concluded(fidelity=replace(GOOD, finding="within")).conclusions["set"]
    assert sentences[1].endswith("better on `fidelity`; but they do not beat chance on `fidelity`.")


def test_the_conclusion_opens_the_page_and_the_summary_and_survives_saving(tmp_path):
    made = concluded(fidelity=replace(WEAK, untrained=0.3), pca=0.65, name=AWKWARD)
    assert str(made).startswith(f"{AWKWARD}: The explanation is weak.")
    page = words_of(page_of(made).partition("<main>")[2])
    assert page.index("Next step. Use more concepts") < page.index("Scorecard") < page.index("better than every rival")
    made.save(tmp_path)
    loaded = cg.Report.load(tmp_path)
    assert (loaded.conclusions, loaded.results) == (made.conclusions, made.results)
    assert json.loads((tmp_path / "report.json").read_text())["results"][0]["rival"]["verdict"] == "better"
    assert loaded.to_frame()[["rival", "rival_verdict", "untrained"]].values.tolist() == [["sampled", "better", 0.3]]


def test_the_terminal_says_why_a_score_has_no_verdict():
    results = result("a", baseline=None), result("b", interval=None), result("c", finding="untested")
    lines = str(report(metric({"": outcome(*results)}))).splitlines()
    assert [line.partition("none: ")[2] for line in lines[2:]] == ["no chance level", "no interval", "only describes"]


def test_a_sweep_marks_the_smallest_count_that_is_surely_enough_and_leads_with_it(tmp_path):
    kept = {2: 0.5 + NOISE[0], 4: 0.86 + NOISE[1], 8: 0.87 + NOISE[0], 16: 0.9 + NOISE[0]}
    outcomes = {f"pca/{count}": outcome(mean_of(values)) for count, values in kept.items()}
    sets = {f"pca/{count}": {"kind": "discovered", "method": "pca", "count": count} for count in kept}
    made = report(metric(outcomes, "fidelity"), config={"concepts": sets})
    counts = dict(zip(sets, kept, strict=True))
    made = cg.Report({"fidelity": made["fidelity"]}, replace(made.provenance, concept_counts=counts))
    assert made.sweep["enough"].tolist() == [False, False, True, False]  # 4 is near the best, but not surely
    assert str(made).startswith("pca/8: ") and "1 more set" in str(made)
    assert [plot.name for plot in made._document().tradeoffs] == ["sweep_fidelity_count"]
    made.export(tmp_path)
    assert pd.read_csv(tmp_path / "sweep.csv")["count"].tolist() == list(kept)


@pytest.mark.parametrize(
    ("fields", "ends", "place"),
    [
        ({"value": 0.37, "best": 1}, (0, 1), 37),
        ({"value": -4.0, "best": 1}, (0, 1), 0),
        ({"value": 0.1, "best": 0, "better": "lower", "bounds": (0, None)}, (0.4, 0), 75),
        ({"value": 0.1, "best": 0, "better": "lower", "bounds": (0, 1)}, (1, 0), 90),
    ],
)
def test_a_gauge_has_a_fixed_scale_with_the_best_value_on_the_right(fields, ends, place):
    scale = Scale.of_gauges([result(**fields)])
    assert ((scale.low, scale.high), scale.at(fields["value"])) == (ends, place)
