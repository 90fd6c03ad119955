"""The concepts and metrics of a run that names none, with the words and the config that say what was chosen."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from conceptgauge.concepts.discovered import Discovered
from conceptgauge.engine.context import Context, Setup
from conceptgauge.errors import count_of
from conceptgauge.planning.layers import choose_layer
from conceptgauge.planning.metrics import as_metric, choose_metrics
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.metric import Metric
from conceptgauge.report.provenance import Choices

_CONCEPTS = 10


@dataclass(frozen=True)
class Plan:
    """What a run will measure, and what was chosen for the user."""

    sets: Mapping[str, ConceptSet]
    metrics: list[Metric]
    choices: Choices


def plan(
    setup: Setup, context: Context, sets: Mapping[str, ConceptSet], layer: str | None, share: float | None
) -> Plan:
    """`layer` is where to discover concepts if there are no `sets`, and `share` what was set apart to fit on."""
    notes = []
    config: dict[str, Any] = {}
    if share is not None and context.fit_data is not None:
        config["fit_data"] = share
        notes.append(
            f"{count_of(len(context.fit_data), 'sample')} were set apart to fit on, "
            f"and the other {len(context.data):,} are evaluated."
        )
    if not sets:
        if layer is None:
            layer, reason = choose_layer(context, setup.source)
            notes.append(f"The layer is {layer}, {reason}.")
        count = max(min(_CONCEPTS, context.layer(layer).channels // 2), 1)
        sets = {"nmf": ConceptSet("nmf", Discovered(layer, count=count), context)}
        config["concepts"] = {"nmf": {"kind": Discovered.kind, "layer": layer, "method": "nmf", "count": count}}
        notes.append(f"The explanation is {count_of(count, 'concept')} that NMF finds at {layer}.")
    config["metrics"], left_out = choose_metrics(context, setup.source, sets)
    notes.append("The metrics are those that the model and the data allow at a modest cost.")
    return Plan(sets, [as_metric(table) for table in config["metrics"]], Choices(tuple(notes), left_out, config))
