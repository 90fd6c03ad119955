"""Tables as LaTeX and Markdown, in which every name stays text."""

import re
from collections.abc import Iterable

from conceptgauge.report.lettering import one_line
from conceptgauge.report.tables import Table

_LATEX = str.maketrans(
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
        "\u2026": r"\dots{}",
        "\u00b7": r"$\cdot$",
    }
)
_MINUS = re.compile(r"(?<![^\s(])-(?=\d)")
_MARKDOWN = re.compile(r"[\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_])")


def latex(table: Table) -> str:
    def line(texts: Iterable[str]) -> str:
        cells = (one_line(text).translate(_LATEX) for text in texts)
        cells = (re.sub("-(?=-)", "-{}", _MINUS.sub("$-$", cell)).replace("\u2013", "--") for cell in cells)
        return " & ".join(cells) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}. A dash is an undefined value.",
        *([f"% {one_line(table.note)}"] if table.note else []),
        r"\begin{tabular}{" + "".join("r" if numeric else "l" for numeric in table.numeric) + "}",
        r"\toprule",
        line(table.columns),
        r"\midrule",
        *(line(cell.text for cell in row) for row in table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"


def markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", one_line(text))

    rows = [
        map(escaped, table.columns),
        ("---:" if numeric else "---" for numeric in table.numeric),
        *((escaped(cell.text) for cell in row) for row in table.rows),
    ]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([*lines, *(["", escaped(table.note)] if table.note else [])]) + "\n"
