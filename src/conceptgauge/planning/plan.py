"""The concepts and metrics of a run that names none, with the words and the config that say what was chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from conceptgauge.concepts.discovered import Discovered
from conceptgauge.concepts.words import Words
from conceptgauge.engine.context import Context, Setup
from conceptgauge.errors import count_of, listing
from conceptgauge.planning.catalogue import METRICS
from conceptgauge.planning.layers import choose_layer
from conceptgauge.planning.metrics import as_metric, choose_metrics
from conceptgauge.protocol.concept_set import ConceptSet
from conceptgauge.protocol.metric import Metric
from conceptgauge.report.provenance import Choices

_CONCEPTS = 10
_METHODS = {"nmf": "NMF", "pca": "PCA", "kmeans": "k-means"}


@dataclass(frozen=True)
class Plan:
    """What a run will measure, and what was chosen for the user."""

    sets: Mapping[str, ConceptSet]
    metrics: list[Metric]
    choices: Choices


def plan(
    setup: Setup,
    context: Context,
    sets: Mapping[str, ConceptSet],
    discovery: Mapping[str, Any],
    share: float | None,
    metric_options: Mapping[str, Any],
) -> Plan:
    """Concepts are discovered if there are no `sets`, or options for `discovery`. `share` was set apart to fit on.

    Under `words`, `discovery` may have the options of `Words`, which are then placed at the same layers.
    """
    notes = []
    config: dict[str, Any] = {}
    if share is not None and context.fit_data is not None:
        config["fit_data"] = share
        notes.append(
            f"{count_of(len(context.fit_data), 'sample')} were set apart to fit on, "
            f"and the other {len(context.data):,} are evaluated."
        )
    options = dict(discovery)
    if (options or not sets) and "layer" not in options:
        options["layer"], reason = choose_layer(context, setup.source)
        notes.append(f"The layer is {options['layer']}, {reason}.")
    if of_words := options.pop("words", None):
        layers = _each(options["layer"])
        for layer in layers:
            name = f"words/{layer}" if len(layers) > 1 else "words"
            words = Words(layer, **of_words)
            sets = {**sets, name: ConceptSet(name, words, context)}
            table = {"kind": words.kind, "layer": layer, "image_text_model": words.image_text_model, **of_words}
            config.setdefault("concepts", {})[name] = table
        notes.append(f"The words are model-labelled, by {words.image_text_model}.")
    if len(options) > 1 or (options and not of_words):
        options = {"method": "nmf", **options}
        channels = min(context.layer(layer).channels for layer in _each(options["layer"]))
        options.setdefault("count", max(min(_CONCEPTS, channels // 2), 1))
        name = options["method"] if isinstance(options["method"], str) else "found"
        kinds = Discovered(**options).combinations(name)
        sets = {**sets, **{own: ConceptSet(own, kind, context) for own, kind in kinds.items()}}
        config.setdefault("concepts", {})[name] = {"kind": Discovered.kind, **options}
        if len(kinds) > 1:
            notes.append(f"The explanations are {len(kinds)} sets of concepts, at {listing(_each(options['layer']))}.")
        else:
            method = _METHODS.get(options["method"], options["method"])
            notes.append(
                f"The explanation is {count_of(options['count'], 'concept')} that {method} finds at {options['layer']}."
            )
    config["metrics"], left_out = choose_metrics(context, setup.source, sets)
    for table in config["metrics"]:
        table |= {key: value for key, value in metric_options.items() if key in METRICS[table["name"]].model_fields}
    notes.append("The metrics are those that the model and the data allow at a modest cost.")
    return Plan(sets, [as_metric(table) for table in config["metrics"]], Choices(tuple(notes), left_out, config))


def _each(layers: str | Sequence[str]) -> Sequence[str]:
    return [layers] if isinstance(layers, str) else layers
