"""Comparisons with several runs for each side, and the concepts that moved."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from report.made import concept_table, mean_of, metric, outcome, page_of, report, result, words_of
from scipy import stats

import conceptgauge as cg
from conceptgauge.report.differences import difference_of_runs
from conceptgauge.scores.bootstrap import Bootstrap


def runs(values, reach=0.0):
    return [result(value=value, interval=(value - reach, value + reach) if reach else None) for value in values]


def trained(shown, **more):
    made = report(metric({"s": shown}), **more)
    made.provenance = replace(made.provenance, fingerprints={"model": str(id(made)), "data": "d1"})
    return made


def test_the_reach_of_the_runs_is_added_in_squares():
    first, second = [0.70, 0.78, 0.74], [0.83, 0.75, 0.77, 0.9]
    welch = stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert difference_of_runs(runs(second), runs(first), same_data=False).interval == pytest.approx(welch)
    found = difference_of_runs(runs(second, 0.04), runs(first, 0.03), same_data=False)
    assert np.ptp(found.interval) / 2 == pytest.approx(np.hypot(0.05, np.ptp(welch) / 2))


def test_a_lone_run_is_taken_to_vary_as_the_other_side_does():
    pooled = stats.ttest_ind([0.9], [0.70, 0.78, 0.74]).confidence_interval()
    assert difference_of_runs(runs([0.9]), runs([0.70, 0.78, 0.74]), same_data=False).interval == pytest.approx(pooled)


def test_a_side_with_an_undefined_run_is_undefined():
    undefined = result(value=None, interval=None, reason="All flat.")
    found = difference_of_runs([result(), undefined], [result(), result()], same_data=True)
    assert (found.value, found.reason) == (None, "A value is undefined. All flat.")


def test_a_side_counts_its_verdicts_and_does_not_warn_of_seeds():
    side = [trained(outcome(result(baseline=level))) for level in (0.2, 0.2, 0.6)]
    comparison = cg.compare({"a": side, "b": [trained(outcome()), trained(outcome())]})
    assert "better than chance in 2, within chance in 1 of 3 runs" in words_of(page_of(comparison))
    assert not any("training seed" in warning for warning in comparison.warnings)
    assert "training seeds" in " ".join(cg.compare({"a": side, "b": side[0]}).warnings)


def test_runs_that_are_no_seeds_of_one_thing_are_refused():
    one = trained(outcome())
    with pytest.raises(cg.InputError, match="one run twice"):
        cg.compare({"a": [one, one], "b": one})
    with pytest.raises(cg.InputError, match="same metrics and concept sets"):
        cg.compare({"a": [one, report(metric({"t": outcome()}))], "b": one})


def test_concepts_that_trade_places_are_named_also_from_saved_runs(tmp_path):
    random = np.random.default_rng(0)
    truth = pd.DataFrame(
        {"id": range(400), **{name: random.integers(2, size=400) for name in ("wing", "bill", "tail")}}
    )
    for bad in ("wing", "bill"):
        cg.evaluate_tables(truth.assign(**{bad: truth[bad] ^ (random.random(400) < 0.4)}), truth).save(tmp_path / bad)
    comparison = cg.compare({"old": cg.Report.load(tmp_path / "wing"), "new": cg.Report.load(tmp_path / "bill")})
    moved = comparison.table[comparison.table["concept"] != ""]
    assert dict(zip(moved["concept"], moved["verdict"], strict=True)) == {"wing": "better", "bill": "worse"}
    assert "f1/bill" in repr(comparison)
    assert "Against old, new is better in f1/wing; worse in f1/bill." in words_of(page_of(comparison))


@pytest.mark.parametrize(("concepts", "moved"), [(2, 1), (50, 0)])
def test_moved_concepts_are_corrected_for_their_number(concepts, moved):
    table = concept_table([f"c{number}" for number in range(concepts)])
    shifted = table.copy()
    shifted.loc[0, ["value", "low", "high"]] += 0.2
    found = cg.compare({"a": trained(outcome(table=table)), "b": trained(outcome(table=shifted))}).table
    assert (found["concept"] != "").sum() == moved


def test_sets_of_other_sizes_and_layers_are_called_unfair():
    sets = {"a": {"kind": "discovered", "method": "pca", "layer": "3"}, "b": {"kind": "units", "layer": "4"}}
    run = report(metric({"a": outcome(), "b": outcome()}), config={"concepts": sets})
    run.provenance = replace(run.provenance, concept_counts={"a": 4, "b": 64})
    comparison = cg.compare({"run": run})
    assert comparison.sides[["layer", "kind", "concepts"]].to_numpy().tolist() == [
        ["3", "discovered (pca)", "4"],
        ["4", "units", "64"],
    ]
    assert comparison.warnings[0].startswith("b has 64 concepts and a has 4, so the comparison is unfair")
    assert comparison.warnings[1].startswith("b is at layer 4 and a at 3, and their kinds differ too")


def rate_of_findings(seeds, spread, trials, shift=0.0):
    """Each run is the shared samples' difficulty, its training's luck, and its own noise on each sample."""
    random, bootstrap, found = np.random.default_rng(0), Bootstrap(100, 0), 0
    like = mean_of(np.arange(100))
    for _ in range(trials):
        difficulty = random.normal(size=100)
        sides = {}
        for name, count, level in zip("ab", seeds, (0, shift), strict=True):
            sides[name] = []
            for _ in range(count):
                mean = bootstrap.mean(level + difficulty + spread * random.normal() + 0.5 * random.normal(size=100))
                own = replace(like, value=mean.value, interval=(mean.low, mean.high), replicates=mean.replicates)
                sides[name].append(own)
        found += difference_of_runs(sides["b"], sides["a"], same_data=True).verdict != "unclear"
    return found / trials


def test_seeds_keep_false_findings_rare():
    assert rate_of_findings((3, 3), 0.2, 100) <= 0.08


@pytest.mark.slow
@pytest.mark.parametrize("spread", [0, 0.2, 1])
@pytest.mark.parametrize("seeds", [(1, 1), (3, 1), (2, 2), (3, 3), (5, 5)])
def test_false_findings_over_many_trials(seeds, spread):
    rate = rate_of_findings(seeds, spread, 500)
    print(f"{seeds} runs, spread {spread}: {rate:.1%}")
    if seeds == (1, 1) and spread:
        assert rate > 0.3  # which is why single runs get a warning
    else:
        assert rate <= 0.07


@pytest.mark.slow
def test_seeds_leave_a_real_gap_to_be_found():
    assert rate_of_findings((3, 3), 0.2, 200, shift=0.8) >= 0.8
