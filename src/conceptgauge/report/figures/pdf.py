"""Sheets as PDF files, with the font embedded."""

import base64
import io
import re
import warnings
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from reportlab.lib.utils import ImageReader
from reportlab.pdfbase.pdfmetrics import registerFont
from reportlab.pdfbase.ttfonts import TTFont
from reportlab.pdfgen.canvas import FILL_NON_ZERO, Canvas

from conceptgauge.errors import listing
from conceptgauge.report.figures.sheet import DASHES, MARGIN, Disc, Pen, Photo, Shape, Sheet, Text
from conceptgauge.report.lettering import font_file
from conceptgauge.utilities.arrays import Array

_SHARE_BEFORE_ANCHOR = {"start": 0.0, "middle": 0.5, "end": 1.0}
# Latin, Greek, Cyrillic, punctuation and signs, which are set one after another from left to right.
_NEEDS_NO_SHAPING = re.compile(
    r"[\x20-\u02ff\u0370-\u0482\u1e00-\u1fff\u2010-\u2027\u2030-\u205e\u2070-\u20bf\u2100-\u27bf]*"
)
_ROUND_JOINS = 1
_INVISIBLE = 3


def write_pdfs(sheets: Mapping[Path, Sheet]) -> None:
    """Write each sheet at its path, and warn of characters that no font has."""
    missing: set[str] = set()
    for path, sheet in sheets.items():
        page = _Page(sheet)
        path.write_bytes(page.canvas.getpdfdata())
        missing |= page.missing
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(missing))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=5,
        )


@cache
def _font() -> TTFont:
    font = TTFont("conceptgauge", font_file())
    registerFont(font)
    return font


class _Page:
    """A drawn sheet, and the characters in it that no font has. A PDF's y runs upward, so a sheet's is negated."""

    def __init__(self, sheet: Sheet) -> None:
        self.em = sheet.em
        self.missing: set[str] = set()
        size = (sheet.width + 2 * MARGIN, sheet.height + 2 * MARGIN)
        self.canvas = Canvas(io.BytesIO(), size, invariant=1, initialFontName=_font().fontName, initialFontSize=self.em)
        self.canvas.translate(MARGIN, MARGIN + sheet.height)
        self.canvas.setLineJoin(_ROUND_JOINS)
        for mark in sheet.marks:
            self.canvas.saveState()
            self._draw(mark)
            self.canvas.restoreState()

    def _draw(self, mark: Text | Shape | Disc | Photo) -> None:
        if isinstance(mark, Text):
            self._write(mark)
        elif isinstance(mark, Shape):
            self._trace([piece * (1, -1) for piece in mark.pieces], mark.pen)
        elif isinstance(mark, Disc):
            self._take(mark.pen)
            self.canvas.circle(mark.x, -mark.y, mark.radius, stroke=bool(mark.pen.ink), fill=bool(mark.pen.fill))
        else:
            photo = ImageReader(io.BytesIO(base64.b64decode(mark.jpeg)))
            self.canvas.drawImage(photo, mark.x, -mark.y - mark.height, mark.width, mark.height)

    def _take(self, pen: Pen) -> None:
        if pen.ink:
            self.canvas.setStrokeColor(pen.ink, alpha=pen.opacity)
            self.canvas.setLineWidth(pen.width)
        if pen.fill:
            self.canvas.setFillColor(pen.fill, alpha=pen.opacity)
        if pen.dashed:
            self.canvas.setDash(list(DASHES))

    def _trace(self, pieces: Iterable[Array], pen: Pen) -> None:
        path = self.canvas.beginPath()
        for piece in pieces:
            first, *others = piece.tolist()
            path.moveTo(*first)
            for point in others:
                path.lineTo(*point)
            if pen.fill:
                path.close()
        self._take(pen)
        self.canvas.drawPath(path, stroke=bool(pen.ink), fill=bool(pen.fill), fillMode=FILL_NON_ZERO)

    def _write(self, line: Text) -> None:
        self.canvas.translate(line.x, -line.y)
        if line.turned:
            self.canvas.rotate(90)
        is_in_font = all(ord(character) in _font().face.charToGlyph for character in line.text)
        if is_in_font and _NEEDS_NO_SHAPING.fullmatch(line.text):
            self.canvas.setFillColor(line.ink)
            width = _font().stringWidth(line.text, self.em)
            self.canvas.drawString(-_SHARE_BEFORE_ANCHOR[line.anchor] * width, 0, line.text)
        else:
            self._write_as_outlines(line)

    def _write_as_outlines(self, line: Text) -> None:
        """For scripts that need another font or joined letters. The line can still be searched for and copied."""
        from conceptgauge.report.figures.outlines import outlines_of  # matplotlib is slow to import

        outlines = outlines_of(line.text, self.em)
        self.missing |= outlines.missing
        self.canvas.translate(-_SHARE_BEFORE_ANCHOR[line.anchor] * outlines.width, 0)
        self._trace(outlines.polygons, Pen(fill=line.ink))
        # A reader takes the text from ActualText, and its place from the invisible dash that is stretched under it.
        self.canvas.addLiteral(f"/Span <</ActualText <FEFF{line.text.encode('utf-16-be').hex()}>>> BDC")
        self.canvas.scale(max(outlines.width, 1) / _font().stringWidth("-", self.em), 1)
        self.canvas.drawString(0, 0, "-", mode=_INVISIBLE)
        self.canvas.addLiteral("EMC")
