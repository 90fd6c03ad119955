"""A document's figures and tables as files for a paper."""

from pathlib import Path

from conceptgauge.report.document import Document
from conceptgauge.report.figures.drawing import write_figures
from conceptgauge.report.markup import latex, markdown
from conceptgauge.report.storage import FileNames


def write_exports(document: Document, folder: Path) -> None:
    """Write `figures/` and `tables/` into the folder."""
    names = FileNames()
    for subfolder in ("figures", "tables"):
        (folder / subfolder).mkdir()
    tables = [table for section in document.sections for table in (*section.tables, section.scores)]
    for table in (table for table in (*document.summary, *tables) if table.rows):
        stem = names.new("tables", table.name)
        (folder / f"{stem}.tex").write_text(latex(table), encoding="utf-8")
        (folder / f"{stem}.md").write_text(markdown(table), encoding="utf-8")
    write_figures({folder / names.new("figures", plot.name): plot for plot in document.plots})
