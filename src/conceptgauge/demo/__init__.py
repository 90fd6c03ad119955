"""Drawn creatures with known parts, attributes, masks and counterfactuals, to test a method against the truth."""

from conceptgauge.demo.dataset import creatures

__all__ = ["creatures"]
