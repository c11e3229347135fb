"""Settling a run before any training: labels, split and network."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.labels import resolve_labels, with_ids
from zoo.data.splits import Split, make_split
from zoo.data.store import TileStore
from zoo.data.values import class_key
from zoo.errors import ZooError, listing
from zoo.files import PathLike, remove
from zoo.images import resize
from zoo.inference.staining import spread
from zoo.models.backbones import describe
from zoo.models.catalogue import locate
from zoo.models.config import Architecture, Normalisation
from zoo.models.seen import seen_rows
from zoo.models.stored import StoredModel
from zoo.predictions.marks import Marks
from zoo.predictions.table import IDS, PLACE, check_task_names
from zoo.progress import quiet, say
from zoo.slides.stains import fit_reference
from zoo.spec import Task, TileSpec
from zoo.spec.recipe import Recipe
from zoo.training.augment import Augmenter
from zoo.training.bundling import tile_of
from zoo.training.papers import checked_module
from zoo.training.plan import Plan, Settings
from zoo.training.trainer import check_options, device_count
from zoo.workflows import second_stage
from zoo.workflows.provenance import shareable_labels
from zoo.workflows.resuming import earlier_run, require_same_labels, require_same_settings

KEPT_COLUMNS = (*IDS, *PLACE, "split", "mpp", "size_px", "hash", "length", "blank")
REFERENCE_TILES = 200


def check_recipe(recipe: Recipe) -> None:
    """Refuse all that can be refused without the data."""
    checked_module(recipe.module, recipe.model)
    check_options(recipe.trainer)
    device_count(recipe.trainer)
    Augmenter(recipe.data.augment, recipe.tile.input_px)
    if recipe.seed < 0:
        raise ZooError("seed cannot be negative.")
    if recipe.final == "refit" and not recipe.split.folds:
        raise ZooError("final: refit takes its scores and calibration from folds. Set --split.folds, such as to 5.")
    if recipe.train_patients is not None and recipe.train_patients < 2:
        raise ZooError("train_patients must be 2 or more.")
    if recipe.edition is not None:
        from zoo.brats.editions import find_edition

        find_edition(recipe.edition)


def make_plan(recipe: Recipe, store: TileStore, folder: Path, table: PathLike | None, init: PathLike | None) -> Plan:
    """Return the plan of a new run, or of the folder's own run if this is the same one."""
    start = StoredModel.open(init := locate(init).resolve()) if init else None
    given = store.labelled(table)
    tasks, cohort = _labels(recipe, given, start)
    check_task_names(tasks)
    if recipe.pooling == "attention" and any(task.level == "tile" for task in tasks):
        raise ZooError("Attention pooling needs labels of whole slides or patients. Choose --pooling mean or median.")
    frame = cohort.filter([*KEPT_COLUMNS, *(task.truth for task in tasks)])
    if recipe.second_stage:
        frame = frame.assign(**second_stage.inputs(recipe, given.loc[cohort.index], tasks))
    places = {"store": str(store.folder.resolve()), "init": str(init) if init else None}
    identity = {"store_fingerprint": store.fingerprint, "init_checksum": start.checksum if start else None}
    sources: dict[str, Any] = places | identity
    if earlier := earlier_run(folder):
        require_same_settings(folder, earlier, recipe, identity)
        require_same_labels(plan := Plan.load(folder, store), frame)
        return replace(plan, settings=replace(earlier, recipe=recipe, **sources))
    remove(folder / "folds")
    if store.skipped:
        say(f"{store.folder} lacks {len(store.skipped):,} files that could not be read: {listing(store.skipped, 3)}.")
    seen = seen_rows(start, with_ids(given, recipe.columns)) if start else pd.Series(False, given.index)
    frame, split = _split(recipe, store, frame, tasks, seen[frame.index].to_numpy())
    if recipe.second_stage:
        second_stage.check_split(recipe, frame, split)
    tile = tile_of(frame, recipe.tile if start is None else _view_of(start, recipe.tile))
    architecture, normalisation, frozen = _network(recipe, tile, start)
    stain = start.config.stain if start else None
    if recipe.stain and not stain:
        reader, rows = store.reader(), spread(split.folds[0].train, REFERENCE_TILES)
        stain = fit_reference([resize(reader.pixels(int(row)), tile.read_px) for row in rows], recipe.stain)
    synthetic = store.synthetic or bool(start and start.config.provenance.get("marks", {}).get("synthetic"))
    marks = Marks(synthetic, split.by, store.folder.resolve().name, split.notes)
    labels = shareable_labels(recipe, given)
    settings = Settings(recipe, tasks, tile, architecture, normalisation, frozen, marks, labels, stain=stain, **sources)
    return Plan(folder, settings, store, frame, split)


def _labels(recipe: Recipe, cohort: pd.DataFrame, start: StoredModel | None) -> tuple[tuple[Task, ...], pd.DataFrame]:
    """Where the recipe states no classes, the starting model's come first, also those that this cohort lacks."""
    tasks, labelled = resolve_labels(cohort, recipe.tasks, recipe.columns, recipe.where)
    known = {task.name: task.classes for task in start.config.tasks} if start else {}
    specs = {task.name: recipe.tasks[task.name] for task in tasks}
    for task in tasks:
        before = set(map(class_key, known.get(task.name, ())))
        new = tuple(name for name in task.classes if class_key(name) not in before)
        if new != task.classes and not specs[task.name].classes:
            specs[task.name] = replace(specs[task.name], classes=known[task.name] + new)
    if all(spec is recipe.tasks[name] for name, spec in specs.items()):
        return tasks, labelled
    with quiet():
        return resolve_labels(cohort, specs, recipe.columns, recipe.where)


def _split(
    recipe: Recipe, store: TileStore, frame: pd.DataFrame, tasks: tuple[Task, ...], seen: np.ndarray
) -> tuple[pd.DataFrame, Split]:
    spec = recipe.split
    if spec.by == "inferred" and frame[["patient", "slide"]].notna().any(axis=1).all():
        spec = replace(spec, by="auto")
    elif spec.by == "inferred":
        from zoo.brats.groups import infer_groups

        frame = frame.assign(group=infer_groups(store, frame, tasks, spec))
    if not seen.any():
        split = make_split(frame, tasks, spec)
    else:
        cause = f"The starting model has trained on the patients of {seen.sum():,} of these {len(frame):,} tiles"
        if seen.all():
            raise ZooError(f"{cause}, so none is left to test on. Use data that it has not seen.")
        say(f"{cause}. They stay on the training side.")
        split = make_split(frame[~seen], tasks, spec)
        folds = [replace(fold, train=np.union1d(fold.train, frame.index[seen])) for fold in split.folds]
        split = replace(split, folds=folds, ids=frame[split.ids.columns])
    if recipe.train_patients is not None:
        folds = [replace(fold, train=_first_patients(frame.loc[fold.train], tasks, recipe)) for fold in split.folds]
        split = replace(split, folds=folds)
    return frame, split


def _first_patients(train: pd.DataFrame, tasks: tuple[Task, ...], recipe: Recipe) -> np.ndarray:
    """Keep the first patients of a seeded order, in which each class comes early and then at its own rate.

    A smaller count is a subset of a larger one, so a learning curve's points differ only by the patients added.
    """
    owner = train["patient"].fillna(train["slide"])
    if owner.isna().any():
        raise ZooError("train_patients needs a patient or slide for every tile. Give them with --table.")
    labels = train[tasks[0].truth] if tasks[0].classes else pd.Series("", train.index)
    rarity = labels.map(labels.value_counts()).astype(float)
    stratum = labels.astype("str").fillna("").loc[rarity.sort_values(kind="stable").index].groupby(owner).first()
    stratum = stratum.sample(frac=1, random_state=recipe.split.seed)
    turn = stratum.groupby(stratum).cumcount() / stratum.map(stratum.value_counts())
    return train.index[owner.isin(turn.sort_values(kind="stable").index[: recipe.train_patients])].to_numpy()


def _view_of(start: StoredModel, asked: TileSpec) -> TileSpec:
    """The starting model dictates the view. Its field of view stands where the recipe states none."""
    if asked.mpp is None or asked.crops != start.config.tile.crops:
        return replace(start.config.tile, overlap=asked.overlap)
    return replace(asked, input_px=start.config.tile.input_px)


def _network(recipe: Recipe, tile: TileSpec, start: StoredModel | None) -> tuple[Architecture, Normalisation, bool]:
    _, arguments = checked_module(recipe.module, recipe.model)
    frozen = arguments["freeze"]
    if start:
        say(f"Starting from the given model ({start.config.architecture.name}).")
        return start.config.architecture, start.config.normalisation[0], frozen
    pretrained, extra = arguments["pretrained"], arguments["backbone_args"]
    return (*describe(arguments["backbone"], pretrained=pretrained, input_px=tile.input_px, arguments=extra), frozen)
