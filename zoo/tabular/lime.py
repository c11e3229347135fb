"""LIME for a table (Ribeiro, Singh and Guestrin 2016): a linear model of one prediction's neighbourhood.

Made-up cases draw each feature from the training cases' distribution. A feature's weight is how much the
probability rises for its lying in this case's quartile rather than another.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.tabular.model import TabularModel

STEPS = np.linspace(0, 1, 21)
QUARTILES = slice(5, 16, 5)
SAMPLES = 5000
RIDGE = 1.0


@dataclass(frozen=True, eq=False)
class Explanation:
    """`weights` has feature, value, low, high (the quartile's bounds) and weight, the heaviest first.

    `fit` is the linear model's weighted R²: near 0, the weights say little.
    """

    weights: pd.DataFrame
    fit: float


def distribution(values: np.ndarray) -> np.ndarray:
    """Return (features, steps) quantiles: all that explaining needs of the training cases."""
    return np.nanquantile(np.where(np.isnan(values).all(0), 0, values), STEPS, axis=0).T


class Explainer:
    """Every case shares one seeded sample, so the model runs once and an explanation never changes."""

    def __init__(self, model: TabularModel, quantiles: np.ndarray) -> None:
        rng = np.random.default_rng(0)
        sample = np.stack([np.interp(rng.random(SAMPLES), STEPS, each) for each in quantiles], 1)
        self._model, self._cuts = model, quantiles[:, QUARTILES]
        self._quartiles, self._outputs = self._quartile(sample), model.outputs(sample)

    def _quartile(self, values: np.ndarray) -> np.ndarray:
        return (values[..., None] > self._cuts).sum(-1)

    def explain(self, values: np.ndarray, output: int) -> Explanation:
        """Explain one output of the case with these raw `values`. A missing one is explained as the median it gets."""
        own = self._quartile(np.where(np.isnan(values), self._model.arrays["median"], values))
        same, target = (self._quartiles == own).astype(float), self._outputs[:, output]
        nearness = np.exp(-(1 - same).sum(1) / (2 * 0.75**2 * len(values)))
        same -= np.average(same, 0, nearness)
        target = target - np.average(target, 0, nearness)
        weights = np.linalg.solve(same.T * nearness @ same + RIDGE * np.eye(len(values)), same.T @ (nearness * target))
        unexplained = nearness @ (target - same @ weights) ** 2 / max(nearness @ target**2, 1e-12)
        bounds, each = np.pad(self._cuts, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf)), np.arange(len(values))
        columns = {"feature": self._model.features, "value": values, "low": bounds[each, own]}
        table = pd.DataFrame(columns | {"high": bounds[each, own + 1], "weight": weights})
        return Explanation(table.iloc[np.argsort(-abs(weights), kind="stable")], float(1 - unexplained))
