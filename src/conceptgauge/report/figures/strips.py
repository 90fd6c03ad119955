"""A gallery for a paper: rows of pictures, or of texts with their marked words."""

import base64
import io
from collections.abc import Sequence
from itertools import groupby

from PIL import Image

from conceptgauge.report.figures.sheet import SOFT_INK, Pen, Photo, Sheet, Text
from conceptgauge.report.gallery import Picture
from conceptgauge.report.lettering import printable_line, wrapped
from conceptgauge.report.plots import StripPlot

_PICTURES_IN_A_ROW = 5
_GAP = 3
_HIGHLIGHTS = {1: "#fbf6c4", 2: "#f0e442"}


def draw_strips(sheet: Sheet, plot: StripPlot) -> None:
    """Pictures stand beside their row's title, and texts under it."""
    for title, pictures in plot.rows.items():
        if all(picture.jpeg for picture in pictures):
            _draw_pictures(sheet, title, pictures)
        else:
            sheet.add_paragraph(title)
            for picture in pictures:
                _draw_text(sheet, picture)
        sheet.height += 0.5 * sheet.em


def _draw_pictures(sheet: Sheet, title: str, pictures: Sequence[Picture]) -> None:
    left = 0.26 * sheet.width
    step = (sheet.width - left) / _PICTURES_IN_A_ROW
    side = step - _GAP
    lines = sheet.lines_of(title, left - sheet.em)
    top = sheet.height
    title_height = max(len(lines) * sheet.leading, side)
    sheet.write(Text(0, top + title_height / 2, title), lines)
    for start in range(0, len(pictures), _PICTURES_IN_A_ROW):
        row = pictures[start : start + _PICTURES_IN_A_ROW]
        captions = [sheet.lines_of(picture.caption, side) for picture in row]
        for place, (picture, caption) in enumerate(zip(row, captions, strict=True)):
            assert picture.jpeg is not None
            size = Image.open(io.BytesIO(base64.b64decode(picture.jpeg))).size
            width, height = (side * length / max(size) for length in size)
            middle = left + (place + 0.5) * step
            sheet.marks.append(Photo(middle - width / 2, sheet.height + side - height, width, height, picture.jpeg))
            y = sheet.height + side + len(caption) * sheet.leading / 2
            sheet.write(Text(middle, y, "", "middle", SOFT_INK), caption)
        sheet.height += side + max(map(len, captions)) * sheet.leading
    sheet.height = max(sheet.height, top + title_height)


def _draw_text(sheet: Sheet, picture: Picture) -> None:
    left = 5 * sheet.em
    caption = sheet.lines_of(picture.caption, left - 0.8 * sheet.em)
    caption_height = len(caption) * sheet.leading
    bottom = sheet.height + caption_height
    sheet.write(Text(left - 0.8 * sheet.em, sheet.height + caption_height / 2, "", "end", SOFT_INK), caption)
    pieces = [(printable_line(text), level) for text, level in picture.pieces]
    levels = [level for text, level in pieces for _ in text]
    for line in wrapped("".join(text for text, _ in pieces), (sheet.width - left) / sheet.em):
        x = left
        # Each stretch is placed on its own, so that it stays on its highlight in any font.
        for level, characters in groupby(zip(line.rstrip(), levels, strict=False), key=lambda pair: pair[1]):
            stretch = "".join(character for character, _ in characters)
            indent = sheet.width_of(stretch) - sheet.width_of(stretch.lstrip())
            if level:
                sheet.box(
                    x, sheet.height + 0.5, sheet.width_of(stretch), sheet.leading - 1, Pen(fill=_HIGHLIGHTS[level])
                )
            sheet.write(Text(x + indent, sheet.height + sheet.leading / 2, stretch.strip()))
            x += sheet.width_of(stretch)
        levels = levels[len(line) :]
        sheet.height += sheet.leading
    sheet.height = max(sheet.height, bottom) + 0.2 * sheet.em
