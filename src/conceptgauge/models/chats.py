"""A conversation as tokens: the tokenizer's template is run, and only the messages' own words count."""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import numpy as np

from conceptgauge.data.conversations import Conversation
from conceptgauge.data.windows import Window
from conceptgauge.errors import InputError

_CHARACTERS_SHOWN = 60
_MARKER = "\U0010fffd"  # for private use, so no content begins or ends with it


def chat_tokens(tokenizer: Any, conversation: Conversation, roles: Sequence[str] | None) -> Window:
    """The whole rendered conversation. Without `roles`, the messages of all but `system` count."""
    messages = conversation.messages
    text = _rendered(tokenizer, messages)
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    window = Window.of(text, encoded["input_ids"], encoded["offset_mapping"])
    window.is_content = np.zeros(len(window.ids), bool)
    for place, message in enumerate(messages):
        if message["role"] in roles if roles else message["role"] != "system":
            # A template may trim the content, and its own words may be the same, so searching would not find it.
            marked = _rendered(tokenizer, [*messages[:place], message | {"content": _MARKER}, *messages[place + 1 :]])
            start = _alike(text, marked)
            end = len(text) - _alike(text[start:][::-1], marked[start:][::-1])
            window.is_content |= (window.spans[:, 0] < end) & (window.spans[:, 1] > start) & (start < end)
    return window


def _alike(text: str, other: str) -> int:
    """How many characters both begin with."""
    return len(commonprefix([text, other]))  # noqa: RUF071 (these are no paths)


def _rendered(tokenizer: Any, messages: list[dict[str, Any]]) -> str:
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=False))
    except Exception as error:  # a template raises what it likes
        start = Conversation.of(messages)[:_CHARACTERS_SHOWN]
        raise InputError(f"The chat template refuses the conversation that begins {start!r}: {error}") from error
