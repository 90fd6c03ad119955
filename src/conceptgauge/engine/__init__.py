"""Passes over the data: sharing them, merging their state, splitting them over processes, and caching them."""
