"""Dimension 3: whether different concepts stand for the same thing."""
