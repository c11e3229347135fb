"""Temperature and threshold, fitted on validation rows whose probabilities are not yet calibrated."""

from dataclasses import replace

import numpy as np
import pandas as pd

from zoo.predictions.columns import ids, outputs, truths
from zoo.predictions.decide import decide
from zoo.predictions.pooling import SMALLEST, attention_logits, pool_outputs, unit_truths, units
from zoo.spec import LEVELS, Pooling, Task

TEMPERATURES = (0.2, 10.0)
# With fewer slides, patients or tiles than these, a fit follows chance more than the model.
FEWEST_FOR_TEMPERATURE = 10
FEWEST_PER_CLASS_FOR_THRESHOLD = 3


def calibrate(task: Task, tiles: pd.DataFrame, pooling: Pooling) -> Task:
    """Return `task` with the temperature and threshold that suit `tiles`, once pooled to the task's level.

    The temperature minimises log loss and the threshold maximises balanced accuracy. Where the rows are too few or
    of one class, they stay at 1 and 0.5.
    """
    task = replace(task, temperature=1.0, threshold=0.5)
    if not task.classes:
        return task
    tiles = tiles[~np.isnan(truths(tiles, task) + outputs(tiles, task).sum(axis=1))]
    levels = LEVELS[1 : LEVELS.index(task.level) + 1]
    level = next((level for level in reversed(levels) if (ids(tiles, level) >= 0).any()), None)
    tiles, unit = units(tiles, level) if level else (tiles, None)
    values, truth, attention = outputs(tiles, task), truths(tiles, task), attention_logits(tiles, task)
    if unit is not None:
        truth = unit_truths(truth, unit)
    known = ~np.isnan(truth)
    truth = truth[known].astype(int)
    support = np.bincount(truth, minlength=task.outputs)

    def pooled(temperature: float) -> np.ndarray:
        scaled = _scaled(values, temperature)
        return (scaled if unit is None else pool_outputs(task, scaled, unit, pooling, attention))[known]

    if len(truth) >= FEWEST_FOR_TEMPERATURE and np.count_nonzero(support) > 1:
        from scipy.optimize import minimize_scalar

        best = minimize_scalar(
            lambda log_t: _log_loss(pooled(np.exp(log_t)), truth),
            bounds=np.log(TEMPERATURES),
            options={"xatol": 1e-3},
        )
        # A model that says the same at every temperature gives the search nothing to go by.
        if best.fun < _log_loss(pooled(1.0), truth) - 1e-9:
            task = replace(task, temperature=round(float(np.exp(best.x)), 4))
    if task.kind == "binary" and support.min() >= FEWEST_PER_CLASS_FOR_THRESHOLD:
        task = replace(task, threshold=best_threshold(pooled(task.temperature)[:, 1], truth == 1))
    return task


def recalibrated(tiles: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return an uncalibrated table with `task`'s temperature and threshold applied.

    A binary task's rows keep their threshold in `threshold.<task>`, so that rows of several folds can be joined.
    """
    if not task.classes:
        return tiles
    scaled = _scaled(outputs(tiles, task), task.temperature)
    columns = {task.name: decide(task, scaled)} | dict(zip(task.columns, scaled.T, strict=True))
    if task.kind == "binary":
        columns[f"threshold.{task.name}"] = np.full(len(tiles), task.threshold)
    tiles = tiles.copy(deep=False)
    for name, column in columns.items():
        tiles[name] = column
    return tiles


def best_threshold(probability: np.ndarray, positive: np.ndarray) -> float:
    """Return the threshold of highest balanced accuracy: midway between two scores, and nearest 0.5 among equals."""
    distinct = np.unique(probability)
    candidates = np.append((distinct[1:] + distinct[:-1]) / 2, 0.5)
    missed = np.searchsorted(np.sort(probability[positive]), candidates) / positive.sum()
    rejected = np.searchsorted(np.sort(probability[~positive]), candidates) / (~positive).sum()
    best = candidates[rejected - missed >= (rejected - missed).max() - 1e-12]
    return float(best[np.abs(best - 0.5).argmin()])


def _scaled(probabilities: np.ndarray, temperature: float) -> np.ndarray:
    powers = probabilities.clip(SMALLEST) ** (1 / temperature)
    return powers / powers.sum(axis=1, keepdims=True)


def _log_loss(probabilities: np.ndarray, truth: np.ndarray) -> float:
    """Targets are softened by one imagined mistake, as in Platt scaling: a faultless small set proves no certainty."""
    logs = np.log(probabilities.clip(1e-300))
    right = logs[np.arange(len(truth)), truth]
    wrong = (logs.sum(axis=1) - right) / (logs.shape[1] - 1)
    doubt = 1 / (len(truth) + 2)
    return -float(((1 - doubt) * right + doubt * wrong).mean())
