"""Measure how good a concept-based explanation of a neural network is.

The names in `__all__`, here and in `core`, `data`, `demo`, `functional`, `study` and `testing`, are the public surface.
These are listed in `__init__.pyi` and imported on first use, so that `--help` and reading a report load no torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
