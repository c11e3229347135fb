"""`zoo grade predict`: each case's grade, its probabilities, and the reasons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.cohort import has_ids, read_cohort
from zoo.data.slide_inputs import TABLE_SUFFIXES, with_paths
from zoo.errors import ZooError, listing
from zoo.files import PathLike, output_folder, replacing
from zoo.models.bundle import read_bundle
from zoo.models.catalogue import locate
from zoo.morphometry.case_pages import write_case_page, write_summary
from zoo.morphometry.cases import MANIFEST, TRUTH, Cases, read_cases
from zoo.morphometry.measuring import METHOD_VERSION, features
from zoo.morphometry.names import IMAGE_FEATURES, KI67
from zoo.morphometry.recipe import GradeRecipe
from zoo.predictions.spreadsheet import write_csv
from zoo.predictions.table import PREDICTION_FILES, Marks, Predictions, write_predictions
from zoo.progress import say, track
from zoo.recipe import load_as, validated
from zoo.reports.report import REPORT
from zoo.spec import Spec
from zoo.tabular.lime import STEPS, Explainer
from zoo.tabular.model import KIND, TabularModel

GRADES, EXPLANATIONS, PAGES, MEASURES = "grades.csv", "explanations.csv", "cases", "features"
GRADED = "graded"


@dataclass(frozen=True)
class _Settings(Spec):
    method_version: int
    tile_um: float
    regions: int


@dataclass(frozen=True)
class _Grading(Spec):
    """What a grader's bundle holds beside its model."""

    quantiles: list[list[float]]
    covariates: tuple[str, ...]
    measured: _Settings | None


@dataclass(frozen=True, eq=False)
class Graded:
    """`table` is grades.csv, with a row for every case; `explanations` has one for each graded case and feature."""

    folder: Path
    table: pd.DataFrame
    explanations: pd.DataFrame
    marks: Marks


def predict(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    table: PathLike | None = None,
    mpp: float | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Graded:
    """Grade slides, images, the folder of `features`, or a table. `table` adds patients and Ki-67.

    A case that lacks the model's Ki-67, or has no nuclei to measure, gets no grade. `overrides` are the recipe
    keys that say how to read the table: `ki67_unit`, and those under `columns`.
    """
    if strange := [key for key in overrides or {} if key.partition(".")[0] not in ("columns", "ki67_unit")]:
        raise ZooError(f"Predicting takes no setting {listing(strange)}: only --ki67-unit and those under --columns.")
    reading = load_as(GradeRecipe, GradeRecipe(name="for the table"), overrides)
    bundle = read_bundle(locate(model), KIND)
    grader = TabularModel.from_bundle(bundle)
    grading = validated(_Grading, bundle.config.get("grading"), f"{model} is no model of zoo grade fit")
    if [len(each) for each in grading.quantiles] != [len(STEPS)] * len(grader.features):
        raise ZooError(f"{model} lacks the quantiles of its features. Fit the model again.")
    sources = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
    with output_folder(out, "grade predict", (*PREDICTION_FILES, GRADES, EXPLANATIONS, PAGES, REPORT)) as folder:
        source, table = _as_table(sources, table, mpp, grader, grading, folder)
        options: dict[str, Any] = {"ki67": KI67 in grader.features, "ki67_unit": reading.ki67_unit}
        cases = read_cases(source, table, reading.columns, covariates=grading.covariates, **options)
        status = _status(cases, grader, grading)
        frame, quantiles = cases.frame[status == GRADED], np.array(grading.quantiles)
        trained = validated(Marks, (bundle.config.get("provenance") or {}).get("marks") or {}, str(model))
        marks = Marks(synthetic=trained.synthetic or cases.synthetic)
        ids = ["name", "patient", "slide", "site"]
        rows = frame[ids].join(grader.predict(frame))
        if frame[TRUTH].notna().any():
            rows[TRUTH] = frame[TRUTH].where(frame[TRUTH].isin(grader.task.classes))
        explainer, reasons, pages = Explainer(grader, quantiles), [], {}
        with replacing(folder / PAGES) as draft:
            draft.mkdir()
            for index, values in track(frame[list(grader.features)].iterrows(), "Explaining cases", len(frame)):
                row = rows.loc[index]
                why = explainer.explain(values.to_numpy(float), grader.task.classes.index(row[grader.task.name]))
                unusual = values.index[(values < quantiles[:, 0]) | (values > quantiles[:, -1])].tolist()
                page = write_case_page(draft, row, grader.task, why, unusual, cases, marks)
                pages[index] = {"unusual_features": len(unusual), "page": f"{PAGES}/{page}"}
                reasons.append(why.weights.assign(name=row["name"], grade=row[grader.task.name], fit=why.fit))
        explanations = pd.concat(reasons, ignore_index=True)
        explanations = explanations[["name", "grade", "feature", "value", "low", "high", "weight", "fit"]]
        grades = cases.frame[ids].join(rows.drop(columns=ids)).assign(status=status)
        grades = grades.join(pd.DataFrame.from_dict(pages, orient="index").convert_dtypes())
        write_csv(folder / EXPLANATIONS, explanations.replace([-np.inf, np.inf], np.nan))
        write_csv(folder / GRADES, grades)
        write_summary(folder / REPORT, grades, grader.task, bundle, marks)
        write_predictions(folder, Predictions(rows, (grader.task,), checksum=bundle.checksum, marks=marks))
    return Graded(folder, grades, explanations, marks)


def _as_table(
    sources: list[Any], table: PathLike | None, mpp: float | None, grader: TabularModel, grading: _Grading, out: Path
) -> tuple[PathLike, PathLike | None]:
    """Return the table of features and the one to join to it, measuring any slides as the model's own were."""
    first = Path(sources[0])
    is_table = len(sources) == 1 and first.suffix.lower() in TABLE_SUFFIXES
    needs_images = any(name in IMAGE_FEATURES for name in grader.features)
    if len(sources) == 1 and (first / MANIFEST).is_file():
        return first, table
    if is_table:
        listed = with_paths(read_cohort(first))
        if not (needs_images and has_ids(listed, "path") and listed.columns.intersection(list(IMAGE_FEATURES)).empty):
            return first, table
    cohort = table or (first if is_table else None)
    if KI67 in grader.features and cohort is None:  # Said now, not after every slide is measured.
        raise ZooError("The model needs each case's Ki-67. Give a table that has it with --table.")
    settings = {"tile_um": grading.measured.tile_um, "regions": grading.measured.regions} if grading.measured else {}
    return features(sources, out / MEASURES, table=table, mpp=mpp, **settings).folder, cohort  # type: ignore[arg-type]


def _status(cases: Cases, grader: TabularModel, grading: _Grading) -> pd.Series:
    frame, origin = cases.frame, cases.frame.attrs["origin"]
    measured = [name for name in grader.features if name in IMAGE_FEATURES]
    if absent := [name for name in measured if name not in frame]:
        raise ZooError(f"{origin} lacks the image features {listing(absent, 3)}. Name the slides, or their features.")
    if KI67 in grader.features and KI67 not in frame:
        raise ZooError(
            f"{origin} has no Ki-67 column, and the model needs it. Give a table that has it with --table, or name "
            "your column with --columns.ki67.column HEADING."
        )
    if measured and grading.measured and (settings := cases.manifest.get("settings")):
        if grading.measured.method_version != METHOD_VERSION:
            raise ZooError("The model was fitted to features that another release of zoo measured. Fit it again.")
        if settings != vars(grading.measured):
            raise ZooError(
                f"{cases.folder} was not measured as the model's cases were. Run zoo grade features again, with "
                f"--tile-um {grading.measured.tile_um:g} --regions {grading.measured.regions}."
            )
    status = pd.Series(GRADED, index=frame.index)
    for names, why in ((list(grading.covariates), "no covariates"), ([KI67] * (KI67 in grader.features), "no Ki-67")):
        status[frame[names].isna().all(axis=1) & bool(names)] = why
    if measured:
        status = status.mask(frame[measured].isna().all(axis=1), frame["status"].fillna("no image features"))
    for why, names in frame["name"][status != GRADED].groupby(status):
        say(f"No grade for {listing(names, 5)}: {why}.")
    if not (status == GRADED).any():
        raise ZooError(f"{origin}: no case can be graded ({listing(status.unique())}). Check the slides and the table.")
    return status
