"""The one reader of users' tables: CSV, TSV and xlsx as people save them, with every cell kept as text."""

import csv
import re
import statistics
import unicodedata
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from datetime import datetime
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.progress import say

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
MAX_TABLE_BYTES = 1_000_000_000  # An xlsx counts unzipped.
MAX_COLUMNS = 20_000
MAX_CELLS = 100_000_000
HEAD_ROWS = 60
# A tie goes to the earlier, since commas are the likeliest to stand inside values.
SEPARATORS = "\t;,|"
ID_HEADING = re.compile(r"(patient|case|subject|slide|tile)(id)?|name|path")
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "--", "'--", "[not available]", "[unknown]")
TOTALS = r"(grand )?(totals?|sum|mean|median|average):?"
DECIMAL_COMMA = r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
SUFFIX = r"\.(jpe?g|png|tiff?|svs|ndpi|mrxs|scn|vms|vmu|bif|dcm|czi|svslide)$"

Row = Sequence[str]


def read_table(path: PathLike) -> pd.DataFrame:
    """Return a table's cells as trimmed text. Only a blank cell is missing, so `007`, `NA` and `2` survive.

    Titles and `#` comments above the header, empty rows, repeats of the header and closing totals are left out.
    """
    path = Path(path)
    if not path.is_file():
        cause = f"{path} is a folder, not a table" if path.is_dir() else f"There is no table at {path}"
        raise ZooError(f"{cause}. Name a CSV, TSV or xlsx file.")
    if re.search(SUFFIX, path.name.lower()):
        raise ZooError(f"{path} is an image, not a table. List it in a CSV, under the heading path, and name that.")
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise ZooError(f"{path} is in a format that zoo does not read. Save it as xlsx or CSV.")
    _check_size(path, path.stat().st_size)
    return _read_workbook(path) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_text(path)


def column_key(name: str) -> str:
    """Return a heading without its letter case, spacing and punctuation."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold()) or name


def find_column(frame: pd.DataFrame, name: str) -> str | None:
    """Return the heading that spells `name` in any letter case or spacing."""
    if name in frame.columns:
        return name
    found = [column for column in frame.columns if column_key(str(column)) == column_key(name)]
    if len(found) > 1:
        raise ZooError(f"The columns {listing(found)} could each be {name}. Rename or remove all but one.")
    return found[0] if found else None


def numbers(values: pd.Series, origin: object) -> pd.Series:
    """Read a column as floats, with decimal points or commas and any `%` dropped. Blanks and `NA` are missing."""
    if pd.api.types.is_numeric_dtype(values):
        return values.astype(float)
    codes, distinct = pd.factorize(values)
    given = pd.Series(np.asarray(distinct), dtype=TEXT)
    text = (
        given.str.replace("−", "-").str.replace(r"\s*%$|[ \xa0\x{202f}’']([0-9]{3})\b", r"\1", regex=True).str.strip()
    )
    decimal, grouped = text.str.fullmatch(DECIMAL_COMMA), text.str.fullmatch(GROUPED)
    is_decimal, is_grouped = (decimal & ~grouped).any(), (grouped & ~decimal).any()
    if (both := decimal & grouped).any() and is_decimal == is_grouped:
        raise ZooError(
            f"{origin}: {given[both].iloc[0]} in column {values.name} could have a decimal comma or a thousands "
            "separator. Write it with a decimal point, or with no separator."
        )
    text = text.mask(grouped & is_grouped, text.str.replace(",", ""))
    text = text.mask(decimal & ~(grouped & is_grouped), _with_points(text))
    parsed = pd.to_numeric(text, errors="coerce").astype(float)
    if (bad := ~np.isfinite(parsed) & ~text.str.lower().isin(("", *NO_NUMBER))).any():
        raise ZooError(
            f"{origin}: column {values.name} should hold numbers, and holds {listing(given[bad], 5)}. "
            "Correct them, or leave those cells blank."
        )
    return pd.Series(np.append(parsed.to_numpy(), np.nan)[codes], index=values.index, name=values.name)


def _with_points(text: pd.Series) -> pd.Series:
    return text.str.replace(".", "").str.replace(",", ".")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_TABLE_BYTES:
        raise ZooError(f"{path} is past the limit of 1 GB for a table. Remove the columns that you do not need.")


def _read_text(path: Path) -> pd.DataFrame:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice((line for line in file if line.strip() and not _is_comment(line)), HEAD_ROWS))
            if any("\0" in line for line in head):
                raise UnicodeError
            separator = max(SEPARATORS, key=lambda separator: _agreeing_rows(head, separator))
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            frame = _as_frame(path, reader)
    except UnicodeError as error:
        raise ZooError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from error
    except csv.Error as error:
        raise ZooError(f"{path} is not a valid table ({error}). Look for a stray quotation mark.") from error
    if separator == ";":  # Spreadsheets use it where the comma is the decimal mark, which settles 1,824.
        for column, text in frame.items():
            commas = text.str.contains(",", regex=False)
            if commas.any() and text[commas].str.fullmatch(DECIMAL_COMMA).all():
                frame[column] = text.mask(commas, _with_points(text))
    return frame


def _agreeing_rows(lines: list[str], separator: str) -> int:
    """Count the rows of the commonest width above one; nothing, if most rows do not hold the separator."""
    widths = [len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True)]
    count = max(Counter(width for width in widths if width > 1).values(), default=0)
    return count if count > 1 or len(widths) <= 2 else 0


def _read_workbook(path: Path) -> pd.DataFrame:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(member.file_size for member in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            sheets = []
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some programs state them wrongly.
                if sheet.sheet_state == "visible":
                    sheets.append(sheet)
            # A cover sheet of notes has no row with two cells.
            sheet = next((s for s in sheets if any(_filled(r) > 1 for r in islice(_cells(s), HEAD_ROWS))), sheets[0])
            return _as_frame(path, _cells(sheet))
    except (zipfile.BadZipFile, KeyError, IndexError, SyntaxError) as error:
        raise ZooError(f"{path} is damaged, locked or not an xlsx file. Save it again, with no password.") from error


def _cells(sheet: Any) -> Iterator[Row]:
    return ([_cell_text(cell) for cell in row] for row in sheet.iter_rows())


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


def _is_comment(text: str) -> bool:
    return bool(re.match(r'\s*"?#(?![,;\t|"]|$)', text))  # A lone # heads a column of row numbers.


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _reach(row: Row) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0)


def _header_position(head: list[Row]) -> int:
    """Find the first row that names an id, or else the first as wide as the data: a title is neither."""
    rows = {position: row for position, row in enumerate(head) if not _is_comment(row[0])} or {0: head[0]}
    filled = statistics.median_high(map(_filled, rows.values()))
    reach = statistics.median_high(map(_reach, rows.values()))
    least = max(filled / 2, min(2, max(map(_filled, rows.values()))))
    full = [position for position, row in rows.items() if _filled(row) >= least]
    named = (p for p in full[:10] if any(ID_HEADING.fullmatch(column_key(cell)) for cell in head[p]))
    return next(chain(named, (p for p in full if _reach(head[p]) >= reach), full))


def _as_frame(path: Path, rows: Iterable[Row]) -> pd.DataFrame:
    rows = (row for row in rows if "".join(row).strip())
    if not (head := list(islice(rows, HEAD_ROWS))):
        raise ZooError(f"{path} is empty. A table needs a header, and a row for each tile, slide or patient.")
    if max(map(len, head)) > MAX_COLUMNS:
        raise ZooError(f"{path} is past the limit of {MAX_COLUMNS:,} columns. Remove those that you do not need.")
    position = _header_position(head)
    header = [" ".join(cell.split()) for cell in head[position]]
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ZooError(f"{path} has more than one column named {listing(twice)}. Rename or remove all but one.")
    body = (
        row
        for row in chain(head[position + 1 :], rows)
        if row != head[position] and not (row[0][:2] == "# " and _filled(row) == 1)
    )
    parts: list[list[pa.Array]] = [[] for _ in names]
    cells = 0
    while batch := list(islice(body, 1 + 100_000 // len(names))):  # Python's strings are too large to hold them all.
        if wide := next((row for row in batch if len(row) > len(names) and _reach(row) > len(names)), None):
            raise ZooError(
                f"{path}: the row that starts {listing(wide[:3])} has more cells than the header has names. "
                "Name every column, and put quotation marks round values that hold the separator."
            )
        if (cells := cells + len(batch) * len(names)) > MAX_CELLS:
            raise ZooError(f"{path} is past the limit of {MAX_CELLS:,} cells. Remove the columns you do not need.")
        for part, column in zip(parts, zip_longest(names, *batch, fillvalue=""), strict=False):
            text = pc.utf8_trim_whitespace(pa.array(column[1:], pa.large_string()))
            part.append(pc.if_else(pc.equal(text, ""), None, text))
    columns = (pd.array(pa.chunked_array(part, pa.large_string()), dtype=TEXT) for part in parts)
    named = zip(names, columns, header, strict=True)
    return _without_totals(pd.DataFrame({name: text for name, text, own in named if own or not text.isna().all()}))


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop closing rows of sums or means. Only under a column of ids: under the extent of resection, Total is data."""
    under_ids = ID_HEADING.fullmatch(column_key(frame.columns[0]))
    while under_ids and len(frame) and re.fullmatch(TOTALS, str(frame.iloc[-1, 0]), re.IGNORECASE):
        say(f"Leaving out the table's closing row, {frame.iloc[-1, 0]}.")
        frame = frame.iloc[:-1]
    return frame
