"""What a bundle says of how it was made. No patient id or local path may get through."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import yaml

import zoo
from zoo.data.cohort import cohort_column
from zoo.data.labels import with_ids
from zoo.files import PathLike
from zoo.predictions.table import IDS
from zoo.recipe import as_plain
from zoo.spec import ColumnSpec
from zoo.spec.recipe import Recipe
from zoo.training.plan import Plan


def provenance(plan: Plan, command: str) -> dict[str, Any]:
    recipe = plan.recipe
    return {
        "recipe": recipe.name,
        "description": recipe.description,
        "command": command,
        "credit": recipe.credit,
        "marks": as_plain(plan.settings.marks),
        "labels": plan.settings.labels,
        "final": recipe.final if recipe.split.folds else "single",
        "started_from": plan.settings.init_checksum,
        "zoo_version": zoo.__version__,
    }


def shareable_labels(recipe: Recipe, cohort: pd.DataFrame) -> dict[str, Any]:
    """Return how a recipe reads labels, for use on another cohort, without the values of any column that identifies.

    A heading cannot tell which do (mrn, donor, barcode), so the data does: most of its values belong to one patient.
    Filters on the site describe this cohort alone, and stay behind too.
    """
    ids = with_ids(cohort, recipe.columns)
    owners = ids["patient"].fillna(ids["slide"]).fillna(ids["name"])

    def identifies(name: str) -> bool:
        heading = cohort_column(cohort, recipe.columns.get(name, ColumnSpec()).column or name)
        if heading is None:
            return False
        holders = owners.groupby(cohort[heading], observed=True).nunique()
        return heading in ("name", "slide", "patient") or (holders == 1).mean() > 0.8

    plain = as_plain(recipe)
    labels = plain["tasks"] | ({stage["task"]: stage["label"]} if (stage := plain["second_stage"]) else {})
    for section in (plain, *labels.values()):
        section["where"] = {name: v for name, v in section["where"].items() if name != "site" and not identifies(name)}
    for name, spec in (*labels.items(), *plain["columns"].items()):
        if spec["values"] and identifies(spec["column"] or name):
            spec.update(column=None, values={}, unknown=[])
    plain["columns"] = {name: spec for name, spec in plain["columns"].items() if name not in IDS}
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
