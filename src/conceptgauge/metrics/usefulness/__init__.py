"""Dimension 7: whether an explanation helps people. The study's commands use it without torch."""
