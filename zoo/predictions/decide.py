"""From a head's outputs to its answer. Imports only NumPy, since every prediction passes through here."""

import numpy as np

from zoo.spec import Task


def decide(task: Task, values: np.ndarray, threshold: float | np.ndarray | None = None) -> np.ndarray:
    """Return the class name (None where the outputs are missing) or the value for each row of (n, outputs)."""
    values = np.asarray(values).reshape(-1, task.outputs)
    if not task.classes:
        return values[:, 0]
    return class_names(task, choose(task, values, threshold))


def choose(task: Task, probabilities: np.ndarray, threshold: float | np.ndarray | None = None) -> np.ndarray:
    """Return each row's class as a position in `task.classes`, or -1. `threshold` overrides a binary task's own."""
    if task.kind == "binary":
        chosen = probabilities[:, 1].astype(float) >= (task.threshold if threshold is None else threshold)
    else:
        chosen = probabilities.argmax(axis=1)
    return np.where(np.isnan(probabilities).any(axis=1), -1, chosen)


def class_names(task: Task, codes: np.ndarray) -> np.ndarray:
    return np.array([*task.classes, None], dtype=object)[codes]
