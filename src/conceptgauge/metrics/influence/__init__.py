"""Dimension 4: how much the prediction depends on each concept."""
