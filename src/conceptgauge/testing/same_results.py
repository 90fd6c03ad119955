"""Whether two runs found the same."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.scores.result import Result


def require(is_true: bool, fault: str) -> None:
    """Like `assert`, but never optimised away."""
    if not is_true:
        raise AssertionError(fault)


def assert_same(
    first: Report | Mapping[str, MetricResults], second: Report | Mapping[str, MetricResults], tolerance: float = 1e-6
) -> None:
    """Equal results and tables, up to rounding."""
    require(list(first) == list(second), f"the metrics are {list(first)} and {list(second)}")
    for id in first:
        _assert_same_results(first[id].results, second[id].results, tolerance)
        tables = [{"": metric.table, **metric.extra_tables} for metric in (first[id], second[id])]
        require(list(tables[0]) == list(tables[1]), f"the tables of {id} are {list(tables[0])} and {list(tables[1])}")
        for name in tables[0]:
            left, right = (_with_plain_gaps(of_run[name]) for of_run in tables)
            pd.testing.assert_frame_equal(
                left, right, check_dtype=False, check_exact=False, rtol=tolerance, atol=tolerance, obj=f"{id} {name}"
            )


def is_close(first: object, second: object, tolerance: float) -> bool:
    """For numbers, pairs of numbers and None."""
    if first is None or second is None:
        return first is second
    return bool(np.allclose(np.asarray(first), np.asarray(second), rtol=tolerance, atol=tolerance))


def _assert_same_results(first: tuple[Result, ...], second: tuple[Result, ...], tolerance: float) -> None:
    scores = [[(result.set, result.score) for result in results] for results in (first, second)]
    require(scores[0] == scores[1], f"the scores are {scores[0]} and {scores[1]}")
    for one, other in zip(first, second, strict=True):
        for field in ("value", "interval", "baseline", "baseline_interval", "n", "verdict", "reason", "warnings"):
            left = getattr(one, field)
            right = getattr(other, field)
            is_text = field in ("verdict", "reason", "warnings")
            if not (left == right if is_text else is_close(left, right, tolerance)):
                raise AssertionError(f"the {field} of {one.id} {one.score!r} is {left} and {right}")


def _with_plain_gaps(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(object).where(table.notna(), np.nan)
