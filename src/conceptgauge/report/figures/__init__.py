"""Plots as matplotlib figures, and those as SVG and PDF. matplotlib is slow to import, so this is imported on use."""
