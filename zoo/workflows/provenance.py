"""What a bundle says of how it was made. No patient id or local path may get through."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

import zoo
from zoo.files import PathLike
from zoo.recipe import as_plain
from zoo.spec.recipe import Recipe
from zoo.training.plan import Plan

ID_WORD = re.compile(r"patient|slide|name|case|sample|subject|path|(?<![a-z])id(?![a-z])", re.IGNORECASE)


def provenance(plan: Plan, command: str) -> dict[str, Any]:
    recipe = plan.recipe
    return {
        "recipe": recipe.name,
        "description": recipe.description,
        "command": command,
        "credit": recipe.credit,
        "marks": as_plain(plan.settings.marks),
        "labels": _label_settings(recipe),
        "final": recipe.final if recipe.split.folds else "single",
        "started_from": plan.settings.init_checksum,
        "zoo_version": zoo.__version__,
    }


def _label_settings(recipe: Recipe) -> dict[str, Any]:
    """How to read labels from another cohort. Filters on ids or sites describe only this one, and stay behind."""
    plain = as_plain(recipe)
    labels = [*plain["tasks"].values(), *([plain["second_stage"]["label"]] if recipe.second_stage else [])]
    for section in (plain, *labels):
        section["where"] = {c: v for c, v in section["where"].items() if not ID_WORD.search(c) and c.lower() != "site"}
    for label in labels:
        if ID_WORD.search(label["column"] or "") and label["values"]:  # Labels that are given by listing ids.
            label.update(column=None, values={}, unknown=[])
    plain["columns"] = {c: spec for c, spec in plain["columns"].items() if not ID_WORD.search(f"{c} {spec['column']}")}
    return {key: plain[key] for key in ("tasks", "columns", "where", "second_stage", "edition")}


def reproducing(start: Sequence[str], table: PathLike | None, overrides: Mapping[str, Any] | None) -> str:
    """Return a run's command, with placeholders for paths and for the table's own values."""
    words = ["zoo", *start, "--data", "STORE", "--out", "RUN", *["--table", "TABLE"] * bool(table)]
    for key, value in (overrides or {}).items():
        text = value if isinstance(value, str) else yaml.safe_dump(value, default_flow_style=True, width=10**6)
        text = text.removesuffix("...\n").strip()
        if key != "model.backbone" and re.search(r"[/\\]", text):
            text = "PATH"
        elif re.search(r"\b(where|values)\b", f"{key} {text}"):
            text = "VALUES"
        words += [f"--{key}", text]
    return shlex.join(words)
