"""Sheets as PDF files, through matplotlib, which embeds the fonts.

No pyplot is used, and matplotlib's settings are as before afterwards. Import this module only to write a PDF, because
matplotlib is slow to import.
"""

import base64
import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.path
import numpy as np
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.figure import Figure
from matplotlib.image import BboxImage
from matplotlib.patches import Circle, PathPatch
from matplotlib.text import Text as Label
from matplotlib.transforms import Affine2D, Bbox, Transform, TransformedBbox
from PIL import Image

from conceptgauge.errors import listing
from conceptgauge.report.figures.fonts import Fonts, fonts_for
from conceptgauge.report.figures.sheet import MARGIN, Disc, Pen, Photo, Shape, Sheet, Text

_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}
_POINTS_IN_AN_INCH = 72


def write_pdfs(sheets: Mapping[Path, Sheet]) -> None:
    """Write each sheet at its path, and warn of characters that no font has."""
    missing = ""
    for path, sheet in sheets.items():
        with figure_of(sheet) as (figure, fonts):
            figure.savefig(path, format="pdf", metadata={"CreationDate": None})
        missing += fonts.missing
    if missing:
        warnings.warn(
            f"No installed font has {listing(sorted(set(missing)))}, so the PDF figures show boxes there. "
            "The SVG figures keep the text. Install a font such as Noto Sans, and delete matplotlib's font cache.",
            stacklevel=5,
        )


@contextmanager
def figure_of(sheet: Sheet) -> Iterator[tuple[Figure, Fonts]]:
    """The sheet as a figure, with the settings under which it must be drawn."""
    fonts = fonts_for("".join(text.text for text in sheet.texts))
    settings = {
        "text.parse_math": False,  # a $ in a name is a dollar sign
        "font.family": fonts.families,
        "font.size": sheet.em,
        "pdf.fonttype": 42 if fonts.truetype else 3,
    }
    with style.context(["default", settings]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        width, height = sheet.width + 2 * MARGIN, sheet.height + 2 * MARGIN
        figure = Figure((width / _POINTS_IN_AN_INCH, height / _POINTS_IN_AN_INCH))
        to_fractions = Affine2D().translate(MARGIN, MARGIN).scale(1 / width, -1 / height).translate(0, 1)
        transform = to_fractions + figure.transFigure
        for mark in sheet.marks:
            if artist := _artist(mark, transform):
                artist.set_zorder(0)  # so that they are drawn in the sheet's order
                figure.add_artist(artist)
        yield figure, fonts


def _artist(mark: Text | Shape | Disc | Photo, transform: Transform) -> Artist | None:
    if isinstance(mark, Text):
        look: dict[str, Any] = {"color": mark.ink, "ha": _ALIGNMENTS[mark.anchor], "rotation": 90 * mark.turned}
        return Label(mark.x, mark.y, mark.text, transform=transform, rotation_mode="anchor", **look)
    if isinstance(mark, Disc):
        return Circle((mark.x, mark.y), mark.radius, transform=transform, **_look(mark.pen))
    if isinstance(mark, Photo):
        corners = Bbox.from_bounds(mark.x, mark.y + mark.height, mark.width, -mark.height)
        image = BboxImage(TransformedBbox(corners, transform), interpolation="none")
        image.set_data(np.asarray(Image.open(io.BytesIO(base64.b64decode(mark.jpeg)))))
        return image
    if not mark.pieces:
        return None
    path = matplotlib.path.Path(mark.points)  # which has a gap at each NaN too
    if mark.pen.fill:
        path = matplotlib.path.Path([*mark.points, mark.points[0]], closed=True)
    return PathPatch(path, transform=transform, **_look(mark.pen))


def _look(pen: Pen) -> dict[str, Any]:
    return {
        "edgecolor": pen.ink or "none",
        "facecolor": pen.fill or "none",
        "linewidth": pen.width,
        "linestyle": "--" if pen.dashed else "-",
        "alpha": pen.opacity,
        "joinstyle": "round",
    }
