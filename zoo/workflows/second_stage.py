"""A second, small model of each patient's pooled answers and covariates, set against the covariates alone.

Both are fitted on patients whom the network did not train on and who are not being tested: the other folds' test
patients, else validation patients. Their answers are repeated on each of a patient's tiles, as tasks of the patient.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from zoo.data import covariates
from zoo.data.cohort import has_ids
from zoo.data.labels import NoLabels, resolve_labels, truth_for
from zoo.data.splits import Split
from zoo.errors import ZooError, listing
from zoo.evaluation.paired import paired_difference
from zoo.evaluation.wording import METRIC_NAMES, estimate_text
from zoo.inference.predictor import Predictor
from zoo.models.bundle import read_bundle
from zoo.models.stored import StoredModel
from zoo.predictions.pooling import pool
from zoo.predictions.table import Predictions, check_task_names
from zoo.progress import quiet, say
from zoo.reports.page import Section
from zoo.spec import LabelSpec, Pooling, Task
from zoo.spec.recipe import BASELINE, Recipe
from zoo.tabular.model import TabularModel

if TYPE_CHECKING:
    from zoo.training.held_out import FoldResult
    from zoo.training.plan import Plan

FEWEST_PATIENTS = 4


def _label(recipe: Recipe) -> LabelSpec:
    return replace(recipe.second_stage.label if recipe.second_stage else LabelSpec(), level="patient", optional=False)


def inputs(recipe: Recipe, cohort: pd.DataFrame, tasks: Sequence[Task]) -> pd.DataFrame:
    """Return the columns that a run must keep, from a cohort not yet mapped: the stage's truth and its covariates."""
    spec = recipe.second_stage
    assert spec
    if {spec.task, spec.task + BASELINE} & set(recipe.tasks):
        raise ZooError(f"second_stage.task and a task are both named {spec.task}. Rename one, and state its column.")
    if not spec.covariates:
        raise ZooError("second_stage.covariates is empty. List the table's columns to use, such as [age, sex].")
    if lower := [task.name for task in tasks if task.level != "patient"]:
        raise ZooError(
            f"The second stage works by patient, and {listing(lower)} is not labelled by patient. Give a --table with "
            f"a patient column, and set --tasks.{lower[0]}.level patient."
        )
    if recipe.pooling == "vote" and not spec.label.regression:  # A patient's identical tiles would vote 0 or 1.
        raise ZooError("A vote would hide the second stage's probabilities. Choose --pooling median.")
    (task,), labelled = resolve_labels(cohort, {spec.task: _label(recipe)}, recipe.columns)
    check_task_names([task])
    levels = covariates.find_levels(cohort, spec.covariates, recipe.columns)
    encoded = covariates.encode(cohort, levels, recipe.columns)
    _say_gaps(_by_patient(encoded.assign(patient=labelled["patient"])))
    return encoded.assign(**{task.truth: labelled[task.truth]})


def check_split(recipe: Recipe, frame: pd.DataFrame, split: Split) -> None:
    """Refuse, before any training, a split that leaves the second stage too little to be fitted on."""
    assert recipe.second_stage
    name = recipe.second_stage.task
    for fold in split.folds:
        others = [other.test for other in split.folds if other.repeat == fold.repeat and other is not fold]
        rows = pd.concat([frame.loc[side] for side in others or [fold.validation]])
        truth = rows.groupby("patient", observed=True)[f"truth.{name}"].first().dropna()
        if len(truth) < FEWEST_PATIENTS or truth.nunique() < 2:
            raise ZooError(
                f"The second stage would have {len(truth)} labelled patients, too few or too alike to fit {name}. "
                + ("Add patients." if others else "With --split.folds 5 it is fitted on out-of-fold predictions.")
            )


def _by_patient(frame: pd.DataFrame) -> pd.DataFrame:
    """Covariates that differ between a patient's rows, as age may, are averaged."""
    how = dict.fromkeys(covariates.features(frame), "mean")
    how |= {column: "first" for column in frame if str(column).startswith("truth.")}
    return frame.groupby(frame["patient"].astype("str")).agg(how)


def _say_gaps(patients: pd.DataFrame) -> None:
    if len(lacking := patients.index[patients[covariates.features(patients)].isna().any(axis=1)]):
        say(f"The second stage takes its median for the missing covariates of {listing(lacking, 5)}.")


def _joined(tiles: pd.DataFrame, known: pd.DataFrame, tasks: Sequence[Task], pooling: Pooling) -> pd.DataFrame:
    """Return each patient's pooled answers beside what is `known` of them."""
    pooled = pool(tiles, tasks, "patient", pooling)
    return pooled.set_index(pooled["patient"].astype("str"))[[c for task in tasks for c in task.columns]].join(known)


def _fit(patients: pd.DataFrame, task: Task) -> list[TabularModel]:
    """Return the model with the images, and the one without."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.svm import SVR

    if task.classes:
        estimator = LogisticRegression(class_weight="balanced")
    else:  # C and epsilon are in the label's units. Unlike the SD, this spread ignores a hypermutated tumour.
        truth = patients[task.truth].dropna()
        spread = float(truth.quantile(0.75) - truth.quantile(0.25)) or float(truth.std())
        estimator = SVR(kernel="linear", C=spread, epsilon=0.1 * spread)
    baseline, everything = replace(task, name=task.name + BASELINE), list(patients.columns.drop(task.truth))
    patients = patients.assign(**{baseline.truth: patients[task.truth]})
    pairs = ((everything, task), (covariates.features(patients), baseline))
    return [TabularModel.fit(estimator, patients, features, answer) for features, answer in pairs]


def _answered(tiles: pd.DataFrame, patients: pd.DataFrame, stages: Sequence[TabularModel]) -> pd.DataFrame:
    answers = pd.concat([stage.predict(patients) for stage in stages], axis=1)
    if (truth := stages[0].task.truth) in patients:
        answers = answers.assign(**{stage.task.truth: patients[truth] for stage in stages})
    return tiles.assign(**answers.reindex(tiles["patient"].astype("str")).set_axis(tiles.index))


def fit(
    plan: "Plan", model: StoredModel, results: Sequence["FoldResult"]
) -> tuple[StoredModel, list[pd.DataFrame], tuple[Task, ...]]:
    """Return the model with its second stage, each fold's test table with the stage's answers, and the added tasks."""
    spec, config = plan.recipe.second_stage, model.config
    assert spec
    truth = plan.frame[f"truth.{spec.task}"]
    task = Task(spec.task, () if spec.label.regression else tuple(truth.cat.categories), "patient")
    known = _by_patient(plan.frame[["patient", task.truth, *covariates.features(plan.frame)]])

    def patients(*tables: pd.DataFrame) -> pd.DataFrame:
        return _joined(pd.concat(tables), known, config.tasks, config.pooling)

    def fitted(repeat: int, tested: "FoldResult | None" = None) -> list[TabularModel]:
        folds = [result for result in results if result.job.repeat == repeat]
        tables = [fold.test for fold in folds if fold is not tested] if len(folds) > 1 else [folds[0].validation]
        return _fit(patients(*tables), task)

    tables = [_answered(r.test, patients(r.test), fitted(r.job.repeat, r)) for r in results if len(r.test)]
    stages = fitted(0)
    files = {name: data for i, stage in enumerate(stages) for name, data in stage.files(_file(i)).items()}
    stated = {"covariates": covariates.levels_of(known), "stages": [stage.config() for stage in stages]}
    model = replace(model.with_config(second_stage=stated), extras=files)
    return model, tables or [results[0].test], tuple(stage.task for stage in stages)


def _file(index: int) -> str:
    return f"second-stage-{index}.safetensors"


@dataclass(frozen=True, eq=False)
class SecondStage:
    """A model's `stages`, and what is `known` of the patients to predict. With no stages it changes nothing."""

    stages: Sequence[TabularModel] = ()
    known: pd.DataFrame | None = None

    @classmethod
    def read(
        cls, model: Predictor, cohorts: Iterable[pd.DataFrame], labels: Recipe, *, strict: bool = True
    ) -> "SecondStage":
        """Read covariates from those `cohorts` that have them, so that a fault shows before any compute is spent.

        Unless `strict`, labels that do not fit the model's are left out.
        """
        if (stated := model.config.second_stage) is None or model.folder is None:
            return cls()
        bundle = read_bundle(model.folder)
        stages = [TabularModel.from_bundle(bundle, config, _file(i)) for i, config in enumerate(stated["stages"])]
        task, parts = stages[0].task, []
        for cohort in cohorts:
            try:
                encoded = covariates.encode(cohort, stated["covariates"], labels.columns)
            except NoLabels:
                continue
            try:
                with quiet():
                    cohort = truth_for(cohort, [task], {task.name: _label(labels)}, labels.columns)
            except ZooError:
                if strict:
                    raise
            if has_ids(cohort, "patient"):
                parts.append(pd.concat([cohort.filter(["patient", task.truth]), encoded], axis=1))
        if not parts:
            say(f"For {task.name} too, give a --table with {listing(['patient', *stated['covariates']])}.")
            return cls()
        known = _by_patient(pd.concat(parts, ignore_index=True))
        _say_gaps(known)
        return cls(stages, known)

    def added_to(self, predictions: Predictions) -> Predictions:
        """A patient of whom the table says nothing gets no answer."""
        if self.known is None or not has_ids(predictions.tiles, "patient"):
            return predictions
        patients = _joined(predictions.tiles, self.known, predictions.tasks, predictions.pooling)
        tiles = _answered(predictions.tiles, patients[patients.index.isin(self.known.index)], self.stages)
        return replace(predictions, tiles=tiles, tasks=(*predictions.tasks, *(stage.task for stage in self.stages)))


def comparison(predictions: Predictions) -> tuple[dict[str, Any], Section] | None:
    """Test what the images add, on the same patients."""
    tasks = {task.name: task for task in predictions.tasks}
    if (task := next((task for name, task in tasks.items() if name + BASELINE in tasks), None)) is None:
        return None
    baseline = tasks[task.name + BASELINE]
    names = dict(zip([baseline.name, *baseline.columns], [task.name, *task.columns], strict=True))
    alone = predictions.tiles.drop(columns=list(names.values()), errors="ignore").rename(columns=names)
    both = replace(predictions, tasks=(task,))
    if (result := paired_difference(replace(both, tiles=alone), both).get(task.name)) is None:
        return None
    gain = result["metrics"][result["metric"]]
    text = (
        f"With the images, {METRIC_NAMES[result['metric']]} for {task.name} changes by "
        f"{estimate_text(gain, signed=True)} from that of the covariates alone, paired over the same test patients."
    )
    return result, Section("What the images add", text)
