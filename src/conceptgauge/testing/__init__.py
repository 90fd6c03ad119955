"""The checks that every built-in metric passes, for a metric or a concept kind of your own."""

from conceptgauge.testing.case import Case, toy_case
from conceptgauge.testing.checks import check_metric
from conceptgauge.testing.invariance import ChangeEffect, try_change

__all__ = ["Case", "ChangeEffect", "check_metric", "toy_case", "try_change"]
