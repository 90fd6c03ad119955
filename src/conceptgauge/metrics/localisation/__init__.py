"""Dimension 2: whether concepts land on parts of the object."""
