"""A side cannot win a comparison by being worse, or by leaving out what it gets wrong."""

import numpy as np
import pandas as pd
import pytest

import conceptgauge as cg

COUNT = 120
TYPES = ("binary", "categorical", "continuous")


def truth_of(types, random):
    columns = {
        "binary": random.integers(2, size=COUNT).astype(float),
        "categorical": random.choice(list("xyz"), COUNT),
        "continuous": random.normal(size=COUNT),
    }
    return pd.DataFrame(
        {"id": range(COUNT)} | {f"{kind}{n}": np.roll(columns[kind], n) for kind in types for n in (1, 2)}
    )


def spoiled(table, column, rows):
    wrong = table[column].map({"x": "y", "y": "z", "z": "x"}) if "categorical" in column else 1 - table[column]
    return table.assign(**{column: table[column].mask(rows, wrong)})


@pytest.mark.parametrize("types", [TYPES[:1], TYPES[1:2], TYPES[2:], TYPES[1:], TYPES])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_the_side_with_more_errors_is_never_better(types, seed):
    random = np.random.default_rng(seed)
    truth = fewer = more = truth_of(types, random)
    for column in truth.columns[1:]:
        luck = random.random(COUNT)
        fewer = spoiled(fewer, column, luck < 0.05)
        more = spoiled(more, column, luck < random.uniform(0.4, 0.9))
    table = cg.compare({"fewer": cg.evaluate_tables(fewer, truth), "more": cg.evaluate_tables(more, truth)}).table
    assert set(table["verdict"]) <= {"worse", "unclear"}
    assert {kind for kind in types if table["concept"].str.startswith(kind).any()} == set(types)


@pytest.mark.parametrize("way", ["empty cells", "no rows", "no column"])
def test_leaving_out_the_errors_wins_nothing(way):
    truth = truth_of(["binary"], np.random.default_rng(0))
    is_wrong = np.arange(COUNT) % 10 < 4
    full = spoiled(truth, "binary1", is_wrong)
    trimmed = {
        "empty cells": full.assign(binary1=full["binary1"].mask(is_wrong)),
        "no rows": full[~is_wrong],
        "no column": full.drop(columns="binary1"),
    }
    comparison = cg.compare(
        {"full": cg.evaluate_tables(full, truth), "trimmed": cg.evaluate_tables(trimmed[way], truth)}
    )
    assert set(comparison.table["verdict"]) == {""} and comparison.table["difference"].iloc[0] < 0
    assert "same labels of binary1" in comparison.table["reason"].iloc[0]


def test_a_printed_comparison_shows_a_later_score_that_alone_moved():
    truth = truth_of(["binary", "continuous"], np.random.default_rng(0))
    sides = {"old": truth, "new": truth.assign(continuous1=0.5, continuous2=0.5)}
    printed = repr(cg.compare({name: cg.evaluate_tables(table, truth) for name, table in sides.items()}))
    assert "mean_rmse" in printed and "mean_f1" not in printed
