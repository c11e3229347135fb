"""Scoring a prediction table: the contents of metrics.json, which docs/results.md describes."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.evaluation.cases import Cases, cases_by_level
from zoo.evaluation.metrics import CLASS_METRICS, HEADLINE, Draws, averaging, reliability
from zoo.evaluation.resampling import CONFIDENCE, MOST_BLOCKS, RESAMPLES, defined_mean, interval, resample
from zoo.evaluation.wording import counted, sources_text
from zoo.predictions.columns import ids, truths
from zoo.predictions.table import Predictions, read_versioned
from zoo.recipe import as_plain
from zoo.spec import Task

FORMAT_VERSION = 1
METRICS = "metrics.json"
MOST_SITES = 100
MOST_SOURCES_LISTED = 30
FEW_SOURCES = 10


def score(predictions: Predictions) -> dict[str, Any]:
    """Score every task that has labels, at each level up to its own. Folds are pooled and repeats are averaged."""
    tiles = predictions.tiles
    tasks = {task.name: scores for task in predictions.tasks if (scores := _score_task(predictions, task))}
    flagged = tiles["unfamiliar"].dropna().astype(float) if "unfamiliar" in tiles else []
    return {
        "format_version": FORMAT_VERSION,
        "marks": as_plain(predictions.marks),
        "cautions": predictions.marks.cautions,
        "checksum": predictions.checksum,
        "pooling": predictions.pooling,
        "folds": int(max(pd.Series(ids(tiles, "fold")).groupby(ids(tiles, "repeat")).nunique(), default=1)),
        "repeats": int(ids(tiles, "repeat").max(initial=0)) + 1,
        "confidence": CONFIDENCE,
        "resamples": RESAMPLES,
        "unfamiliar_share": float(np.mean(flagged)) if len(flagged) else None,
        "tasks": tasks,
    }


def headline(metrics: dict[str, Any], task: str, metric: str | None = None) -> dict[str, float | None]:
    """Return a task's `value`, `low` and `high` at its own level; by default AUROC, balanced accuracy or Spearman."""
    scores = metrics["tasks"][task]
    return scores["levels"][scores["level"]]["metrics"][metric or scores["metric"]]


def without_ids(metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the metrics less the scores of single patients, slides and groups: what a bundle or a card may hold."""
    tasks = {name: {k: v for k, v in scores.items() if k != "by_source"} for name, scores in metrics["tasks"].items()}
    return metrics | {"tasks": tasks}


def read_metrics(path: Path) -> dict[str, Any]:
    metrics = read_versioned(path, FORMAT_VERSION)
    if not {"marks", "cautions", "folds", "repeats", "tasks"} <= set(metrics):
        raise ZooError(f"{path} holds no scores of a prediction table. Name the output of zoo train or zoo evaluate.")
    return metrics


def estimate(draws: np.ndarray) -> dict[str, float | None]:
    """Sum up (repeats, resamples): the mean over repeats, its interval and, for several repeats, their SD."""
    mean = defined_mean(draws, 0)
    low, high = interval(mean)
    result = {"value": None if np.isnan(mean[0]) else float(mean[0]), "low": low, "high": high}
    repeats = draws[:, 0][~np.isnan(draws[:, 0])]
    return result | ({"sd": float(repeats.std(ddof=1))} if len(repeats) > 1 else {})


def _score_task(predictions: Predictions, task: Task) -> dict[str, Any]:
    if not (levels := cases_by_level(predictions, task)):
        return {}
    top = list(levels.values())[-1]
    scores = {
        "kind": task.kind,
        "classes": list(task.classes),
        "level": top.level,
        "metric": HEADLINE[task.kind],
        "averaging": averaging(task),
        "cautions": _cautions(top, levels["tile"]),
        "levels": {level: _score_cases(cases, detail=True) for level, cases in levels.items()},
        # Each site is resampled anew, so coarser blocks keep the cost of many sites down.
        "by_site": {n: _score_cases(c, most_blocks=250) for n, c in top.split("site", MOST_SITES).items()},
    }
    if len(np.unique(top.repeat)) == 1:
        scores["by_fold"] = {n: _score_cases(c, resamples=0) for n, c in top.split("fold", MOST_SOURCES_LISTED).items()}
    if (kind := next(iter(top.sources))) not in (top.level, "tile"):
        parts = top.split(kind, MOST_SOURCES_LISTED)
        scores["by_source"] = {name: _score_cases(cases, resamples=0) for name, cases in parts.items()}
    return scores


def _score_cases(
    cases: Cases, *, detail: bool = False, resamples: int = RESAMPLES, most_blocks: int = MOST_BLOCKS
) -> dict[str, Any]:
    draws = cases.by_repeat(resample(cases.source, resamples, most_blocks))
    scores = {
        "count": cases.count,
        "sources": cases.sources,
        "metrics": {name: estimate(values) for name, values in draws.items() if not name.startswith("class.")},
    }
    return scores | _score_classes(cases, draws) if detail and cases.task.classes else scores


def _score_classes(cases: Cases, draws: Draws) -> dict[str, Any]:
    task, size = cases.task, cases.task.outputs
    confusion = np.bincount((cases.truth * size + cases.answer).astype(int), minlength=size * size).reshape(size, size)
    support = np.bincount(cases.truth[np.unique(cases.identity, return_index=True)[1]].astype(int), minlength=size)
    bins = reliability(task, cases.truth, cases.values)
    return {
        "classes": {
            name: {"support": int(support[k])} | {m: estimate(draws[f"class.{m}"][:, :, k]) for m in CLASS_METRICS}
            for k, name in enumerate(task.classes)
        },
        "confusion": confusion.tolist(),
        "reliability": bins,
        "calibration_error": float(
            np.average(np.abs(np.subtract(bins["stated"], bins["observed"])), weights=bins["count"])
        ),
    }


def _cautions(top: Cases, tiles: Cases) -> list[str]:
    """Say what makes this task's scores weaker than they look."""
    task, cautions = top.task, []
    if (count := sum(top.sources.values())) == 1:
        cautions.append(f"With only {sources_text(top.sources)}, nothing shows how far these scores vary.")
    elif count < FEW_SOURCES:
        cautions.append(f"With only {sources_text(top.sources)}, intervals are rough and tend to be too narrow.")
    if count > 1 and (top.truth == top.answer).all():
        cautions.append("No case is wrong, so resampling shows no spread: new data may well score lower.")
    if "tile" in top.sources:
        cautions.append("Tiles with no patient or slide id are resampled singly, so intervals may be far too narrow.")
    if top.level != task.level:
        cautions.append(
            f"The label belongs to a {task.level}, but none could be scored whole; scores are by {top.level}."
        )
    elif top.level != "tile":
        if nameless := int((ids(tiles.table, top.level)[tiles.row] < 0).sum()):
            cautions.append(f"{nameless:,} labelled tiles have no {top.level} id, and count in the tile scores only.")
        labelled = ids(tiles.table, top.level)[tiles.row]
        if (mixed := len(np.unique(labelled[labelled >= 0])) - top.count) > 0:
            cautions.append(f"Left out: {counted(mixed, top.level)} whose tiles have different labels.")
    if unanswered := int((~np.isnan(truths(tiles.table, task))).sum()) - len(tiles):
        cautions.append(f"Left out: {counted(unanswered, 'labelled row')} with no prediction.")
    if absent := [name for k, name in enumerate(task.classes) if not (top.truth == k).any()]:
        cautions.append(f"No case is of class {', '.join(absent)}: such scores are undefined, and not averaged in.")
    return cautions
