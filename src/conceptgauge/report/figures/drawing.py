"""From plots to figures: for the page, or as files."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from conceptgauge.report.figures.curves import draw_curves
from conceptgauge.report.figures.dots import draw_dots
from conceptgauge.report.figures.grid import draw_grid
from conceptgauge.report.figures.pdf import write_pdfs
from conceptgauge.report.figures.points import draw_points
from conceptgauge.report.figures.sheet import EXPORT, PAGE, SOFT_INK, Format, Sheet
from conceptgauge.report.figures.strips import draw_strips
from conceptgauge.report.figures.svg import as_svg
from conceptgauge.report.plots import CurvePlot, DotPlot, GridPlot, Plot, PointPlot


@dataclass(frozen=True)
class InlineFigure:
    """An `<svg>` element that can stand in a page as it is, and its natural width in pixels."""

    svg: str
    width: int


def inline_figure(plot: Plot) -> InlineFigure:
    """The plot without its title and caption, which the page sets."""
    sheet = draw(plot, PAGE)
    return InlineFigure(as_svg(sheet), round(sheet.width))


def write_figures(plots: Mapping[Path, Plot]) -> None:
    """Write each plot at its path, with .svg and .pdf added."""
    sheets = {stem: draw(plot, EXPORT) for stem, plot in plots.items()}
    for stem, sheet in sheets.items():
        Path(f"{stem}.svg").write_text(as_svg(sheet) + "\n", encoding="utf-8")
    write_pdfs({Path(f"{stem}.pdf"): sheet for stem, sheet in sheets.items()})


def draw(plot: Plot, form: Format) -> Sheet:
    """Lay the plot out."""
    sheet = Sheet(form)
    if form.headed:
        sheet.add_paragraph(plot.title)
        sheet.add_paragraph(plot.caption, SOFT_INK)
        sheet.height += 0.5 * sheet.em
    if isinstance(plot, DotPlot):
        draw_dots(sheet, plot)
    elif isinstance(plot, CurvePlot):
        draw_curves(sheet, plot)
    elif isinstance(plot, GridPlot):
        draw_grid(sheet, plot)
    elif isinstance(plot, PointPlot):
        draw_points(sheet, plot)
    else:
        draw_strips(sheet, plot)
    return sheet
