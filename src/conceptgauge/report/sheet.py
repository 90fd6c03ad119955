"""A matplotlib figure that is filled from top to bottom, in points.

matplotlib's own layout engines and tick objects take most of the time of a small figure, and a page has dozens of
figures. So texts are measured once, and placed here.
"""

import math
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path
from matplotlib.transforms import Affine2D

from conceptgauge.report.markup import one_line

INK = "#1d2530"
SOFT_INK = "#5a6573"
_POINTS_IN_AN_INCH = 72
_MARGIN = 3
_LONGEST_TEXT = 200


@dataclass(frozen=True, kw_only=True)
class Format:
    """The size of a figure's content and text, in points."""

    width: float
    font_size: float
    headed: bool
    """Whether the title and the caption are part of the figure."""
    may_widen: bool
    """Whether a grid may take the width that it needs."""


# The page's figures are narrow, so that their text can still be read when they are scaled to a phone's width.
PAGE = Format(width=334, font_size=11.5, headed=False, may_widen=True)
EXPORT = Format(width=5.5 * _POINTS_IN_AN_INCH - 2 * _MARGIN, font_size=8, headed=True, may_widen=False)


def width_of(text: str) -> float:
    """The width of one line of text in the current font, in points."""
    line = _printable(text)[:_LONGEST_TEXT]
    if not line:
        return 0.0
    return float(text_to_path.get_text_width_height_descent(line, FontProperties(), ismath=False)[0])


def _printable(text: str) -> str:
    """On one line, and without the lone surrogates of an undecodable file name, which no font can set."""
    return one_line(text).encode(errors="backslashreplace").decode()


def _shortened(text: str, room: float) -> str:
    """A text that is too wide loses its middle, since the ends of names tell them apart."""
    shown = text
    kept = min(len(text), _LONGEST_TEXT)
    while kept > 2 and (width := width_of(shown)) > room:
        kept = max(min(kept - 1, int(kept * room / width)), 2)
        shown = f"{text[: (kept + 1) // 2]}\u2026{text[-(kept // 2) :]}"
    return shown


class Sheet:
    """A figure under construction. x runs from the left and y from the top, and `height` is how much is filled."""

    def __init__(self, form: Format) -> None:
        self.form = form
        self.width = form.width
        self.height = 0.0
        self.em = form.font_size
        self.figure = Figure(dpi=_POINTS_IN_AN_INCH, facecolor="white")
        self.tips: dict[str, str] = {}
        """What to show when a reader points at a text, by the id of its SVG group."""
        self._boxes: dict[Axes, tuple[float, float, float, float]] = {}
        self._to_fractions = Affine2D()  # set by `finish`, once the height is known
        self._transform = self._to_fractions + self.figure.transFigure

    def text(self, x: float, y: float, text: str, *, room: float = math.inf, tip: str = "", **look: Any) -> None:
        """One line, centred on y, and shortened to fit `room`. `look` goes to matplotlib's `Text`."""
        shown = whole = _printable(text)
        if not whole:
            return
        if room < math.inf:
            shown = _shortened(whole, room)
        if shown != whole:
            tip = tip or whole
        if tip:
            look["gid"] = f"tip-{len(self.tips)}"
            self.tips[look["gid"]] = _printable(tip)
        # Text is set on its baseline, so that it stays in place when a browser uses another font.
        if look.get("rotation"):
            x += 0.32 * self.em
        else:
            y += 0.32 * self.em
        self.figure.text(x, y, shown, transform=self._transform, va="baseline", rotation_mode="anchor", **look)

    def add_heading(self, title: str, caption: str) -> None:
        """The title, and the caption on as many lines as it needs."""
        self.text(0, self.height + 0.6 * self.em, title, room=self.width)
        self.height += 1.4 * self.em
        if caption:
            start = _printable(caption)[:_LONGEST_TEXT]
            characters = int(0.93 * len(start) * self.width / max(width_of(start), 1))
            for line in textwrap.wrap(_printable(caption), characters):
                self.text(0, self.height + 0.6 * self.em, line, color=SOFT_INK)
                self.height += 1.3 * self.em
        self.height += 0.5 * self.em

    def add_axes(self, left: float, right: float, height: float) -> Axes:
        """Bare axes under what is there."""
        axes = self.figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        self._boxes[axes] = (left, right, self.height, self.height + height)
        self.height += height
        return axes

    def x_of(self, axes: Axes, value: float) -> float:
        """Where a value of the horizontal axis lies on the sheet."""
        left, right, _, _ = self._boxes[axes]
        first, last = axes.get_xlim()
        return left + (right - left) * (value - first) / (last - first)

    def y_of(self, axes: Axes, value: float) -> float:
        """Where a value of the vertical axis lies on the sheet."""
        _, _, top, bottom = self._boxes[axes]
        first, last = axes.get_ylim()
        return bottom + (top - bottom) * (value - first) / (last - first)

    def add_legend(self, keys: Sequence[tuple[str, Line2D]]) -> None:
        """Each label after a sample of its line, on as many rows as they need."""
        if not keys:
            return
        sample_width = 1.6 * self.em
        indent = sample_width + 0.4 * self.em
        x = 0.0
        for label, line in keys:
            width = indent + width_of(label)
            if x > 0 and x + width > self.width:
                x = 0.0
                self.height += 1.4 * self.em
            y = self.height + 0.7 * self.em
            sample = Line2D([x, x + sample_width / 2, x + sample_width], [y, y, y], markevery=[1])
            sample.update_from(line)
            sample.set(transform=self._transform, clip_on=False)
            self.figure.add_artist(sample)
            self.text(x + indent, y, label, room=self.width - indent, color=SOFT_INK)
            x += width + 0.8 * self.em
        self.height += 1.4 * self.em

    def finish(self) -> None:
        """Give the figure the size of its content, and put everything in its place."""
        width, height = self.width + 2 * _MARGIN, self.height + 2 * _MARGIN
        self.figure.set_size_inches(width / _POINTS_IN_AN_INCH, height / _POINTS_IN_AN_INCH)
        self._to_fractions.translate(_MARGIN, _MARGIN).scale(1 / width, -1 / height).translate(0, 1)
        for axes, (left, right, top, bottom) in self._boxes.items():
            (x0, y0), (x1, y1) = self._to_fractions.transform([(left, bottom), (right, top)])
            axes.set_position((x0, y0, x1 - x0, y1 - y0))
