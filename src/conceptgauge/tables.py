"""A report of concept accuracy from saved tables, with no model."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from conceptgauge.data.labels import ConceptType
from conceptgauge.files.text import noting_encodings
from conceptgauge.metrics.accuracy.scale import Scale
from conceptgauge.metrics.accuracy.table_comparison import compare_tables
from conceptgauge.report.provenance import Provenance
from conceptgauge.report.record import Report
from conceptgauge.scores.metric_results import MetricResults
from conceptgauge.utilities.options import plain

_NAME = "concept_accuracy"


def evaluate_tables(
    predicted: str | Path | pd.DataFrame,
    truth: str | Path | pd.DataFrame,
    *,
    id: str = "id",
    group: str | None = None,
    types: Mapping[str, ConceptType] | None = None,
    scale: Scale = "auto",
    seed: int = 0,
) -> Report:
    """Concept accuracy from two tables, matched by their `id` column and by column name.

    Args:
        predicted: Scores or values. A categorical concept may have a `name::value` column for each value.
        truth: True labels. Missing ones are skipped.
        id: The column that names each sample.
        group: A column of `truth` whose samples are resampled together, such as a patient.
        types: `binary`, `categorical` or `continuous`, for concepts whose type should not be inferred.
        scale: Whether binary concepts' scores are a `probability` or a `logit`.
        seed: For the intervals.

    Examples:
        >>> truth = pd.DataFrame({"id": list("abcd"), "striped": [1, 0, 1, 0]})
        >>> predicted = truth.assign(striped=[0.9, 0.2, 0.4, 0.1])
        >>> cg.evaluate_tables(predicted, truth)["concept_accuracy"]["error"].value
        0.25
    """
    options: dict[str, Any] = {"id": id, "group": group, "types": types, "scale": scale, "seed": seed}
    with noting_encodings() as encoding_notes:
        outcome = compare_tables(predicted, truth, **options)
    results = MetricResults.gather({"predicted": outcome}, id=_NAME, metric=_NAME, dimension=1)
    provenance = Provenance(
        title="Concept accuracy" + ("" if isinstance(predicted, pd.DataFrame) else f" of {Path(predicted).name}"),
        config=plain({"predicted": predicted, "truth": truth, **options}),
        seed=seed,
        fingerprints={"model": _fingerprint(predicted), "data": _fingerprint(truth)},
        warnings=tuple(encoding_notes),
    )
    return Report({_NAME: results}, provenance)


def _fingerprint(table: str | Path | pd.DataFrame) -> str:
    content = table.to_csv().encode() if isinstance(table, pd.DataFrame) else Path(table).expanduser().read_bytes()
    return hashlib.sha256(content).hexdigest()
