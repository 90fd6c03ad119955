"""Dimension 6: whether an explanation stays the same when nothing important changes."""
