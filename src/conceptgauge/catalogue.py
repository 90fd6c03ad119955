"""The built-in concept kinds and metrics, by the names that a config uses."""

import importlib
from pathlib import Path
from typing import TypeVar

from conceptgauge.lazy import listed_homes
from conceptgauge.protocol.kinds import Concepts
from conceptgauge.protocol.metric import Metric

T = TypeVar("T")


def _public_subclasses(base: type[T], package: str) -> list[type[T]]:
    classes = []
    for name, module in listed_homes(Path(__file__).with_name("__init__.py")).items():
        if module.startswith(f"{package}."):
            listed = getattr(importlib.import_module(f"conceptgauge.{module}"), name)
            if issubclass(listed, base):
                classes.append(listed)
    return classes


KINDS = {kind.kind: kind for kind in _public_subclasses(Concepts, "concepts")}
METRICS = {
    metric.name: metric for metric in sorted(_public_subclasses(Metric, "metrics"), key=lambda metric: metric.dimension)
}
