"""From tiles to slides and patients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from zoo.predictions.columns import answers, ids, joint_ids, outputs, thresholds, truths
from zoo.predictions.decide import choose, class_names, decide
from zoo.spec import LEVELS, Level, Pooling, Task

SMALLEST = float(np.finfo(np.float32).tiny)


def pool(tiles: pd.DataFrame, tasks: Sequence[Task], level: Level, pooling: Pooling) -> pd.DataFrame:
    """Return a row for each slide or patient (and repeat), in order of appearance, with its count of `tiles`.

    A task whose label belongs below `level` is left out, and so are tiles with no id at that level. A patient pools
    all their tiles at once. An id or a truth that differs between a unit's tiles is left blank.
    """
    if level == "tile":
        return tiles
    tiles, unit = units(tiles, level)
    named = ("slide", "patient", "site") if level == "slide" else ("patient", "site")
    pooled = {name: _agreed(tiles, name, unit) for name in named}
    pooled["tiles"] = np.bincount(unit)
    for task in tasks:
        if LEVELS.index(task.level) >= LEVELS.index(level):
            pooled |= _pool_task(tiles, task, unit, pooling)
    pooled |= {name: _agreed(tiles, name, unit) for name in ("fold", "repeat", "group") if name in tiles}
    for name in ("unfamiliarity", "unfamiliar"):
        if name in tiles:
            pooled[name] = _reduced(tiles[name].to_numpy(dtype=float, na_value=np.nan), unit, "mean")[:, 0]
    return pd.DataFrame(pooled)


def units(tiles: pd.DataFrame, level: Level) -> tuple[pd.DataFrame, np.ndarray]:
    """Return the tiles that have an id at `level`, and the number of each one's slide or patient."""
    if not (known := ids(tiles, level) >= 0).all():
        tiles = tiles[known]
    # Labs often number slides within a patient, so a slide's name alone does not identify it.
    return tiles, joint_ids(tiles, ("repeat", "patient", "slide") if level == "slide" else ("repeat", "patient"))


def pool_outputs(
    task: Task, values: np.ndarray, unit: np.ndarray, pooling: Pooling, attention: np.ndarray | None = None
) -> np.ndarray:
    """Pool (n, outputs) to (units, outputs). `vote` gives the median here, which decides a vote between two classes."""
    if pooling == "attention" and attention is not None:
        weights = np.exp(attention - _reduced(attention, unit, "max")[unit, 0])[:, None]
        terms = np.log(values.clip(SMALLEST)) if task.classes else values
        pooled = _reduced(weights * terms, unit, "mean") / _reduced(
            np.where(np.isnan(terms), np.nan, weights), unit, "mean"
        )
        pooled = np.exp(pooled - pooled.max(axis=1, keepdims=True)) if task.classes else pooled
    else:
        pooled = _reduced(values, unit, "median" if pooling in ("median", "vote") else "mean")
    if not task.classes:
        return pooled
    if (empty := pooled.sum(axis=1) == 0).any():  # Tiles that are sure of three different classes have medians of 0.
        pooled = np.where(empty[:, None], _reduced(values, unit, "mean"), pooled)
    return pooled / pooled.sum(axis=1, keepdims=True) if task.kind == "multiclass" or pooling == "attention" else pooled


def attention_logits(tiles: pd.DataFrame, task: Task) -> np.ndarray | None:
    column = f"attention.{task.name}"
    return tiles[column].to_numpy(dtype=float, na_value=np.nan) if column in tiles else None


def unit_truths(truth: np.ndarray, unit: np.ndarray) -> np.ndarray:
    """Return the label that each unit's labelled tiles share, or NaN."""
    low, high = _reduced(truth, unit, "min")[:, 0], _reduced(truth, unit, "max")[:, 0]
    return np.where(low == high, low, np.nan)


def _pool_task(tiles: pd.DataFrame, task: Task, unit: np.ndarray, pooling: Pooling) -> dict[str, np.ndarray]:
    values = outputs(tiles, task)
    pooled = pool_outputs(task, values, unit, pooling, attention_logits(tiles, task))
    by_tile = thresholds(tiles, task)
    threshold = _reduced(by_tile, unit, "median")[:, 0]
    answer = decide(task, pooled, threshold)
    if pooling == "vote" and task.classes:
        cast = answers(tiles, task)[:, None]
        shares = _reduced(np.where(np.isnan(cast), np.nan, cast == np.arange(task.outputs)), unit, "mean")
        # A tie goes to the class that the median favours.
        favour = pooled if task.kind == "multiclass" else np.eye(2)[choose(task, pooled, threshold)]
        winner = np.where(shares == shares.max(axis=1, keepdims=True), favour, -1).argmax(axis=1)
        pooled, answer = shares, class_names(task, np.where(np.isnan(shares[:, 0]), -1, winner))
    columns = {task.name: answer} | dict(zip(task.columns, pooled.T, strict=True))
    if task.truth in tiles:
        truth = unit_truths(truths(tiles, task), unit)
        columns[task.truth] = class_names(task, np.nan_to_num(truth, nan=-1).astype(int)) if task.classes else truth
    return columns


def _reduced(values: np.ndarray, unit: np.ndarray, how: str) -> np.ndarray:
    return pd.DataFrame(values).groupby(unit).agg(how).to_numpy()


def _agreed(tiles: pd.DataFrame, column: str, unit: np.ndarray) -> pd.Series:
    """Return the value that each unit's tiles share."""
    codes = ids(tiles, column)
    shared = unit_truths(np.where(codes < 0, np.nan, codes), unit)
    values = pd.Series(pd.factorize(tiles[column])[1]) if column in tiles else pd.Series([], dtype="string")
    values = values.astype("Int64") if pd.api.types.is_integer_dtype(values) else values
    return values.reindex(np.nan_to_num(shared, nan=-1).astype(int)).reset_index(drop=True)
