"""Markers and subtypes as pathologists write them: 40, 40%, <5%, 10-20%, positive, +, 1."""

import re
from dataclasses import dataclass

import pandas as pd

from zoo.data.tables import find_column, numbers
from zoo.errors import ZooError, listing
from zoo.ihc.rule import SUBTYPES, find_marker

UNITS = ("percent", "fraction", "call")
FEWEST_SCORES = 8  # A few patients may all truly lie under 4%.
POSITIVE = {"positive", "pos", "+", "++", "+++", "+ve", "yes", "true"}
NEGATIVE = {"negative", "neg", "-", "-ve", "no", "false"}
UNKNOWN = {
    "",
    "na",
    "n/a",
    "nan",
    "nd",
    "n.d.",
    "ne",
    "?",
    "notdone",
    "unknown",
    "missing",
    "equivocal",
    "notavailable",
}
# What may stand beside a marker's name in its column's. "CD10 intensity" and "CD10 score" hold something else.
COLUMN_WORDS = {"ihc", "percent", "percentage", "pct", "positive", "status", "call", "expression"}
SUBTYPE_HEADINGS = ("truth.subtype", "pathologist subtype", "subtype", "hans", "hans subtype", "cell of origin", "coo")
_NUMBER = r"\d+(?:[.,]\d+)?(?:e[-+]?\d+)?"
READING = re.compile(rf"^(?P<bound>[<>]=?)?(?P<low>{_NUMBER})%?(?:-(?P<high>{_NUMBER})%?)?$")
SPELLINGS = str.maketrans({"–": "-", "−": "-", "≥": ">=", "≤": "<="})
GCB = {"gcb", "gc", "gcblike", "gcbtype", "1", "1.0", "true", "yes"}
NON_GCB = {"nongcb", "nongc", "ngcb", "ngc", "nongcblike", "nongcbtype", "abc", "abclike", "0", "0.0", "false", "no"}


@dataclass(frozen=True)
class Readings:
    """One marker's nullable calls, its percentages where they were given exactly, and how the column was read."""

    calls: pd.Series
    percent: pd.Series
    read_as: str


def marker_column(frame: pd.DataFrame, marker: str, origin: str) -> str | None:
    """Return the column that holds a marker, such as `bcl6`, `BCL-6 (%)` or `BCL6 IHC`."""
    named = {column: find_marker(column) for column in frame.columns}
    found = [
        c for c, (m, rest) in named.items() if m == marker and set(re.findall(r"[^\W_]+", rest.lower())) <= COLUMN_WORDS
    ]
    if len(found) > 1:
        raise ZooError(
            f"{origin} has several columns for {marker.upper()}: {listing(found)}. Keep one, or map one by name."
        )
    return found[0] if found else None


def subtype_column(frame: pd.DataFrame) -> str | None:
    return next(filter(None, (find_column(frame, name) for name in SUBTYPE_HEADINGS)), None)


def read_marker(column: pd.Series, threshold: float | pd.Series, origin: str, unit: str | None = None) -> Readings:
    """Call each cell positive from `threshold` percent up. A bound or a range must lie on one side of it."""
    where = f"{origin}, column {column.name}"
    text = _plain(column)
    dashes = text == "-"
    if dashes.any() and not text.str.startswith("+").any() and unit != "call":
        raise ZooError(f"{where}: '-' could mean negative or not done. Write 'negative', or leave the cell empty.")
    parts = text.str.extract(READING)
    _refuse(column, parts["low"].isna() & ~text.isin(POSITIVE | NEGATIVE | UNKNOWN), where, "is no percentage or call")
    low = numbers(parts["low"].rename(column.name), origin)
    high = numbers(parts["high"].rename(column.name), origin).fillna(low)
    bare = low.notna() & ~text.str.contains("%")
    unit = unit or _unit(high[bare], text[low.notna()], str(column.name), where)
    if unit == "call":
        coded = bare & low.isin([0, 1]) & (low == high) & parts["bound"].isna()
        _refuse(column, bare & ~coded, where, "is no call")
    scale = bare.map({True: 1.0 if unit == "percent" else 100.0, False: 1.0})
    low, high = (low * scale).round(9), (high * scale).round(9)
    _refuse(column, (high > 100) | (low > high), where, "is no percentage from 0 to 100")
    bound = parts["bound"].fillna("")
    positive = (low >= threshold) & ~bound.str.startswith("<")
    negative = ((high < threshold) & ~bound.str.startswith(">")) | ((bound == "<") & (high <= threshold))
    _refuse(column, low.notna() & ~positive & ~negative, where, "could lie on either side of the threshold")
    exact = (low == high) & (bound == "")
    if unit == "call":
        positive, negative, exact = positive.mask(bare, low > 0), negative.mask(bare, low == 0), exact & ~bare
    positive, negative = positive | text.isin(POSITIVE), negative | text.isin(NEGATIVE)
    read_as = (
        "calls, with 1 as positive" if unit == "call" and bare.any() else "percent" if low.notna().any() else "calls"
    )
    return Readings(positive.astype("boolean").where(positive | negative), low.where(exact), read_as)


def read_subtypes(column: pd.Series, origin: str) -> pd.Series:
    """Return `GCB` or `non-GCB`. ABC counts as non-GCB, and 1 as GCB."""
    text = _plain(column)
    word = text.str.replace(r"[-_]", "", regex=True)
    subtypes = word.map(dict.fromkeys(NON_GCB, SUBTYPES[0]) | dict.fromkeys(GCB, SUBTYPES[1]))
    unread = subtypes.isna() & ~text.isin(UNKNOWN | {"-", "unclassified", "unclassifiable"})
    _refuse(column, unread, f"{origin}, column {column.name}", "is no subtype", "Write GCB or non-GCB")
    return subtypes.astype("string")


def per_patient(values: pd.Series, patients: pd.Series, origin: str) -> pd.Series:
    """Return each patient's one value, which any or all of their rows may state."""
    groups = values.groupby(patients)
    if (torn := groups.nunique() > 1).any():
        raise ZooError(
            f"{origin}: the rows of {listing(torn.index[torn], 5)} disagree on {values.name}. Keep one value."
        )
    return groups.first()


def _plain(column: pd.Series) -> pd.Series:
    return (
        column.astype(str)
        .fillna("")
        .str.normalize("NFKC")
        .str.lower()
        .str.translate(SPELLINGS)
        .str.replace(r"\s", "", regex=True)
    )


def _unit(bare: pd.Series, written: pd.Series, name: str, where: str) -> str:
    """Say what the numbers with no percent sign are. Only one above 1 proves that they are percentages."""
    signed = written.str.contains("%").any()
    said_percent = signed or re.search(r"%|percent|pct", name, re.IGNORECASE)
    if len(bare) >= FEWEST_SCORES and bare.isin([0, 1, 2, 3]).all() and bare.nunique() > 2 and not said_percent:
        raise ZooError(
            f"{where} holds only whole numbers from 0 to 3, as intensity scores do, and as percentages all would be "
            "negative. Write positive or negative, or write each with a percent sign."
        )
    if bare.empty or bare.max() > 1 or (bare.max() == 0 and signed):
        return "percent"
    if bare.isin([0, 1]).all() and not said_percent:
        return "call"
    if bare.max() == 0:
        return "percent"
    raise ZooError(
        f"{where}: no plain number is above 1, so {bare.max():g} could be a percentage, a fraction or a call. "
        "Write each with a percent sign, or give zoo ihc hans the unit: --unit MARKER=percent, fraction or call."
    )


def _refuse(column: pd.Series, bad: pd.Series, where: str, cause: str, fix: str = "") -> None:
    if bad.any():
        fix = fix or "Write one percentage, positive or negative"
        raise ZooError(f"{where}: '{column[bad].iloc[0]}' {cause}. {fix}, or leave the cell empty.")
