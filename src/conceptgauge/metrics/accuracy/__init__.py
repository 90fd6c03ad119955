"""Dimension 1: how well concepts are predicted."""
