"""A prediction table's columns as arrays. Classes are matched by name here, and are positions from here on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from zoo.errors import ZooError, listing
from zoo.predictions.decide import choose
from zoo.spec import Task


def outputs(table: pd.DataFrame, task: Task) -> np.ndarray:
    """Return a task's probabilities or values as (n, outputs), NaN where there are none."""
    if absent := [column for column in task.columns if column not in table]:
        if len(table):
            raise ZooError(f"The prediction table lacks {listing(absent)}. Predict again.")
        return np.empty((0, task.outputs))
    return table[task.columns].to_numpy(dtype=float, na_value=np.nan)


def truths(table: pd.DataFrame, task: Task) -> np.ndarray:
    """Return the known labels as floats: a value, or a position in `task.classes`; NaN where unknown."""
    return _labels(table[task.truth], task) if task.truth in table else np.full(len(table), np.nan)


def answers(table: pd.DataFrame, task: Task) -> np.ndarray:
    """Return the predictions, in the form of `truths`. The table's own column counts, as it is what users act on."""
    if task.name in table:
        return _labels(table[task.name], task)
    if not task.classes:
        return outputs(table, task)[:, 0]
    chosen = choose(task, outputs(table, task), thresholds(table, task))
    return np.where(chosen < 0, np.nan, chosen)


def thresholds(table: pd.DataFrame, task: Task) -> np.ndarray:
    """Return each row's threshold: out-of-fold rows carry that of their own fold."""
    if (column := f"threshold.{task.name}") in table:
        return table[column].to_numpy(dtype=float, na_value=task.threshold)
    return np.full(len(table), task.threshold)


def ids(table: pd.DataFrame, column: str) -> np.ndarray:
    """Number a column's values in order of appearance; -1 where the value, or the column, is missing."""
    if column not in table:
        return np.full(len(table), -1)
    codes, values = pd.factorize(table[column])
    blank = np.flatnonzero(np.asarray(values.astype(str) == ""))
    return np.where(np.isin(codes, blank), -1, codes)


def joint_ids(table: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Number the combinations of `columns` in order of appearance. A missing value is one more value."""
    joint = np.zeros(len(table), dtype=np.int64)
    for column in columns:
        if (codes := ids(table, column) + 1).any():
            joint = pd.factorize(joint * (codes.max() + 1) + codes)[0]
    return joint


def _labels(column: pd.Series, task: Task) -> np.ndarray:
    if not task.classes:
        return column.to_numpy(dtype=float, na_value=np.nan)
    codes, values = pd.factorize(column)
    names = [str(value) for value in values]
    if unknown := [name for name in names if name and name not in task.classes]:
        raise ZooError(f"Column {column.name} holds {listing(unknown)}, and the classes are {listing(task.classes)}.")
    return np.array([*(task.classes.index(name) if name else np.nan for name in names), np.nan])[codes]
