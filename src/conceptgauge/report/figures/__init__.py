"""The one chart renderer: each plot is laid out once, on a `Sheet`, which is then written as SVG or PDF."""
