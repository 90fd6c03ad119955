"""A sheet as SVG, which is a file of its own or an element of a page. Text stays text."""

from html import escape

from conceptgauge.report.figures.sheet import DASHES, MARGIN, Disc, Pen, Photo, Shape, Sheet, Text
from conceptgauge.report.lettering import FONT, printable_line


def as_svg(sheet: Sheet) -> str:
    """One `<svg>` element, on one line."""
    width, height = sheet.width + 2 * MARGIN, sheet.height + 2 * MARGIN
    elements = [
        f'<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" width="{width:.1f}pt" '
        f'height="{height:.1f}pt" viewBox="{-MARGIN} {-MARGIN} {width:.1f} {height:.1f}" '
        f'font-family="{FONT}, sans-serif" font-size="{sheet.em}" stroke-linejoin="round">'
    ]
    for mark in sheet.marks:
        if isinstance(mark, Text):
            elements.append(_text(mark))
        elif isinstance(mark, Shape):
            elements.append(_path(mark))
        elif isinstance(mark, Disc):
            elements.append(f'<circle cx="{mark.x:.2f}" cy="{mark.y:.2f}" r="{mark.radius}"{_look(mark.pen)}/>')
        else:
            elements.append(_image(mark))
    return "".join([*elements, "</svg>"])


def _text(text: Text) -> str:
    place = f'x="{text.x:.2f}" y="{text.y:.2f}"'
    if text.turned:
        place += f' transform="rotate(-90 {text.x:.2f} {text.y:.2f})"'
    element = f'<text {place} text-anchor="{text.anchor}" fill="{text.ink}">{escape(text.text)}</text>'
    if text.tip:
        return f"<g><title>{escape(printable_line(text.tip))}</title>{element}</g>"
    return element


def _path(shape: Shape) -> str:
    ending = "Z" if shape.pen.fill else ""
    steps = ""
    for piece in shape.pieces:
        steps += "M" + "L".join(f"{x:.2f} {y:.2f}" for x, y in piece.tolist()) + ending
    if not steps:
        return ""
    return f'<path d="{steps}"{_look(shape.pen)}/>'


def _image(photo: Photo) -> str:
    place = f'x="{photo.x:.2f}" y="{photo.y:.2f}" width="{photo.width:.2f}" height="{photo.height:.2f}"'
    return f'<image {place} xlink:href="data:image/jpeg;base64,{escape(photo.jpeg)}"/>'


def _look(pen: Pen) -> str:
    look = f' fill="{pen.fill or "none"}"'
    if pen.ink:
        look += f' stroke="{pen.ink}" stroke-width="{pen.width}"'
    if pen.dashed:
        look += f' stroke-dasharray="{DASHES[0]} {DASHES[1]}"'
    if pen.opacity < 1:
        look += f' opacity="{pen.opacity:.3f}"'
    return look
