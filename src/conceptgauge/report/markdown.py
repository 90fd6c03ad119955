"""Tables and the methods as Markdown, in which every name stays text."""

import re
from collections.abc import Sequence

from conceptgauge.report.methods import Paragraph
from conceptgauge.report.paper_tables import PaperTable
from conceptgauge.report.text_lines import printable_line

_SPECIAL = re.compile(r"[\\`*\[\]<>|&~$@]|(?<![^\W_])_|_(?![^\W_])")


def _escaped(text: str) -> str:
    return _SPECIAL.sub(r"\\\g<0>", printable_line(text))


def markdown_table(table: PaperTable) -> str:
    """Under its caption. A group's heading is a row of its own, in bold, and so is a note, in italics."""
    rows = [list(map(_escaped, table.columns)), ["---:" if numeric else "---" for numeric in table.numeric]]
    blanks = [""] * (len(table.columns) - 1)
    for group in table.groups:
        if group.heading:
            rows.append([f"**{_escaped(group.heading).strip()}**", *blanks])
        for line in group.lines:
            rows.append([f"*{_escaped(line).strip()}*", *blanks] if isinstance(line, str) else [*map(_escaped, line)])
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join([f"Table: {_escaped(table.caption)}", body, *map(_escaped, table.notes)]) + "\n"


def markdown_prose(paragraphs: Sequence[Paragraph]) -> str:
    """A sentence on each line, with citations as Pandoc reads them."""
    lines = []
    for paragraph in paragraphs:
        for text, papers in paragraph:
            keys = "; ".join(f"@{key}" for key in papers)
            citation = f" [{keys}]" if papers else ""
            lines.append(f"{_escaped(text)}{citation}.")
        lines.append("")
    return "\n".join(lines)
