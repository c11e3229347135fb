"""The rows of a CSV, TSV or xlsx file as text, and the limits on its size."""

import csv
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import IO, Any
from xml.parsers import expat

from zoo.errors import ZooError

MAX_TABLE_BYTES = 1_000_000_000
MAX_WORKBOOK_BYTES = 100_000_000  # Unzipped. openpyxl reads a few megabytes a second.
MAX_ROWS = 10_000_000
MAX_ROW_BYTES = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
HEAD_ROWS = 60
# A tie goes to the earlier, since commas are the likeliest to stand inside values.
SEPARATORS = "\t;,|"

Row = Sequence[str]


def check_shape(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise ZooError(f"{path} is past the limit of {MAX_COLUMNS:,} columns. Remove those that you do not need.")
    if rows > MAX_ROWS or rows * columns > MAX_CELLS:
        limit = f"{MAX_ROWS:,} rows" if rows > MAX_ROWS else f"{MAX_CELLS:,} cells"
        raise ZooError(f"{path} is past the limit of {limit}. Remove empty rows, and what you do not need.")


def count_lines(path: Path) -> int:
    """Measure a text file without parsing it, so that one past a limit is refused at once."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise ZooError(f"{path} is past the limit of 1 GB for a table. Remove the columns that you do not need.")
    lines = 0
    with path.open("rb") as file:
        while block := file.read(MAX_ROW_BYTES):
            ends = block.count(b"\n") or block.count(b"\r")
            if not ends and len(block) == MAX_ROW_BYTES:
                raise ZooError(f"{path} is past the limit of 1 MB for a row. Is it the right file?")
            check_shape(path, lines := lines + ends, 1)
    return lines


def find_separator(path: Path) -> str:
    with path.open(encoding="utf-8-sig", newline="") as file:
        head = list(islice((line for line in file if line.strip() and not is_comment(line)), HEAD_ROWS))
    if any("\0" in line for line in head):
        raise UnicodeError
    return max(SEPARATORS, key=lambda separator: _agreeing_rows(head, separator))


def text_rows(path: Path, separator: str) -> Iterator[Row]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        for row in csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True):
            if len(row) > MAX_COLUMNS:
                check_shape(path, 1, len(row))
            yield row


def workbook_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of the first visible sheet that holds a table."""
    import openpyxl

    try:
        _check_workbook(path)
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            # A cover sheet of notes has no row with two cells.
            tables = (s for s in sheets if any(filled(row) > 1 for row in islice(_cells(path, s), HEAD_ROWS)))
            yield from _cells(path, next(tables, sheets[0]))
    except ZooError:
        raise
    except (zipfile.BadZipFile, zlib.error, LookupError, SyntaxError, TypeError, ValueError, RuntimeError) as error:
        raise ZooError(f"{path} is damaged, locked or not an xlsx file. Save it again, with no password.") from error


def is_comment(text: str) -> bool:
    return bool(re.match(r'\s*"?#(?![,;\t|"]|$)', text))  # A lone # heads a column of row numbers.


def filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _agreeing_rows(lines: list[str], separator: str) -> int:
    """Count the rows of the commonest width above one; nothing, if most rows do not hold the separator."""
    try:
        widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    except csv.Error:  # By the wrong separator, a long row is one oversized cell.
        return 0
    count = max(Counter(width for width in widths if width > 1).values(), default=0)
    return count if count > 1 or len(widths) <= 2 else 0


def _check_workbook(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        parts = [part for part in archive.infolist() if not part.filename.startswith("xl/media/")]  # Never read.
        if sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES:
            raise ZooError(f"{path} is past the limit of 100 MB, unzipped, for a workbook. Save its table as CSV.")
        for part in parts:
            with archive.open(part) as file:
                if _declares_entities(file):
                    raise ZooError(f"{path} declares XML entities, which no spreadsheet writes. Save it again.")


def _declares_entities(file: IO[bytes]) -> bool:
    """Entities would inflate a part past its measured size. They can only come before its first element."""
    seen = set()
    parser = expat.ParserCreate()
    parser.EntityDeclHandler = lambda *_: seen.add("entity")
    parser.StartElementHandler = lambda *_: seen.add("element")
    with suppress(expat.ExpatError):  # Not every part is XML.
        while not seen and (block := file.read(4096)):
            parser.Parse(block)
    return "entity" in seen


def _cells(path: Path, sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # Some programs state them wrongly.
    width = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        # The file leaves out empty rows and cells, so its size does not bound them.
        check_shape(path, number, width := max(width, len(row)))
        yield [_cell_text(cell) for cell in row]


def _cell_text(cell: Any) -> str:
    """Return what the spreadsheet shows, as it would save it in a CSV."""
    value = cell.value
    if isinstance(value, datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return "" if value is None else str(value)
    if cell.number_format.endswith("%"):
        return f"{value * 100:.12g}%"
    zeros = len(cell.number_format) if set(cell.number_format) == {"0"} else 0
    return str(int(value)).zfill(zeros) if value == int(value) else str(value)
