"""Dimension 1: how well concepts are predicted. Scoring saved tables imports no torch."""
