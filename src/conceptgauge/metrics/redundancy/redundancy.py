"""Dimension 3: concept redundancy."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.core import Chance, Context, Dots, Encoder, Grid, Outcome, Result, Steps, interval
from conceptgauge.metrics.localisation.assignment import AssigningMetric
from conceptgauge.metrics.localisation.formulas import class_redundancy
from conceptgauge.metrics.localisation.peaks import Group, parts_of
from conceptgauge.metrics.shared.listing import chance_columns
from conceptgauge.utilities.arrays import Array, defined_mean, ratio

_CHARTS = (
    Dots(label="class", value="redundancy", axis="redundancy", baseline_name="shuffled points"),
    Grid(
        table="landmarks",
        row="class",
        column="landmark",
        count="count",
        members="concepts",
        caption="How many of a class's concepts sit on each landmark. A count above 1 is redundant.",
    ),
)


class Redundancy(AssigningMetric):
    """The share of a class's prototypes that repeat another's landmark: 1 - distinct landmarks / prototypes.

    It is averaged over the classes. Concepts without classes form one.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.Redundancy())
        >>> list(report["redundancy"].extra_tables)
        ['landmarks']
    """

    name: ClassVar[str] = "redundancy"
    dimension: ClassVar[int] = 3

    merge_sides: bool = False
    """Count a left and a right part as one landmark."""

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        assignment = yield from self._assignment(context, encoder)
        groups = [group for group in assignment.counted_groups if len(group.concepts)] or assignment.counted_groups
        part_of, part_names = parts_of(context.data.landmark_names, merge_sides=self.merge_sides)
        part_of = np.append(part_of, -1)  # so that index -1, no landmark, stays -1
        parts = part_of[assignment.resampled.landmark]
        draws = _by_class(parts, groups)
        shuffled = _by_class(part_of[assignment.shuffled.landmark], groups)

        prototypes = np.array([(parts[0, group.concepts] >= 0).sum() for group in groups])
        floors = np.maximum(0, 1 - ratio(len(part_names), prototypes))
        floor = float(defined_mean(floors))
        bounds = (float(np.fmin(floor, 1)), 1.0)
        low, high = interval(draws, [len(group.samples) for group in groups], bounds=(0, 1))
        table = {
            "class": [group.name for group in groups],
            "redundancy": draws[0],
            "low": np.maximum(low, floors),
            "high": high,
            **chance_columns(shuffled, (0, 1)),
            "floor": floors,
            "prototypes": prototypes,
        }
        result = Result.of(
            "redundancy",
            context.bootstrap.estimate(defined_mean(draws, axis=1), bounds=bounds, among=assignment.is_scored),
            baseline=Chance.from_draws(defined_mean(shuffled, axis=1), bounds=bounds),
            better="lower",
            meaning="The share of a class's concepts that repeat another one's landmark. "
            f"It cannot fall below {floor:.2f} here.",
            undefined=f"No concept has a peak and a visible landmark in {self.min_images} of its images.",
        )
        warnings = list(assignment.warnings)
        estimate, chance = assignment.estimate(context)
        distance = Result.of("distance", estimate, baseline=chance, better="lower", meaning="")
        if distance.value is not None and not distance.beats_baseline:
            warnings.append(
                "The part distance is no better than its baseline, so the landmarks behind this score may be arbitrary."
            )
        return Outcome(
            title="Redundancy",
            results=[result],
            table=pd.DataFrame(table),
            extra_tables={"landmarks": _sharing_table(encoder, groups, parts[0], part_names)},
            charts=_CHARTS,
            warnings=warnings,
            conventions=assignment.conventions
            | {"merge_sides": self.merge_sides, "floor": None if np.isnan(floor) else floor},
        )


def _by_class(parts: Array, groups: list[Group]) -> Array:
    """draws x classes of redundancy, from draws x concepts of parts."""
    return np.stack([class_redundancy(parts[:, group.concepts]) for group in groups], axis=1)


def _sharing_table(encoder: Encoder, groups: list[Group], parts: Array, part_names: list[str]) -> pd.DataFrame:
    rows = []
    for group in groups:
        assigned = parts[group.concepts]
        for part in np.unique(assigned[assigned >= 0]):
            members = [encoder.names[concept] for concept in group.concepts[assigned == part]]
            rows.append((group.name, part_names[part], len(members), "; ".join(members)))
    return pd.DataFrame(rows, columns=["class", "landmark", "count", "concepts"])
