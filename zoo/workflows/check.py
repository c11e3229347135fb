"""`zoo check`: all that is wrong with a cohort table and its slides, at once."""

from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from zoo.data import covariates
from zoo.data.cohort import has_ids, read_cohort
from zoo.data.join import folded
from zoo.data.labels import NoLabels, resolve_labels
from zoo.data.slide_inputs import with_files, with_slide_names
from zoo.data.splits import make_split
from zoo.errors import ZooError, listing
from zoo.evaluation.wording import counted
from zoo.files import PathLike
from zoo.progress import quiet, track
from zoo.recipe import load_recipe
from zoo.slides.formats import SLIDE_SUFFIXES
from zoo.spec import SplitSpec, Task
from zoo.spec.recipe import Recipe
from zoo.synthetic.tissue import MARKER
from zoo.workflows import check_labels
from zoo.workflows.check_labels import Findings, Label
from zoo.workflows.check_slides import check_slides

MOST_LABELS_SHOWN = 20
LEAST_PER_CLASS = 3  # One each to train, validate and test on.


@dataclass(frozen=True)
class Checked:
    """`counts` has the distinct tiles, slides, patients and sites that the table names, and its rows."""

    counts: dict[str, int]
    summary: list[str]
    problems: list[str]
    warnings: list[str]

    def __str__(self) -> str:
        lines = list(self.summary)
        for kind, found in (("warning", self.warnings), ("problem", self.problems)):
            if found:
                lines += ["", f"{counted(len(found), kind)}:", *("- " + each.replace("\n", "\n  ") for each in found)]
        return "\n".join(lines if self.problems else [*lines, "", "No problems found."])


def check(
    table: PathLike, *, recipe: PathLike | Recipe | None = None, overrides: dict[str, str] | None = None
) -> Checked:
    """Check a table, and open each slide that it lists. With a `recipe`, only its labels count, as it reads them."""
    if overrides and recipe is None:
        raise ZooError(f"--{next(iter(overrides))} is no option of zoo check. To set a recipe's key, add --recipe.")
    settings = None if recipe is None else load_recipe(recipe, overrides)
    cohort, found = read_cohort(table), Findings()
    if has_ids(cohort, "path") and cohort["path"].str.lower().str.endswith(SLIDE_SUFFIXES).any():
        cohort = cohort.drop(columns="name", errors="ignore")  # Beside slides, it is no tile's name.
    cohort = with_files(cohort) if has_ids(cohort, "name") else with_slide_names(cohort)
    counts = {"row": len(cohort)} | ({"tile": cohort["name"].nunique()} if has_ids(cohort, "name") else {})
    for column in (column for column in ("slide", "patient", "site") if has_ids(cohort, column)):
        # As in training, p1 and P1 are one patient.
        cohort[column] = cohort[column].groupby(folded(cohort[column])).transform("first")
        counts[column] = cohort[column].nunique()
    synthetic = " (synthetic)" if Path(table).with_name(MARKER).is_file() else ""
    summary = [f"{table}{synthetic}: " + ", ".join(counted(count, unit) for unit, count in counts.items())]

    _check_ids(cohort, found)
    if has_ids(cohort, "path") and has_ids(cohort, "name"):
        if missing := [path for path in track(cohort["path"].dropna(), "Finding tiles") if not Path(path).is_file()]:
            found.problems.append(
                f"{counted(len(missing), 'tile file')} missing: {listing(missing, 5)}. Check the paths."
            )
    elif has_ids(cohort, "path"):
        summary += check_slides(cohort, settings.tile if settings else None, found)
    else:
        summary.append("It has no path column, so no image was opened.")

    with quiet():
        labels, others = _labels_of(settings, cohort, found) if settings else check_labels.likely_labels(cohort)
        if not settings and has_ids(cohort, "split"):
            _try_split(cohort, [], SplitSpec(), found)
    check_labels.find_conflicts(labels, cohort, found)
    # With no recipe, a column among several may never be trained on.
    rare = found.problems if settings or len(labels) == 1 else found.warnings
    check_labels.find_rare_classes(labels, cohort, LEAST_PER_CLASS, rare)
    check_labels.find_confounding(labels, cohort, found)
    summary += _describe(labels, others, cohort)
    return Checked({f"{unit}s": count for unit, count in counts.items()}, summary, found.problems, found.warnings)


def _check_ids(cohort: pd.DataFrame, found: Findings) -> None:
    ids = [column for column in ("name", "slide", "patient") if has_ids(cohort, column)]
    if not ids:
        found.problems.append(f"No column is headed patient, slide, name or path; it has {listing(cohort.columns)}.")
        return
    if "patient" not in ids:
        outcome = (
            "a split will be by slide, and may part one patient's slides" if "slide" in ids else "no split is safe"
        )
        found.warnings.append(f"There are no patient ids, so {outcome}. Add a patient column.")
    elif (blank := cohort["patient"].isna()).any():
        named = f" ({listing(cohort[ids[0]][blank].dropna(), 5)})" if len(ids) > 1 else ""
        found.problems.append(f"No patient is given in {counted(blank.sum(), 'row')}{named}. Fill in the ids.")
    finest = cohort[ids[0]].dropna()
    if len(twice := finest[finest.duplicated()].unique()):
        unit = "tile" if ids[0] == "name" else ids[0]
        messages = found.warnings if unit == "patient" else found.problems
        messages.append(f"Duplicate rows for {counted(len(twice), unit)}: {listing(twice, 5)}. Keep one row for each.")
    for part, whole, messages in (("slide", "patient", found.problems), ("patient", "site", found.warnings)):
        if has_ids(cohort, part) and has_ids(cohort, whole):
            pairs = cohort[[part, whole]].dropna().drop_duplicates()
            torn = pairs[pairs[part].duplicated(keep=False)].groupby(part)[whole]
            if cases := [f"{id_} ({listing(values, 3)})" for id_, values in torn]:
                messages.append(
                    f"More than one {whole} is given for {counted(len(cases), part)}: {listing(cases, 5)}. "
                    f"Correct the rows or, if these are different {part}s, give each its own id."
                )


def _labels_of(recipe: Recipe, cohort: pd.DataFrame, found: Findings) -> tuple[list[Label], list[str]]:
    """Read the tasks one by one, so that a fault in one hides none in the next."""
    labels, tasks, others, errors = [], [], [], []
    for name, spec in recipe.tasks.items():
        try:
            # At the level of tiles nothing conflicts: `find_conflicts` names every conflict, and not only the first.
            alone = {name: replace(spec, optional=False, level="tile")}
            (task,), rows = resolve_labels(cohort, alone, recipe.columns, recipe.where)
        except ZooError as error:
            from_images = (spec.column or name) == "label" and any(has_ids(cohort, c) for c in ("name", "annotations"))
            if isinstance(error, NoLabels) and (spec.optional or from_images):
                others.append(name)
            else:
                errors.append(str(error))
            continue
        tasks.append(task)
        labels.append(Label(name, rows[task.truth].reindex(cohort.index), spec.level))
    if stage := recipe.second_stage:
        try:
            covariates.encode(cohort, covariates.find_levels(cohort, stage.covariates, recipe.columns), recipe.columns)
        except ZooError as error:
            errors.append(str(error))
    found.problems += dict.fromkeys(errors)
    if tasks:
        truths = {task.truth: label.values for task, label in zip(tasks, labels, strict=True)}
        _try_split(cohort.assign(**truths), tasks, replace(recipe.split, repeats=1), found)
    elif not errors and all(spec.optional for spec in recipe.tasks.values()):
        found.problems.append(f"The table has labels for none of {listing(others)}. Add a column for one of them.")
    return labels, others


def _try_split(cohort: pd.DataFrame, tasks: list[Task], spec: SplitSpec, found: Findings) -> None:
    if spec.by == "inferred":  # Those groups come from the pixels.
        return
    try:
        make_split(cohort, tasks, spec)
    except ZooError as error:
        found.problems.append(str(error))


def _describe(labels: list[Label], others: list[str], cohort: pd.DataFrame) -> list[str]:
    own = [Label(column, cohort[column].astype("category")) for column in ("site", "split") if has_ids(cohort, column)]
    own = [label for label in own if label.values.nunique() <= check_labels.MOST_CLASSES]
    kept = {label.name for label in sorted(labels, key=lambda label: -label.values.count())[:MOST_LABELS_SHOWN]}
    shown = [*own, *(label for label in labels if label.name in kept)]
    width = min(32, max((len(label.name) for label in shown), default=0))
    lines = ["", f"{check_labels.units(cohort)[0].capitalize()}s by label:"] if shown else []
    lines += [f"  {label.name:{width}}  {check_labels.describe(label, cohort)}" for label in shown]
    if rest := [label.name for label in labels if label.name not in kept]:
        lines.append(f"Also checked: {listing(rest, 4)}.")
    return [*lines, f"Not checked as labels: {listing(others, 4)}."] if others else lines
