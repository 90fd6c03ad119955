"""One score against another: a point for each method, and a smaller one for each of its runs."""

from conceptgauge.report.figures.parts import RULE, Axis, Key, Marker, add_legend, add_x_axis, add_y_axis, shape_of
from conceptgauge.report.figures.sheet import INK, Pen, Sheet
from conceptgauge.report.plots import PointPlot, Scale, colour


def draw_points(sheet: Sheet, plot: PointPlot) -> None:
    """The runs are drawn last, so that a method's point hides none of them."""
    xs = [number for point in plot.points for number in point.xs]
    ys = [number for point in plot.points for number in point.ys]
    y_axis, left, right = add_y_axis(sheet, Scale.around(ys), plot.y_axis, 0.55 * sheet.width)
    x_axis = Axis(Scale.around(xs), left, right)
    for tick in x_axis.ticks:
        sheet.line(x_axis.at(tick), [y_axis.start, y_axis.end], RULE)

    keys = []
    for point in plot.points:
        ink = colour(point.series)
        x, y = x_axis.at(point.x.value), y_axis.at(point.y.value)
        bar = Pen(ink=ink, width=1.5, opacity=0.45)
        sheet.line([x_axis.at(point.x.low), x_axis.at(point.x.high)], y, bar)
        sheet.line(x, [y_axis.at(point.y.low), y_axis.at(point.y.high)], bar)
        marker = Marker(shape_of(point.series), Pen(fill=ink), radius=4)
        marker.draw(sheet, x, y)
        keys.append(Key(point.label, marker=marker))
    for point in plot.points:
        marker = _run_marker(shape_of(point.series), colour(point.series))
        for x, y in point.runs:
            marker.draw(sheet, x_axis.at(x), y_axis.at(y))
    add_x_axis(sheet, x_axis, plot.x_axis)

    if any(point.runs for point in plot.points):
        keys.append(Key("one run", marker=_run_marker("disc", INK)))
    keys.append(Key("95% interval", Pen(ink=INK, width=1.5, opacity=0.45)))
    add_legend(sheet, keys)


def _run_marker(shape: str, ink: str) -> Marker:
    return Marker(shape, Pen(ink=ink, fill="#ffffff", width=0.8), radius=1.9)
