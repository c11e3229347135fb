"""The labelled rows of one task at one level, as arrays, ready to be scored."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from zoo.evaluation.metrics import Draws, measure
from zoo.evaluation.resampling import SOURCE_KINDS, Resamples, sources, tile_ids
from zoo.predictions.columns import answers, ids, joint_ids, outputs, truths
from zoo.predictions.pooling import pool
from zoo.predictions.table import Predictions
from zoo.spec import LEVELS, Level, Task


@dataclass(frozen=True, eq=False)
class Cases:
    """Tiles, slides or patients with a truth and a prediction. `row` is each one's position in `table`.

    `identity` is the same for one case in every repeat; `source` is what a bootstrap may resample.
    """

    task: Task
    level: Level
    table: pd.DataFrame
    row: np.ndarray
    truth: np.ndarray
    answer: np.ndarray
    values: np.ndarray
    repeat: np.ndarray
    identity: np.ndarray
    source: np.ndarray
    source_kind: np.ndarray

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, rows: np.ndarray) -> "Cases":
        arrays: dict[str, Any] = {field.name: getattr(self, field.name)[rows] for field in fields(self)[3:]}
        return replace(self, **arrays)

    @property
    def count(self) -> int:
        """How many distinct cases there are, however often they are repeated."""
        return _distinct(self.identity)

    @property
    def sources(self) -> dict[str, int]:
        """How many patients (else slides, inferred groups or tiles) the cases come from."""
        counts = {kind: _distinct(self.source[self.source_kind == k]) for k, kind in enumerate(SOURCE_KINDS)}
        return {kind: count for kind, count in counts.items() if count}

    def split(self, column: str, most: int) -> dict[str, "Cases"]:
        """Divide the cases by a column of the table, unless it has one value or more than `most`."""
        codes = ids(self.table, column)[self.row]
        if not 1 < _distinct(codes[codes >= 0]) <= most:
            return {}
        parts = [self[rows] for code, rows in pd.Series(codes).groupby(codes).indices.items() if code >= 0]
        named = {self.table[column].iloc[part.row[0]]: part for part in parts}
        return {str(name): named[name] for name in sorted(named)}

    def by_repeat(self, resamples: Resamples) -> Draws:
        """Measure each repeat on the same resampled patients: each metric is (repeats, resamples, ...)."""
        parts = [self.repeat == repeat for repeat in np.flatnonzero(np.bincount(self.repeat))]
        each = [measure(self.task, self.truth[p], self.answer[p], self.values[p], resamples[p]) for p in parts]
        return {name: np.stack([draws[name] for draws in each]) for name in each[0]}


def cases_by_level(predictions: Predictions, task: Task) -> dict[Level, Cases]:
    """Return the cases at each level that has any, from tiles up to the level that the task's label belongs to."""
    if task.truth not in predictions.tiles:
        return {}
    levels = LEVELS[: LEVELS.index(task.level) + 1]
    found = {
        level: _cases(pool(predictions.tiles, [task], level, predictions.pooling), task, level) for level in levels
    }
    return {level: cases for level, cases in found.items() if len(cases)}


def _cases(table: pd.DataFrame, task: Task, level: Level) -> Cases:
    truth, answer, values = truths(table, task), answers(table, task), outputs(table, task)
    cases = Cases(
        task,
        level,
        table,
        np.arange(len(table)),
        truth,
        answer,
        values,
        joint_ids(table, ["repeat"]),
        tile_ids(table),
        *sources(table),
    )
    scorable = np.isfinite(truth + answer + values.sum(axis=1))
    return cases if scorable.all() else cases[scorable]


def _distinct(codes: np.ndarray) -> int:
    return len(pd.unique(codes))
