"""A document's figures, galleries, tables and methods as files for a paper."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from conceptgauge.report.browser import Shelf
from conceptgauge.report.document import Document
from conceptgauge.report.examples import Sample
from conceptgauge.report.gallery import Excerpt, Picture
from conceptgauge.report.latex import latex_pages, latex_paragraph
from conceptgauge.report.literature import bibliography
from conceptgauge.report.markdown import markdown_paragraph, markdown_table
from conceptgauge.report.methods import methods_of
from conceptgauge.report.metric_plots import file_stem, subtitled
from conceptgauge.report.paper_tables import paper_tables
from conceptgauge.report.pictures import with_map
from conceptgauge.report.plots import StripPlot
from conceptgauge.report.storage import FileNames
from conceptgauge.report.summary import number
from conceptgauge.scores.outcome import Mark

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
        for page, text in enumerate(latex_pages(table), 1):
            files[f"{stem}.tex" if page == 1 else f"{stem}.part{page}.tex"] = text
    methods = methods_of(document)
    files |= {"methods.tex": latex_paragraph(methods), "methods.md": markdown_paragraph(methods)}
    files["references.bib"] = bibliography(key for sentence in methods for key in sentence.papers)
    figures = {folder / names.new("figures", plot.name): drawing for plot, drawing in document.drawings.items()}
    figures |= {folder / names.new("galleries", plot.name): Drawing(plot, 0) for plot in _galleries(document)}
    for subfolder in {"tables", *(path.parent.name for path in figures)}:
        (folder / subfolder).mkdir(exist_ok=True)
    for file, text in files.items():
        (folder / file).write_text(text, encoding="utf-8")
    write_figures(figures)


def _galleries(document: Document) -> Iterator[StripPlot]:
    """Each set's top examples, for the chosen concepts or else the first few; then the metrics' first exhibits."""
    for shelf in document.browser.shelves if document.browser else ():
        assert document.browser is not None
        count = min(len(shelf.chosen), _MOST_CHOSEN) or _ROWS_OF_A_GALLERY
        rows = _example_rows(shelf, document.browser.examples.samples, count)
        caption = f"The strongest samples of {len(rows)} of {shelf.total:,} concepts, with their scores."
        if shelf.examples and (shelf.examples.maps is not None or shelf.examples.tokens is not None):
            caption += " Yellow marks the top third of the concept's range in each sample."
        titles = list(rows)
        for page, start in enumerate(range(0, len(titles), _ROWS_OF_A_GALLERY), 1):
            name = file_stem("examples", shelf.name, str(page) if page > 1 else "")
            some = {title: rows[title] for title in titles[start : start + _ROWS_OF_A_GALLERY]}
            yield StripPlot(name=name, title=subtitled("Top examples", shelf.name), caption=caption, rows=some)
    exhibits = [("Top examples", "", gallery) for gallery in document.examples]
    for section in document.sections:
        exhibits += [(section.title, _legend_text(section.legend), gallery) for gallery in section.galleries]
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
            rows[f"concept {name}" if name.isdigit() else name] = pictures
    return rows
