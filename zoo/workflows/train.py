"""`zoo train`: plan once, train each fold on every rank, assemble once."""

import re
import shlex
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import yaml

import zoo
from zoo.data.store import TileStore
from zoo.evaluation.scores import read_metrics, without_ids
from zoo.files import PathLike, output_folder, remove, write_text
from zoo.predictions.table import Predictions, write_predictions
from zoo.progress import say
from zoo.recipe import as_plain, load_recipe
from zoo.reports.cards import write_card
from zoo.reports.report import REPORT
from zoo.spec.recipe import Recipe
from zoo.training import ranks
from zoo.training.fitting import fit_unfinished, frozen_features
from zoo.training.held_out import assemble
from zoo.training.plan import LABELS, MANIFEST, SPLIT, Plan
from zoo.training.trainer import device_count, uses_gpus
from zoo.workflows import second_stage
from zoo.workflows.outcome import METRICS, Outcome, scored, write_outcome
from zoo.workflows.planning import check_recipe, make_plan

RUN_FILES = (MANIFEST, LABELS, SPLIT, METRICS, REPORT, "recipe.yaml", "folds", "model", "predictions")
ID_COLUMNS = ("patient", "slide", "name")


def train(
    recipe: PathLike | Recipe,
    data: PathLike,
    out: PathLike,
    *,
    table: PathLike | None = None,
    init: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Outcome | None:
    """Train a recipe on a store, and score it on held-out patients. The same call again resumes it.

    `overrides` has dotted recipe keys, such as `{"trainer.devices": 2}`. Under torchrun or SLURM, ranks other than
    the first return None.
    """
    recipe, folder = load_recipe(recipe, overrides), Path(out)
    check_recipe(recipe)
    store, cluster = TileStore.open(data), ranks.launcher()
    with ExitStack() as held:

        def prepare() -> tuple[Plan, Path | None]:
            held.enter_context(output_folder(folder, "train", RUN_FILES))
            return _prepare(make_plan(recipe, store, folder, table, init))

        prepared = ranks.on_first_rank(cluster, uses_gpus(recipe.trainer), prepare) if cluster else prepare()
        plan, features = prepared or (Plan.load(folder, store), None)
        if plan.unfinished():
            if cluster is None and (count := device_count(recipe.trainer)) > 1:
                ranks.run_ranks(folder, count)
            else:
                fit_unfinished(plan, features, cluster)
        if prepared is None:
            return None
        if not (folder / METRICS).exists():
            _finish(plan, features, _command(recipe, overrides or {}, table, init))
        return Outcome(folder, read_metrics(folder / METRICS), folder / "model")


def _prepare(plan: Plan) -> tuple[Plan, Path | None]:
    plan.save()
    resolved = yaml.safe_dump(as_plain(plan.recipe), sort_keys=False, allow_unicode=True)
    write_text(plan.folder / "recipe.yaml", resolved)
    if unfinished := plan.unfinished():
        remove(plan.folder / METRICS)
        sides = plan.folds()[0].rows
        say(
            f"{plan.settings.marks.source}: {len(sides.train):,} training, {len(sides.validation):,} validation and "
            f"{len(sides.test):,} test tiles"
            + (f" in the first of {n} splits." if (n := len(plan.folds())) > 1 else ".")
        )
    return plan, frozen_features(plan) if unfinished or not (plan.folder / METRICS).exists() else None


def _finish(plan: Plan, features: Path | None, command: str) -> None:
    recipe, folder, marks = plan.recipe, plan.folder, plan.settings.marks
    model, results = assemble(plan, features)
    tables, tasks = [result.test for result in results], model.config.tasks
    if recipe.second_stage:
        model, tables, added = second_stage.fit(plan, model, results)
        tasks += added
    tiles = pd.concat(tables).drop(columns=[] if recipe.split.repeats > 1 else "repeat")
    predictions = Predictions(tiles, tasks, recipe.pooling, marks=marks)
    metrics, sections = scored(predictions, recipe.edition)
    trained = plan.frame.loc[plan.folds()[0].rows.train]
    epochs = [job.outcome()["best_epoch"] for job in plan.folds()]
    patients = trained["patient"].fillna(trained["slide"]).nunique() or None
    metrics["training"] = {"patients": patients, "tiles": len(trained), "best_epochs": epochs}
    provenance = {
        "recipe": recipe.name,
        "description": recipe.description,
        "command": command,
        "credit": recipe.credit,
        "marks": as_plain(marks),
        "labels": _label_settings(recipe),
        "final": recipe.final if recipe.split.folds else "single",
        "started_from": plan.settings.init_checksum,
        "zoo_version": zoo.__version__,
    }
    model = model.with_config(provenance=provenance, scores=without_ids(metrics)).save(folder / "model")
    write_card(folder / "model")
    predictions = Predictions(tiles, tasks, recipe.pooling, model.checksum, marks)
    write_predictions(folder / "predictions", predictions)
    epochs = [{"fold": job.number} | row for job in plan.folds() for row in job.outcome()["history"]]
    title = recipe.name or recipe.module
    write_outcome(
        folder, predictions, metrics, plan.store, title=title, sections=sections, history=pd.DataFrame(epochs)
    )


def _label_settings(recipe: Recipe) -> dict[str, Any]:
    """How to read labels from another cohort. Filters on ids stay behind: no id may reach a bundle."""
    plain = as_plain(recipe)
    for section in (plain, *plain["tasks"].values(), *filter(None, [(plain["second_stage"] or {}).get("label")])):
        section["where"] = {column: values for column, values in section["where"].items() if not _is_id(column)}
    plain["columns"] = {column: spec for column, spec in plain["columns"].items() if not _is_id(column)}
    return {key: plain[key] for key in ("tasks", "columns", "where", "second_stage", "edition")}


def _is_id(column: str) -> bool:
    return any(word in column.casefold() for word in (*ID_COLUMNS, "case", "id_", "_id", " id", "path"))


def _command(recipe: Recipe, overrides: Mapping[str, Any], table: PathLike | None, init: PathLike | None) -> str:
    """Return the command that reproduces a run, with placeholders for paths, and without overrides that hold any."""
    words = ["zoo", "train", recipe.name or "RECIPE", "--data", "STORE", "--out", "RUN"]
    words += ["--table", "TABLE"] * bool(table) + ["--init", "MODEL"] * bool(init)
    for key, value in overrides.items():
        text = value if isinstance(value, str) else yaml.safe_dump(value, default_flow_style=True, width=10**6)
        text = text.removesuffix("...\n").strip()
        filters_ids = "where" in f"{key} {text}" and _is_id(f"{key} {text}")
        if not filters_ids and (key == "model.backbone" or not re.search(r"[/\\]", text)):
            words += [f"--{key}", text]
    return shlex.join(words)
