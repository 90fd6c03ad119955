"""What produced a report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from conceptgauge.version import package_versions


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The resolved config, the seed, package versions, content hashes of `model` and `data`, and run-wide warnings."""

    title: str
    config: Mapping[str, Any]
    seed: int
    fingerprints: Mapping[str, str | None]
    versions: Mapping[str, str] = field(default_factory=package_versions)
    warnings: tuple[str, ...] = ()
    concept_counts: Mapping[str, int] = field(default_factory=dict)
    """How many concepts each set has."""
