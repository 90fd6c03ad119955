"""A document's figures, galleries, tables and methods as files for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from conceptgauge.report.browser import Shelf
from conceptgauge.report.conclusion import Conclusion
from conceptgauge.report.document import Document
from conceptgauge.report.examples import Sample
from conceptgauge.report.gallery import Excerpt, Picture
from conceptgauge.report.latex import latex_figure, latex_pages, latex_prose
from conceptgauge.report.literature import bibliography
from conceptgauge.report.markdown import markdown_prose, markdown_table
from conceptgauge.report.methods import Sentence, methods_of
from conceptgauge.report.metric_plots import file_stem, subtitled
from conceptgauge.report.paper_tables import paper_tables
from conceptgauge.report.pictures import with_map
from conceptgauge.report.plots import CurvePlot, DotPlot, Plot, StripPlot
from conceptgauge.report.storage import FileNames
from conceptgauge.report.summary import number
from conceptgauge.scores.outcome import Mark

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ROWS_OF_A_GALLERY = 6
_MOST_CHOSEN = 60
_TEXTS_OF_A_ROW = 3


def write_exports(document: Document, folder: Path) -> None:
    """Write `figures/`, `galleries/`, `tables/` and the methods into the folder."""
    from conceptgauge.report.figures.files import Drawing, write_figures

    files = {}
    names = FileNames()
    for table in paper_tables(document):
        stem = names.new("tables", table.name)
        files[f"{stem}.md"] = markdown_table(table)
        for page, text in enumerate(latex_pages(table, Path(stem).name), 1):
            files[f"{stem}.tex" if page == 1 else f"{stem}.part{page}.tex"] = text
    methods = methods_of(document)
    files |= {"methods.tex": latex_prose(methods), "methods.md": markdown_prose(methods)}
    conclusions = [_as_prose(conclusion) for conclusion in document.conclusions]
    if conclusions:
        files |= {"conclusion.tex": latex_prose(conclusions), "conclusion.md": markdown_prose(conclusions)}
    files["references.bib"] = bibliography(key for paragraph in methods for _, papers in paragraph for key in papers)
    drawings = {}
    for stem, plot in _plots_by_stem(document).items():
        drawings[folder / stem] = drawing = document.drawings.get(plot) or Drawing(plot, 0)
        files[f"{stem}.tex"] = latex_figure(stem, _caption(plot, document), is_wide=drawing.is_wide)
    for file, text in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(text, encoding="utf-8")
    write_figures(drawings)


def _as_prose(conclusion: Conclusion) -> list[Sentence]:
    texts = (f"Concept set {conclusion.set}: {conclusion.answer}", *conclusion.sentences)
    return [Sentence(text.replace("`", "").removesuffix(".")) for text in texts]


def figures_of(document: Document) -> "dict[str, Figure]":
    """New figures of the charts and galleries, by the names of their files. Each has its caption as its label."""
    from conceptgauge.report.figures.figure import figure_of, layout_engine

    figures = {}
    for stem, plot in _plots_by_stem(document).items():
        figures[stem.removeprefix("figures/")] = figure = figure_of(plot)
        figure.set(label=_caption(plot, document), layout_engine=layout_engine())
    return figures


def _plots_by_stem(document: Document) -> dict[str, Plot]:
    names = FileNames()
    charts = {names.new("figures", plot.name): plot for plot in document.plots}
    return charts | {names.new("galleries", plot.name): plot for plot in _galleries(document)}


def _caption(plot: Plot, document: Document) -> str:
    """What is drawn, and the caveats on it."""
    heading = plot.title
    if isinstance(plot, DotPlot | CurvePlot):
        heading += f": {plot.axis if isinstance(plot, DotPlot) else plot.y_axis}"
    if isinstance(plot, StripPlot):  # its caption has them already
        return f"{heading}. {plot.caption}".strip()
    sections = [section for section in document.sections if plot in section.plots]
    sections = sections or [section for section in document.sections if section.title in plot.title]  # a trade-off
    caveats = [text for section in sections for text in section.caveats]
    return " ".join(filter(None, (f"{heading}.", plot.caption, *document.in_brief(caveats))))


def _galleries(document: Document) -> Iterator[StripPlot]:
    """Each set's top examples, for the chosen concepts or else the first few; then the metrics' first exhibits."""
    for shelf in document.browser.shelves if document.browser else ():
        assert document.browser is not None
        count = min(len(shelf.chosen), _MOST_CHOSEN) or _ROWS_OF_A_GALLERY
        rows = _example_rows(shelf, document.browser.examples.samples, count)
        caption = f"of {shelf.total:,} {shelf.noun}s, by {shelf.ranking}."
        if shelf.examples and (shelf.examples.maps is not None or shelf.examples.tokens is not None):
            caption += " Yellow marks the top third of its range in each sample."
        titles = list(rows)
        for page, start in enumerate(range(0, len(titles), _ROWS_OF_A_GALLERY), 1):
            name = file_stem("examples", shelf.name, str(page) if page > 1 else "")
            some = {title: rows[title] for title in titles[start : start + _ROWS_OF_A_GALLERY]}
            text = f"The strongest samples of {len(some)} {caption}"
            yield StripPlot(name=name, title=subtitled("Top examples", shelf.name), caption=text, rows=some)
    exhibits = [("Top examples", "", gallery) for gallery in document.examples]
    for section in document.sections:
        legend = " ".join([_legend_text(section.legend), *document.in_brief(section.caveats)])
        exhibits += [(section.title, legend, gallery) for gallery in section.galleries]
    for title, legend, gallery in exhibits:
        some = dict(list(gallery.rows.items())[:_ROWS_OF_A_GALLERY])
        if len(some) < len(gallery.rows):
            legend += f" The first {len(some)} of {len(gallery.rows)} rows."
        name = file_stem(gallery.id or "examples", gallery.set)
        yield StripPlot(name=name, title=subtitled(title, gallery.set), caption=legend.strip(), rows=some)


def _legend_text(legend: Mapping[Mark, str]) -> str:
    looks: dict[Mark, str] = {
        "point": "Yellow disc",
        "landmark": "Blue square",
        "region": "Yellow outline",
        "mask": "Blue area",
    }
    sentences = [f"{look}: {legend[mark]}." for mark, look in looks.items() if mark in legend]
    return " ".join([*sentences, legend.get("note", "")])


def _example_rows(shelf: Shelf, samples: Mapping[int, Sample], count: int) -> dict[str, Sequence[Picture]]:
    own = shelf.examples
    rows: dict[str, Sequence[Picture]] = {}
    if own is None:
        return rows
    for name, concept in zip(shelf.kept[:count], shelf.indices, strict=False):
        pictures = []
        for place in own.places(concept):
            sample = samples[int(own.samples[concept, place])]
            caption = number(float(own.scores[concept, place]))
            if sample.jpeg:
                jpeg = sample.jpeg if own.maps is None else with_map(sample.jpeg, own.maps[concept, place])
                pictures.append(Picture(caption=caption, jpeg=jpeg))
            elif sample.rest is not None and len(pictures) < _TEXTS_OF_A_ROW:
                pictures.append(Excerpt(caption=caption, marked=tuple(sample.excerpt(own.marks(concept, place)))))
        if pictures:
            rows[f"{shelf.noun} {name}" if name.isdigit() else name] = pictures
    return rows
