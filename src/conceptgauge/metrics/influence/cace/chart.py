"""Choosing the effects to draw."""

import pandas as pd

from conceptgauge.core import Dots
from conceptgauge.metrics.influence.cace.effects import OTHERS
from conceptgauge.models.tasks import Task

_USUAL_ROWS = 12
_CHANGE = ["concept", "from", "to"]


def effect_chart(task: Task, table: pd.DataFrame) -> Dots:
    rows = _strongest_rows(table)
    target = "class" if task.has_probabilities else "output"
    return Dots(
        label="{concept}: {from} \u2192 {to}, " + target + " {class}",
        value="effect",
        axis="change in probability" if task.has_probabilities else "change in the output",
        baseline_name="no effect",
        other="observational",
        other_name="observational",
        rows=rows,
        caption=f"{len(rows)} of {len(table):,} rows: for each change, the {target} with the largest differences.",
    )


def _strongest_rows(table: pd.DataFrame) -> list[int]:
    """A row for each of the largest changes, with those of one concept together."""
    changes = table[table["from"] != OTHERS]
    # A change and its reverse say the same; the one that is listed first stays.
    both_ways = changes["concept"].astype(str) + changes[["from", "to"]].map(str).apply(sorted, axis=1).map(repr)
    changes = changes[changes["from"] == changes["from"].groupby(both_ways).transform("first")]
    # The observational difference counts too: where it is large and the effect is not, the data is confounded.
    size = changes["effect"].abs() + changes["observational"].abs().fillna(0)
    # Two classes tie but for rounding. The second, usually the positive one, then stands for both.
    size += 1e-5 * (changes.groupby(_CHANGE).cumcount() > 0)
    strongest = changes.loc[size.sort_values(ascending=False).index].drop_duplicates(_CHANGE)
    rows_for_each_concept = max(_USUAL_ROWS // changes["concept"].nunique(), 1)
    shown = strongest.groupby("concept").head(rows_for_each_concept).head(2 * _USUAL_ROWS)
    rows = []
    for _, of_concept in shown.groupby("concept", sort=False):
        rows += of_concept.index.tolist()
    return rows
