"""`zoo.list_models`."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from zoo.data.who import RULES
from zoo.models.catalogue import Summary, entries, trained_models
from zoo.recipe import load_recipe, read_settings, recipe_names
from zoo.spec import LabelSpec
from zoo.spec.recipe import BACKBONES

TRAINED, BY_FOLDER, RECIPE_ONLY = "trained", "trained, load by folder", "recipe only"
COLUMNS = ["name", "status", "architecture", "tasks", "tile_px", "mpp", "licence", "size_mb", "recipe"]
METHODS = {"grade": "nuclear features", "ihc": "DAB regions"}


def list_models() -> pd.DataFrame:
    """Return a row for each trained model, then one for each recipe that has none. Needs no network.

    `tasks` maps each task to its classes: none for a regression, None where they come from the data.
    """
    trained, known = trained_models(), entries()
    rows = [
        {"name": name, "status": BY_FOLDER if known[name].unpackaged else TRAINED} | asdict(summary)
        for name, summary in trained.items()
    ]
    untrained = [name for name in recipe_names() if name not in {summary.recipe for summary in trained.values()}]
    rows += [{"name": name, "status": RECIPE_ONLY} | _recipe_row(name) for name in untrained]
    return pd.DataFrame(rows, columns=COLUMNS).astype({"tile_px": "Int64", "mpp": float, "size_mb": float})


def _recipe_row(name: str) -> dict[str, Any]:
    settings = read_settings(name)
    if (command := settings.get("command") or "train") != "train":
        tasks = {"grade": tuple(settings["grades"])} if settings.get("grades") else {}
        return asdict(Summary(METHODS.get(command, command), tasks, settings.get("licence") or "other", recipe=name))
    recipe = load_recipe(name)
    labels: Mapping[str, LabelSpec] = recipe.tasks
    if stage := recipe.second_stage:
        labels = {**labels, stage.task: stage.label}
    backbone = recipe.model.get("backbone") or BACKBONES.get(recipe.module, recipe.module)
    summary = Summary(backbone.partition(".")[0], {}, recipe.licence, None, recipe.tile.size_px, recipe.tile.mpp, name)
    return asdict(summary) | {"tasks": {task: _classes(label) for task, label in labels.items()}}


def _classes(label: LabelSpec) -> tuple[str, ...] | None:
    if label.regression:
        return ()
    derived = RULES[label.derive].classes if label.derive in RULES else ()
    return label.classes or label.cut_classes or tuple(dict.fromkeys(label.values.values())) or derived or None
