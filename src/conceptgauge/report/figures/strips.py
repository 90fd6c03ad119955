"""A gallery for a paper: rows of pictures, or of texts with their marked words. y counts ems from the top."""

from collections.abc import Sequence
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from conceptgauge.report.figures.style import GALLERY_WIDTH, INK, LINE_HEIGHT, SOFT_INK
from conceptgauge.report.gallery import Excerpt, Picture
from conceptgauge.report.pictures import from_jpeg
from conceptgauge.report.plots import StripPlot
from conceptgauge.report.text_lines import printable_line, width_of, wrapped

_PICTURES_IN_A_ROW = 5
_PICTURES_LEFT, _TEXT_LEFT = 0.26 * GALLERY_WIDTH, 5.0
_HIGHLIGHTS = {1: "#fbf6c4", 2: "#f0e442"}


def draw_strips(axes: Axes, plot: StripPlot) -> float:
    """Pictures stand beside their row's title, and texts under it. Gives the height that the axes need."""
    y = 0.0
    for title, pictures in plot.rows.items():
        if all(picture.jpeg for picture in pictures):
            under_title = _write(axes, 0, y, title, _PICTURES_LEFT - 1)
            y = max(under_title, _draw_pictures(axes, y, pictures))
        else:
            y = _write(axes, 0, y, title, GALLERY_WIDTH)
            for picture in pictures:
                under_caption = _write(axes, 4.2, y, picture.caption, 4.2, SOFT_INK, "right")
                y = max(under_caption, _draw_text(axes, y, picture)) + 0.2
        y += 0.5
    y = max(y, 1)
    axes.set(xlim=(0, GALLERY_WIDTH), ylim=(y, 0))
    axes.set_axis_off()
    return y


def _write(axes: Axes, x: float, y: float, text: str, room: float, ink: str = INK, align: str = "left") -> float:
    """Gives the y under the text."""
    for line in wrapped(text, room):
        axes.text(x, y + 1, line.strip(), color=ink, ha=align, in_layout=False)
        y += LINE_HEIGHT
    return y


def _draw_pictures(axes: Axes, y: float, pictures: Sequence[Picture]) -> float:
    step = (GALLERY_WIDTH - _PICTURES_LEFT) / _PICTURES_IN_A_ROW
    side = step - 0.4
    for start in range(0, len(pictures), _PICTURES_IN_A_ROW):
        foot = y + side
        for place, picture in enumerate(pictures[start : start + _PICTURES_IN_A_ROW]):
            assert picture.jpeg is not None
            image = from_jpeg(picture.jpeg)
            width, height = (side * length / max(image.size) for length in image.size)
            middle = _PICTURES_LEFT + (place + 0.5) * step
            axes.imshow(image, extent=(middle - width / 2, middle + width / 2, foot, foot - height), aspect="auto")
            y = max(y, _write(axes, middle, foot, picture.caption, side, SOFT_INK, "center"))
    return y


def _draw_text(axes: Axes, y: float, picture: Picture) -> float:
    marked = picture.marked if isinstance(picture, Excerpt) else [(picture.text or "", 0)]
    pieces = [(printable_line(text), level) for text, level in marked]
    levels = [level for text, level in pieces for _ in text]
    for line in wrapped("".join(text for text, _ in pieces), GALLERY_WIDTH - _TEXT_LEFT):
        x = _TEXT_LEFT
        # Each stretch is placed on its own, so that it stays on its highlight in any font.
        for level, characters in groupby(zip(line.rstrip(), levels, strict=False), key=lambda pair: pair[1]):
            stretch = "".join(character for character, _ in characters)
            if level:
                axes.add_artist(Rectangle((x, y + 0.05), width_of(stretch), 1.25, facecolor=_HIGHLIGHTS[level]))
            _write(axes, x + width_of(stretch) - width_of(stretch.lstrip()), y, stretch.strip(), GALLERY_WIDTH)
            x += width_of(stretch)
        levels = levels[len(line) :]
        y += LINE_HEIGHT
    return y
