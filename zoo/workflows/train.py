"""`zoo train`: plan once, train each fold on every rank, assemble once."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.store import TileStore
from zoo.evaluation.scores import METRICS, read_metrics, without_ids
from zoo.files import PathLike, output_folder, remove
from zoo.predictions.table import Predictions, write_predictions
from zoo.progress import say
from zoo.recipe import load_recipe, write_recipe
from zoo.reports.cards import write_card
from zoo.reports.report import REPORT
from zoo.spec.recipe import Recipe
from zoo.training import ranks
from zoo.training.fitting import fit_on_all_devices, frozen_features
from zoo.training.held_out import assemble
from zoo.training.plan import LABELS, MANIFEST, SPLIT, Plan
from zoo.training.trainer import uses_gpus
from zoo.workflows import second_stage
from zoo.workflows.outcome import Outcome, scored, write_outcome
from zoo.workflows.planning import check_recipe, make_plan
from zoo.workflows.provenance import provenance, reproducing

RUN_FILES = (MANIFEST, LABELS, SPLIT, METRICS, REPORT, "recipe.yaml", "folds", "model", "predictions")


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
        fit_on_all_devices(plan, features, cluster)
        if prepared is None:
            return None
        if not (folder / METRICS).exists():
            words = ["train", recipe.name or "RECIPE", *["--init", "MODEL"] * bool(init)]
            _finish(plan, features, reproducing(words, table, overrides))
        return Outcome(folder, read_metrics(folder / METRICS), folder / "model")


def _prepare(plan: Plan) -> tuple[Plan, Path | None]:
    if unfinished := plan.unfinished():
        remove(plan.folder / METRICS)  # First, or it would vouch for the new settings.
    plan.save()
    write_recipe(plan.folder / "recipe.yaml", plan.recipe)
    if unfinished:
        sides = plan.folds()[0].rows
        say(
            f"{plan.settings.marks.source}: {len(sides.train):,} training, {len(sides.validation):,} validation and "
            f"{len(sides.test):,} test tiles"
            + (f" in the first of {n} splits." if (n := len(plan.folds())) > 1 else ".")
        )
    return plan, frozen_features(plan) if not (plan.folder / METRICS).exists() else None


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
    model = model.with_config(provenance=provenance(plan, command), scores=without_ids(metrics)).save(folder / "model")
    write_card(folder / "model")
    predictions = Predictions(tiles, tasks, recipe.pooling, model.checksum, marks)
    write_predictions(folder / "predictions", predictions)
    epochs = [{"fold": job.number} | row for job in plan.folds() for row in job.outcome()["history"]]
    title = recipe.name or recipe.module
    write_outcome(
        folder, predictions, metrics, plan.store, title=title, sections=sections, history=pd.DataFrame(epochs)
    )
