"""Readers of data sets. Each returns a `Data`, and is also a `format` in a config's [data] table."""

__all__: list[str] = []
