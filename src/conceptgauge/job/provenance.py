"""What a finished run records about its model, data and settings."""

from collections.abc import Mapping
from typing import Any

from conceptgauge.data.dataset import Data
from conceptgauge.engine.context import Context, Setup
from conceptgauge.engine.fingerprints import data_fingerprint
from conceptgauge.engine.run_setup import Settings
from conceptgauge.engine.sources import LiveSource
from conceptgauge.models.loading import published_class_names
from conceptgauge.models.model import Model
from conceptgauge.protocol.concepts import Concepts
from conceptgauge.report.provenance import Provenance
from conceptgauge.utilities.options import plain


def provenance_of(
    setup: Setup,
    context: Context,
    model: Model,
    concepts: Mapping[str, Concepts],
    settings: Settings,
    sources: Mapping[str, Any],
    encoding_notes: list[str],
) -> Provenance:
    """What a report says of how it was made. `sources` has a config's own tables for its data."""
    source = setup.source
    normalization = None
    precision: str = settings.precision
    if isinstance(source, LiveSource):
        normalization = vars(source.network.feeder).get("normalization")  # only if images needed it
        if precision == "full":
            precision = source.network.half_weights or precision
    config = {
        **plain(settings),
        "device": str(source.device),
        "batch_size": setup.batch_size,
        "precision": precision,
        "model": plain(model) | {"normalize": plain(normalization)},
    }
    fingerprints = {"model": source.fingerprint}
    notes = []
    for name, data in (("data", setup.data), ("fit_data", setup.fit_data)):
        if data is not None:
            config[name] = plain(sources.get(name, {})) | _describe(data)
            fingerprints[name] = data_fingerprint(data, context.digests(data))
            notes += data.notes
    config["concepts"] = {name: {"kind": kind.kind, **plain(kind)} for name, kind in concepts.items()}
    config["metrics"] = [
        {"name": metric.name, **plain(metric), "id": metric.result_id} for metric in context.metrics.values()
    ]
    return Provenance(
        title=plain(model.source),
        config=config,
        seed=setup.seed,
        fingerprints=fingerprints,
        class_names=published_class_names(model, context.task.names),
        warnings=tuple(dict.fromkeys([*notes, *context.copy_warnings, *encoding_notes, *source.notes, *setup.notes])),
    )


def _describe(data: Data) -> dict[str, Any]:
    framing = data.framing
    if framing.size is None:
        return {"samples": len(data)}
    description = {
        "samples": len(data),
        "size": list(framing.size),
        "resize": framing.resize or "stretch",
        "crop_fraction": framing.crop_fraction,
        "filter": framing.filter.name.lower(),
    }
    if framing.scaling.fit != "cover":
        description["fit_before_crop"] = framing.scaling.fit
    return description
