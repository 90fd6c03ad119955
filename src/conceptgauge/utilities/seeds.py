"""Seeds that depend on a purpose, and not on what was drawn before."""

import hashlib

import numpy as np


def seed_for(seed: int, *labels: object) -> int:
    """A seed that depends only on the run's seed and on what it is for, such as a name and a sample's index."""
    text = "\x1f".join(str(part) for part in (seed, *labels))
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1


def generator(seed: int, *labels: object) -> np.random.Generator:
    """A generator from `seed_for`."""
    return np.random.default_rng(seed_for(seed, *labels))
