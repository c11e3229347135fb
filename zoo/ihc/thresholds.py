"""From slides' percentages to each marker's threshold, and to held-out patients' calls and subtypes."""

from collections.abc import Mapping

import pandas as pd

from zoo.errors import ZooError
from zoo.ihc.agreement import SUBTYPE
from zoo.ihc.readings import marker_column, per_patient, read_marker, read_subtypes
from zoo.ihc.rule import CALLS, MARKERS, PAPER_THRESHOLDS, PATHOLOGISTS_THRESHOLD, apply_rule, roc_threshold
from zoo.spec import Task

MARKER_TASKS = tuple(Task(marker, CALLS, "patient", threshold=PAPER_THRESHOLDS[marker] / 100) for marker in MARKERS)
PATIENT_TASKS = (*MARKER_TASKS, SUBTYPE)


def pathologists_calls(slides: pd.DataFrame) -> pd.DataFrame:
    """Return each patient's `truth.<marker>` and `truth.subtype`, where known.

    A call stands in the `call` column of its slide's row, or in a column named after its marker. A percentage is
    positive from the pathologists' 30.
    """
    origin, truths = slides.attrs["origin"], {}
    for task in MARKER_TASKS:
        if "call" in slides:
            stated = slides["call"].where(slides["stain"].eq(task.name.upper()).fillna(False))
        elif column := marker_column(slides, task.name, origin):
            stated = slides[column]
        else:
            continue
        calls = read_marker(stated, PATHOLOGISTS_THRESHOLD, origin).calls.map(
            dict(zip((False, True), CALLS, strict=True))
        )
        truths[task.truth] = calls.astype("string").rename(task.name.upper())
    if "subtype" in slides:
        truths[SUBTYPE.truth] = read_subtypes(slides["subtype"], origin)
    stated_calls = "call" in slides and slides["call"].notna().any()
    known = pd.DataFrame({name: per_patient(values, slides["patient"], origin) for name, values in truths.items()})
    known = known.reindex(index=slides["patient"].dropna().unique(), columns=[task.truth for task in PATIENT_TASKS])
    if stated_calls and known.iloc[:, : len(MARKERS)].isna().all(axis=None):
        raise ZooError(
            f"{origin} has calls, but does not say whose CD10, BCL6 or MUM1 they are. Add patient and stain columns."
        )
    return known.astype("string")


def fit_thresholds(percent: pd.DataFrame, truths: pd.DataFrame) -> dict[str, float]:
    """Take thresholds from the ROC over the patients of `percent`. A marker with calls of one kind gets none."""
    thresholds = {}
    for task in MARKER_TASKS:
        both = pd.DataFrame({"percent": percent[task.name], "call": truths[task.truth].reindex(percent.index)}).dropna()
        if cut := roc_threshold(both["percent"].to_numpy(float), both["call"].eq(CALLS[1]).to_numpy(bool)):
            thresholds[task.name] = round(cut, 4)
    return thresholds


def patient_rows(percent: pd.DataFrame, truths: pd.DataFrame, thresholds: Mapping[str, float]) -> pd.DataFrame:
    """Return these patients' prediction rows. A marker's "probability" is its share of positive regions."""
    rows, calls = truths.reindex(percent.index), {}
    for task in MARKER_TASKS:
        share, cut = percent[task.name] / 100, thresholds.get(task.name, PAPER_THRESHOLDS[task.name]) / 100
        calls[task.name] = (share >= cut).astype("boolean").where(share.notna())
        rows[task.name] = calls[task.name].map(dict(zip((False, True), CALLS, strict=True))).astype("string")
        rows[task.columns[0]], rows[task.columns[1]] = 1 - share, share
    rows[SUBTYPE.name] = apply_rule(calls)["subtype"]
    for name, column in zip(SUBTYPE.classes, SUBTYPE.columns, strict=True):
        rows[column] = rows[SUBTYPE.name].eq(name).astype("Float64").astype(float)
    return rows.assign(name=rows.index, patient=rows.index).reset_index(drop=True)
