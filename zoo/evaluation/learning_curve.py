"""How a score grows with the number of training patients: score = limit - gap * patients ** -rate.

The inverse power law is that of Figueroa et al., BMC Med Inform Decis Mak 12:8 (2012).
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.evaluation.cases import Cases
from zoo.evaluation.metrics import LOWER_IS_BETTER
from zoo.evaluation.resampling import CONFIDENCE, TILE_KEYS, defined_mean, resample, sources

FEWEST_SIZES = 3
RATES = np.geomspace(0.05, 2, 400)
# How many times the largest run's patients a curve is trusted for.
REACH = 10


@dataclass(frozen=True, eq=False)
class LearningCurve:
    """A fit to `scores` (runs, resamples) for each resample of the test patients; the first is the data's own."""

    metric: str
    patients: np.ndarray
    scores: np.ndarray
    limit: np.ndarray
    gap: np.ndarray
    rate: np.ndarray

    def at(self, patients: float) -> np.ndarray:
        """Return the fitted score for each resample."""
        return self.limit - self.gap * patients**-self.rate

    def reached_by(self, target: float) -> float | None:
        """Return the fewest patients with which a run has scored `target` or better."""
        reached = self.patients[_sign(self.metric) * (self.scores[:, 0] - target) >= 0]
        return float(reached.min()) if len(reached) else None

    def needed(self, target: float) -> tuple[float, float, float]:
        """Return the patients at which the curve reaches `target`, and an interval; infinite where it never does."""
        sign = _sign(self.metric)
        room, gap = sign * (self.limit - target), sign * self.gap
        with np.errstate(over="ignore"):
            counts = np.where(room > 0, (gap / room.clip(1e-300)) ** (1 / self.rate), np.inf).clip(1)
        rest = counts[1:][~np.isnan(self.limit[1:])]
        tails = [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2]
        low, high = np.quantile(rest, tails, method="nearest") if len(rest) else (np.nan, np.nan)
        return float(counts[0]), float(low), float(high)


def learning_curve(patients: Sequence[float], runs: Sequence[Cases], metric: str) -> LearningCurve:
    """Fit the runs' held-out scores. A test patient whom several runs share is resampled in all of them together."""
    keys = [
        cases.table.reindex(columns=[*TILE_KEYS, "group"]).iloc[cases.row].assign(repeat=cases.repeat * len(runs) + k)
        for k, cases in enumerate(runs)
    ]
    resamples = resample(sources(pd.concat(keys, ignore_index=True))[0])
    run = np.repeat(np.arange(len(runs)), [len(cases) for cases in runs])
    scores = [defined_mean(cases.by_repeat(resamples[run == k])[metric], 0) for k, cases in enumerate(runs)]
    return fit_curve(np.array(patients, dtype=float), np.stack(scores), metric)


def fit_curve(patients: np.ndarray, scores: np.ndarray, metric: str) -> LearningCurve:
    """Fit by least squares, with the limit no better than perfect and more patients never worse.

    At a fixed rate the fit is a straight line, so a grid of rates solves every resample at once and cannot diverge.
    Larger runs weigh more, as they vary less and lie nearer to what is predicted.
    """
    if (sizes := len(np.unique(patients))) < FEWEST_SIZES:
        raise ZooError(
            f"A learning curve needs runs with {FEWEST_SIZES} or more different numbers of training patients, and "
            f"these have {sizes}. Train more runs, each with another --train_patients."
        )
    if np.isnan(scores[:, 0]).any():
        raise ZooError(f"A run's {metric} is undefined on its test set. Leave that run out, or name another --metric.")
    sign, perfect = _sign(metric), 0 if metric in LOWER_IS_BETTER else 1
    weight, y, x = patients / patients.sum(), sign * scores, patients ** -RATES[:, None]
    centred = x - (x @ weight)[:, None]
    gap = (-(centred * weight) @ y / (centred**2 @ weight)[:, None]).clip(0)
    limit = weight @ y + gap * (x @ weight)[:, None]
    gap = np.where(limit > perfect, (x * weight) @ (perfect - y) / (x**2 @ weight)[:, None], gap)
    limit, gap = limit.clip(max=perfect), gap.round(9)  # A flat curve must have a gap of exactly 0.
    error = sum(w * (limit - gap * x[:, [k]] - y[k]) ** 2 for k, w in enumerate(weight))
    best = np.argmin(error, axis=0), np.arange(y.shape[1])
    return LearningCurve(metric, patients, scores, sign * limit[best], sign * gap[best], RATES[best[0]])


def _sign(metric: str) -> int:
    return -1 if metric in LOWER_IS_BETTER else 1
