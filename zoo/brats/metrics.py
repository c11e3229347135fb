"""The organisers' metrics. They differ from zoo.evaluation's in how they average, and in scoring the undefined as 0."""

import numpy as np

from zoo.brats.editions import Edition
from zoo.evaluation.resampling import ratio


def confusion_cells(truth: np.ndarray, predicted: np.ndarray, edition: Edition) -> np.ndarray:
    """Return each row's place in the flattened confusion matrix, whose last class is the penalty label."""
    return truth.astype(np.int64) * edition.labels + predicted


def edition_metrics(counts: np.ndarray, edition: Edition) -> dict[str, np.ndarray]:
    """Score the counts of rows in each of the `confusion_cells`, which lie along the last axis."""
    matrix = counts.reshape(*counts.shape[:-1], edition.labels, edition.labels).astype(float)
    hits, true, called = matrix.diagonal(axis1=-2, axis2=-1), matrix.sum(axis=-1), matrix.sum(axis=-2)
    total, right = true.sum(axis=-1), hits.sum(axis=-1)
    accuracy = ratio(right, total)
    spread = np.sqrt((total**2 - np.vecdot(called, called)) * (total**2 - np.vecdot(true, true)))
    mcc = _or_zero(right * total - np.vecdot(true, called), spread)
    if not edition.macro:  # Micro means: each mistake is one false negative and one false positive.
        specificity = 1 - (1 - accuracy) / (edition.labels - 1)
        return {"accuracy": accuracy, "recall": accuracy, "f1": accuracy, "specificity": specificity, "mcc": mcc}
    seen, others = np.count_nonzero(true + called, axis=-1), total[..., None] - true
    recalls, specificities = _or_zero(hits, true), _or_zero(others - called + hits, others)
    return {
        "accuracy": accuracy,
        "recall": ratio(recalls.sum(axis=-1), seen),
        "f1": ratio(_or_zero(2 * hits, true + called).sum(axis=-1), seen),
        "specificity": ratio(np.vecdot(specificities, true), total),
        "mcc": mcc,
        "auroc": ratio(np.vecdot(recalls + specificities, true), 2 * total),
    }


def _or_zero(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.nan_to_num(ratio(top, bottom))
