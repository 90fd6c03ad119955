"""Dimensions 2 and 3: whether concepts land on parts, and on different ones."""
