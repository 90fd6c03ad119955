"""The formulas on arrays: no model, no files, no torch. NaN stands for undefined."""

__all__: list[str] = []
