"""A second, small model of each patient's pooled answers and covariates, set against the covariates alone.

Both are fitted on patients whom the network did not train on and who are not being tested: validation patients, or
the other folds' test patients. Their answers are repeated on each of a patient's tiles, as tasks of the patient.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from zoo.data.labels import resolve_labels, truth_for
from zoo.data.tables import find_column, numbers
from zoo.errors import ZooError, listing
from zoo.evaluation.paired import paired_difference
from zoo.evaluation.wording import METRIC_NAMES, estimate_text
from zoo.inference.predictor import Predictor
from zoo.models.bundle import read_bundle
from zoo.models.stored import StoredModel
from zoo.predictions.pooling import pool
from zoo.predictions.table import Predictions
from zoo.progress import say
from zoo.reports.page import Section
from zoo.spec import LabelSpec, Task
from zoo.spec.recipe import Recipe
from zoo.tabular.model import TabularModel

if TYPE_CHECKING:
    from zoo.training.held_out import FoldResult
    from zoo.training.plan import Plan

BASELINE = "_without_images"
COVARIATE = "covariate."
FEWEST_PATIENTS = 4
MOST_LEVELS = 12


def _label(recipe: Recipe) -> LabelSpec:
    assert recipe.second_stage
    return replace(recipe.second_stage.label, level="patient")


def inputs(recipe: Recipe, cohort: pd.DataFrame, tasks: Sequence[Task]) -> dict[str, pd.Series]:
    """Return the columns that a run must keep: the second stage's truth, and its covariates as text."""
    spec = recipe.second_stage
    assert spec
    if spec.task in recipe.tasks or not spec.covariates or any(task.level != "patient" for task in tasks):
        raise ZooError("second_stage needs a task name of its own, covariates, and network tasks of the patient.")
    (task,), labelled = resolve_labels(cohort, {spec.task: _label(recipe)}, recipe.columns)
    if missing := [name for name in spec.covariates if find_column(cohort, name) is None]:
        raise ZooError(f"The table has no column {missing[0]}. Name yours with --columns.{missing[0]}.column HEADING.")
    return {task.truth: labelled[task.truth]} | _covariates(cohort, spec.covariates)


def _covariates(cohort: pd.DataFrame, names: Sequence[str]) -> dict[str, pd.Series]:
    return {f"{COVARIATE}{name}": cohort[find_column(cohort, name)].astype("str") for name in names}


def _levels(values: pd.Series) -> list[str]:
    """Return a covariate's categories, or none where it is a number."""
    found = sorted(values.dropna().str.casefold().unique())
    if len(found) > MOST_LEVELS or all(value.replace(",", ".").replace(".", "", 1).isdigit() for value in found):
        numbers(values, "The table")
        return []
    return found


def _patients(
    tiles: pd.DataFrame, cohort: pd.DataFrame, model: StoredModel, levels: Mapping[str, Sequence[str]]
) -> tuple[pd.DataFrame, list[str]]:
    """Return a row per patient, and the columns that encode the covariates."""
    pooled = pool(tiles, model.config.tasks, "patient", model.config.pooling).set_index("patient")
    known = cohort.groupby("patient", observed=True).first().reindex(pooled.index)
    encoded = {}
    for name, choices in levels.items():
        values = known[f"{COVARIATE}{name}"]
        if not choices:
            encoded[name] = numbers(values, "The table")
        elif unknown := sorted(set(values.dropna().str.casefold()) - set(choices)):
            raise ZooError(f"{name} holds {listing(unknown)}; the model knows {listing(choices)}. Respell them.")
        encoded |= {f"{name}={c}": (values.str.casefold() == c).astype(float).mask(values.isna()) for c in choices}
    truths = {column: known[column] for column in known if str(column).startswith("truth.")}
    return pooled.assign(**encoded, **truths), list(encoded)


def _fit(patients: pd.DataFrame, covariates: list[str], images: list[str], task: Task) -> list[TabularModel]:
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVR

    truth = patients[task.truth].dropna()
    if len(truth) < FEWEST_PATIENTS or truth.nunique() < 2:
        raise ZooError(
            f"The second stage has {len(truth)} labelled validation patients, too few or too alike to fit {task.name}. "
            "Use --split.folds 5 --split.validation 0, which fits it on out-of-fold predictions."
        )
    baseline = replace(task, name=task.name + BASELINE)
    patients = patients.assign(**{baseline.truth: patients[task.truth]})
    spread = 1.0 if task.classes else float(truth.std())  # C and epsilon are in the label's units.

    def estimator() -> Any:
        if task.classes:
            return LogisticRegression(class_weight="balanced")
        return SVR(kernel="linear", C=spread, epsilon=0.1 * spread)

    pairs = ((images + covariates, task), (covariates, baseline))
    return [TabularModel.fit(estimator(), patients, features, answer) for features, answer in pairs]


def _answered(tiles: pd.DataFrame, patients: pd.DataFrame, stages: Sequence[TabularModel]) -> pd.DataFrame:
    answers = pd.concat([stage.predict(patients) for stage in stages], axis=1)
    if (truth := stages[0].task.truth) in patients:
        answers = answers.assign(**{stage.task.truth: patients[truth] for stage in stages})
    return tiles.assign(**answers.reindex(tiles["patient"]).set_axis(tiles.index))


def fit(
    plan: "Plan", model: StoredModel, results: Sequence["FoldResult"]
) -> tuple[StoredModel, list[pd.DataFrame], tuple[Task, ...]]:
    """Return the model with its second stage, each fold's test table with the stage's answers, and the added tasks."""
    from zoo.training.held_out import tuning_rows

    spec = plan.recipe.second_stage
    assert spec
    truth = plan.frame[f"truth.{spec.task}"]
    task = Task(spec.task, () if spec.label.regression else tuple(truth.cat.categories), "patient")
    levels = {name: _levels(plan.frame[f"{COVARIATE}{name}"]) for name in spec.covariates}
    images = [column for own in model.config.tasks for column in own.columns]

    def stages_for(tested: "FoldResult | None") -> list[TabularModel]:
        return _fit(*_patients(tuning_rows(results, tested), plan.frame, model, levels), images, task)

    tables = [_answered(r.test, _patients(r.test, plan.frame, model, levels)[0], stages_for(r)) for r in results]
    stages = stages_for(None)
    files = {name: data for i, stage in enumerate(stages) for name, data in stage.files(_file(i)).items()}
    model = model.with_config(second_stage={"covariates": levels, "stages": [stage.config() for stage in stages]})
    return replace(model, extras=files), tables, tuple(stage.task for stage in stages)


def _file(index: int) -> str:
    return f"second-stage-{index}.safetensors"


def applied(model: Predictor, predictions: Predictions, cohort: pd.DataFrame, labels: Recipe) -> Predictions:
    """Add the second stage's answers, where the model has one and `cohort` has its patients' covariates."""
    if (stored := model.config.second_stage) is None or model.folder is None or predictions.tiles.empty:
        return predictions
    bundle = read_bundle(model.folder)
    stages = [TabularModel.from_bundle(bundle, config, _file(i)) for i, config in enumerate(stored["stages"])]
    for name, column in labels.columns.items():
        if name in stored["covariates"] and (heading := find_column(cohort, column.column or name)):
            cohort = cohort.assign(
                **{name: cohort[heading].astype("str").replace(column.values).replace(list(column.unknown), np.nan)}
            )
    needed = ["patient", *stored["covariates"]]
    if any((heading := find_column(cohort, name)) is None or cohort[heading].isna().all() for name in needed):
        say(f"For {stages[0].task.name} too, give a --table with {listing(needed)}.")
        return predictions
    cohort = truth_for(cohort, [stages[0].task], {stages[0].task.name: _label(labels)}, labels.columns)
    cohort = cohort.assign(**_covariates(cohort, list(stored["covariates"])))
    patients, _ = _patients(predictions.tiles, cohort, model.stored, stored["covariates"])
    tasks = (*predictions.tasks, *(stage.task for stage in stages))
    return replace(predictions, tiles=_answered(predictions.tiles, patients, stages), tasks=tasks)


def comparison(predictions: Predictions) -> tuple[dict[str, Any], Section] | None:
    """Test what the images add, on the same patients."""
    baseline = next((task for task in predictions.tasks if task.name.endswith(BASELINE)), None)
    if baseline is None or baseline.truth not in predictions.tiles:
        return None
    task = replace(baseline, name=baseline.name.removesuffix(BASELINE))
    names = dict(zip([baseline.name, *baseline.columns], [task.name, *task.columns], strict=True))
    alone = predictions.tiles.drop(columns=list(names.values())).rename(columns=names)
    both = replace(predictions, tasks=(task,))
    result = paired_difference(replace(both, tiles=alone), both)[task.name]
    gain = result["metrics"][result["metric"]]
    text = (
        f"With the images, {METRIC_NAMES[result['metric']]} for {task.name} changes by "
        f"{estimate_text(gain, signed=True)} from that of the covariates alone, paired over the same test patients."
    )
    return result, Section("What the images add", text)
