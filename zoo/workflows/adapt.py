"""`zoo adapt`: choose on a new site's validation patients how much to change a model, and test before and after."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.labels import resolve_labels
from zoo.data.store import TileStore
from zoo.errors import ZooError, listing
from zoo.evaluation.paired import paired_difference
from zoo.evaluation.scores import METRICS, headline, score, without_ids
from zoo.evaluation.wording import METRIC_NAMES, estimate_text
from zoo.files import PathLike, output_folder, remove, write_json
from zoo.inference.inputs import predicted, store_source
from zoo.inference.loading import load
from zoo.inference.predictor import Predictor
from zoo.models.stored import StoredModel
from zoo.predictions.table import Predictions, write_predictions
from zoo.progress import quiet, say
from zoo.recipe import load_recipe
from zoo.reports.cards import write_card
from zoo.reports.page import Section, write_page
from zoo.reports.report import REPORT
from zoo.spec import LabelSpec
from zoo.spec.recipe import Recipe
from zoo.training.fitting import fit_on_all_devices, frozen_features, run_predictor
from zoo.training.held_out import assemble
from zoo.training.plan import SPLIT, Plan
from zoo.training.refresh import has_batch_norm, refreshed, with_new_familiarity
from zoo.training.trainer import prediction_device
from zoo.workflows.outcome import Outcome, scored, write_outcome
from zoo.workflows.planning import check_recipe, make_plan
from zoo.workflows.predict import label_settings
from zoo.workflows.provenance import provenance, reproducing

ADAPT_FILES = (METRICS, REPORT, SPLIT, "model", "candidates", "predictions", "predictions-before")
UNCHANGED, BATCH_NORM = "unchanged", "batchnorm"
# Changes to the robust recipe. A site has few patients, so more of them validate and test.
SHARED = {"split.ratios": [0.6, 0.2, 0.2], "model.lr": 5e-4, "trainer.max_epochs": 8}
TRAINED = {"head": {"model.freeze": True, "model.lr": 2e-3, "data.augment": []}, "fine-tune": {}}
DECIDING = ("balanced_accuracy", "auroc", "spearman")


@dataclass(frozen=True)
class Candidate:
    model: StoredModel
    validation: pd.DataFrame
    test: pd.DataFrame


def adapt(
    model: PathLike,
    data: PathLike,
    out: PathLike,
    *,
    table: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Outcome:
    """Write the best of: the model as it is, refreshed BatchNorm statistics, new heads, and full fine-tuning.

    `overrides` are recipe keys, for the labels, the split and the training. The same call again resumes.
    """
    source, store = load(model), TileStore.open(data)
    recipes = {name: _recipe(source, changes | dict(overrides or {})) for name, changes in TRAINED.items()}
    with output_folder(out, "adapt", ADAPT_FILES) as folder:
        if not _has_labels(recipes["head"], store, table, bool(overrides)):
            return _without_labels(source, store, folder)
        plans: dict[str, Plan] = {}
        for name, recipe in (recipes | {BATCH_NORM: recipes["fine-tune"]}).items():
            with quiet(bool(plans)):
                plans[name] = make_plan(recipe, store, folder / "candidates" / name, table, source.folder)
        plan = plans["fine-tune"]
        if len(plan.folds()) > 1 or not len(plan.folds()[0].rows.validation):
            raise ZooError("zoo adapt needs one split with validation patients. Set --split.ratios, and no folds.")
        remove(folder / METRICS)
        candidates = {UNCHANGED: _as_given(source.stored, plan)}
        classes = [[(task.name, task.classes) for task in tasks] for tasks in (source.tasks, plan.settings.tasks)]
        if has_batch_norm(source.stored) and classes[0] == classes[1]:
            candidates[BATCH_NORM] = _candidate(plans[BATCH_NORM], source.stored)
        candidates |= {name: _candidate(plans[name]) for name in TRAINED}
        return _conclude(folder, plan, candidates, reproducing(["adapt", "MODEL"], table, overrides))


def _recipe(source: Predictor, changes: Mapping[str, Any]) -> Recipe:
    """The robust recipe, reading labels as the model's own did, but open to new classes and to absent tasks."""
    labels, config = label_settings(source), source.config
    specs = {task.name: labels.tasks.get(task.name, LabelSpec(regression=not task.classes)) for task in source.tasks}
    recipe = replace(
        load_recipe("resnet18", SHARED),
        name=f"{config.provenance.get('recipe') or config.architecture.name}, adapted",
        description="Adapted to a new site.",
        tasks={name: replace(spec, classes=(), optional=len(specs) > 1) for name, spec in specs.items()},
        columns=labels.columns,
        where=labels.where,
        tile=config.tile,
        pooling=config.pooling,
        tta=config.tta,
        licence=config.licence,
        credit=config.provenance.get("credit", ""),
    )
    check_recipe(recipe := load_recipe(recipe, changes))
    return recipe


def _has_labels(recipe: Recipe, store: TileStore, table: PathLike | None, mapped: bool) -> bool:
    """A cohort that has the columns, or was told where they are, gets the error that says what is wrong with them."""
    cohort = store.labelled(table)
    headings = {(spec.column or name).casefold() for name, spec in recipe.tasks.items()}
    if any(str(column).casefold() in headings and cohort[column].notna().any() for column in cohort):
        return True
    try:
        with quiet():
            resolve_labels(
                cohort, {name: replace(spec, optional=True) for name, spec in recipe.tasks.items()}, recipe.columns
            )
    except ZooError as error:
        if mapped and any(spec.column for spec in (*recipe.tasks.values(), *recipe.columns.values())):
            raise
        say(str(error))
        return False
    return True


def _as_given(model: StoredModel, plan: Plan) -> Candidate:
    """A class that the model lacks gets a probability of zero."""
    predictor, rows = run_predictor(plan, model), plan.folds()[0].rows
    tables = [
        predicted(predictor, store_source(predictor, plan.store, plan.frame.loc[side]))
        for side in (rows.validation, rows.test)
    ]
    lacking = {column: 0.0 for task in plan.settings.tasks for column in task.columns if column not in tables[0]}
    return Candidate(model, *(table.assign(**lacking) for table in tables))


def _candidate(plan: Plan, to_refresh: StoredModel | None = None) -> Candidate:
    say(f"Trying: {plan.folder.name}.")
    plan.save()
    job, features = plan.folds()[0], frozen_features(plan)
    if to_refresh is None:
        fit_on_all_devices(plan, features)
    else:
        model = refreshed(to_refresh, plan.store, job.rows.train, prediction_device(plan.recipe.trainer))
        model.with_config(tasks=plan.settings.tasks, second_stage=None).save(job.folder / "network")
    model, (result,) = assemble(plan, features)
    return Candidate(model, result.validation, result.test)


def choose(scores: Mapping[str, Mapping[str, float]]) -> str:
    """Return the best on average of those that are no worse than the given model by any score; of equals, the first."""
    given = scores[UNCHANGED]
    fit = {name: own for name, own in scores.items() if all(own.get(key, -np.inf) >= given[key] for key in given)}
    return max(fit, key=lambda name: sum(fit[name][key] for key in given))


def _conclude(folder: Path, plan: Plan, candidates: Mapping[str, Candidate], command: str) -> Outcome:
    def table(tiles: pd.DataFrame) -> Predictions:
        tiles = tiles.drop(columns=["fold", "repeat"], errors="ignore")
        return Predictions(tiles, plan.settings.tasks, plan.recipe.pooling, marks=plan.settings.marks)

    def as_told(name: str, side: str) -> Predictions:
        """Pooled answers use each model's own thresholds."""
        thresholds = {
            f"threshold.{t.name}": t.threshold for t in candidates[name].model.config.tasks if t.kind == "binary"
        }
        return table(getattr(candidates[name], side).assign(**thresholds))

    validation = {name: _deciding_scores(as_told(name, "validation")) for name in candidates}
    chosen = choose(validation)
    before, after = as_told(UNCHANGED, "test"), as_told(chosen, "test")
    metrics, sections = scored(after)
    difference = paired_difference(before, after)
    rows = [
        (task, METRIC_NAMES[key], gain["a"], gain["b"], estimate_text(gain, signed=True))
        for task, result in difference.items()
        for key, gain in result["metrics"].items()
        if key in ("accuracy", *DECIDING) and gain["value"] is not None
    ]
    metrics["adaptation"] = {
        "chosen": chosen,
        "validation": validation,
        "before": score(before),
        "difference": difference,
    }
    metrics["findings"] = [f"Chosen on validation patients: {chosen}."]
    metrics["findings"] += [f"{task}, {name}: {a:.3f} before, {b:.3f} after; {gain}" for task, name, a, b, gain in rows]
    if lost := _answers(candidates[UNCHANGED].model) - _answers(candidates[chosen].model):
        metrics["findings"].append(f"The adapted model no longer answers {listing(sorted(lost))}; the given one does.")
    shown = without_ids({key: value for key, value in metrics.items() if key != "adaptation"})
    model = candidates[chosen].model
    if chosen != UNCHANGED:
        model = model.with_config(provenance=provenance(plan, command), scores=shown)
    checksum = model.save(folder / "model").checksum
    write_card(folder / "model")
    plan.split.save(folder / SPLIT)
    write_predictions(folder / "predictions-before", replace(before, checksum=plan.settings.init_checksum or ""))
    write_predictions(folder / "predictions", after := replace(after, checksum=checksum))
    tried = pd.DataFrame(validation).T.round(3).rename_axis("Candidate").reset_index()
    opening = [
        Section(
            "Before and after",
            "On the same test patients, whom neither the training nor the choice has touched. The interval is paired.",
            pd.DataFrame(rows, columns=["Task", "Metric", "Before", "After", "Change"]).round(3),
        ),
        Section("The choice", f"{metrics['findings'][0]} These scores were used to choose, so they run high.", tried),
    ]
    write_outcome(folder, after, metrics, plan.store, title=plan.recipe.name, opening=opening, sections=sections)
    return Outcome(folder, metrics, folder / "model")


def _answers(model: StoredModel) -> set[str]:
    """A head that this site has no labels for cannot be checked against a changed encoder, and so is dropped."""
    return {task.name for task in model.config.tasks} | ({"its second stage"} if model.config.second_stage else set())


def _deciding_scores(predictions: Predictions) -> dict[str, float]:
    metrics = score(predictions)
    scores = {
        f"{task.name} {key}": headline(metrics, task.name, key)["value"]
        for task in predictions.tasks
        if task.name in metrics["tasks"]
        for key in (DECIDING[:2] if task.classes else DECIDING[2:])
    }
    return {key: value for key, value in scores.items() if value is not None}


def _without_labels(source: Predictor, store: TileStore, folder: Path) -> Outcome:
    model, finding = source.stored, "There are no labels, and the network has no BatchNorm: the model is unchanged."
    if (folder / "candidates").exists():
        raise ZooError(f"{folder} holds an adaptation with labels. Give the same --table, or a new --out.")
    if changed := has_batch_norm(model):
        finding = (
            "There are no labels, so only BatchNorm's statistics were refreshed, and no score is claimed. "
            "That can hurt where this site's mix of classes is unusual: check it on labelled patients."
        )
        model = with_new_familiarity(refreshed(model, store, store.index.index.to_numpy()), store)
        told = model.config.provenance | {"description": finding, "started_from": source.checksum}
        model = model.with_config(provenance=told | {"command": reproducing(["adapt", "MODEL"], None, None)}, scores={})
    remove(folder / METRICS)
    model.save(folder / "model")
    write_card(folder / "model")
    write_page(folder / REPORT, "Adapted without labels", [Section("What was done", finding)], source.marks)
    metrics = {
        "format_version": 1,
        "adaptation": {"chosen": BATCH_NORM if changed else UNCHANGED},
        "findings": [finding],
    }
    write_json(folder / METRICS, metrics)
    return Outcome(folder, metrics, folder / "model")
