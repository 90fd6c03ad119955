"""A figure as a list of shapes and texts. It is filled from top to bottom, and grows to hold them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from conceptgauge.report.lettering import width_of, wrapped
from conceptgauge.utilities.arrays import Array

INK = "#1d2530"
SOFT_INK = "#5a6573"
MARGIN = 3
DASHES = (3.7, 1.6)
"""The lengths of a dash and of the gap after it."""
LINE_HEIGHT = 1.35
"""In ems."""
_BASELINE = 0.32  # how far under the middle of a line its letters stand

Anchor: TypeAlias = Literal["start", "middle", "end"]


@dataclass(frozen=True, kw_only=True)
class Format:
    """The size of a figure's content and text, in points."""

    width: float
    font_size: float
    headed: bool
    """Whether the title and the caption are part of the figure."""


# The page's figures are narrow, so that their text can still be read when they are scaled to a phone's width.
PAGE = Format(width=334, font_size=11.5, headed=False)
EXPORT = Format(width=5.5 * 72 - 2 * MARGIN, font_size=8, headed=True)


@dataclass(frozen=True)
class Text:
    """One line, whose baseline has its `anchor` at (x, y). A `turned` one reads upward."""

    x: float
    y: float
    text: str
    anchor: Anchor = "start"
    ink: str = INK
    turned: bool = False
    tip: str = ""
    """What a reader sees on pointing at it."""


@dataclass(frozen=True, kw_only=True)
class Pen:
    """How a shape is drawn. An empty colour is none."""

    ink: str = ""
    fill: str = ""
    width: float = 1.0
    opacity: float = 1.0
    dashed: bool = False


@dataclass(frozen=True, eq=False)
class Shape:
    """A line through rows of (x, y), with a gap at each NaN. It is closed if the pen fills it."""

    points: Array
    pen: Pen

    @property
    def pieces(self) -> list[Array]:
        """The stretches between the gaps."""
        return [self.points[stretch] for stretch in stretches(np.isfinite(self.points.sum(axis=1)))]


@dataclass(frozen=True)
class Disc:
    """A circle around (x, y)."""

    x: float
    y: float
    radius: float
    pen: Pen


@dataclass(frozen=True)
class Photo:
    """A base64 JPEG with its top left corner at (x, y)."""

    x: float
    y: float
    width: float
    height: float
    jpeg: str


def stretches(is_defined: Array) -> list[slice]:
    """Each unbroken stretch of True."""
    edges = np.flatnonzero(np.diff(is_defined, prepend=False, append=False))
    return [slice(start, stop) for start, stop in edges.reshape(-1, 2).tolist()]


class Sheet:
    """x runs from the left and y from the top, in points. `height` is how much is filled."""

    def __init__(self, form: Format) -> None:
        self.width = form.width
        self.height = 0.0
        self.em = form.font_size
        self.leading = LINE_HEIGHT * form.font_size
        self.marks: list[Text | Shape | Disc | Photo] = []

    @property
    def texts(self) -> list[Text]:
        return [mark for mark in self.marks if isinstance(mark, Text)]

    def width_of(self, text: str) -> float:
        return width_of(text) * self.em

    def lines_of(self, text: str, room: float) -> list[str]:
        """The text, wrapped to a width."""
        return [line.rstrip() for line in wrapped(text, room / self.em)]

    def write(self, line: Text, lines: Sequence[str] | None = None) -> None:
        """A text whose middle is at its y, or at its x if it is turned. `lines` are its text, wrapped."""
        lines = lines or self.lines_of(line.text, np.inf)
        for place, text in enumerate(lines):
            shift = (place - (len(lines) - 1) / 2) * self.leading + _BASELINE * self.em
            if text and line.turned:
                self.marks.append(replace(line, x=line.x + shift, text=text))
            elif text:
                self.marks.append(replace(line, y=line.y + shift, text=text))

    def add_paragraph(self, text: str, ink: str = INK) -> None:
        """A text across the sheet, under what is there."""
        if text:
            lines = self.lines_of(text, self.width)
            height = len(lines) * self.leading
            self.write(Text(0, self.height + height / 2, text, ink=ink), lines)
            self.height += height

    def line(self, xs: ArrayLike, ys: ArrayLike, pen: Pen) -> None:
        self.marks.append(Shape(np.column_stack(np.broadcast_arrays(xs, ys)).astype(float), pen))

    def box(self, left: float, top: float, width: float, height: float, pen: Pen) -> None:
        right, bottom = left + width, top + height
        self.line([left, right, right, left], [top, top, bottom, bottom], pen)
