"""Labels for the words of a text."""

import operator
from typing import Any, NamedTuple

from conceptgauge.errors import InputError


class Word(NamedTuple):
    """The characters `text[start:end]`, and their label."""

    start: int
    end: int
    label: str


def checked_words(given: Any, text: Any) -> list[Word]:
    """One text's words, from (start, end, label) for each."""
    if not isinstance(text, str):
        raise InputError("words need inputs that are texts")
    try:
        words = [Word(operator.index(start), operator.index(end), str(label)) for start, end, label in given]
    except (TypeError, ValueError) as error:
        raise InputError(f"expected each word as (start, end, label): {error}") from error
    for word in words:
        if not 0 <= word.start < word.end <= len(text):
            raise InputError(f"the word {tuple(word)} is not within the text's {len(text)} characters")
    return words
