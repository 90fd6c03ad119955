"""From a plot to a matplotlib figure."""

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from conceptgauge.report.figures.charts import draw_curves, draw_dots, draw_points
from conceptgauge.report.figures.grid import draw_grid
from conceptgauge.report.figures.strips import draw_strips
from conceptgauge.report.figures.style import FONT, PAPER, Format, filled, fonts_for, own_style
from conceptgauge.report.plots import CurvePlot, DotPlot, GridPlot, Plot, PointPlot
from conceptgauge.report.text_lines import width_of

_KEY_WIDTH = 3
"""Of a legend's sample and the gaps around it."""


def figure_of(plot: Plot, form: Format = PAPER) -> Figure:
    """The plot, laid out. It is as tall as its rows and texts need, and neither uses nor changes pyplot."""
    with own_style(), matplotlib.rc_context({"font.size": form.font_size}):
        figure = Figure(dpi=72)
        FigureCanvasAgg(figure)  # it keeps one renderer for all measuring
        axes = figure.add_subplot()
        width = form.width
        if isinstance(plot, DotPlot):
            height = draw_dots(axes, plot, form)
        elif isinstance(plot, CurvePlot):
            height = draw_curves(axes, plot, form)
        elif isinstance(plot, PointPlot):
            height = draw_points(axes, plot, form)
        elif isinstance(plot, GridPlot):
            width, height = draw_grid(axes, plot, form)
        else:
            height = draw_strips(axes, plot, form)
        _add_legend(figure, axes, width)
        if form.headed:
            heading = f"{filled(plot.title, width)}\n{filled(plot.caption, width)}"
            figure.suptitle(heading.strip(), x=0.5 / (width + 1), ha="left")
        for text in figure.findobj(Text):
            if families := fonts_for(text.get_text())[0]:
                text.set_fontfamily([FONT, *families, "sans-serif"])
        _lay_out(figure, axes, width + 1, height, form.font_size / 72)
    return figure


def _add_legend(figure: Figure, axes: Axes, width: float) -> None:
    """Under the chart, in as many columns as fit."""
    handles = [line for line in axes.lines if not str(line.get_label()).startswith("_")]
    labels = [filled(str(line.get_label()).strip(), width - _KEY_WIDTH) for line in handles]
    widest_first = sorted((width_of(label) + _KEY_WIDTH for label in labels), reverse=True)
    columns = np.count_nonzero(np.cumsum(widest_first) <= width)
    if labels:
        figure.legend(handles, labels, loc="outside lower left", ncols=max(columns, 1))


def _lay_out(figure: Figure, axes: Axes, width: float, height: float, em: float) -> None:
    """Give the axes their height. Constrained layout only shares room out, so it first gets more than enough."""
    lines = sum(text.get_text().count("\n") + 1 for text in figure.findobj(Text) if text.get_text())
    ample = height + 30 + 2 * lines
    engine = ConstrainedLayoutEngine(w_pad=em / 2, h_pad=em / 3, hspace=0, wspace=0)
    figure.set_size_inches(width * em, ample * em)
    engine.execute(figure)
    around_axes = ample * (1 - axes.get_position().height)
    figure.set_figheight((height + around_axes) * em)
    engine.execute(figure)
