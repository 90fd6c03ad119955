"""Plain text files."""

import re
from pathlib import Path
from typing import Literal

from conceptgauge.data.dataset import Data
from conceptgauge.data.images import find_files
from conceptgauge.data.readers.arguments import reader
from conceptgauge.errors import InputError
from conceptgauge.files.text import read_text
from conceptgauge.utilities.options import ExistingPath


@reader
def text(path: ExistingPath, *, sample: Literal["line", "paragraph", "file"] = "line") -> Data:
    """Texts without labels, from a plain text file or from the .txt files in a folder and below it.

    Space at the ends of a text is dropped, and so are empty texts.

    Args:
        path: The file or folder.
        sample: What one sample is: a `line`, a `paragraph` between empty lines, or a whole `file`.

    Examples:
        >>> with open("notes.txt", "w") as file:
        ...     print("One line.", "", "Another.", sep="\\n", file=file)
        >>> cg.data.text("notes.txt")
        Data(2 samples)
    """
    texts = []
    ids = []
    for name, file in _files(Path(path)).items():
        content = read_text(file)
        pattern = {"line": r"\S.*", "paragraph": r"\S.*(?:\n.*\S.*)*", "file": r"(?s)\S.*"}[sample]
        line = 1
        counted_to = 0
        for match in re.finditer(pattern, content):
            line += content.count("\n", counted_to, match.start())
            counted_to = match.start()
            texts.append(match.group().rstrip())
            ids.append(f"{name}, line {line}")
    if not texts:
        raise InputError(f"{path} holds no text. Give a text file, or a folder with .txt files.")
    return Data(texts, ids=ids)


def _files(path: Path) -> dict[str, Path]:
    """By name, in order."""
    if not path.is_dir():
        return {path.name: path}
    return {file.relative_to(path).as_posix(): file for file in find_files(path) if file.suffix.lower() == ".txt"}
