"""Every concept's top examples, as a run folder stores them. Each picture or text is held once."""

import base64
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load, save

from conceptgauge.files.text import read_json
from conceptgauge.report.gallery import Piece
from conceptgauge.report.text_lines import printable_line, shortened
from conceptgauge.utilities.arrays import Array

_FILE = "examples.json"
_STRONG, _FAINT = 170, 85
"""The strengths, of 255, from which a token is in the top third of its text's range, and in the middle third."""
_CONTEXT = 110
"""How many characters of a text are shown on each side of its strongest token."""
_ELLIPSIS = "\u2026"


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A picture (base64 JPEG) or a text; or only a name, for any other input.

    A text is its `tokens` and then its `rest`. The tokens at the `special` positions are not part of it.
    """

    name: str
    jpeg: str | None = None
    tokens: Sequence[str] = ()
    special: Sequence[int] = ()
    rest: str | None = None

    @classmethod
    def of_text(cls, name: str, tokens: Sequence[str], special: Sequence[int], rest: str) -> Self:
        """Of the text after the last token, only as much is kept as an excerpt can show."""
        return cls(name=printable_line(name), tokens=tokens, special=special, rest=shortened(rest, 3 * _CONTEXT))

    def excerpt(self, marks: Sequence[Sequence[int]]) -> list[Piece]:
        """The text around the first of the `marks`, each a token's position and strength. An ellipsis marks a cut."""
        levels = self._levels(marks)
        pieces: list[Piece] = []
        centre = 0
        for position, token in enumerate(self.tokens):
            level = levels.get(position, 0)
            if position == next(iter(levels), None):
                centre = sum(len(text) for text, _ in pieces)
            if position not in self.special:
                word = token.lstrip() or token
                pieces += [(token.removesuffix(word), 0), (word, level)]
            elif level:
                pieces += [(" ", 0), (token, level), (" ", 0)]
        return _window([*pieces, (self.rest or "", 0)], centre)

    def _levels(self, marks: Sequence[Sequence[int]]) -> dict[int, int]:
        """By position, from the strongest down."""
        levels: dict[int, int] = {}
        for position, strength in marks:
            if strength >= _FAINT and 0 <= position < len(self.tokens):
                while position and not self.tokens[position]:  # a later byte of a character
                    position -= 1
                levels.setdefault(position, 2 if strength >= _STRONG else 1)
        return levels


def _window(pieces: Sequence[Piece], centre: int) -> list[Piece]:
    """The characters around one place, cut between words where there are any, and joined by level."""
    whole = "".join(text for text, _ in pieces)
    start = max(min(centre - _CONTEXT, len(whole) - 2 * _CONTEXT), 0)
    end = start + 2 * _CONTEXT
    if start > 0:
        start = max(whole.find(" ", start, start + _CONTEXT // 4), start)
    if end < len(whole) and (space := whole.rfind(" ", end - _CONTEXT // 4, end)) > 0:
        end = space
    shown = [(_ELLIPSIS, 0)] if start > 0 else []
    offset = 0
    for text, level in pieces:
        part = text[max(start - offset, 0) : max(end - offset, 0)]
        offset += len(text)
        if part and shown and shown[-1][1] == level:
            shown[-1] = (shown[-1][0] + part, level)
        elif part:
            shown.append((part, level))
    if end < len(whole):
        shown.append((_ELLIPSIS, 0))
    return shown


@dataclass(frozen=True, kw_only=True, eq=False)
class SetExamples:
    """Those of one concept set. Each array starts concepts x places, and strengths run from 0 to 255.

    Attributes:
        names: The concepts' names.
        samples: Keys of `Examples.samples`, with -1 in empty places.
        scores: What they are ranked by.
        maps: ... x rows x columns of strengths.
        tokens: ... x marks x 2: the position and the strength of the strongest tokens.
    """

    names: Sequence[str]
    samples: Array
    scores: Array
    maps: Array | None = None
    tokens: Array | None = None

    def places(self, concept: int) -> list[int]:
        """Those that a sample takes."""
        return [place for place, sample in enumerate(self.samples[concept].tolist()) if sample >= 0]

    def marks(self, concept: int, place: int) -> list[list[int]]:
        """The position and strength of the strongest tokens of one example; none for a picture."""
        return [] if self.tokens is None else list(self.tokens[concept, place].tolist())


@dataclass(frozen=True)
class Examples:
    """The examples of each concept set by its name, and the samples that they show, by their indices in the data."""

    sets: Mapping[str, SetExamples] = field(default_factory=dict)
    samples: Mapping[int, Sample] = field(default_factory=dict)
    explained: Mapping[tuple[str, str], SetExamples] = field(default_factory=dict)
    """By a metric's id and a set: a row of one place for each concept of each prediction that the page shows."""

    def for_page(self, own: SetExamples, concept: int, place: int) -> list[Any]:
        """One example for the page's script: its sample, its score, and its map in base64 or the pieces of its text."""
        index = int(own.samples[concept, place])
        sample = self.samples[index]
        record: list[Any] = [index, rounded(float(own.scores[concept, place]))]
        if sample.rest is not None:
            record.append(sample.excerpt(own.marks(concept, place)))
        elif sample.jpeg and own.maps is not None:
            record.append(base64.b64encode(own.maps[concept, place].tobytes()).decode())
        return record


def rounded(value: float) -> float | None:
    """A number for the page's script, with digits to spare for its own rounding."""
    if not math.isfinite(value):
        return None
    return int(value) if value.is_integer() else float(f"{value:.6g}")


def write_examples(examples: Examples, folder: Path, store: Callable[[str, bytes], str]) -> None:
    """`store` writes a set's arrays, and gives the file's name."""
    if not examples.sets:
        return

    def entry(name: str, file_name: str, own: SetExamples) -> dict[str, Any]:
        arrays = {"samples": own.samples, "scores": own.scores, "maps": own.maps, "tokens": own.tokens}
        content = save({key: np.ascontiguousarray(array) for key, array in arrays.items() if array is not None})
        return {"set": name, "file": store(file_name, content), "names": list(own.names)}

    record = {"sets": [entry(name, name, own) for name, own in examples.sets.items()]}
    for (id, name), own in examples.explained.items():
        record.setdefault("explained", []).append({"id": id} | entry(name, f"{id}_{name}", own))
    samples = {}
    for index, sample in examples.samples.items():
        samples[index] = {key: value for key, value in vars(sample).items() if value not in (None, (), [])}
    (folder / _FILE).write_text(json.dumps(record | {"samples": samples}) + "\n", encoding="ascii")


def read_examples(folder: Path, fetch: Callable[[str], bytes]) -> Examples:
    """`fetch` reads a file of the folder. A damaged file gives a ValueError that names it."""
    if not (folder / _FILE).exists():
        return Examples()
    record = read_json(folder / _FILE)
    samples = TypeAdapter(dict[int, Sample]).validate_python(record["samples"])

    def read(entry: Mapping[str, Any]) -> SetExamples:
        try:
            own = SetExamples(names=[str(name) for name in entry["names"]], **load(fetch(entry["file"])))
        except SafetensorError as error:
            raise ValueError(f"{entry['file']} cannot be read: {error}") from error
        if not _fits(own, samples):
            raise ValueError(f"{entry['file']} does not belong to {_FILE}.")
        return own

    sets = {str(entry["set"]): read(entry) for entry in record["sets"]}
    explained = {(str(entry["id"]), str(entry["set"])): read(entry) for entry in record.get("explained", ())}
    return Examples(sets, samples, explained)


def _fits(own: SetExamples, samples: Mapping[int, Sample]) -> bool:
    shape = own.samples.shape
    if len(shape) != 2 or shape[0] != len(own.names) or own.scores.shape != shape:
        return False
    if any(array is not None and (array.ndim, array.shape[:2]) != (4, shape) for array in (own.maps, own.tokens)):
        return False
    return set(np.unique(own.samples).tolist()) <= {-1, *samples}
