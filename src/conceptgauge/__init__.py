"""Measure how good a concept-based explanation of a neural network is."""
