"""What produced a report."""

import platform
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from typing import Any

from conceptgauge.version import __version__

_PACKAGES = ("torch", "numpy", "scipy", "scikit-learn", "pandas", "pillow", "timm", "transformers")


def package_versions() -> dict[str, str]:
    versions = {"conceptgauge": __version__, "python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:
            continue
    return versions


@dataclass(frozen=True, kw_only=True)
class Provenance:
    """The resolved config, the seed, package versions, content hashes of `model` and `data`, and run-wide warnings."""

    title: str
    config: Mapping[str, Any]
    seed: int
    fingerprints: Mapping[str, str | None]
    versions: Mapping[str, str] = field(default_factory=package_versions)
    warnings: tuple[str, ...] = ()
