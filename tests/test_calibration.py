"""The gate on false findings, the rule that every verdict has its worlds, and the calibration table."""

import itertools
from collections import defaultdict
from contextlib import suppress
from functools import cache

import calibration
import gate
import numpy as np
import pandas as pd
import pytest
import torch
from metrics.test_pinned_uncertainty import SETTINGS
from worlds import WORLDS, Trial, language, meaningless
from worlds.layers import real_layer
from worlds.networks import early_resnet

import conceptgauge as cg
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.testing import toy_case

WITHOUT_VERDICTS = {"sobol", "contributions"}
REAL = [name for name, world in WORLDS.items() if world.layers]
SYNTHETIC = [name for name in WORLDS if name not in REAL]


@pytest.fixture(autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(params=WORLDS)
def name(request):
    if request.param in REAL:
        request.getfixturevalue("shared_data")
    return request.param


@cache
def findings(name, seed, planted):
    world = WORLDS[name]
    return world.findings(world.trial(seed, planted))


@pytest.mark.slow
def test_nothing_is_found_where_there_is_nothing(name):
    assert not gate.failures(findings(name, seed, planted=False) for seed in itertools.count())


@pytest.mark.slow
def test_a_planted_effect_is_found(name):
    # A synthetic effect is large, and even seeds have 20 concepts. A moderate one may take several trials.
    seeds = range(12) if name in REAL else (0, 2)
    found = defaultdict(bool)
    for seed in seeds:
        for (metric, score, variant), is_found in findings(name, seed, planted=True).items():
            found[metric, score, "" if name in REAL else variant] |= is_found  # some real variants have little power
        if all(found.values()):
            break
    assert found and not [row for row, is_found in found.items() if not is_found]


def scores_in(names):
    scores = set()
    for name in names:
        for seed in range(len(WORLDS[name].layers) or 1):
            scores |= {(metric, score) for metric, score, _ in findings(name, seed, planted=True)}
    return scores


@pytest.mark.slow
def test_every_score_with_a_verdict_has_a_world():
    in_worlds = scores_in(SYNTHETIC)
    assert set(METRICS) - WITHOUT_VERDICTS <= {metric for metric, _ in in_worlds}
    for task in ("classification", "multilabel", "regression"):
        for metric, concepts in SETTINGS.values():
            with suppress(cg.InputError):  # a metric may refuse a task
                results = toy_case(task, concepts=concepts).evaluate(metric).results
                assert {(one.metric, one.score.partition("/")[0]) for one in results if one.verdict} <= in_worlds


@pytest.mark.slow
def test_every_score_with_a_verdict_has_a_real_world(shared_data):
    assert not scores_in(SYNTHETIC) - scores_in(REAL)


def chance_of_failing(rate):
    """Exact: it follows the probability of each count of false findings that is still undecided."""
    undecided = {0: 1.0}
    failing = 0.0
    for trials in range(1, gate.MOST_TRIALS + 1):
        reached = defaultdict(float)
        for false, probability in undecided.items():
            reached[false] += probability * (1 - rate)
            reached[false + 1] += probability * rate
        failing += sum(share for false, share in reached.items() if gate.decision(false, trials) == "fail")
        undecided = {false: share for false, share in reached.items() if gate.decision(false, trials) == "go on"}
    assert not undecided
    return failing


def test_the_gate_fails_a_verdict_that_is_false_one_time_in_five():
    assert chance_of_failing(0.20) >= 0.9


def test_the_gate_passes_300_verdicts_that_are_each_false_one_time_in_twenty():
    assert 300 * chance_of_failing(0.05) <= 0.02


def test_the_gate_stops_early_for_a_clean_world():
    seeds = itertools.count()
    assert not gate.failures({"clean": False} for _ in seeds)
    assert next(seeds) == 14


def test_the_gate_goes_on_for_a_row_that_is_in_doubt():
    trials = ({"clean": False, "faulty": seed % 5 == 0} for seed in itertools.count())
    assert list(gate.failures(trials)) == ["faulty"]


def test_the_gate_refuses_a_world_without_verdicts():
    with pytest.raises(ValueError, match="no verdict"):
        gate.failures(itertools.repeat({}))


def records(seeds):
    """Of 10 seeds, the score "odd" is false in 4 with coins. Every planted effect is found for even seeds."""
    rows = []
    for seed, score, variant, planted in itertools.product(seeds, ("a", "b", "odd"), ("coins", "dead"), (False, True)):
        found = seed % 2 == 0 if planted else (score, variant) == ("odd", "coins") and seed < 4
        about = {"world": "w", "setting": "cnn", "samples": 150, "planted": planted, "seed": seed}
        rows.append(about | {"metric": "m", "score": score, "variant": variant, "found": found})
    return pd.DataFrame(rows)


def test_the_table_pools_kinds_and_parts_scores_that_differ():
    assert calibration.summary(records(range(10))).splitlines()[2:] == [
        "| `m`: a, b | 0.0% | 20 |  | 50% |",
        "| `m`: odd | 20.0% | 20 | coins: 40% of 10 | 50% |",
    ]
    assert "| w | m | odd | coins | 40% | 10 | 50% | cnn: 40% |" in calibration.details(records(range(10)))


def test_merged_runs_count_each_trial_once(tmp_path):
    files = [tmp_path / "first.json", tmp_path / "second.json"]
    for file, seeds in zip(files, (range(6), range(3, 10)), strict=True):
        records(seeds).to_json(file, orient="split", index=False)
    assert calibration.details(calibration.merged(files)) == calibration.details(records(range(10)))


@pytest.mark.slow
@pytest.mark.parametrize("layer_name", ["cnn", "vit", "lm", "scenes"])
def test_draws_share_no_source_and_the_heads_know_the_classes(shared_data, layer_name):
    layer = real_layer(layer_name)
    drawn, fit = layer.draw(Trial(300, 10, False, 0), group_size=5, missing=0.2)
    data = drawn.data(concepts=drawn.attributes)
    assert len(data) == 300 and len(set(data.groups)) == 60
    assert not set(data.groups) & set(fit.data().groups)
    assert np.isnan(data.concepts.values).mean() == pytest.approx(0.2, abs=0.05)
    commonest_share = np.bincount(layer.labels).max() / len(layer.labels)
    for curved in (False, True):
        predicted = layer.model(curved=curved).source(layer.vectors).argmax(1).numpy()
        assert (predicted == layer.labels).mean() > commonest_share + 0.2


@pytest.mark.slow
def test_the_recorded_language_model_needs_its_layer(shared_data):
    trial = Trial(150, 10, False, 0)
    data, fit_data = language.draw_sentences(trial)
    dead = meaningless.explanations(trial, real_layer("lm").draw(trial)[1])["dead dictionary"]
    concepts = {"whole": cg.Units("0"), "dead dictionary": dead}
    model = language.language_model()
    results = trial.evaluate(model, data, [cg.LossRecovered()], concepts=concepts, fit_data=fit_data)
    recovered = {result.set: result.value for result in results if result.score == "recovered_mean"}
    assert recovered["whole"] == pytest.approx(1, abs=1e-3)
    assert recovered["dead dictionary"] < 0.2


@pytest.mark.slow
def test_the_small_pictures_fit_their_masks_and_the_early_resnet(shared_data):
    trial = Trial(40, 10, False, 0)
    drawn, _ = real_layer("scenes").draw(trial)
    data = drawn.data(drawn.pictures, labels=None, **drawn.places(32))
    model = cg.Model(early_resnet(), normalize="imagenet")
    results = trial.evaluate(model, data, [cg.UnitIoU(quantile=0.9)], concepts=cg.Units("4"))
    assert next(result.value for result in results if result.score == "mean_iou") > 0
