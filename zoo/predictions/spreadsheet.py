"""CSV that is safe to open in a spreadsheet, and reads back unchanged.

Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_csv` takes off again.
"""

import csv
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from zoo.errors import ZooError
from zoo.files import replacing

# Text that already starts with apostrophes gains one more, so that the escape can always be undone.
FORMULA = r"'*(?:[\t\r]| *[=+\-@][\s\S])"
NUMBER = r"^[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


def write_csv(path: Path, frame: pd.DataFrame) -> None:
    """Write, then rename. A missing value is an empty cell."""
    columns = [
        _escaped(column) if is_text(column) else pa.array(column, from_pandas=True) for _, column in frame.items()
    ]
    # Arrow quotes all text or none.
    quoted = any(
        pc.any(pc.match_substring_regex(column, r'[",\r\n]')).as_py()
        for column in columns
        if column.type == pa.string()
    )
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="needed" if quoted else "none")
    with replacing(path) as draft:
        with draft.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(_escaped(frame.columns.to_series()).to_pylist())
        with draft.open("ab") as file:
            pyarrow.csv.write_csv(pa.table(columns, names=[str(name) for name in frame.columns]), file, options)


def read_csv(path: Path, text: Collection[str]) -> pd.DataFrame:
    """Read what `write_csv` wrote. The `text` columns stay text, and only an empty cell is missing."""
    types = dict.fromkeys(_escaped(pd.Series(list(text))).to_pylist(), pa.string())
    try:
        table = pyarrow.csv.read_csv(
            path,
            parse_options=pyarrow.csv.ParseOptions(newlines_in_values=True),
            convert_options=pyarrow.csv.ConvertOptions(column_types=types, null_values=[""], strings_can_be_null=True),
        )
    except pa.ArrowInvalid as error:
        raise ZooError(f"{path} is damaged ({error}). Restore it, or make it again.") from error
    columns = [
        _unescaped(column)
        if column.type == pa.string()
        else column.cast(pa.float64())
        if column.type == pa.null()
        else column
        for column in table.columns
    ]
    return pa.table(columns, names=_unescaped(pa.array(table.column_names)).to_pylist()).to_pandas()


def is_text(column: pd.Series) -> bool:
    if column.dtype == object:
        return pd.api.types.infer_dtype(column) not in ("boolean", "integer", "floating", "mixed-integer-float")
    return not pd.api.types.is_numeric_dtype(column)


def _escaped(column: pd.Series) -> pa.Array:
    text = pa.array(column.astype("string"), from_pandas=True).cast(pa.string())
    if not pc.any(risky := pc.match_substring_regex(text, f"^{FORMULA}")).as_py():
        return text
    risky = pc.and_(risky, pc.invert(pc.match_substring_regex(text, NUMBER)))
    return pc.if_else(risky, pc.binary_join_element_wise("'", text, ""), text)


def _unescaped(text: pa.Array) -> pa.Array:
    if not pc.any(pc.starts_with(text, "'")).as_py():
        return text
    return pc.if_else(pc.match_substring_regex(text, f"^'{FORMULA}"), pc.utf8_slice_codeunits(text, 1), text)
