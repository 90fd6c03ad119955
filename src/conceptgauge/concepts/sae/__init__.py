"""Sparse autoencoders: their arithmetic, their files, and their places in a model."""
