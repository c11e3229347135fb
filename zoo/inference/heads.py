"""From features to answers, in float32 NumPy: half precision would round probabilities, and torch is slow to import."""

from typing import Any

import numpy as np

from zoo.models.config import TEXTURE_WIDTH
from zoo.models.stored import Arrays, StoredModel
from zoo.predictions.decide import decide


def _log_softmax(logits: np.ndarray) -> np.ndarray:
    return logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)


def _linear(features: np.ndarray, weights: Arrays, layer: str = "") -> np.ndarray:
    # Unlike BLAS, einsum starts no threads, and gives a tile the same answer in any batch.
    return np.einsum("...d,kd->...k", features, weights[f"{layer}weight"]) + weights[f"{layer}bias"]


def _attention(features: np.ndarray, weights: Arrays) -> np.ndarray:
    gate = (1 + np.tanh(_linear(features, weights, "gate.") / 2)) / 2
    return _linear(np.tanh(_linear(features, weights, "content.")) * gate, weights, "attend.")


class Heads:
    def __init__(self, model: StoredModel) -> None:
        self._tasks = model.config.tasks
        self._members = [model.part(f"heads.{member}") for member in range(model.config.members)]

    def __call__(self, features: np.ndarray) -> dict[str, Any]:
        """Return the prediction table's columns for what `Predictor.encode` gives.

        Members' probabilities are averaged. Views are averaged as log-probabilities, which commutes with calibration.
        """
        pairs = [
            (features[index % len(features), ..., :-TEXTURE_WIDTH], weights)
            for index, weights in enumerate(self._members)
        ]
        outputs = np.stack([_linear(*pair) for pair in pairs])
        ends = np.cumsum([task.outputs for task in self._tasks])
        columns: dict[str, Any] = {}
        for task, part in zip(self._tasks, np.split(outputs, ends[:-1], axis=-1), strict=True):
            if task.classes:
                logs = np.logaddexp.reduce(_log_softmax(part), axis=0).mean(axis=1)
                values = np.exp(_log_softmax(logs / task.temperature))
            else:
                values = part.mean(axis=(0, 2))
            columns[task.name] = decide(task, values)
            columns.update(zip(task.columns, values.T, strict=True))
        if "attend.weight" in self._members[0]:
            # It was trained on the mean of a tile's views, and is not linear.
            attention = np.mean([_attention(views.mean(axis=1), weights) for views, weights in pairs], axis=0)
            columns.update((f"attention.{task.name}", attention[:, i]) for i, task in enumerate(self._tasks))
        return columns
