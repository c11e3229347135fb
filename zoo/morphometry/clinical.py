"""Grade and Ki-67, as a cohort table spells them."""

import re

import pandas as pd

from zoo.data.cohort import cohort_column
from zoo.data.headings import column_key
from zoo.data.tables import numbers
from zoo.data.values import UNKNOWN_LIKE, Reading, recoded
from zoo.data.who import MARKERS
from zoo.errors import ZooError, listing, suggestion
from zoo.morphometry.recipe import Unit
from zoo.spec import ColumnSpec

# By `column_key`.
HEADINGS = {
    "grade": r"(cns)?(who)?(20\d\d)?(tumou?r|glioma|neoplasm)?(histologic(al)?)?grade(who)?(20\d\d)?",
    "ki67": r"(ki67|mib1)+(pi|li|(label+ing|proliferati(on|ve))?index)?(in)?(percent(age)?|pct|fraction)?",
}


def heading_of(table: pd.DataFrame, name: str, spec: ColumnSpec) -> str | None:
    """Return the table's heading for `grade` or `ki67`, if it has one."""
    origin = table.attrs["origin"]
    if spec.column:
        if (heading := cohort_column(table, spec.column)) is None:
            raise ZooError(f"{origin} has no column {spec.column}. {suggestion(spec.column, table.columns)}")
        return heading
    found = [heading for heading in table.columns if re.fullmatch(HEADINGS[name], column_key(heading))]
    if len(found) > 1:
        raise ZooError(f"{origin}: {listing(found)} could each be {name}. Name one with --columns.{name}.column.")
    return found[0] if found else None


def read_grades(values: pd.Series, spec: ColumnSpec, origin: str) -> pd.Series:
    """Return "1" to "4", for II, 2, G2, WHO grade 2 and the like."""

    def grade(text: str) -> str | None:
        return MARKERS["grade"].canonical(re.sub(r"(?i)^cns|°", "", text))

    def accepts(text: str) -> bool:
        return bool(grade(text) or UNKNOWN_LIKE.fullmatch(text))

    reading = Reading(values, spec, "columns.grade", origin).mapped(accepts, ("2", "3", "4"))
    reading.check(accepts, ("2", "3", "4"))
    return recoded(reading.values, grade).astype("str")


def read_ki67(values: pd.Series, spec: ColumnSpec, unit: Unit | None, origin: str) -> pd.Series:
    """Return percentages, for 5, 5% or 0.05. A cell with a percent sign is in percent whatever the `unit`."""
    text = Reading(values, spec, "columns.ki67", origin).mapped(lambda _: True, ()).values.astype("str")
    amounts, signed = numbers(text, origin), text.str.endswith("%", na=False)
    unit = unit or _unit(amounts[~signed].dropna(), bool(signed.any()), origin)
    percent = amounts.where(signed | (unit == "percent"), (amounts * 100).round(9))
    if (impossible := (percent < 0) | (percent > 100)).any():
        raise ZooError(
            f"{origin}: {values.name} holds {listing(text[impossible].unique(), 5)}, and as a {unit} that is outside "
            "0 to 100%. Correct those cells."
        )
    return percent


def _unit(bare: pd.Series, some_signed: bool, origin: str) -> Unit:
    """Settle the unit of the numbers that have no percent sign, where only one reading is plausible."""
    heading = str(bare.name).lower()
    small = bare[(bare > 0) & (bare < 1)]
    said_percent = bool(re.search("%|percent|pct", heading))
    if "fraction" in heading:
        return "fraction"
    if not (bare > 0).any():
        return "percent"
    # 0.5 and 1 are usual in both units; 0.05 and 0.2 only as fractions.
    like_fractions = bare.max() <= 1 and (small != 0.5).any()
    if said_percent and not (like_fractions and len(bare) > 1):
        return "percent"
    if not said_percent and small.empty and (some_signed or bare.max() > 1):
        return "percent"
    if like_fractions and not said_percent and not some_signed:
        return "fraction"
    example = small.iloc[0] if len(small) else 1
    raise ZooError(
        f"{origin}: {example:g} in column {bare.name} is ambiguous: it could be {example:g}% or {example * 100:g}%. "
        "Write a % after each percentage, or add --ki67-unit percent or --ki67-unit fraction."
    )
