"""Rows of cells, from delimited text and from workbooks, and finding the table among them."""

import csv
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from conceptgauge.errors import InputError, count_of, import_extra, listing
from conceptgauge.files.cells import as_text, name_key
from conceptgauge.files.text import MAX_BYTES

MAX_CELLS = 100_000_000
MAX_COLUMNS = 100_000
_TITLE_ROWS = 50
_ROWS_AT_ONCE = 1000
_COUNTED_LIST = re.compile(r"\s*\d{1,18} *\n[^\t;,|\n]+\n *[^\s;,|]+(?: +-?[\d.]+)+ *(?:\n|$)")

Grid: TypeAlias = dict[int, list[str]]
"""The rows that are not blank, by line number."""
Lines: TypeAlias = Iterable[tuple[int, list[str]]]
"""The same one by one, since a list for each row of a long table takes gigabytes."""


class PackedTexts:
    """A column of texts without NUL, in a quarter of the memory that a list of short ones takes."""

    def __init__(self) -> None:
        self._blocks: list[str] = []

    def extend(self, texts: Sequence[str]) -> None:
        """Add at least one."""
        self._blocks.append("\0".join(texts))

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(block.split("\0") for block in self._blocks)


Column: TypeAlias = pd.Series | PackedTexts


class Cells(NamedTuple):
    """A table before its columns are named and typed. Packed texts are stripped already."""

    names: Sequence[Any]
    columns: Sequence[Column]
    lines: pd.Index


def check_shape(path: Path, rows: int, columns: int) -> None:
    """Refuse a table beyond the limits on columns and cells."""
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(
            f"{path} is too large, at {count_of(rows, 'row')} by {count_of(columns, 'column')}. "
            f"The limits are {MAX_CELLS:,} cells and {MAX_COLUMNS:,} columns."
        )


def check_archive(path: Path) -> None:
    """Refuse a workbook that would unpack to more than a file may hold."""
    with zipfile.ZipFile(path) as archive:
        if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
            raise InputError(f"{path} unpacks to {size:,} bytes; the limit is {MAX_BYTES:,}.")


def text_grid(text: str, path: Path) -> Lines:
    """The cells of delimited text, whatever its delimiter."""
    if _COUNTED_LIST.match(text):
        yield from _counted_grid(text, path)
        return
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's way to declare the delimiter
        delimiter, text = hint[1], text[hint.end() - 1 :]
    else:
        delimiter = max("\t;,|", key=lambda candidate: _regularity(text[:1_000_000], candidate))
    lines = text.count("\n") + 1
    check_shape(path, lines, text.count(delimiter) // lines + 1)
    one_by_one = (match[0] for match in re.finditer(r".*\n|.+", text))  # a StringIO would be four times the text
    reader = csv.reader(one_by_one, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotation marks in this row.") from error


def _counted_grid(text: str, path: Path) -> Lines:
    """CelebA's lists: the number of rows, a header that may lack the first column, and cells between spaces."""
    lines = [(line, row) for line, row in enumerate(text.split("\n"), 1) if row.strip()]
    (_, count), (start, header), (_, first_row) = lines[:3]
    if len(lines) - 2 != int(count):
        raise InputError(f"{path} has {count_of(len(lines) - 2, 'row')}, but its first line says {int(count):,}.")
    check_shape(path, len(lines), len(first_row.split()))
    names = header.split()
    yield start, ["", *names] if len(names) == len(first_row.split()) - 1 else names
    for line, row in lines[2:]:
        yield line, row.split()


def _regularity(sample: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts into the same number of cells, and that number."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        for row in islice(csv.reader(io.StringIO(sample), delimiter=delimiter, skipinitialspace=True), 200):
            widths[len(row)] += bool(row)
    regular = [(count, width) for width, count in widths.items() if width > 1]
    return max(regular, default=(0, int(delimiter == ",")))


def workbook_grid(path: Path, wanted: Sequence[str]) -> Lines:
    """The only visible sheet with cells, or else the only one that has the wanted columns."""
    openpyxl = import_extra("openpyxl", "xlsx", f"Reading {path.name}")
    try:
        check_archive(path)
        with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which do not matter here
            sheets = dict(_sheets(openpyxl, path))
    except InputError:
        raise
    except Exception as error:  # openpyxl lets the errors of its XML and zip parsers through
        raise InputError(f"{path} is not a readable .xlsx workbook ({error}).") from error
    filled = {name: grid for name, grid in sheets.items() if grid}
    fitting = [grid for grid in filled.values() if len(filled) == 1 or _line_with(grid, wanted)]
    if len(filled) > 1 and len(fitting) != 1:
        raise InputError(f"{path} has several sheets ({listing(filled)}). Save the one to read as a file of its own.")
    return fitting[0].items() if fitting else ()


def _sheets(openpyxl: Any, path: Path) -> Iterator[tuple[str, Grid]]:
    with (
        path.open("rb") as file,
        closing(openpyxl.load_workbook(file, read_only=True)) as book,
        closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as results,
    ):
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                grid = _sheet_grid(sheet, path)
                if any(cell.startswith("=") for row in grid.values() for cell in row):
                    grid = _formula_results(grid, results[sheet.title], path)
                width = max(map(len, grid.values()), default=0)
                yield sheet.title, {line: row + [""] * (width - len(row)) for line, row in grid.items()}


def _sheet_grid(sheet: Any, path: Path) -> Grid:
    sheet.reset_dimensions()  # the stated extent is often wrong
    grid, width = {}, 0
    for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
        width = max(width, len(row))
        check_shape(path, line, width)
        if any(cells := [as_text(cell) if not hasattr(cell, "ref") else "=" for cell in row]):  # array formulas
            grid[line] = cells
    return grid


def _formula_results(formulas: Grid, sheet: Any, path: Path) -> Grid:
    sheet.reset_dimensions()
    for line, row in enumerate(sheet.iter_rows(), 1):
        for formula, cell in zip(formulas.get(line, ()), row, strict=False):
            if formula.startswith("=") and cell.value is None and cell.data_type == "n":
                raise InputError(
                    f"{path}, line {line}: the formula {formula!r} has no stored result. "
                    "Open the workbook in a spreadsheet program and save it."
                )
    return _sheet_grid(sheet, path)


def grid_table(grid: Lines, path: Path, wanted: Sequence[str]) -> Cells:
    """The table below the header, without title rows, empty columns and repeats of the header."""
    unread = iter(grid)
    top = dict(islice(unread, _TITLE_ROWS))
    if not top:
        raise InputError(f"{path} is empty.")
    start = _line_with(top, wanted) or _first_full_line(top)
    header = top[start]
    width = max(place for place, name in enumerate(header) if name) + 1
    check_shape(path, len(top), width)
    in_words = any(re.search(r"[^\W\d]", name) for name in header)  # a row may well equal the header 0,1
    rows = (entry for entry in chain(top.items(), unread) if entry[0] > start and not (in_words and entry[1] == header))
    lines: list[int] = []
    columns = [PackedTexts() for _ in range(width)]
    while block := dict(islice(rows, _ROWS_AT_ONCE)):
        for line, row in block.items():
            if len(row) < width or any(row[width:]):
                raise InputError(
                    f"{path}, line {line}: {count_of(len(row), 'cell')}, but the header (line {start}) names {width}. "
                    "Look for a cut-off row, a note below the table, or a delimiter inside a cell without quotation "
                    "marks."
                )
        lines += block
        check_shape(path, len(lines), width)
        for column, cells in zip(columns, zip(*block.values(), strict=False), strict=False):
            column.extend(cells)
    if fraction := next((name for name in header if re.fullmatch(r"-?\d+[.,]\d+", name)), None):
        raise InputError(f"{path}, line {start}: expected column names, found the number {fraction}. Add a header row.")
    kept = [place for place in range(width) if header[place] or any(columns[place])]
    return Cells([header[place] for place in kept], [columns[place] for place in kept], pd.Index(lines))


def _line_with(grid: Grid, wanted: Sequence[str]) -> int | None:
    """The first line that names all the wanted columns."""
    keys = set(map(name_key, wanted))
    top = islice(grid.items(), _TITLE_ROWS if keys else 0)
    return next((line for line, row in top if keys <= set(map(name_key, row))), None)


def _first_full_line(top: Grid) -> int:
    """A title fills at most half of the table's width. An unnamed index column counts as filled."""
    width = max(sum(map(bool, row)) for row in top.values())
    for line, row in top.items():
        filled = sum(map(bool, row))
        if filled > width / 2 or (width == len(row) == 2 and not row[0]):
            return line
    raise AssertionError("the widest row is full")
