"""`WordEncoder`: what the kind `words` hands to the metric that judges it."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from conceptgauge.engine.embedder import Embedder
from conceptgauge.protocol.encoder import Encoder

WORDS = "words"


@dataclass(frozen=True, eq=False, kw_only=True)
class WordEncoder(Encoder):
    """Concepts that stand for words. `meanings` has each one's direction among the `embedder`'s rows, by name."""

    embedder: Embedder
    meanings: Mapping[str, Tensor]
