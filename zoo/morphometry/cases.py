"""A row for each patient, from a feature table, a cohort table or both."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.cohort import cohort_column, has_ids, read_cohort
from zoo.data.headings import column_key
from zoo.data.join import CONFLICT, folded, join
from zoo.data.tables import TEXT, numbers
from zoo.errors import ZooError, listing, suggestion
from zoo.files import PathLike
from zoo.morphometry.clinical import heading_of, read_grades, read_ki67
from zoo.morphometry.names import IMAGE_FEATURES, KI67
from zoo.morphometry.recipe import Unit
from zoo.predictions.table import read_versioned
from zoo.spec import ColumnSpec
from zoo.synthetic.tissue import MARKER

FORMAT_VERSION = 1
FEATURES, MANIFEST = "features.csv", "features.json"
TEXT_COLUMNS = ("patient", "slide", "site", "status")
TASK, TRUTH = "grade", "truth.grade"


@dataclass(frozen=True, eq=False)
class Cases:
    """`frame` has name, the ids, truth.grade, features as floats, and `measured_as`: its rows' names before joining.

    `manifest` is that of the feature table, and is empty for a table that `zoo grade features` did not write.
    """

    frame: pd.DataFrame
    covariates: tuple[str, ...]
    manifest: dict[str, Any]
    folder: Path
    synthetic: bool


def feature_table(source: PathLike) -> Path:
    path = Path(source) / FEATURES if Path(source).is_dir() else Path(source)
    if Path(source).is_dir() and not (path.is_file() and path.with_name(MANIFEST).is_file()):
        raise ZooError(f"{source} holds no finished {FEATURES}. Run zoo grade features first, or name a table.")
    return path


def read_cases(
    source: PathLike,
    table: PathLike | None,
    columns: Mapping[Any, ColumnSpec],
    *,
    ki67: bool = True,
    ki67_unit: Unit | None = None,
    covariates: Sequence[str] = (),
) -> Cases:
    """Join `table` to `source`. A patient's rows must agree on the grade, and their numbers are averaged."""
    path = feature_table(source)
    is_ours = path.name == FEATURES and path.with_name(MANIFEST).is_file()
    manifest = read_versioned(path.with_name(MANIFEST), FORMAT_VERSION) if is_ours else {}
    tables = [read_cohort(each) for each in (path, table) if each is not None]
    specs = {name: columns.get(name, ColumnSpec()) for name in ("grade", "ki67")[: 1 + ki67]}
    # The table that is named last is the one that a stated heading is about.
    tables = [_standard(each, specs, ki67_unit, each is tables[-1]) for each in tables]
    frame, origin = tables[0], tables[-1].attrs["origin"]
    own = frame.reindex(columns=["patient", "slide"]).astype(TEXT)
    frame = frame.assign(measured_as=own["patient"].fillna(own["slide"]))
    if table is not None:
        frame = _joined(frame, tables[1])
    spellings = {heading: name for each in covariates for heading, name in _matching(frame, each, origin).items()}
    frame, named = frame.rename(columns=spellings), list(spellings.values())
    numeric = [name for name in (*IMAGE_FEATURES, KI67) if name in frame] + named
    for name in frame.columns.intersection([TRUTH, *numeric]):
        if len(clashes := frame[name][frame[name].astype(TEXT).str.startswith(CONFLICT, na=False)]):
            raise ZooError(f"{origin}: in {name}, {clashes.iloc[0].removeprefix(CONFLICT)}. Correct the wrong row.")
    values = pd.DataFrame({name: numbers(frame[name], origin) for name in numeric}, index=frame.index)
    patients = _by_patient(frame, values, origin)
    patients.attrs["origin"] = origin
    marked = any((Path(each).parent / MARKER).is_file() for each in (path, table or path))
    return Cases(patients, tuple(named), manifest, path.parent, marked or bool(manifest.get("synthetic")))


def _standard(table: pd.DataFrame, specs: Mapping[str, ColumnSpec], unit: Unit | None, stated: bool) -> pd.DataFrame:
    """Replace the table's own grade, Ki-67 and feature columns with ours, so that rows compare by meaning."""
    origin = table.attrs["origin"]
    spelt = {column_key(name): name for name in IMAGE_FEATURES if name not in table}
    table = table.rename(columns=lambda heading: spelt.pop(column_key(heading), heading))
    for name, spec in specs.items():
        if (heading := heading_of(table, name, spec if stated else ColumnSpec())) is not None:
            values = table[heading]
            read = read_grades(values, spec, origin) if name == TASK else read_ki67(values, spec, unit, origin)
            table = table.drop(columns=heading).assign(**{TRUTH if name == TASK else KI67: read.astype(TEXT)})
    return table


def _joined(features: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    # With no table to go by, `zoo grade features` names each case after its file: that may be any of these ids.
    if has_ids(features, "slide") and not has_ids(features, "name"):
        features = features.assign(name=features["slide"])
    names_files = any(has_ids(table, column) for column in ("name", "slide", "path"))
    if has_ids(features, "slide") and not has_ids(features, "patient") and not names_files:
        features = features.assign(patient=features["slide"])
    if has_ids(features, "patient") and features["patient"].notna().all() and has_ids(table, "patient"):
        table = table.drop(columns=["name", "slide", "path"], errors="ignore")  # A case may span several slides.
        if KI67 in table:
            table[KI67] = table[KI67].astype(float).groupby(folded(table["patient"])).transform("mean").astype(TEXT)
    return join(features, table)


def _matching(frame: pd.DataFrame, pattern: str, origin: str) -> dict[str, str]:
    """Return each heading's name as a covariate: as it was asked for, so that a model finds it in any spelling."""
    free = frame.columns.difference(
        [*TEXT_COLUMNS, "name", "split", "measured_as", TRUTH, KI67, *IMAGE_FEATURES], sort=False
    )
    exact = cohort_column(frame[free], pattern) if "*" not in pattern else None
    if not (found := {exact: pattern} if exact else {n: n for n in free if fnmatchcase(n.lower(), pattern.lower())}):
        raise ZooError(f"{origin} has no column for the covariate {pattern}. {suggestion(pattern, free)}")
    return found


def _by_patient(frame: pd.DataFrame, values: pd.DataFrame, origin: str) -> pd.DataFrame:
    ids = frame.reindex(columns=["patient", "slide", "name", "site", "split", "status", TRUTH]).astype(TEXT)
    ids["slide"] = ids["slide"].fillna(ids["name"])
    ids["name"] = ids["patient"].fillna(ids["slide"])
    if (nameless := ids["name"].isna()).any():
        raise ZooError(
            f"{origin}: {nameless.sum():,} of {len(ids):,} rows name no patient or slide. "
            "Add a patient column, and fill it in."
        )
    key = folded(ids["name"]) + ids["patient"].isna().map({True: "/slide", False: ""})
    groups = ids.assign(split=folded(ids["split"])).groupby(key, sort=False)
    for column, what in ((TRUTH, "grade"), ("split", "side of the split")):
        if (mixed := groups[column].nunique() > 1).any():
            raise ZooError(
                f"{origin} gives more than one {what} to {listing(groups['name'].first()[mixed], 5)}. "
                "Keep the rows of one operation for each patient."
            )
    patients = groups.first().assign(measured_as=frame["measured_as"].astype(object).groupby(key).agg(list))
    patients["slide"] = patients["slide"].where(groups["slide"].nunique() == 1)
    return patients.join(values.groupby(key, sort=False).mean()).reset_index(drop=True)
