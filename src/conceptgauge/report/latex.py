"""Tables, figures and the methods as LaTeX that fits a two-column paper, and in which every name stays text."""

import math
import re
from collections.abc import Sequence

import numpy as np

from conceptgauge.report.methods import Paragraph
from conceptgauge.report.paper_tables import Line, PaperTable, RowGroup
from conceptgauge.report.text_lines import printable_line, width_of, wrapped

# In ems of \footnotesize, for `article` in two columns. Widths are measured in a wider font than LaTeX's.
_COLUMN_WIDTH, _PAGE_WIDTH = 31.5, 62
_COLUMN_GAP = 0.8
_LINES_ON_A_PAGE = 48
_LONGEST_WORD = 8
_LONGEST_WORD_OF_PROSE = 12
_STACKED = re.compile(r"(.*) \((95% \w+|\S+ to \S+)\)")
"""A number or a heading, and the interval that is set under it."""
_SMALLER = 0.85
_CAPTION_SCALE = 1.6
"""A caption has a larger font, so it takes this many times the height."""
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
        "\u2191": r"$\uparrow$",
        "\u2193": r"$\downarrow$",
        "\u00a0": "~",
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


def _float(kind: str, name: str, caption: str, body: Sequence[str]) -> str:
    """A table has its caption above it, and a figure below."""
    label = re.sub(r"[^A-Za-z0-9_.-]", lambda other: f"{ord(other[0]):x}", name)
    heading = [rf"\caption{{{escaped(caption, _LONGEST_WORD_OF_PROSE)}}}\label{{{kind[:3]}:{label}}}"]
    lines = [*heading, *body] if kind.startswith("table") else [*body, *heading]
    return "\n".join([rf"\begin{{{kind}}}[tp]\centering\sloppy", *lines, rf"\end{{{kind}}}"]) + "\n"


def latex_figure(stem: str, caption: str, *, is_wide: bool) -> str:
    """The float of the PDF at `stem`, in one column or across both."""
    caption_share = _CAPTION_SCALE * _height(caption, (), _PAGE_WIDTH if is_wide else _COLUMN_WIDTH) / _LINES_ON_A_PAGE
    size = rf"width=\linewidth,height={max(0.95 - caption_share, 0.2):.2f}\textheight,keepaspectratio"
    body = [r"% Needs \usepackage{graphicx}.", rf"\includegraphics[{size}]{{{stem}.pdf}}"]
    return _float("figure*" if is_wide else "figure", stem.replace("figures/", "").replace("/", "-"), caption, body)


def latex_pages(table: PaperTable, name: str) -> list[str]:
    """The table as a float in one column, or across both if it must; as several if it is taller than a page."""
    rows = [table.columns, *(row for group in table.groups for row in group.rows)]
    columns = list(zip(*rows, strict=True))
    natural = np.array([max(map(_width, cells)) for cells in columns])
    least = np.array([max(map(_least_width, cells)) for cells in columns])
    gaps = _COLUMN_GAP * (len(columns) - 1)
    width = _COLUMN_WIDTH if least.sum() + gaps <= _COLUMN_WIDTH else _PAGE_WIDTH
    # What is left goes to the columns that would wrap, in proportion to their need.
    share = (width - gaps - least.sum()) / max((natural - least).sum(), 1e-9)
    wanted = np.maximum(least + share * (natural - least), least / 2)
    rooms = [room if room < whole else None for room, whole in zip(wanted.tolist(), natural, strict=True)]
    if not any(rooms):  # one column takes up the slack, and any error in these widths
        rooms[0] = width
    pages = _paginated(table, rooms, width)
    texts = []
    for place, groups in enumerate(pages, 1):
        caption = f"{table.caption} Part {place} of {len(pages)}." if len(pages) > 1 else table.caption
        label = f"{name}.part{place}" if place > 1 else name
        body = _tabular(table, groups, rooms, width)
        texts.append(_float("table" if width == _COLUMN_WIDTH else "table*", label, caption, body))
    return texts


def _width(cell: str) -> float:
    if stacked := _STACKED.fullmatch(cell):
        return max(width_of(stacked[1]), _SMALLER * width_of(_MINUS.sub("\u2212", stacked[2])))
    return width_of(cell)


def _least_width(cell: str) -> float:
    if _STACKED.fullmatch(cell):
        return min(_width(cell), 1.5 * _LONGEST_WORD)
    on_two_lines = min(0.6 * width_of(cell), 0.75 * _LONGEST_WORD)
    return min(max(on_two_lines, *map(width_of, cell.split(" "))), _LONGEST_WORD)


def _height(line: Line, rooms: Sequence[float | None], width: float) -> float:
    """In lines, with the gap under it."""
    if isinstance(line, str):
        return math.ceil(1.1 * width_of(line) / width) + 0.3
    heights = [len(wrapped(cell, room)) if room else 1 for cell, room in zip(line, rooms, strict=True)]
    return max(*heights, 1 + any(map(_STACKED.fullmatch, line))) + 0.3


def _paginated(table: PaperTable, rooms: Sequence[float | None], width: float) -> list[list[RowGroup]]:
    """A group that goes on on another page has its heading there too."""
    free = _LINES_ON_A_PAGE - _height(list(table.columns), rooms, width)
    free -= _CAPTION_SCALE * _height(table.caption, rooms, width)
    pages: list[list[RowGroup]] = [[]]
    filled = 0.0
    for group in (*table.groups, RowGroup("", table.notes)):
        lines: list[Line] = []
        heading_height = _height(group.heading, rooms, width) if group.heading else 0.0
        heading_height += 0.5  # the rule above it
        for line in group.lines:
            height = _height(line, rooms, width)
            if filled and filled + height + (0 if lines else heading_height) > free:
                pages.append([])
                lines, filled = [], 0.0
            if not lines:
                pages[-1].append(RowGroup(group.heading, lines))
                filled += heading_height
            lines.append(line)
            filled += height
    return pages


def _tabular(table: PaperTable, groups: Sequence[RowGroup], rooms: Sequence[float | None], width: float) -> list[str]:
    def cell(text: str, room: float | None, numeric: bool) -> str:
        if numeric and (stacked := _STACKED.fullmatch(text)):
            above, under = escaped(stacked[1], room), rf"\scriptsize {escaped(stacked[2])}"
            if room:
                return rf"{above}\par{{{under}}}"
            return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{above}\\{under}\end{{tabular}}"
        return escaped(text, room)

    def typeset(line: Line, font: str = r"\scriptsize") -> str:
        if not isinstance(line, str):
            return " & ".join(map(cell, line, rooms, table.numeric)) + r" \\ \addlinespace[2pt]"
        # In a box of no width, since a text that spans the columns would widen the last one.
        text = escaped(line, width / 2)
        content = rf"\makebox[0pt][l]{{\parbox[t]{{\linewidth}}{{\raggedright{font} {text}\strut}}}}"
        return rf"\multicolumn{{{len(rooms)}}}{{@{{}}l@{{}}}}{{{content}}} \\ \addlinespace[2pt]"

    columns = ""
    for numeric, room in zip(table.numeric, rooms, strict=True):
        if room is None:
            columns += "r" if numeric else "l"
        else:
            share = room / np.mean([other for other in rooms if other])
            columns += rf">{{\hsize={share:.4f}\hsize\ragged{'left' if numeric else 'right'}\arraybackslash}}X"
    lines = [
        r"% Needs \usepackage{booktabs,tabularx}. A dash is an undefined value.",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{3pt}",
        rf"\begin{{tabularx}}{{\linewidth}}{{@{{}}{columns}@{{}}}}",
        r"\toprule",
        typeset(list(table.columns)),
    ]
    for group in groups:
        lines.append(r"\midrule")
        if group.heading:
            lines.append(typeset(group.heading, r"\itshape"))
        lines += map(typeset, group.lines)
    return [*lines, r"\bottomrule", r"\end{tabularx}"]


def latex_prose(paragraphs: Sequence[Paragraph]) -> str:
    """A sentence on each line."""
    lines = ["% The papers are in references.bib."]
    for paragraph in paragraphs:
        lines.append(r"\begin{sloppypar}")
        for text, papers in paragraph:
            citation = rf"~\cite{{{','.join(papers)}}}" if papers else ""
            lines.append(f"{escaped(text, _LONGEST_WORD_OF_PROSE)}{citation}.")
        lines.append("\\end{sloppypar}\n")
    return "\n".join(lines)
