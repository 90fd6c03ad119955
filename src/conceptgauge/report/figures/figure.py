"""From a plot to a matplotlib figure."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from conceptgauge.report.figures.charts import draw_curves, draw_dots, draw_points
from conceptgauge.report.figures.grid import draw_grid
from conceptgauge.report.figures.strips import draw_strips
from conceptgauge.report.figures.style import CHART_WIDTH, FONT, FONT_SIZE, GALLERY_WIDTH, filled, fonts_for, own_style
from conceptgauge.report.plots import CurvePlot, DotPlot, GridPlot, Plot, PointPlot
from conceptgauge.report.text_lines import width_of

_EM = FONT_SIZE / 72
"""In inches."""
_KEY_WIDTH = 3
"""Of a legend's sample and the gaps around it."""


def figure_of(plot: Plot) -> Figure:
    """The plot, laid out, without its title and caption. It neither uses nor changes pyplot."""
    with own_style():
        figure = Figure(dpi=72)
        FigureCanvasAgg(figure)  # it keeps one renderer for all measuring
        axes = figure.add_subplot()
        width = CHART_WIDTH
        if isinstance(plot, DotPlot):
            height = draw_dots(axes, plot)
        elif isinstance(plot, CurvePlot):
            height = draw_curves(axes, plot)
        elif isinstance(plot, PointPlot):
            height = draw_points(axes, plot)
        elif isinstance(plot, GridPlot):
            width, height = draw_grid(axes, plot)
        else:
            width, height = GALLERY_WIDTH, draw_strips(axes, plot)
        _add_legend(figure, axes, width)
        for text in figure.findobj(Text):
            if families := fonts_for(text.get_text())[0]:
                text.set_fontfamily([FONT, *families, "sans-serif"])
        _lay_out(figure, axes, width + 1, height)
    return figure


def _add_legend(figure: Figure, axes: Axes, width: float) -> None:
    """Under the chart, in as many columns as fit."""
    handles = [line for line in axes.lines if not str(line.get_label()).startswith("_")]
    labels = [filled(str(line.get_label()).strip(), width - _KEY_WIDTH) for line in handles]
    widest_first = sorted((width_of(label) + _KEY_WIDTH for label in labels), reverse=True)
    columns = np.count_nonzero(np.cumsum(widest_first) <= width)
    if labels:
        figure.legend(handles, labels, loc="outside lower left", ncols=max(columns, 1))


def layout_engine() -> ConstrainedLayoutEngine:
    """What makes room for the texts around the axes."""
    return ConstrainedLayoutEngine(w_pad=_EM / 2, h_pad=_EM * 0.6, hspace=0, wspace=0)


def _lay_out(figure: Figure, axes: Axes, width: float, height: float) -> None:
    """Give the axes their height. Constrained layout only shares room out, so it first gets more than enough."""
    lines = sum(text.get_text().count("\n") + 1 for text in figure.findobj(Text) if text.get_text())
    ample = height + 30 + 2 * lines
    figure.set_size_inches(width * _EM, ample * _EM)
    layout_engine().execute(figure)
    box = axes.get_position()
    whole = height + ample * (1 - box.height)
    figure.set_figheight(whole * _EM)
    axes.set_position((box.x0, box.y0 * ample / whole, box.width, height / whole))
    axes.set_in_layout(True)  # placing them by hand took them out
