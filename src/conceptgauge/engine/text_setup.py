"""Fitting a run's texts to its language model: which positions count, and windows for texts that are too long."""

import numpy as np

from conceptgauge.data.batches import load_inputs
from conceptgauge.data.dataset import Data
from conceptgauge.data.long_texts import in_windows
from conceptgauge.errors import count_of
from conceptgauge.models.model import Model
from conceptgauge.models.model_inputs import Feeder
from conceptgauge.models.tokens import TrainingTexts

_TEXTS_AT_ONCE = 256
_SHORTEST_SHARED_START = 4
_CHARACTERS_SHOWN = 60


def keep_to_context(feeder: Feeder, model: Model, texts: TrainingTexts) -> None:
    """Count only the positions that the concepts were made on, unless the user's `max_length` goes further."""
    positions, context = texts.positions, texts.context_size
    if context is not None and model.max_length > context:
        feeder.notes[
            f"max_length is {model.max_length}, but a dictionary's context_size is {context}. "
            "It may do worse at the later positions, on which it was not trained."
        ] = None
    elif positions.stop is None:
        positions = slice(positions.start, context, positions.step)
    feeder.rules.positions = positions


def fitted_texts(data: Data, name: str, feeder: Feeder) -> Data:
    """Under `next_token`: the data with its long texts in windows. A start that they all share no longer counts."""
    if not feeder.predicts_tokens or not isinstance(data.item(0), str) or feeder.known_tokenizer is None:
        return data
    windows = {}
    shared = None
    longest = 0
    for first in range(0, len(data), _TEXTS_AT_ONCE):
        texts = load_inputs(data, np.arange(first, min(first + _TEXTS_AT_ONCE, len(data))))
        assert isinstance(texts, list)
        for sample, text in enumerate(feeder.whole_texts(texts), start=first):
            shared = text.ids if shared is None else _common_start(shared, text.ids)
            longest = max(longest, len(text.ids))
            if len(text.ids) > feeder.window_size:
                windows[sample] = text.pieces(feeder.window_size, feeder.tokenizer.decode)
    if shared is not None and _SHORTEST_SHARED_START <= len(shared) < longest:  # copies of one text have no start
        _leave_out(shared, name, feeder)
    if not windows:
        return data
    feeder.notes[
        f"The {name} has {count_of(len(windows), 'text')} beyond the limit of {feeder.most_tokens} tokens, run as "
        f"{sum(map(len, windows.values())):,} windows. Each is a sample, and a text's windows are resampled together."
    ] = None
    return in_windows(data, windows)


def _common_start(ids: list[int], others: list[int]) -> list[int]:
    for place, (own, other) in enumerate(zip(ids, others, strict=False)):
        if own != other:
            return ids[:place]
    return ids[: len(others)]


def _leave_out(shared: list[int], name: str, feeder: Feeder) -> None:
    first = [] if feeder.first_token is None else [feeder.first_token]
    for start in range(0, len(shared), feeder.window_size):  # it may fill several windows
        part = shared[start : start + feeder.window_size]
        if len(part) >= _SHORTEST_SHARED_START:
            feeder.rules.shared_starts.append([*first, *part])
    text = feeder.tokenizer.decode(shared)
    if len(text) > _CHARACTERS_SHOWN:
        text = text[:_CHARACTERS_SHOWN] + "..."
    feeder.notes[f"All texts of the {name} share a start of {len(shared)} tokens, which do not count: {text!r}."] = None
