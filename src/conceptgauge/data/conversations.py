"""A list of messages as one sample."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from conceptgauge.errors import InputError


class Conversation(str):
    """Messages, each with a `role` and a text as `content`. As a text, it is their transcript.

    A model does not get the transcript, but what its tokenizer's chat template makes of the `messages`.
    """

    messages: list[dict[str, Any]]

    @classmethod
    def of(cls, messages: Sequence[Any]) -> Self:
        """A conversation of these messages, which are checked."""
        for number, message in enumerate(messages, start=1):
            for key in ("role", "content"):
                if not isinstance(message, Mapping) or not isinstance(message.get(key), str):
                    raise InputError(f"message {number} of the conversation should have a text as its `{key}`.")
        conversation = cls("\n".join(f"{message['role']}: {message['content']}" for message in messages))
        conversation.messages = [dict(message) for message in messages]
        return conversation

    def edited(self, edit: Callable[[str], str]) -> Self:
        """With `edit` applied to each message's content."""
        return self.of([message | {"content": edit(message["content"])} for message in self.messages])
