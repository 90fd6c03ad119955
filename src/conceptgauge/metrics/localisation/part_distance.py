"""Part localisation distance: how far a concept's peak is from its nearest landmark."""

from dataclasses import replace
from typing import ClassVar

import torch
from torch import Tensor

from conceptgauge.core import Context, Dots, Encoder, Exhibit, Formula, Outcome, Sampling, Steps, exact, ratio, table_of
from conceptgauge.metrics.localisation.assignment import AssigningMetric, Assignment, part_distance
from conceptgauge.metrics.localisation.draws import split_off_chance
from conceptgauge.protocol.strongest_samples import CONCEPTS_SHOWN, SAMPLES_SHOWN
from conceptgauge.utilities.tensors import blocks

_AXIS = "distance, as a share of the diagonal"
_CHART = Dots(label="{concept}: {landmark}", value="distance", axis=_AXIS, baseline_name="shuffled points")


class PartDistance(AssigningMetric):
    """How far each concept's peak is from its nearest landmark, as a share of the diagonal.

    The distances are averaged over a concept's images, then over a class's concepts, then over classes. Chance is the
    same with the peaks shuffled among the images.

    Examples:
        >>> report = cg.testing.toy_case().evaluate(cg.PartDistance())
        >>> report["part_distance"]["distance"].better
        'lower'
    """

    name: ClassVar[str] = "part_distance"
    dimension: ClassVar[int] = 2

    def measure_set(self, context: Context, encoder: Encoder) -> Steps[Outcome]:
        assignment = yield from self._assignment(context, encoder)
        usage = assignment.usage
        nearest = assignment.nearest
        images = nearest.images[0]
        draws, chance = split_off_chance(nearest.mean)
        sampling = Sampling(images, images)
        by_concept = replace(assignment.distance, draws=draws, sampling=sampling, chance=chance, for_each=encoder.names)
        class_of = {concept: own for own in assignment.classes for concept in own.concepts.tolist()}
        columns = {
            "concept": encoder.names,
            "class": [class_of[concept].name for concept in range(encoder.count)],
            "landmark": nearest.named(context.data.landmark_names),
            "distance": by_concept,
            "n": images,
        }
        table = table_of(columns | usage.column)

        # A fair sample, not the best: concepts from the nearest to the farthest, each on its first few images.
        exhibits = {}
        for concept in usage.spread(table["distance"], CONCEPTS_SHOWN // 2, ascending=True):
            title = "{concept}: {landmark}, distance {distance:.3f}".format_map(table.loc[concept])
            exhibits[title] = _exhibits(assignment, concept, class_of[concept].samples)
        return Outcome(
            title="Part distance",
            scores=[assignment.distance],
            formulas=[self._formula(context, assignment)],
            table=table,
            charts=[usage.chart(_CHART, table)],
            warnings=assignment.warnings,
            conventions=assignment.conventions,
            exhibits=exhibits,
            fold_exhibits=False,
            legend={
                "point": "predicted point",
                "landmark": "landmark",
                "note": "Concepts from the nearest to the farthest, each on its first images, not its best.",
            },
        )

    def _formula(self, context: Context, assignment: Assignment) -> Formula:
        """A subgroup's concepts get the landmarks that are nearest on its own images."""
        is_scored = torch.zeros(len(context.data), dtype=torch.bool, device=context.device)
        used = [(own.samples, own.used(assignment.usage)) for own in assignment.classes]
        used = [(samples, concepts) for samples, concepts in used if len(samples) and len(concepts)]
        for samples, _ in used:
            is_scored[samples] = True

        def under(weights: Tensor) -> Tensor:
            scale, size = self._units(context, assignment.landmarks)
            truth = assignment.landmarks.points / scale
            by_class = [exact(weights[:, 0]) * torch.nan]
            for samples, concepts in used:
                counts = exact(weights[:, samples]).T
                nearest = []
                for some in blocks(len(concepts), len(truth) * max(counts.shape), context.device):
                    points = assignment.points[samples, concepts[some, None]] / scale[samples]
                    distances = part_distance(points, truth[:, samples], size[samples])
                    images = exact(~distances.isnan()) @ counts
                    means = ratio(distances.nan_to_num() @ counts, images * (images >= self.min_images))
                    nearest.append(means.nan_to_num(torch.inf).amin(1))
                by_class.append(torch.cat(nearest).nan_to_num(posinf=torch.nan).nanmean(0))
            return torch.stack(by_class).nanmean(0)

        return Formula(assignment.distance, under, is_scored)


def _exhibits(assignment: Assignment, concept: int, samples: Tensor) -> list[Exhibit]:
    points = assignment.points[:, concept]
    truth = assignment.landmarks.points[assignment.nearest.landmark[0, concept]]
    is_complete = (points + truth).isfinite().all(1)
    return [
        Exhibit(sample=sample, point=tuple(points[sample].tolist()), landmark=tuple(truth[sample].tolist()))
        for sample in samples[is_complete[samples]][:SAMPLES_SHOWN].tolist()
    ]
