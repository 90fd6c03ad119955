"""Dimension 3: concept redundancy."""

from typing import ClassVar

import numpy as np
import pandas as pd

from conceptgauge.arrays import Array, defined_mean, ratio
from conceptgauge.concepts.encoder import Encoder
from conceptgauge.engine.passes import Steps
from conceptgauge.engine.run import Run
from conceptgauge.functional.parts import class_redundancy
from conceptgauge.metrics.parts.assignment import AssigningMetric
from conceptgauge.metrics.parts.peaks import merged_sides
from conceptgauge.results import Outcome, Result
from conceptgauge.stats import UNIT, bootstrap_interval


class Redundancy(AssigningMetric):
    """The share of a class's prototypes that repeat another's landmark."""

    name: ClassVar[str] = "redundancy"
    dimension: ClassVar[int] = 3

    merge_sides: bool = False
    """Count a left and a right part as one landmark."""

    def _measure(self, run: Run, encoder: Encoder) -> Steps[Outcome]:
        found = yield from self._assignment(run, encoder)
        names = run.data.landmark_names
        part_of, names = merged_sides(names) if self.merge_sides else (np.arange(len(names)), names)
        part_of = np.append(part_of, -1)  # so that index -1, no landmark, stays -1

        def by_class(landmarks: Array) -> Array:
            return np.stack([class_redundancy(part_of[landmarks[:, group.concepts]]) for group in found.groups], axis=1)

        draws, shuffled = by_class(found.landmark), by_class(found.shuffled_landmark)
        parts = [part_of[found.landmark[0, group.concepts]] for group in found.groups]
        counts = np.array([(assigned >= 0).sum() for assigned in parts])
        floor = np.maximum(0, 1 - ratio(len(names), counts))
        low, high = bootstrap_interval(draws, [len(group.samples) for group in found.groups], UNIT)
        table = pd.DataFrame(
            {
                "class": [group.name for group in found.groups],
                "redundancy": draws[0],
                "low": np.maximum(low, floor),
                "high": high,
                "baseline": defined_mean(shuffled, axis=0),
                "floor": floor,
                "prototypes": counts,
            }
        )
        sharing = [
            (
                group.name,
                names[part],
                int((assigned == part).sum()),
                "; ".join(encoder.names[c] for c in group.concepts[assigned == part]),
            )
            for group, assigned in zip(found.groups, parts, strict=True)
            for part in np.unique(assigned[assigned >= 0])
        ]
        lowest = float(defined_mean(floor))
        result = Result.of(
            "redundancy",
            run.bootstrap.estimate(defined_mean(draws, axis=1), bounds=(min(lowest, 1.0), 1), among=found.used),
            baseline=float(defined_mean(shuffled)),
            better="lower",
            meaning=(
                "The share of a class's concepts that repeat another one's landmark. "
                f"It cannot fall below {lowest:.2f} here."
            ),
            undefined=f"No concept has a peak and a visible landmark in {self.min_images} of its images.",
        )
        distance, chance = found.estimate(run)
        unplaced = (
            "The part distance is no better than its baseline, so the landmarks behind this score may be arbitrary."
        )
        return Outcome(
            results=[result],
            table=table,
            extra_tables={"landmarks": pd.DataFrame(sharing, columns=["class", "landmark", "count", "concepts"])},
            warnings=[*found.warnings, *([unplaced] if distance.high >= chance - 1e-12 else [])],
            conventions=found.conventions
            | {"merge_sides": self.merge_sides, "floor": None if np.isnan(lowest) else lowest},
        )
