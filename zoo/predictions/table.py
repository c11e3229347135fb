"""The prediction table: all that comes after prediction reads it, and needs no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from zoo.errors import ZooError, suggestion
from zoo.files import PathLike, read_json, remove, replacing, write_json
from zoo.predictions.columns import outputs, thresholds
from zoo.predictions.decide import decide
from zoo.predictions.marks import Marks
from zoo.predictions.pooling import pool
from zoo.predictions.spreadsheet import is_text, read_csv, write_csv
from zoo.recipe import as_plain, validated
from zoo.spec import Pooling, Task

FORMAT_VERSION = 1
MANIFEST = "predictions.json"
PREDICTION_FILES = (MANIFEST, "tiles.csv", "tiles.parquet", "slides.csv", "patients.csv")
IDS = ("name", "patient", "slide", "site")
PLACE = ("x", "y", "width", "height")


@dataclass(frozen=True, eq=False)
class Predictions:
    """A row for each tile (or case, for a tabular model), once per repeat, and what is needed to read the rows."""

    tiles: pd.DataFrame
    tasks: tuple[Task, ...]
    pooling: Pooling = "mean"
    checksum: str = ""
    marks: Marks = field(default_factory=Marks)

    def task(self, name: str) -> Task:
        tasks = {task.name: task for task in self.tasks}
        if name not in tasks:
            raise ZooError(f"The prediction table has no task {name}. {suggestion(name, tasks)}")
        return tasks[name]


@dataclass(frozen=True)
class _Manifest:
    tasks: tuple[Task, ...]
    pooling: Pooling
    checksum: str
    marks: Marks
    rows: int
    text_columns: tuple[str, ...]


def write_predictions(
    folder: PathLike, predictions: Predictions, *, parquet: bool = False, slides: pd.DataFrame | None = None
) -> None:
    """Write the tiles, the slides and patients where they are known, and last the manifest that vouches for them.

    `slides` lists every input slide with its patient, site and status, so that one with no tissue keeps its row.
    """
    folder, tasks = Path(folder), tuple(predictions.tasks)
    tiles = standard_columns(predictions.tiles, tasks)
    by_slide, by_patient = (pool(tiles, tasks, level, predictions.pooling) for level in ("slide", "patient"))
    if slides is not None and len(slides):
        by_slide = _with_inputs(by_slide, slides, "slide")
        by_patient = _with_inputs(by_patient, slides.reindex(columns=["patient", "site"]), "patient")
    for name in PREDICTION_FILES:
        remove(folder / name)
    if parquet:
        with replacing(folder / "tiles.parquet") as draft:
            tiles.to_parquet(draft, index=False)
    else:
        write_csv(folder / "tiles.csv", tiles)
    for name, table in (("slides.csv", by_slide), ("patients.csv", by_patient)):
        if len(table):
            write_csv(folder / name, table)
    text = tuple(str(name) for name, column in tiles.items() if is_text(column))
    manifest = _Manifest(tasks, predictions.pooling, predictions.checksum, predictions.marks, len(tiles), text)
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **as_plain(manifest)})


def read_predictions(folder: PathLike) -> Predictions:
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise ZooError(
            f"{folder} holds no finished predictions: it has no {MANIFEST}. Run the command that makes them."
        )
    manifest = validated(_Manifest, read_versioned(folder / MANIFEST, FORMAT_VERSION), str(folder / MANIFEST))
    path = folder / "tiles.parquet" if (folder / "tiles.parquet").is_file() else folder / "tiles.csv"
    try:
        tiles = read_csv(path, manifest.text_columns) if path.suffix == ".csv" else pd.read_parquet(path)
    except (FileNotFoundError, pa.ArrowInvalid) as error:
        raise ZooError(f"{path} is missing or damaged. Restore it, or predict again.") from error
    numbers = [column for task in manifest.tasks for column in task.columns]
    if len(tiles) != manifest.rows or any(name not in tiles or is_text(tiles[name]) for name in numbers):
        raise ZooError(
            f"{path} was changed or cut short: it should have {manifest.rows:,} rows, with numbers for each task. "
            "Restore it, or predict again."
        )
    tiles = standard_columns(tiles, manifest.tasks)
    return Predictions(tiles, manifest.tasks, manifest.pooling, manifest.checksum, manifest.marks)


def read_versioned(path: Path, version: int) -> dict[str, Any]:
    """Read a JSON file that states its `format_version`, refusing one that is newer than `version`."""
    stored = read_json(path)
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        raise ZooError(f"{path} was not written by zoo: it has no format_version. Name another folder.")
    if stored["format_version"] > version:
        raise ZooError(
            f"{path} has format {stored['format_version']}, newer than this release's {version}. Upgrade glioma-zoo."
        )
    return stored


def check_task_names(tasks: Sequence[Task]) -> None:
    for task in tasks:
        if task.name in (*IDS, *PLACE, "tiles", "fold", "repeat", "group", "unfamiliar", "unfamiliarity"):
            raise ZooError(
                f"A task cannot be named {task.name}, which is a column of the prediction table. "
                f"Give the task another name, and set its column to {task.name}."
            )


def standard_columns(tiles: pd.DataFrame, tasks: Sequence[Task]) -> pd.DataFrame:
    """Return the table with the public columns first, in their order and types, blank where they are unknown."""
    check_task_names(tasks)
    tiles = tiles.reset_index(drop=True)
    blank = pd.Series(pd.NA, index=tiles.index, dtype="Int64")
    columns = {name: tiles.get(name, blank).astype("string") for name in IDS}
    columns |= {name: pd.to_numeric(tiles.get(name, blank)).round().astype("Int64") for name in PLACE}
    for task in tasks:
        values, kind = outputs(tiles, task), "string" if task.classes else float
        answer = tiles[task.name] if task.name in tiles else pd.Series(decide(task, values, thresholds(tiles, task)))
        columns[task.name] = answer.astype(kind)
        columns |= {name: tiles.get(name, blank.astype(float)) for name in task.columns}
        if task.truth in tiles:
            columns[task.truth] = tiles[task.truth].astype(kind)
    return pd.DataFrame(columns | {name: tiles[name] for name in tiles if name not in columns}, copy=False)


def _with_inputs(pooled: pd.DataFrame, inputs: pd.DataFrame, level: str) -> pd.DataFrame:
    """Add the input slides, or their patients, that gave no tiles, and any columns that only the inputs have."""
    inputs = inputs.astype({name: "string" for name in IDS if name in inputs}).dropna(subset=level)
    shared_names = level == "slide" and "patient" in inputs and inputs["slide"].duplicated().any()
    keys = ["slide", "patient"] if shared_names else [level]
    inputs = inputs.drop_duplicates(keys).drop(columns="tiles", errors="ignore")
    table = pooled.merge(inputs[[*keys, *inputs.columns.difference(pooled.columns, sort=False)]], on=keys, how="left")
    absent = inputs[
        inputs.merge(pooled[keys].drop_duplicates(), how="left", indicator=True)["_merge"].to_numpy() != "both"
    ]
    return pd.concat([table, absent.assign(tiles=0)], ignore_index=True) if len(absent) else table
