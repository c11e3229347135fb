"""How unlike the training tiles a tile is: its features' distance to the nearest of a stored sample."""

from dataclasses import dataclass

import numpy as np

from zoo.models.stored import StoredModel

MAX_BYTES = 900_000
MAX_SAMPLE = 850
NEIGHBOURS = 3
# The share of held-out tiles that lie past the limit.
FLAGGED_SHARE = 0.03


def sample_size(width: int) -> int:
    return min(MAX_SAMPLE, MAX_BYTES // (2 * width))


def limit_for(held_out_distances: np.ndarray) -> float:
    return max(float(np.quantile(held_out_distances, 1 - FLAGGED_SHARE)), 1e-6)


def _unit(features: np.ndarray) -> np.ndarray:
    return features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)


@dataclass(frozen=True)
class Familiarity:
    """Scores are in units of `limit`, the distance past which a tile is flagged."""

    sample: np.ndarray
    centre: np.ndarray
    limit: float = 1.0

    @classmethod
    def fit(cls, features: np.ndarray) -> "Familiarity":
        centre = features.mean(axis=0)
        return cls(_unit(features - centre).astype(np.float16).astype(np.float32), centre)

    @classmethod
    def of(cls, model: StoredModel) -> "Familiarity | None":
        stored = model.part("familiar")
        return cls(stored["sample"].astype(np.float32), stored["centre"], stored["limit"].item()) if stored else None

    def arrays(self) -> dict[str, np.ndarray]:
        return {"sample": self.sample.astype(np.float16), "centre": self.centre, "limit": np.array([self.limit])}

    def distance(self, features: np.ndarray) -> np.ndarray:
        cosines = np.einsum("nd,kd->nk", _unit(features - self.centre), self.sample)
        return 1 - np.sort(cosines, axis=1)[:, -NEIGHBOURS:].mean(axis=1)

    def flags(self, distances: np.ndarray) -> dict[str, np.ndarray]:
        score = distances / np.float32(self.limit)
        return {"unfamiliarity": score, "unfamiliar": score > 1}

    def __call__(self, features: np.ndarray) -> dict[str, np.ndarray]:
        return self.flags(self.distance(features))
