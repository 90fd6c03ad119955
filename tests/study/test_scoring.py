import numpy as np
import pandas as pd
import pytest
from scipy import stats

from conceptgauge import study
from conceptgauge.errors import InputError
from conceptgauge.report.methods import methods_of
from conceptgauge.report.record import Report
from conceptgauge.study.scoring import compare_groups

HEADER = "participant,condition,k,item,model_prediction,answer"
RIGHT_OF_FOUR = {"baseline": [(2, 2), (1, 3), (3, 4)], "control": [(4, 4), (4, 3)], "maps": [(3, 3), (4, 3), (2, 3)]}


def responses(right=RIGHT_OF_FOUR):
    rows = [
        (f"{condition}{person}", condition, k, f"i{k}-{item}", "AB"[item % 2], "AB"[(item + (item >= hits)) % 2])
        for condition, people in right.items()
        for person, blocks in enumerate(people)
        for k, hits in zip((5, 10), blocks, strict=True)
        for item in range(4)
    ]
    return pd.DataFrame(rows, columns=HEADER.split(","))


@pytest.fixture
def scored(tmp_path):
    def score(table, **options):
        (tmp_path / "r.csv").write_text(table if isinstance(table, str) else table.to_csv(index=False))
        return study.score(tmp_path / "r.csv", **options)

    return score


def test_the_outcome_describes_its_section(scored):
    (section,) = scored(responses())._document().sections
    dots, curves = section.plots
    assert (section.title, dots.axis, dots.baseline) == ("Utility", "utility", "no explanation")
    assert [dot.label for dot in dots.dots] == [line.label for line in curves.lines] == list(RIGHT_OF_FOUR)


def test_known_answer_survives_saving(scored, tmp_path):
    scored(responses()).save(tmp_path / "run")
    found = Report.load(tmp_path / "run")["utility"]
    assert found.table["utility"].tolist() == pytest.approx([1, (2 + 7 / 6) / 2, 1.25])
    curve = found.extra_tables["curve"].set_index(["condition", "k"])
    assert curve.loc["maps", "utility_k"].tolist() == pytest.approx([1.5, 1])
    assert curve.loc["baseline", "accuracy"].tolist() == pytest.approx([0.5, 0.75])
    assert curve.loc[("control", 5), "low"] < 1
    assert [(r.score, r.dimension, r.baseline, r.n) for r in found] == [
        ("utility/maps", 7, 1, 3),
        ("utility/control", 7, 1, 2),
    ]


def test_row_order_changes_nothing(scored):
    first, second = (scored(table)["utility"]["utility/maps"] for table in (responses(), responses()[::-1]))
    assert (first.value, first.interval) == (second.value, second.interval)


def test_the_baseline_group_is_resampled_too(scored):
    low, high = (
        scored(responses({"baseline": [(1, 1), (4, 4)] * 10, "maps": [(3, 3)] * 20}))["utility"].results[0].interval
    )
    assert low < 1.2 - 0.1 and high > 1.2 + 0.1


def test_a_verdict_has_the_p_value_of_the_tukey_table_which_allows_for_all_conditions(scored):
    groups = {"baseline": [(1, 2), (3, 3), (2, 3)] * 4, "maps": [(2, 3), (4, 3), (3, 3)] * 4}
    alone = scored(responses(groups))["utility"]["utility/maps"]
    found = scored(responses(groups | dict.fromkeys("ab", groups["baseline"])))["utility"]
    among, table = found["utility/maps"], found.extra_tables["tukey"].set_index(["condition", "versus"])
    assert among.interval == pytest.approx(alone.interval) and among.p_value > alone.p_value
    assert among.p_value == table["p_value"]["maps", "baseline"] and among.verdict == "better than chance"


def test_a_gain_over_a_low_baseline_has_an_interval_above_1_and_the_methods_name_its_test(scored):
    report = scored(responses({"baseline": [(0, 0), (1, 0), (0, 1), (1, 1), (2, 1)] * 2, "maps": [(2, 2), (1, 2)] * 5}))
    result = report["utility"]["utility/maps"]
    assert result.verdict == "better than chance" and 1 < result.interval[0] < result.value
    text = " ".join(sentence.text for paragraph in methods_of(report._document()) for sentence in paragraph)
    assert "Tukey-Kramer" in text and "Holm" not in text


def test_an_answer_that_was_offered_is_valid_though_the_model_never_gives_it(scored):
    table = responses().replace({"answer": {"A": "C"}})
    report = scored(table.assign(choices="A|B|C"))
    assert report["utility"].table["accuracy"].max() <= 0.5 and "never gives" not in " ".join(report.warnings)
    with pytest.raises(InputError, match="column `choices`"):
        scored(table.assign(choices="A|B|CC"))


def test_anova_and_tukey_agree_with_scipy():
    random = np.random.default_rng(0)
    groups = {
        name: random.normal(mean, 0.1, size) for name, mean, size in [("a", 0.6, 9), ("b", 0.62, 14), ("c", 0.8, 7)]
    }
    found, oracle = compare_groups(groups), stats.tukey_hsd(*groups.values())
    pairs = ([1, 2, 2], [0, 0, 1])
    assert found["tukey"]["p_value"].tolist() == pytest.approx(oracle.pvalue[pairs])
    assert found["tukey"]["low"].tolist() == pytest.approx(oracle.confidence_interval().low[pairs])
    everyone = np.concatenate(list(groups.values()))
    between = sum(len(group) * (group.mean() - everyone.mean()) ** 2 for group in groups.values())
    assert found["anova"]["eta_squared"][0] == pytest.approx(between / (everyone.var() * 30))
    assert found["anova"].loc[0, ["df_between", "df_within"]].tolist() == [2, 27]


def test_results_come_with_and_without_exclusions(scored):
    table = responses().assign(excluded="No")
    table.loc[table.index[table["participant"] == "maps2"][-1], "excluded"] = "too fast"
    found = scored(table)["utility"]
    assert found["utility/maps"].value == pytest.approx((1.75 + 1) / 2)
    assert found.extra_tables["without_exclusions"]["utility"].iloc[-1] == pytest.approx(1.25)
    assert found.extra_tables["exclusions"][["participant", "reason"]].to_numpy().tolist() == [["maps2", "too fast"]]


def test_excluding_everyone_is_undefined_not_zero(scored):
    found = scored(responses().assign(excluded="yes"))["utility"]
    assert [result.value for result in found] == [None, None]
    assert found.extra_tables["without_exclusions"]["utility"].iloc[-1] == pytest.approx(1.25)


def test_a_block_that_a_group_lacks_is_not_averaged_away(scored):
    result = scored(responses().query("condition != 'maps' or k == 5"))["utility"]["utility/maps"]
    assert result.value is None and "no answers" in result.reason


@pytest.mark.parametrize(
    "right", [{"baseline": [(2, 2)], "maps": [(3, 3)]}, {"baseline": [(2, 2)] * 3, "maps": [(3, 3)] * 3}]
)
def test_no_interval_or_test_without_variation_between_people(scored, right):
    found = scored(responses(right))["utility"]
    assert (found["utility/maps"].value, found["utility/maps"].interval) == (1.5, None)
    assert found.extra_tables["anova"].empty


def test_classes_match_across_case_and_number_formats(scored):
    rows = ["a,baseline,5,i,1,1.0", "a,baseline,5,j,Wolf,1", "b,maps,5,i,1,1", "b,maps,5,j,Wolf,wolf "]
    assert scored("\n".join([HEADER, *rows]))["utility"]["utility/maps"].value == 2


def test_empty_and_strange_answers_are_counted(scored):
    table = responses()
    table.loc[0, "answer"], table.loc[1, "answer"] = None, "timeout"
    warnings = " ".join(scored(table).warnings)
    assert "1 empty answer, first on line 2" in warnings and "(timeout), first on line 3" in warnings


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,baseline,5,i,A,B", "line 4: participant 'a' answers item 'i' at k = 5 a second time"),
        ("a,maps,5,j,A,B", "line 4: participant 'a' is in both"),
        ("c,Maps,5,i,A,B", "line 4: the conditions 'maps' and 'Maps'"),
        ("c,maps,five,i,A,B", "line 4: k is .* got 'five'"),
        ("c,maps,2.5,i,A,B", "line 4: k is"),
        ("c,maps,5,i,,B", "line 4: model_prediction is missing"),
    ],
)
def test_faults_name_their_line(scored, row, message):
    with pytest.raises(InputError, match=message):
        scored("\n".join([HEADER, "a,baseline,5,i,A,A", "b,maps,5,i,A,A", row]))


def test_tables_that_cannot_give_a_utility_are_refused(scored):
    with pytest.raises(InputError, match="Did you mean 'baseline'"):
        scored(responses(), baseline="Baseline")
    with pytest.raises(InputError, match="at least one more"):
        scored(responses().query("condition == 'baseline'"))
    with pytest.raises(InputError, match="Name the classes alike"):
        scored(responses().replace({"answer": {"A": "left"}}))
