"""Two models on the same test patients: the difference in each score, with a paired bootstrap."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.evaluation.cases import Cases, cases_by_level
from zoo.evaluation.metrics import HEADLINE
from zoo.evaluation.resampling import TILE_KEYS, defined_mean, resample, tile_ids
from zoo.evaluation.scores import estimate
from zoo.predictions.table import Predictions


class Unpaired(ZooError):
    """The two tables do not hold the same test cases."""


def paired_difference(a: Predictions, b: Predictions, *, only: str | None = None) -> dict[str, Any]:
    """Return b - a for each task that both score (or `only` one), at its own level; raise `Unpaired` if cases differ.

    Each task has `level`, `metric` (its headline), `count`, `sources` and `metrics`, where each metric has `a`, `b`,
    `value`, `low`, `high` and a two-sided `p`. Patients are resampled, and folds and repeats never are: a patient's
    results in all repeats are drawn together.
    """
    differences = {}
    for task in [a.task(only)] if only else a.tasks:
        other = next((candidate for candidate in b.tasks if candidate.name == task.name), None)
        ours, theirs = cases_by_level(a, task), cases_by_level(b, other) if other else {}
        if levels := [level for level in ours if level in theirs]:
            differences[task.name] = _difference(ours[levels[-1]], theirs[levels[-1]])
    return differences


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    """Adjust p-values for their number, by Holm's method. An undefined one stays so, and is not counted."""
    ranked = sorted(p for p in p_values if p is not None)
    steps = np.maximum.accumulate(np.multiply(ranked, np.arange(len(ranked), 0, -1))).clip(max=1)
    return [None if p is None else float(steps[ranked.index(p)]) for p in p_values]


def _difference(a: Cases, b: Cases) -> dict[str, Any]:
    b = _aligned(a, b)
    resamples = resample(a.source)
    first, second = a.by_repeat(resamples), b.by_repeat(resamples)
    metrics = {}
    for name in (name for name in first if name in second and not name.startswith("class.")):
        change = (second[name] - first[name]).round(12)  # Rounding noise must not pass for a difference.
        sides = {"a": estimate(first[name])["value"], "b": estimate(second[name])["value"]}
        summary = estimate(change)
        metrics[name] = sides | summary | {"p": None if summary["low"] is None else _p_value(defined_mean(change, 0))}
    return {
        "level": a.level,
        "metric": HEADLINE[b.task.kind],
        "count": a.count,
        "sources": a.sources,
        "metrics": metrics,
    }


def _aligned(a: Cases, b: Cases) -> Cases:
    """Return `b` in the order of `a`, having checked that they are the same cases with the same labels."""
    name = a.task.name
    if bool(a.task.classes) != bool(b.task.classes):
        raise Unpaired(f"Task {name} has classes in one table and values in the other.")
    keys = pd.concat([_keys(a).assign(side=0), _keys(b).assign(side=1)], ignore_index=True)
    case = tile_ids(keys, within=("side", "repeat")) * (keys["repeat"].max() + 1) + keys["repeat"].to_numpy()
    order = pd.Index(case[len(a) :]).get_indexer(case[: len(a)])
    if len(a) != len(b) or (order < 0).any():
        raise Unpaired(
            f"The test sets of task {name} differ: they hold {len(a):,} and {len(b):,} {a.level}s, "
            f"and share {(order >= 0).sum():,}."
        )
    b = replace(b[order], repeat=a.repeat)
    if a.task.classes:
        same = np.array(a.task.classes)[a.truth.astype(int)] == np.array(b.task.classes)[b.truth.astype(int)]
    else:
        same = np.isclose(a.truth, b.truth, rtol=1e-5)
    if not same.all():
        raise Unpaired(f"The labels of task {name} differ for {(~same).sum():,} of the {len(a):,} {a.level}s.")
    if a.task.kind == b.task.kind == "binary" and a.task.classes == b.task.classes[::-1]:
        return replace(b, task=a.task, truth=1 - b.truth, answer=1 - b.answer, values=b.values[:, ::-1])
    return b


def _keys(cases: Cases) -> pd.DataFrame:
    keys = cases.table.reindex(columns=[*TILE_KEYS, "repeat"]).iloc[cases.row]
    keys = keys.astype({key: float if key in ("x", "y", "repeat") else "string" for key in keys})
    return keys.assign(repeat=keys["repeat"].rank(method="dense").fillna(1).astype(int))


def _p_value(draws: np.ndarray) -> float:
    """Return twice the share of resamples on the rarer side of zero, never below what their number can show."""
    change = draws[1:][~np.isnan(draws[1:])]
    rarer = min((change <= 0).sum(), (change >= 0).sum())
    return min(1.0, 2 * float(rarer + 1) / (len(change) + 1))
