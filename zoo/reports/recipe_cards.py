"""A task's card, made from its recipe and the notes of the recipe's author."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from zoo.data.who import RULES
from zoo.errors import ZooError, suggestion
from zoo.files import PathLike
from zoo.recipe import as_plain, load_recipe, read_settings, validated
from zoo.reports.cards import tile_text
from zoo.reports.hub_metadata import hub_metadata
from zoo.reports.markdown import render
from zoo.spec import SplitSpec, TileSpec
from zoo.spec.recipe import BACKBONES, RECIPE_COMMANDS

SHOWN_APART = ("name", "description", "command", "licence", "credit", "tasks", "split", "where")
SPLIT_UNITS = {"auto": "patient (else slide)", "inferred": "patient or slide (else inferred group)"}


def recipe_card(recipe: PathLike, *, notes: str = "", trained: Mapping[str, str] | None = None) -> str:
    """Return the card of a recipe for any command.

    `notes` is trusted Markdown. `trained` names the recipe's models, each with the file of its card if there is one.
    """
    settings = read_settings(recipe)
    command = settings.get("command") or "train"
    if command not in RECIPE_COMMANDS:
        raise ZooError(f"Recipe {recipe}: no command is named {command}. {suggestion(command, RECIPE_COMMANDS)}")
    if command == "train":
        settings = as_plain(load_recipe(recipe))
    name, tasks = settings["name"], {task: spec or {} for task, spec in (settings.get("tasks") or {}).items()}
    if stage := settings.get("second_stage"):
        tasks[stage["task"]] = stage["label"] | {"level": "patient"}
    pipeline = "tabular-classification" if command == "grade" else "image-classification"
    return render(
        "recipe_card.md",
        metadata=hub_metadata(name, settings.get("licence") or "other", pipeline),
        name=name,
        description=settings.get("description"),
        cautions=(),
        trained=trained,
        tasks=pd.DataFrame([_task_row(task, spec) for task, spec in tasks.items()]),
        columns=", ".join(_columns(settings, tasks)),
        command=RECIPE_COMMANDS[command].format(name),
        settings=pd.DataFrame(_settings(settings, tasks), columns=["Setting", "Value"]),
        credit=settings.get("credit"),
        notes=notes,
    )


def _task_row(name: str, spec: Mapping[str, Any]) -> dict[str, str]:
    rule = RULES.get(spec.get("derive") or "")
    classes = (
        spec.get("classes") or dict.fromkeys((spec.get("values") or {}).values()) or (rule.classes if rule else ())
    )
    answers = "a number" if spec.get("regression") in (True, "true") else ", ".join(classes) or "as in the data"
    answers = ", ".join(f"{name} (from {start:g})" for name, start in (spec.get("cuts") or {}).items()) or answers
    source = f"column {spec.get('column') or name}"
    source += " (or class folders)" if (spec.get("column") or name) == "label" else ""
    source = f"derived from {', '.join(rule.needs)}" if rule else source
    source += f", where {_conditions(spec['where'])}" if spec.get("where") else ""
    source += "; optional" if spec.get("optional") in (True, "true") else ""
    return {"Task": name, "Answers": answers, "For each": spec.get("level") or "as in the data", "Label": source}


def _columns(settings: Mapping[str, Any], tasks: Mapping[str, Any]) -> list[str]:
    names = [*(settings.get("where") or ())]
    for name, spec in tasks.items():
        if spec.get("optional") not in (True, "true"):
            names += RULES[spec["derive"]].needs if spec.get("derive") in RULES else [spec.get("column") or name]
            names += spec.get("where") or ()
    names += (settings.get("second_stage") or {}).get("covariates", ())
    renamed = {name: (spec or {}).get("column") or name for name, spec in (settings.get("columns") or {}).items()}
    needed = [renamed.get(name, name) for name in names if name != "label"]
    by = (settings.get("split") or {}).get("by") or "auto"
    ids = {"auto": ["patient"], "site": ["patient", "site"], "patient": ["patient"], "slide": ["slide"]}.get(by, [])
    return list(dict.fromkeys([*ids, *needed])) if tasks else []


def _settings(settings: Mapping[str, Any], tasks: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if settings.get("module"):
        yield "Module", settings["module"]
        if "backbone" not in settings.get("model", {}) and settings["module"] in BACKBONES:
            yield "model.backbone", BACKBONES[settings["module"]]
    if isinstance(model := settings.get("model"), Mapping):
        yield from ((f"model.{key}", _plain(value)) for key, value in model.items() if value is not None)
    if settings.get("module") and settings.get("tile"):
        yield "Tiles", tile_text(validated(TileSpec, settings["tile"], settings["name"]))
    if settings.get("stain"):
        yield "Stain normalisation", _plain(settings["stain"])
    if isinstance(data := settings.get("data"), Mapping) and "sampling" in data:
        yield "Batches", f"{data['batch_size']} tiles, {data['sampling']} sampling"
        names = [next(iter(step)) if isinstance(step, Mapping) else step for step in data["augment"]]
        yield "Augmentation", ", ".join(names) or "none"
    if epochs := (settings.get("trainer") or {}).get("max_epochs"):
        yield "Epochs", f"up to {epochs}"
    if stage := settings.get("second_stage"):
        yield "Second stage", f"{stage['task']}, from {', '.join(['the pooled answers', *stage['covariates']])}"
    if not settings.get("module"):  # Another command's keys, as its recipe states them.
        yield from ((key, _plain(value)) for key, value in settings.items() if key not in SHOWN_APART)
    if settings.get("where"):
        yield "Rows used", _conditions(settings["where"])
    if settings.get("split"):
        yield "Split", _split_text(validated(SplitSpec, settings["split"], settings["name"]))
    if settings.get("pooling") and any(spec.get("level") != "tile" for spec in tasks.values()):
        yield "Pooling", settings["pooling"]


def _split_text(split: SplitSpec) -> str:
    sides = zip(("training", "validation", "test"), split.ratios, strict=True)
    parts = (
        f"{split.folds} folds"
        if split.folds
        else ", ".join(f"{ratio / sum(split.ratios):.0%} {side}" for side, ratio in sides if ratio)
    )
    balance = ", balanced by tile count" if split.balance == "tiles" else ""
    repeats = f", repeated {split.repeats} times" if split.repeats > 1 else ""
    return f"{parts}; by {SPLIT_UNITS.get(split.by, split.by)}{balance}{repeats}"


def _conditions(where: Mapping[str, Any]) -> str:
    return " and ".join(f"{column} is {_plain(values, ' or ')}" for column, values in where.items())


def _plain(value: Any, separator: str = ", ") -> str:
    if isinstance(value, Mapping):
        return "; ".join(f"{key}: {_plain(item)}" for key, item in value.items())
    if isinstance(value, list | tuple):
        return separator.join(map(_plain, value))
    return str(value).lower() if isinstance(value, bool) else str(value)
