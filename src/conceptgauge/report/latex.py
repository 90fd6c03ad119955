"""Tables and the methods paragraph as LaTeX that fits a page, and in which every name stays text."""

import re
from collections.abc import Sequence

from conceptgauge.report.methods import Sentence
from conceptgauge.report.paper_tables import PaperTable, RowGroup
from conceptgauge.report.text_lines import printable_line, width_of, wrapped

# In ems of \small, for a page of `article` with margins of one inch. Widths are measured in a wider font than LaTeX's.
_PAGE_WIDTH = 52
_COLUMN_GAP = 0.9
_LINES_ON_A_PAGE = 48
_LONGEST_WORD_OF_PROSE = 12
_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After the \\ that ends a row, [ and * would be read as its options.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\textquotesingle\textquotesingle{}",
        "\u2013": "--",
        "\u2026": r"\dots{}",
        "\u00b7": r"$\cdot$",
        "\u2212": "$-$",
        "\x00": r"\allowbreak{}",
    }
)
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")


def escaped(text: str, room: float | None = None) -> str:
    """A word that is wider than the `room` may be broken, which LaTeX would otherwise never do to a name."""
    words = _MINUS.sub("\u2212", printable_line(text)).split(" ")
    if room is not None:
        words = [_breakable(word, room) for word in words]
    parts = re.split("(?<=-)(?=-)", " ".join(words))  # two hyphens would become a dash
    return "{}".join(part.translate(_ESCAPES) for part in parts)


def _breakable(word: str, room: float) -> str:
    if width_of(word) <= room:
        return word
    return "\x00".join(wrapped(word, room / 2))


def latex_pages(table: PaperTable) -> list[str]:
    """The table as one `tabular`, or as several if it is taller than a page."""
    rooms = _rooms(table)
    pages = _paginated(table, rooms)
    texts = []
    for place, groups in enumerate(pages, 1):
        part = f"Part {place} of {len(pages)}." if len(pages) > 1 else ""
        texts.append(_tabular(table, groups, rooms, f"{part} {table.note}".strip()))
    return texts


def _rooms(table: PaperTable) -> list[float | None]:
    """None for each column that keeps its natural width. The widest ones share what is left, and wrap."""
    rows = [table.columns, *(row for group in table.groups for row in group.rows)]
    widths = [max(map(width_of, column)) for column in zip(*rows, strict=True)]
    left = _PAGE_WIDTH - _COLUMN_GAP * len(widths)
    for place, width in enumerate(sorted(widths)):
        share = left / (len(widths) - place)
        if width > share:
            return [share if own > share else None for own in widths]
        left -= width
    return [None] * len(widths)


def _height(cells: Sequence[str], rooms: Sequence[float | None]) -> int:
    """In lines."""
    return max(len(wrapped(cell, room)) if room else 1 for cell, room in zip(cells, rooms, strict=True))


def _paginated(table: PaperTable, rooms: Sequence[float | None]) -> list[list[RowGroup]]:
    """A group that goes on on another page has its heading there too."""
    free = _LINES_ON_A_PAGE - _height(table.columns, rooms) - _height([table.note], [_PAGE_WIDTH])
    pages: list[list[RowGroup]] = [[]]
    filled = 0.0
    for group in table.groups:
        rows: list[Sequence[str]] = []
        heading_height = _height([group.heading], [_PAGE_WIDTH]) + 0.5
        for row in group.rows:
            height = _height(row, rooms)
            if filled and filled + height + (0 if rows else heading_height) > free:
                pages.append([])
                rows, filled = [], 0.0
            if not rows:
                pages[-1].append(RowGroup(group.heading, rows))
                filled += heading_height
            rows.append(row)
            filled += height
    return pages


def _tabular(table: PaperTable, groups: Sequence[RowGroup], rooms: Sequence[float | None], note: str) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(escaped(cell, room) for cell, room in zip(cells, rooms, strict=True)) + r" \\"

    def across(text: str, font: str) -> str:
        content = f"{font} {escaped(text, _PAGE_WIDTH)}"
        # In a box of no width, since a text that spans the columns would widen the last one.
        content = rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{\raggedright{content}\strut}}}}"
        return rf"\multicolumn{{{len(rooms)}}}{{@{{}}l@{{}}}}{{{content}}} \\"

    columns = "".join(_column(numeric, room) for numeric, room in zip(table.numeric, rooms, strict=True))
    environment = "tabularx" if any(rooms) else "tabular*"
    stretch = "" if any(rooms) else r"\extracolsep{\fill}"
    lines = [
        r"% Needs \usepackage{booktabs,tabularx}. A dash is an undefined value.",
        r"{\small\setlength{\tabcolsep}{4pt}\noindent",
        rf"\begin{{{environment}}}{{\linewidth}}{{@{{{stretch}}}{columns}@{{}}}}",
        r"\toprule",
        line(table.columns),
        r"\midrule",
    ]
    for place, group in enumerate(groups):
        if group.heading and place:
            lines.append(r"\addlinespace")
        if group.heading:
            lines.append(across(group.heading, r"\itshape"))
        lines += map(line, group.rows)
    lines.append(r"\bottomrule")
    if note:
        lines.append(across(note, r"\footnotesize"))
    return "\n".join([*lines, rf"\end{{{environment}}}}}"]) + "\n"


def _column(numeric: bool, room: float | None) -> str:
    if room is None:
        return "r" if numeric else "l"
    side = r"\raggedleft" if numeric else r"\raggedright"
    return rf">{{{side}\arraybackslash}}X"


def latex_paragraph(sentences: Sequence[Sentence]) -> str:
    """A sentence on each line."""
    lines = ["% The papers are in references.bib.", r"\begin{sloppypar}"]
    for text, papers in sentences:
        keys = ",".join(papers)
        citation = rf"~\cite{{{keys}}}" if papers else ""
        lines.append(f"{escaped(text, _LONGEST_WORD_OF_PROSE)}{citation}.")
    return "\n".join([*lines, r"\end{sloppypar}"]) + "\n"
