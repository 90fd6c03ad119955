"""The words of a text, and marks on them. Places count characters, as Python's slices do."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import groupby

from conceptgauge.study.manifest import Passage, Span

_CONTROL_WORDS = 3
_EXCERPT_MARGIN = 80
_WORD = re.compile(r"l[lm]*(?:'l[lm]*)*|sm*")
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")


def _kind(character: str) -> str:
    """l: a letter or digit. m: an accent. s: stands alone, as an emoji or a Chinese character does."""
    category = unicodedata.category(character)
    if character in "'\u2019":
        return "'"
    if category.startswith("M"):
        return "m"
    if category == "So" or unicodedata.name(character, "").startswith(_UNSPACED_SCRIPTS):
        return "s"
    if category.startswith(("L", "N")):
        return "l"
    return " "


def word_spans(text: str) -> list[Span]:
    """In scripts that put no spaces between words, each character counts as one."""
    return [match.span() for match in _WORD.finditer("".join(map(_kind, text)))]


def _spelling(word: str) -> str:
    return unicodedata.normalize("NFKC", word).casefold().replace("\u2019", "'")


def words_of(text: str) -> list[str]:
    """In order, and spelled so that case makes no difference."""
    return [_spelling(text[start:end]) for start, end in word_spans(text)]


def places_of_words(text: str) -> dict[str, list[Span]]:
    """Where each word occurs in a text."""
    places: dict[str, list[Span]] = {}
    for word, span in zip(words_of(text), word_spans(text), strict=True):
        places.setdefault(word, []).append(span)
    return places


def find_phrase(text: str, phrase: str) -> list[Span]:
    """Every place where the phrase's whole words follow each other in the text."""
    spans, words, wanted = word_spans(text), words_of(text), words_of(phrase)
    if not wanted:  # punctuation
        return [match.span() for match in re.finditer(re.escape(phrase), text)]
    starts = [start for start in range(len(words)) if words[start : start + len(wanted)] == wanted]
    return [(spans[start][0], spans[start + len(wanted) - 1][1]) for start in starts]


def without(text: str, spans: Iterable[Span]) -> str:
    """The text with some spans cut out."""
    for start, end in sorted(spans, reverse=True):
        before, after = text[:start], text[end:]
        if not before or before.endswith(" "):
            after = after.removeprefix(" ")  # some tokenizers make a token of a second space
        text = before + after
    return text


def joined(spans: Iterable[Span]) -> tuple[Span, ...]:
    """In order, with those that touch or overlap made one."""
    merged: list[Span] = []
    for start, end in sorted(spans):
        if merged and start <= merged[-1][1]:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return tuple(merged)


def control_marks(text: str) -> tuple[Span, ...]:
    """The longest words: they look like an explanation, and depend on the text alone."""
    places = places_of_words(text)
    longest = sorted(places, key=len, reverse=True)[:_CONTROL_WORDS]
    return joined(span for word in longest for span in places[word])


def excerpt(text: str, marks: Sequence[Span]) -> Passage:
    """The words around the first mark."""
    first, last = marks[0] if marks else (0, _EXCERPT_MARGIN)
    spans = word_spans(text)
    start = max((begin for begin, _ in spans if begin <= first - _EXCERPT_MARGIN), default=0)
    end = min((stop for _, stop in spans[:-1] if stop >= last + _EXCERPT_MARGIN), default=len(text))
    opening = "\u2026 " if start else ""
    closing = " \u2026" if end < len(text) else ""
    shift = len(opening) - start
    kept = tuple((begin + shift, min(stop, end) + shift) for begin, stop in marks if begin < end)
    return Passage(text=opening + text[start:end] + closing, marks=kept)


def marked_words(text: str, marks: Iterable[Span]) -> list[str]:
    """What the marks cover, each word or phrase once."""
    found: dict[str, str] = {}
    for start, end in marks:
        found.setdefault(_spelling(text[start:end]), text[start:end])
    return list(found.values())


def pieces(text: str, marks: Sequence[Sequence[Span]]) -> list[tuple[str, int | None]]:
    """The text cut where its marking changes. Each piece has the number of the first set of marks that covers it."""
    owners: list[int | None] = [None] * len(text)
    for number in reversed(range(len(marks))):
        for start, end in marks[number]:
            owners[start:end] = [number] * (end - start)
    runs = groupby(zip(text, owners, strict=True), key=lambda pair: pair[1])
    return [("".join(character for character, _ in run), owner) for owner, run in runs]
