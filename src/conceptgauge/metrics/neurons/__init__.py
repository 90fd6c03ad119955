"""Dimension 5: whether units line up with labelled concepts."""
