"""The meta-predictor study: build it, pilot it with a simulated learner, serve it to people, and score it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
