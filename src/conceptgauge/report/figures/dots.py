"""A row for each dot, with its interval and its chance level."""

from conceptgauge.report.figures.parts import CHANCE_BAND, RULE, Axis, Key, Marker, add_legend, add_x_axis
from conceptgauge.report.figures.sheet import INK, SOFT_INK, Pen, Sheet, Text
from conceptgauge.report.plots import Dot, DotPlot, Scale, colour
from conceptgauge.report.summary import number

_MARKERS = {
    "hollow": Marker("disc", Pen(ink=INK, fill="#ffffff")),
    "baseline": Marker("tick", Pen(ink=INK), radius=3),
    "other": Marker("diamond", Pen(ink=INK)),
}


def draw_dots(sheet: Sheet, plot: DotPlot) -> None:
    """Labels stand beside their dots; or above them, if they would leave the dots too little room."""
    em = sheet.em
    values = [number(dot.value) for dot in plot.dots]
    label_width = max(sheet.width_of(dot.label) for dot in plot.dots)
    labels_above = label_width > 0.4 * sheet.width
    left = 1.2 * em if labels_above else label_width + 0.8 * em
    right = sheet.width - max(map(sheet.width_of, values)) - 0.8 * em
    axis = Axis(Scale.around([0, *plot.span, *plot.numbers]), left, right)

    top, first_mark = sheet.height, len(sheet.marks)
    for dot, value in zip(plot.dots, values, strict=True):
        if labels_above:
            sheet.add_paragraph(dot.label)
        y = sheet.height + 0.75 * em
        if not labels_above:
            sheet.write(Text(label_width, y, dot.label, "end"))
        sheet.write(Text(sheet.width, y, value, "end", SOFT_INK))
        _draw_dot(sheet, axis, dot, y)
        sheet.height += 1.5 * em
    # The rules go under the rows, whose height is known only now.
    rows, sheet.marks = sheet.marks[first_mark:], sheet.marks[:first_mark]
    for tick in axis.ticks:
        sheet.line(axis.at(tick), [top, sheet.height], RULE)
    sheet.marks += rows
    add_x_axis(sheet, axis, plot.axis)
    add_legend(sheet, _keys(plot))


def _draw_dot(sheet: Sheet, axis: Axis, dot: Dot, y: float) -> None:
    ink = colour(dot.series)
    assert CHANCE_BAND.pen is not None
    sheet.line([axis.at(dot.baseline_low), axis.at(dot.baseline_high)], y, CHANCE_BAND.pen)
    sheet.line([axis.at(dot.low), axis.at(dot.high)], y, Pen(ink=ink, width=2, opacity=0.55))
    Marker("disc", Pen(ink=ink, fill="#ffffff" if dot.hollow else ink)).draw(sheet, axis.at(dot.value), y)
    _MARKERS["baseline"].draw(sheet, axis.at(dot.baseline), y)
    _MARKERS["other"].draw(sheet, axis.at(dot.other), y)


def _keys(plot: DotPlot) -> list[Key]:
    keys = []
    if plot.has("low"):
        keys.append(Key("95% interval", Pen(ink=INK, width=1.5), Marker("disc", Pen(ink=INK, fill=INK))))
    for mark, marker in _MARKERS.items():
        if plot.has(mark):
            keys.append(Key(getattr(plot, mark), marker=marker))
    if plot.has("baseline_low"):
        keys.append(CHANCE_BAND)
    return keys
