"""`zoo grade fit`: a grader, and its score on held-out patients."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.splits import make_split
from zoo.errors import ZooError, listing
from zoo.evaluation.scores import METRICS, read_metrics, score, without_ids
from zoo.files import PathLike, output_folder, remove, write_json
from zoo.morphometry.cases import TASK, TRUTH, Cases, read_cases
from zoo.morphometry.fit_report import comparison_sections, comparisons
from zoo.morphometry.names import FAMILY_WORDS, KI67, SUB_VISUAL, VISUAL
from zoo.morphometry.recipe import GradeRecipe
from zoo.predictions.table import Marks, Predictions, write_predictions
from zoo.progress import say
from zoo.recipe import as_plain, load_as, write_recipe
from zoo.reports.cards import write_card
from zoo.reports.report import REPORT, write_report
from zoo.spec import Task
from zoo.tabular.lime import distribution
from zoo.tabular.nested import CHOSEN, nested_search
from zoo.tabular.search import Search

MODEL, RECIPE, SPLIT, HELD_OUT = "model", "recipe.yaml", "split.parquet", "predictions"
FEWEST_PER_GRADE = 4


@dataclass(frozen=True, eq=False)
class Fitted:
    """A finished run. `metrics` is its metrics.json."""

    folder: Path
    metrics: dict[str, Any]


def fit(
    source: PathLike,
    out: PathLike,
    *,
    table: PathLike | None = None,
    recipe: PathLike | GradeRecipe = "morphometric-grading",
    overrides: Mapping[str, Any] | None = None,
) -> Fitted:
    """Fit a grader to `source`: the folder of `features` with a cohort `table`, or one table that holds everything.

    Features, model and settings are chosen within each split's training patients. The bundle holds the same
    procedure's result on all the patients.
    """
    plan = load_as(GradeRecipe, recipe, overrides)
    cases = read_cases(
        source, table, plan.columns, ki67="ki67" in plan.families, ki67_unit=plan.ki67_unit, covariates=plan.covariates
    )
    families = _families(cases, plan)
    frame, notes = _usable(cases.frame, families, plan)
    task = Task(TASK, tuple(frame[TRUTH].cat.categories), "patient" if frame["patient"].notna().any() else "slide")
    if len(measured := frame.columns.intersection([*VISUAL, *SUB_VISUAL])) >= len(VISUAL):
        # One scan filed under two ids has the same features, and the split keeps equal hashes on one side.
        frame["hash"] = pd.util.hash_pandas_object(frame[measured], index=False)
    split = make_split(frame, [task], plan.split)
    if split.by == "slide":
        notes.append("No patients are named, so slides of one patient may lie on both sides of a split.")
    marks = Marks(cases.synthetic, split.by, Path(table or source).absolute().stem, (*notes, *split.notes))
    keep = {str(family): count for family, count in plan.keep.items()}
    search = Search(task, families, keep, plan.models, plan.inner_folds, plan.trees, plan.seed)
    inputs = _digest(frame, families, plan)
    with output_folder(out, "grade fit", (MODEL, METRICS, REPORT, RECIPE, SPLIT, HELD_OUT)) as folder:
        if (folder / METRICS).is_file():
            if (metrics := read_metrics(folder / METRICS)).get("inputs") != inputs:
                raise ZooError(f"{folder} holds a run with another recipe or other cases. Name a new folder.")
            if (folder / MODEL).is_dir() and (folder / REPORT).is_file():
                say(f"{folder} already holds this run.")
                return Fitted(folder, metrics)
        say(f"{len(frame):,} {task.level}s; features: {listing(FAMILY_WORDS[family] for family in families)}.")
        nested = nested_search(frame.drop(columns="measured_as"), split, search, plan.workers)
        held_out = {name: Predictions(rows, (task,), marks=marks) for name, rows in nested.held_out.items()}
        metrics = score(held_out[CHOSEN]) | comparisons(held_out, nested, families) | {"inputs": inputs}
        model = nested.final.models[nested.final.best]
        remove(folder / METRICS)
        # A user's own spellings and headings belong to their table, not to the model.
        shared = {key: value for key, value in as_plain(plan).items() if key not in ("columns", "ki67_unit", "workers")}
        bundle = model.save(
            folder / MODEL,
            licence=plan.licence,
            provenance={"recipe": shared, "credit": plan.credit, "marks": as_plain(marks)},
            scores=without_ids(metrics),
            grading={
                "quantiles": distribution(frame[list(model.features)].to_numpy(float)).tolist(),
                "covariates": [name for name in cases.covariates if name in model.features],
                "measured": cases.manifest.get("settings"),
            },
        )
        write_card(bundle.folder)
        predictions = Predictions(held_out[CHOSEN].tiles, (task,), checksum=bundle.checksum, marks=marks)
        write_predictions(folder / HELD_OUT, predictions)
        split.save(folder / SPLIT)
        write_recipe(folder / RECIPE, plan)
        sections = comparison_sections(metrics)
        write_report(folder / REPORT, predictions, metrics, title="Glioma grading", sections=sections)
        write_json(folder / METRICS, metrics)
    return Fitted(folder, metrics)


def _digest(frame: pd.DataFrame, families: Mapping[str, list[str]], plan: GradeRecipe) -> str:
    """Cover all that changes what is learnt."""
    columns = ["name", "site", "split", TRUTH, *(name for names in families.values() for name in names)]
    return hashlib.sha256(f"{replace(plan, workers=None)}{frame[columns].to_csv()}".encode()).hexdigest()


def _families(cases: Cases, plan: GradeRecipe) -> dict[str, list[str]]:
    """Only columns that zoo knows or the recipe names: any other might give the grade away."""
    known = {"visual": VISUAL, "sub_visual": SUB_VISUAL, "ki67": [KI67]}
    wanted = {str(family): known[family] for family in plan.families} | {"covariates": cases.covariates}
    filled = cases.frame.columns[cases.frame.notna().any()]
    families = {family: present for family, names in wanted.items() if (present := [n for n in names if n in filled])}
    if not families:
        raise ZooError(
            f"{cases.frame.attrs['origin']} has no Ki-67 column and no image features. Run zoo grade features, name "
            "your Ki-67 column with --columns.ki67.column HEADING, or name others with --covariates '[age]'."
        )
    return families


def _usable(
    frame: pd.DataFrame, families: Mapping[str, list[str]], plan: GradeRecipe
) -> tuple[pd.DataFrame, list[str]]:
    """Keep the graded patients who have every family. Filling in a whole family would let its absence predict."""
    origin = frame.attrs["origin"]
    if frame[TRUTH].isna().all():
        raise ZooError(
            f"{origin} gives no grades. Add a table with a grade column (--table), or name yours with "
            "--columns.grade.column HEADING."
        )

    def faults() -> Iterator[tuple[pd.Series, str]]:
        yield frame[TRUTH].isna(), "no grade"
        yield ~frame[TRUTH].isin(plan.grades), f"a grade other than {listing(plan.grades)}"
        for family, names in families.items():
            yield frame[names].isna().all(axis=1), f"no {FAMILY_WORDS[family]} values"

    notes, total = [], len(frame)
    for unusable, why in faults():
        if unusable.any():
            notes.append(f"Left out: {unusable.sum():,} of {total:,} cases, with {why}.")
            say(f"{notes[-1][:-1]}: {listing(frame['name'][unusable], 3)}.")
        frame = frame[~unusable]
    counts = frame[TRUTH].value_counts().sort_index()
    if len(counts) < 2 or counts.min() < FEWEST_PER_GRADE:
        held = listing(f"{count} of grade {grade}" for grade, count in counts.items()) or "none"
        raise ZooError(
            f"{origin} has too few usable cases: {held}. Fitting needs two grades or more, with {FEWEST_PER_GRADE} "
            "patients each. Add patients, or narrow --grades or --families."
        )
    frame = frame.assign(**{TRUTH: pd.Categorical(frame[TRUTH], counts.index)})
    return frame.sort_values("name", kind="stable", ignore_index=True), notes
