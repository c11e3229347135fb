"""Checking and scoring a prediction file as the organisers do."""

import re
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd

from zoo.brats.editions import ID, PREDICTION, TARGET, Edition, find_edition
from zoo.brats.metrics import confusion_cells, edition_metrics
from zoo.brats.patches import count_patches, find_files, read_patches
from zoo.data.join import repeats
from zoo.data.table_files import check_shape, count_lines
from zoo.data.tables import TEXT, find_column, numbers, read_table
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.progress import say, track

Phase = Literal["validation", "test"]


def check(
    file: PathLike, *, edition: str | int, input: PathLike | None = None, phase: Phase = "validation"
) -> list[str]:
    """Return what the organisers would reject `file` for. Given the `input`, also its missing and unknown rows.

    The file is read as strictly as their validator reads it. Ids follow a pattern in the validation phase only.
    """
    rules, file = find_edition(edition), Path(file)
    patterned = has_pattern(phase)
    if not file.is_file():
        raise ZooError(f"There is no file {file}. Name the predictions.csv itself.")
    lines = count_lines(file)
    with file.open(encoding="utf-8", errors="replace") as text:
        check_shape(file, lines, text.readline().count(",") + 1)
    form = f"The organisers take comma-separated UTF-8 text whose first line is exactly {ID},{PREDICTION}."
    try:
        # In pieces, as the parser makes a Python object of each cell on its way.
        with pd.read_csv(file, dtype=TEXT, keep_default_na=False, compression=None, chunksize=50_000) as pieces:
            table = pd.concat(pieces)
    except ValueError as error:
        return [f"{file} is not a plain CSV file ({str(error).strip()}). {form}"]
    if not {ID, PREDICTION} <= set(table.columns):
        return [f"{file} has the header {listing(map(repr, table.columns), 5)}. {form}"]
    ids = table[ID].fillna("")
    problems = _row_problems(ids, table[PREDICTION].fillna(""), rules)
    if patterned:
        matches = ids.str.contains(rules.pattern)
        problems += _problem(ids[~matches & (ids != "")], f"Ids must look like {rules.example_id}, and these do not")
        ids = _as_joined(ids, rules)
        if not repeats(table[ID]).any():
            problems += _problem(ids[repeats(ids) & matches], "These ids occur twice, under different paths")
    if input is not None:
        files = find_files(input, rules)
        patches = track(read_patches(files, rules), "Listing patches", count_patches(files))
        known = pd.Series([patch.subject_id for patch in patches], dtype=TEXT)
        known = _as_joined(known, rules) if patterned else known
        problems += _problem(known[~known.isin(ids)], "These patches have no row, and would be scored as wrong")
        problems += _problem(ids[~ids.isin(known)], f"These ids are not in {input}, and would be dropped")
    return [f"{file}: {problem}" for problem in problems]


def score(file: PathLike, truth: PathLike, *, edition: str | int) -> dict[str, float]:
    """Return the edition's metrics, and the counts of `patches` in the truth and of `missing` and `unknown` rows.

    As online, a missing row gets the penalty label, and a row that the truth lacks is dropped.
    """
    rules = find_edition(edition)
    predicted, targets = _read_labels(file, PREDICTION, rules), _read_labels(truth, TARGET, rules)
    found = predicted.index.get_indexer(targets.index)
    missing, unknown = int((found < 0).sum()), len(predicted) - int((found >= 0).sum())
    if missing == len(targets):
        raise ZooError(
            f"{file} and {truth} share no id: they start with {predicted.index[0]} and {targets.index[0]}. "
            "Name files of the same patches."
        )
    if missing or unknown:
        say(f"Missing rows, scored as wrong: {missing:,}. Rows that the truth lacks, dropped: {unknown:,}.")
    labels = np.append(predicted.to_numpy(), len(rules.classes))[found]
    cells = confusion_cells(targets.to_numpy(), labels, rules)
    metrics = edition_metrics(np.bincount(cells, minlength=rules.labels**2), rules)
    counts = {"patches": len(targets), "missing": missing, "unknown": unknown}
    return {name: float(value) for name, value in metrics.items()} | counts


def has_pattern(phase: str) -> bool:
    if phase not in ("validation", "test"):
        raise ZooError(f"The phase is validation or test, not {phase}.")
    return phase == "validation"


def require_pattern(subject_id: str, origin: object, edition: Edition) -> None:
    if not re.search(edition.pattern, subject_id):
        raise ZooError(
            f"{origin} would be rejected: validation ids of {edition.year} look like {edition.example_id}. "
            "Name the validation patches alone, check the edition, or set --phase test for other patches."
        )


def _read_labels(path: PathLike, heading: str, edition: Edition) -> pd.Series:
    table = read_table(path)
    id_column, column = find_column(table, ID), find_column(table, heading)
    if id_column is None or column is None:
        raise ZooError(f"{path} needs the columns {ID} and {heading}, and has {listing(table.columns)}.")
    ids, labels = _as_joined(table[id_column].fillna(""), edition), numbers(table[column], path)
    if problems := _row_problems(ids, labels, edition):
        raise ZooError(f"{path}: {' '.join(problems)}")
    return pd.Series(labels.to_numpy(int), index=pd.Index(ids))


def _as_joined(ids: pd.Series, edition: Edition) -> pd.Series:
    """The scorer joins on the part of an id that fits the pattern, so a folder before it does no harm."""
    return ids.str.replace(f"^.*?({edition.pattern}).*$", r"\1", regex=True)  # `extract` would leave Arrow.


def _row_problems(ids: pd.Series, given: pd.Series, edition: Edition) -> list[str]:
    codes, spellings = pd.factorize(given, use_na_sentinel=False)
    labels = pd.Series(pd.to_numeric(spellings, errors="coerce").to_numpy(float)[codes], ids.index)
    last = len(edition.classes) - 1
    whole = labels % 1 == 0
    return [
        *([] if len(ids) else ["There are no rows."]),
        *([f"The {ID} is blank in {blanks:,} of the rows."] if (blanks := int((ids == "").sum())) else []),
        *_problem(ids[repeats(ids) & (ids != "")], "Each id may occur once, and these recur"),
        *_problem(ids[~whole], "Labels must be integers, and are not for"),
        *_problem(ids[whole & ~labels.between(0, last)], f"Labels of {edition.year} are 0 to {last}, and are not for"),
    ]


def _problem(ids: pd.Series, what: str) -> list[str]:
    return [f"{what}: {listing((name or '(blank)' for name in ids.unique()), 3)}."] if len(ids) else []
