"""What a table says of each patient, such as age and sex, as the features of a small model."""

import re
from collections.abc import Iterable, Mapping, Sequence
from urllib.parse import quote, unquote

import pandas as pd

from zoo.data.labels import read_column
from zoo.data.tables import numbers
from zoo.data.values import UNKNOWN_LIKE, Reading, class_key, distinct, recoded
from zoo.errors import ZooError
from zoo.spec import ColumnSpec

# Each covariate's categories; none for a number.
Levels = Mapping[str, Sequence[str]]

PREFIX = "covariate."
MOST_LEVELS = 12
NUMBER_LIKE = re.compile(r"[-+−]?[\d.,]+\s*%?")


def _reading(frame: pd.DataFrame, name: str, columns: Mapping[str, ColumnSpec]) -> Reading:
    reading = read_column(frame, name, columns)
    known = recoded(reading.values, lambda value: None if UNKNOWN_LIKE.fullmatch(value) else class_key(value))
    return Reading(known, reading.spec, reading.key, reading.origin)


def find_levels(frame: pd.DataFrame, names: Iterable[str], columns: Mapping[str, ColumnSpec]) -> dict[str, list[str]]:
    """A column that is mostly numbers is a number, so that an odd cell is refused rather than made a category."""
    levels = {}
    for name in names:
        reading = _reading(frame, name, columns)
        found = distinct(reading.values)
        is_number = 2 * sum(bool(NUMBER_LIKE.fullmatch(value)) for value in found) > len(found)
        if not found or (len(found) > MOST_LEVELS and not is_number):
            raise ZooError(
                f"{reading.origin}: the covariate {name} takes numbers or 1 to {MOST_LEVELS} categories, and column "
                f"{reading.values.name} has {len(found):,}. Map its values, or drop it from second_stage.covariates."
            )
        levels[name] = [] if is_number else found
    return levels


def encode(frame: pd.DataFrame, levels: Levels, columns: Mapping[str, ColumnSpec]) -> pd.DataFrame:
    """Return a column for each number and each category, NaN where unknown. `NoLabels` where a column is absent."""
    encoded: dict[str, pd.Series] = {}
    for name, choices in levels.items():
        reading = _reading(frame, name, columns)
        values, column = reading.values, PREFIX + quote(name)  # A heading such as age>=65 holds the separator.
        if choices:
            reading.check(choices.__contains__, choices)
            encoded |= {f"{column}={c}": (values == c).astype(float).mask(values.isna()) for c in choices}
        else:
            encoded[column] = numbers(values, reading.origin)
    return pd.DataFrame(encoded)


def features(frame: pd.DataFrame) -> list[str]:
    return [column for column in frame if str(column).startswith(PREFIX)]


def levels_of(frame: pd.DataFrame) -> dict[str, list[str]]:
    """Return the levels that `encode` made a frame's columns from."""
    levels: dict[str, list[str]] = {}
    for name, _, choice in (column.removeprefix(PREFIX).partition("=") for column in features(frame)):
        levels.setdefault(unquote(name), []).extend([choice] if choice else [])
    return levels
