"""Each metric, for all resamples at once. An undefined value is NaN here, and null once it is written."""

import numpy as np

from zoo.evaluation.resampling import Resamples, defined_mean, ratio
from zoo.spec import Task

Draws = dict[str, np.ndarray]

CLASS_METRICS = ("precision", "recall", "specificity", "f1", "auroc")
HEADLINE = {"binary": "auroc", "multiclass": "balanced_accuracy", "regression": "spearman"}
LOWER_IS_BETTER = ("mae",)
# Resamples rank by bins, and are exact for up to this many cases. The score itself is always exact.
AUROC_EDGES = 128
SPEARMAN_CASES = 2000
SPEARMAN_BINS = 48


def measure(task: Task, truth: np.ndarray, answer: np.ndarray, values: np.ndarray, resamples: Resamples) -> Draws:
    """Return each metric as (resamples,), and under `class.<metric>` as (resamples, classes)."""
    if not task.classes:
        return {"spearman": spearman(truth, answer, resamples), "mae": resamples.mean(np.abs(truth - answer))}
    size = task.outputs
    support, called = resamples.counts(truth.astype(int), size), resamples.counts(answer.astype(int), size)
    hits = resamples[truth == answer].counts(truth[truth == answer].astype(int), size)
    total = support.sum(axis=1)
    present, others = support > 0, total[:, None] - support
    if task.kind == "binary":
        areas = np.repeat(auroc(truth == 1, values[:, 1], resamples)[:, None], 2, axis=1)
    else:
        areas = np.stack([auroc(truth == k, values[:, k], resamples) for k in range(size)], axis=1)
    by_class = {
        "precision": np.where(present, ratio(hits, called), np.nan),
        "recall": ratio(hits, support),
        "specificity": ratio(others - (called - hits), others),
        "f1": np.where(present, ratio(2 * hits, support + called), np.nan),
        "auroc": areas,
    }
    if task.kind == "binary":
        averaged = {name: draws[:, 1] for name, draws in by_class.items()}
    else:
        # Leaving out a class that is never predicted would reward the model for ignoring it.
        counted = by_class | {"precision": np.nan_to_num(by_class["precision"])}
        averaged = {name: defined_mean(np.where(present, draws, np.nan), 1) for name, draws in counted.items()}
    several = present.sum(axis=1) > 1
    chance = (support * called).sum(axis=1)
    beyond_chance = hits.sum(axis=1) * total - chance
    spread = np.sqrt((total**2 - (support**2).sum(axis=1)) * (total**2 - (called**2).sum(axis=1)))
    return {
        "accuracy": ratio(hits.sum(axis=1), total),
        "balanced_accuracy": np.where(several, defined_mean(by_class["recall"], 1), np.nan),
        **averaged,
        "mcc": np.where(several, np.nan_to_num(ratio(beyond_chance, spread)), np.nan),
        "kappa": np.where(several, ratio(beyond_chance, total**2 - chance), np.nan),
    } | {f"class.{name}": draws for name, draws in by_class.items()}


def averaging(task: Task) -> str:
    if task.kind == "binary":
        return f"Precision, recall, specificity and F1 are for the class {task.classes[1]}."
    if task.kind == "regression":
        return "The mean absolute error is in the label's own units."
    return (
        "Precision, recall, specificity, F1 and AUROC (one against the rest) are unweighted means over the classes "
        "that occur in the truth; in that mean, a class that is never predicted has precision 0."
    )


def auroc(positive: np.ndarray, score: np.ndarray, resamples: Resamples) -> np.ndarray:
    """Return the chance that a positive outscores a negative, with ties counted as half."""
    ones, zeros = np.sort(score[positive]), np.sort(score[~positive])
    if not len(ones) or not len(zeros):
        return np.full(len(resamples.weights), np.nan)
    exact = (np.searchsorted(zeros, ones, "left") + np.searchsorted(zeros, ones, "right")).mean() / (2 * len(zeros))
    if len(resamples.weights) == 1:
        return np.array([exact])
    fewer = min(ones, zeros, key=len)
    edges = np.unique(fewer if len(fewer) <= AUROC_EDGES else [_spaced(side, AUROC_EDGES) for side in (ones, zeros)])
    # A score on an edge has a bin to itself, so heavy ties stay ties.
    above = np.searchsorted(edges, score)
    bins = 2 * above + (np.append(edges, np.inf)[above] == score)
    counts = resamples.counts(2 * bins + positive, 4 * len(edges) + 2)
    negatives, positives = counts[:, 0::2], counts[:, 1::2]
    wins = (positives * (negatives.cumsum(axis=1) - negatives / 2)).sum(axis=1)
    return _centred(ratio(wins, positives.sum(axis=1) * negatives.sum(axis=1)), exact, 0)


def spearman(truth: np.ndarray, answer: np.ndarray, resamples: Resamples) -> np.ndarray:
    """Return the rank correlation, ranking afresh within each resample."""
    places = [np.unique(side, return_inverse=True)[1] for side in (truth, answer)]
    ranks = [_centred_ranks(np.bincount(place)[None])[0, place] for place in places]
    exact = ratio(ranks[0] @ ranks[1], np.sqrt((ranks[0] @ ranks[0]) * (ranks[1] @ ranks[1])))
    if len(truth) > SPEARMAN_CASES:
        places = [((rank / len(truth) + 0.5) * SPEARMAN_BINS).astype(int) for rank in ranks]
    width = places[1].max() + 1
    pairs, pair = np.unique(places[0] * width + places[1], return_inverse=True)
    margins = [resamples.counts(place, place.max() + 1) for place in places]
    x, y = (_centred_ranks(margin) for margin in margins)
    together = (resamples.counts(pair, len(pairs)) * x[:, pairs // width] * y[:, pairs % width]).sum(axis=1)
    spread = np.sqrt((margins[0] * x**2).sum(axis=1) * (margins[1] * y**2).sum(axis=1))
    return _centred(ratio(together, spread), float(exact), -1)


def reliability(task: Task, truth: np.ndarray, values: np.ndarray) -> dict[str, list[float]]:
    """Set stated probability against observed frequency, in bins of equal count.

    A binary task is read by its positive class, and any other by its most probable class.
    """
    stated, happened = (
        (values[:, 1], truth == 1) if task.kind == "binary" else (values.max(1), values.argmax(1) == truth)
    )
    edges = np.quantile(stated, np.linspace(0, 1, np.clip(len(stated) // 15, 3, 10) + 1)[1:-1])
    bins = np.searchsorted(edges, stated)
    count = np.bincount(bins)
    used = count > 0
    means = {"stated": np.bincount(bins, stated), "observed": np.bincount(bins, happened)}
    return {name: (total[used] / count[used]).tolist() for name, total in means.items()} | {
        "count": count[used].tolist()
    }


def _spaced(ordered: np.ndarray, count: int) -> np.ndarray:
    return ordered[np.linspace(0, len(ordered) - 1, count).astype(int)]


def _centred_ranks(counts: np.ndarray) -> np.ndarray:
    """Return the mean rank within each run of ties, less the mean of all ranks."""
    return counts.cumsum(axis=1) - counts / 2 - counts.sum(axis=1, keepdims=True) / 2


def _centred(draws: np.ndarray, exact: float, least: float) -> np.ndarray:
    """Move binned resamples by what binning cost the data itself."""
    return np.append(exact, draws[1:] + (exact - draws[0])).clip(least, 1)
