"""The cohort table, with the columns that zoo knows under their own names."""

from pathlib import Path

import pandas as pd

from zoo.data.headings import SPELLINGS, column_key
from zoo.data.locating import resolved
from zoo.data.tables import TEXT, find_column, numbers, read_table
from zoo.errors import ZooError
from zoo.files import PathLike

# How people spell the sides of a split, in a table or as folders.
SIDES = (
    dict.fromkeys(("train", "training"), "train")
    | dict.fromkeys(("validation", "val", "valid", "dev"), "validation")
    | dict.fromkeys(("test", "testing", "holdout"), "test")
)


def read_cohort(path: PathLike) -> pd.DataFrame:
    """Read a cohort table as text, with the known columns under their own names.

    `path` and `annotations` become absolute, and `mpp` has decimal points. `attrs["origin"]` names the file.
    """
    frame = read_table(path)
    if frame.empty:
        raise ZooError(f"{path} has a header and no rows. Add a row for each tile, slide or patient.")
    for known, others in SPELLINGS.items():
        if heading := next(filter(None, (find_column(frame, name) for name in (known, *others))), None):
            frame = frame.rename(columns={heading: known})
    folder = str(Path(path).absolute().parent)
    for column in {"path", "annotations"} & set(frame.columns):
        frame[column] = frame[column].map(lambda text: resolved(folder, text), na_action="ignore").astype(TEXT)
    if "mpp" in frame:
        mpp = numbers(frame["mpp"], path)
        if (mpp <= 0).any():
            raise ZooError(f"{path}: mpp must be above 0, and one is {mpp.min():g}. Leave it blank where unknown.")
        frame["mpp"] = mpp.astype(TEXT)
    frame.attrs["origin"] = str(path)
    return frame


def cohort_column(frame: pd.DataFrame, name: str) -> str | None:
    """Find a column by the heading that the user's file gave it, though `read_cohort` may have renamed it."""
    renamed = (known for known, others in SPELLINGS.items() if column_key(name) in others and known in frame)
    return find_column(frame, name) or next(renamed, None)


def has_ids(frame: pd.DataFrame, column: str) -> bool:
    return column in frame and bool(frame[column].notna().any())
