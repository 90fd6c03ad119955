"""Typing mistakes in a text."""

import re

import numpy as np

_WORD = re.compile(r"[^\W\d_]{2,}")
_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")


def with_typos(text: str, share: float, random: np.random.Generator) -> str:
    """The text with one mistake in this share of its words of two or more letters, and in at least one."""
    words = list(_WORD.finditer(text))
    count = max(round(share * len(words)), 1)
    # From the end, so that the places of the earlier words stay as they are.
    for place in sorted(random.permutation(len(words))[:count].tolist(), reverse=True):
        word = words[place]
        text = text[: word.start()] + _mistyped(word.group(), random) + text[word.end() :]
    return text


def _mistyped(word: str, random: np.random.Generator) -> str:
    """A letter is dropped, doubled, swapped with the next, or replaced by the key beside it."""
    place = int(random.integers(len(word)))
    before, letter, after = word[:place], word[place], word[place + 1 :]
    mistakes = [before + after, before + letter + letter + after]
    if after and after[0] != letter:
        mistakes.append(before + after[0] + letter + after[1:])
    if keys := _keys_beside(letter):
        mistakes.append(before + keys[random.integers(len(keys))] + after)
    return mistakes[random.integers(len(mistakes))]


def _keys_beside(letter: str) -> str:
    for row in (*_KEYBOARD_ROWS, *map(str.upper, _KEYBOARD_ROWS)):
        if (place := row.find(letter)) >= 0:
            return row[max(place - 1, 0) : place + 2].replace(letter, "")
    return ""
