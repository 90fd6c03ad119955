"""Choosing what a user left out: the layer, the concepts and the metrics."""
