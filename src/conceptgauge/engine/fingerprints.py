"""Telling whether two runs saw the same data."""

import hashlib
from collections.abc import Mapping

import numpy as np

from conceptgauge.data.dataset import Data


def data_fingerprint(data: Data, digests: Mapping[int, bytes]) -> str:
    """A hash of the inputs that were read, as the model saw them, and of their annotations; masks only by name."""
    samples = sorted(digests)
    digest = hashlib.sha256(b"".join(digests[sample] for sample in samples))
    if samples:
        digest.update(data.labels_at(np.array(samples)).tobytes())
    if data.has("concepts") and not data.is_dataset:
        digest.update(f"{data.concepts.concepts}".encode() + data.concepts.values.tobytes())
    if data.has("landmarks") and not data.is_dataset:
        for sample in samples:
            digest.update(data.landmarks_at(sample).tobytes())
    digest.update(f"{data.mask_source and list(data.mask_source.names)}".encode())
    return digest.hexdigest()
