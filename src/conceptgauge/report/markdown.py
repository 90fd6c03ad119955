"""Tables and the methods paragraph as Markdown, in which every name stays text."""

import re
from collections.abc import Sequence

from conceptgauge.report.methods import Sentence
from conceptgauge.report.paper_tables import PaperTable
from conceptgauge.report.text_lines import printable_line

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])")


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable_line(text))


def markdown_table(table: PaperTable) -> str:
    """A group's heading is a row of its own, in bold."""
    rows = [list(map(_escaped, table.columns)), ["---:" if numeric else "---" for numeric in table.numeric]]
    for group in table.groups:
        if group.heading:
            rows.append([f"**{_escaped(group.heading).strip()}**"] + [""] * (len(table.columns) - 1))
        rows += [list(map(_escaped, row)) for row in group.rows]
    lines = [f"| {' | '.join(row)} |" for row in rows]
    if table.note:
        lines += ["", _escaped(table.note)]
    return "\n".join(lines) + "\n"


def markdown_paragraph(sentences: Sequence[Sentence]) -> str:
    """With citations as Pandoc reads them."""
    parts = []
    for text, papers in sentences:
        keys = "; ".join(f"@{key}" for key in papers)
        citation = f" [{keys}]" if papers else ""
        parts.append(f"{_escaped(text)}{citation}.")
    return " ".join(parts) + "\n"
