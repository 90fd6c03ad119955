"""Metrics that edit a layer and run the rest of the model: steering, erasure and contributions."""
