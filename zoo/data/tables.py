"""The one reader of users' tables: CSV, TSV and xlsx as people save them, with every cell kept as text."""

import csv
import re
import statistics
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from zoo.data.headings import ID_HEADINGS, column_key
from zoo.data.table_files import (
    HEAD_ROWS,
    Row,
    check_shape,
    count_lines,
    filled,
    find_separator,
    is_comment,
    text_rows,
    workbook_rows,
)
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.parallel import batched
from zoo.progress import say

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
BATCH_CELLS = 100_000  # Python's strings are too large to hold them all.
NO_NUMBER = ("na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "--", "'--", "[not available]", "[unknown]")
TOTALS = r"(grand )?(totals?|sum|mean|median|average):?"
DECIMAL_COMMA = r"[-+]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][-+]?\d+)?"
GROUPED = r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"
SUFFIX = r"\.(jpe?g|png|tiff?|svs|ndpi|mrxs|scn|vms|vmu|bif|dcm|czi|svslide)$"
# The apostrophe that keeps text from running as a formula, as our own CSVs have it. GDC's '-- is a value.
ESCAPED = r"^'('*(?:[=+@].|-[^-]|--.))"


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
    return _as_frame(path, workbook_rows(path)) if path.suffix.lower() in (".xlsx", ".xlsm") else _read_text(path)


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


def _read_text(path: Path) -> pd.DataFrame:
    lines = count_lines(path)
    try:
        frame = _as_frame(path, text_rows(path, separator := find_separator(path)), lines)
    except UnicodeError as error:
        raise ZooError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from error
    except csv.Error as error:
        raise ZooError(f"{path} is not a valid table ({error}). Look for a stray quotation mark.") from error
    if separator != ";":  # Spreadsheets use it where the comma is the decimal mark, which settles 1,824.
        return frame
    return pd.DataFrame({column: _decimal_commas_as_points(text) for column, text in frame.items()})


def _decimal_commas_as_points(text: pd.Series) -> pd.Series:
    commas = text.str.contains(",", regex=False)
    are_numbers = commas.any() and text[commas].str.fullmatch(DECIMAL_COMMA).all()
    return text.mask(commas, _with_points(text)) if are_numbers else text


def _reach(row: Row) -> int:
    return max((position + 1 for position, cell in enumerate(row) if cell.strip()), default=0)


def _header_position(head: list[Row]) -> int:
    """Find the first row that names an id, or else the first as wide as the data: a title is neither."""
    rows = {position: row for position, row in enumerate(head) if not is_comment(row[0])} or {0: head[0]}
    reach = statistics.median_high(map(_reach, rows.values()))
    counts = [filled(row) for row in rows.values()]
    least = max(statistics.median_high(counts) / 2, min(2, max(counts)))
    full = [position for position, count in zip(rows, counts, strict=True) if count >= least]
    widest = next((position for position in full if _reach(head[position]) >= reach), full[0])

    def names_an_id(position: int) -> bool:
        # Below a likely header, `case` may be a value, as against `control`. A value recurs in its column.
        others = [head[other] for other in full if position > widest and head[other] != head[position]]
        values = {cell for row in others for cell in enumerate(row)}
        return any(column_key(cell[1]) in ID_HEADINGS and cell not in values for cell in enumerate(head[position]))

    named = list(filter(names_an_id, full[:10]))
    return next(chain((position for position in named if _reach(head[position]) >= reach), named), widest)


def _as_frame(path: Path, rows: Iterable[Row], lines: int = 0) -> pd.DataFrame:
    rows = (row for row in rows if "".join(row).strip())
    if not (head := list(islice(rows, HEAD_ROWS))):
        raise ZooError(f"{path} is empty. A table needs a header, and a row for each tile, slide or patient.")
    check_shape(path, lines, max(map(len, head)))
    position = _header_position(head)
    header = [re.sub(ESCAPED, r"\1", " ".join(cell.split())) for cell in head[position]]
    names = [name or f"column {number}" for number, name in enumerate(header, 1)]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise ZooError(f"{path} has more than one column named {listing(twice)}. Rename or remove all but one.")
    body = (
        row
        for row in chain(head[position + 1 :], rows)
        if row != head[position] and not (row[0][:2] == "# " and filled(row) == 1)
    )
    width = len(names)
    parts: list[list[pa.Array]] = [[] for _ in names]
    batches = (_flat(path, batch, width) for batch in batched(body, 1 + BATCH_CELLS // width))
    for group in batched(batches, 1 + width // 200):  # Hundreds of rows at once: each piece of a column has a cost.
        cells = pa.concat_arrays(group)
        for first, part in enumerate(parts):
            part.append(cells.take(np.arange(first, len(cells), width)))
    columns = (pd.array(pa.chunked_array(part, pa.large_string()), dtype=TEXT) for part in parts)
    named = zip(names, columns, header, strict=True)
    return _without_totals(pd.DataFrame({name: text for name, text, own in named if own or not text.isna().all()}))


def _flat(path: Path, rows: list[Row], width: int) -> pa.Array:
    """Return `width` cells of each row, end to end."""
    if wide := next((row for row in rows if len(row) > width and _reach(row) > width), None):
        raise ZooError(
            f"{path}: the row that starts {listing(wide[:3])} has more cells than the header has names. "
            "Name every column, and put quotation marks round values that hold the separator."
        )
    even = (row if len(row) == width else [*row, *[""] * width][:width] for row in rows)
    text = pc.utf8_trim_whitespace(pa.array(list(chain.from_iterable(even)), pa.large_string()))
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, ESCAPED, r"\1")
    return pc.if_else(pc.equal(text, ""), None, text)


def _without_totals(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop closing rows of sums or means. Only under a column of ids: under the extent of resection, Total is data."""
    under_ids = column_key(frame.columns[0]) in ID_HEADINGS
    while under_ids and len(frame) and re.fullmatch(TOTALS, str(frame.iloc[-1, 0]), re.IGNORECASE):
        say(f"Leaving out the table's closing row, {frame.iloc[-1, 0]}.")
        frame = frame.iloc[:-1]
    return frame
