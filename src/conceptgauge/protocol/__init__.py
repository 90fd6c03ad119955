"""The base classes of metrics and of concept kinds, and what passes between them."""
