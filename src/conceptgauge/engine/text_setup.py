"""Fitting a run's texts to its language model: which positions count, windows for long texts, and the budget."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from conceptgauge.data.conversations import Conversation
from conceptgauge.data.dataset import Data
from conceptgauge.data.long_texts import in_windows
from conceptgauge.errors import InputError, count_of, listing
from conceptgauge.models.model import Model
from conceptgauge.models.model_inputs import Feeder
from conceptgauge.models.tokens import TrainingTexts
from conceptgauge.utilities.arrays import Array

_TEXTS_AT_ONCE, _CHARACTERS_AT_ONCE = 256, 50_000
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
    """Under `next_token`: the data in windows, and within its budget. A start that all texts share no longer counts."""
    has_texts = isinstance(data.item(0), str)
    if not feeder.predicts_tokens or not has_texts or feeder.known_tokenizer is None:
        if isinstance(data.item(0), Conversation) or data.token_budget or feeder.roles:
            raise InputError(
                "Conversations, `roles` and a budget of `tokens` need texts, a language model under the task "
                "'next_token', and a Hugging Face tokenizer."
            )
        return data
    roles: set[str] = set()
    wholes = []
    for texts in _in_batches(data):
        roles.update(_checked_roles(texts, feeder))
        wholes += feeder.whole_texts(texts, remember=True)
    if (roles or name == "data") and (absent := set(feeder.roles or ()) - roles):
        found = f"Its roles are {listing(sorted(roles))}." if roles else "It has no conversations."
        raise InputError(f"No message of the {name} has the role {min(absent)!r}. {found}")
    shared = _common_start([text.ids for text in wholes])
    longest = max(len(text.ids) for text in wholes)
    if not roles and _SHORTEST_SHARED_START <= len(shared) < longest:  # copies of one text have no start
        _leave_out(shared, name, feeder)
    windows = {
        sample: text.pieces(feeder.window_size, feeder.tokenizer.decode)
        for sample, text in enumerate(wholes)
        if len(text.ids) > feeder.window_size and text.is_content is None
    }
    fitted = in_windows(data, windows) if windows else data
    if data.token_budget:
        fitted = _within_budget(fitted, data.token_budget, name, feeder)
    owners = np.repeat(range(len(data)), [len(windows.get(sample, [None])) for sample in range(len(data))])
    split = [sample for sample in owners[: len(fitted)].tolist() if sample in windows]
    if split:
        feeder.notes[
            f"The {name} has {count_of(len(set(split)), 'text')} beyond the limit of {feeder.most_tokens} tokens, run "
            f"as {count_of(len(split), 'window')}. Each is a sample, and a text's windows are resampled together."
        ] = None
    return fitted


def _in_batches(data: Data) -> Iterator[list[str]]:
    """A tokenizer needs hundreds of bytes for each token of a batch, so long texts come a few at a time."""
    texts: list[str] = []
    characters = 0
    for sample in range(len(data)):
        texts.append(cast(str, data.item(sample)))
        characters += len(texts[-1])
        if len(texts) == _TEXTS_AT_ONCE or characters >= _CHARACTERS_AT_ONCE or sample == len(data) - 1:
            yield texts
            texts, characters = [], 0


def _checked_roles(texts: list[str], feeder: Feeder) -> list[str]:
    """The roles in those texts that are conversations, which the tokenizer must be able to render."""
    roles = [message["role"] for text in texts if isinstance(text, Conversation) for message in text.messages]
    if roles and not (feeder.tokenizer.chat_template and feeder.tokenizer.is_fast):
        raise InputError(
            "Conversations need a fast tokenizer with a chat template, and this one is not. Use a chat model, give "
            "the model's `tokenizer` a `chat_template`, or give plain texts."
        )
    return roles


def _within_budget(data: Data, budget: int, name: str, feeder: Feeder) -> Data:
    """The first samples, up to the one at which the counted positions reach the budget."""
    counts: list[int] = []
    for texts in _in_batches(data):
        is_counted = feeder.mask(feeder.tokenize(texts))
        assert is_counted is not None
        counts += is_counted.sum(1).tolist()
    totals = np.cumsum(counts)
    if totals[-1] < budget:
        feeder.notes[f"The {name} has only {totals[-1]:,} tokens that count, of the {budget:,} asked for."] = None
    return data.select(slice(int(np.searchsorted(totals, budget)) + 1))


def _common_start(texts: list[Array]) -> list[int]:
    shared = min(texts, key=len)
    for ids in texts:
        shared = shared[np.logical_and.accumulate(shared == ids[: len(shared)])]
        if not len(shared):
            break
    return list(shared.tolist())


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
