"""Long documents from a treebank, for the benchmarks of dictionaries."""

from collections.abc import Iterator
from itertools import count
from pathlib import Path

import numpy as np

import conceptgauge as cg

SENTENCES = 40


def long_documents(file: Path) -> Iterator[str]:
    """Runs of 40 sentences, about 600 tokens. After the file's end they come shuffled, so the stream never ends."""
    data = cg.data.conllu(file)
    order = np.arange(len(data))
    for repeat in count():
        for start in range(0, len(order) - SENTENCES, SENTENCES):
            yield " ".join(str(data.item(sample)) for sample in order[start : start + SENTENCES])
        order = np.random.default_rng(repeat).permutation(order)
