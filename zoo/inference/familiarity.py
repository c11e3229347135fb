"""How unlike the training tiles a tile is: the Mahalanobis distance of its texture from theirs.

Texture is the mean of each channel in the network's early stages. The last features serve worse: training teaches them
to ignore stain, focus and all else that does not tell the classes apart.
"""

from dataclasses import dataclass

import numpy as np

from zoo.models.config import TEXTURE_WIDTH
from zoo.models.stored import StoredModel

SAMPLE_TILES = 1200
SHRINKAGE = 0.01
# The share of held-out tiles that lie past the limit.
FLAGGED_SHARE = 0.02


def texture(encoded: np.ndarray) -> np.ndarray:
    """Return each tile's texture, from an array shaped (encoders, tiles, views, features and texture)."""
    return encoded[0, :, :, -TEXTURE_WIDTH:].mean(axis=1)


def limit_for(held_out_distances: np.ndarray) -> float:
    return max(float(np.quantile(held_out_distances, 1 - FLAGGED_SHARE)), 1e-6)


@dataclass(frozen=True)
class Familiarity:
    """Scores are in units of `limit`, the distance past which a tile is flagged. It is stored in about half a MB."""

    centre: np.ndarray
    scale: np.ndarray
    whitening: np.ndarray
    limit: float = 1.0

    @classmethod
    def fit(cls, textures: np.ndarray) -> "Familiarity":
        used = textures[:, : np.flatnonzero(textures.any(axis=0)).max(initial=0) + 1]  # The rest is padding.
        centre, scale = used.mean(axis=0), used.std(axis=0) + SHRINKAGE * used.std() + 1e-12
        standard = ((used - centre) / scale).astype(np.float64)
        variances, axes = np.linalg.eigh(standard.T @ standard / len(used))
        whitening = (axes / np.sqrt(variances + SHRINKAGE)).T
        return cls(centre, scale, np.ascontiguousarray(whitening.astype(np.float16), dtype=np.float32))

    @classmethod
    def of(cls, model: StoredModel) -> "Familiarity | None":
        if not (stored := model.part("familiar")):
            return None
        return cls(stored["centre"], stored["scale"], stored["whitening"].astype(np.float32), stored["limit"].item())

    def arrays(self) -> dict[str, np.ndarray]:
        whitening, limit = self.whitening.astype(np.float16), np.array([self.limit])
        return {"centre": self.centre, "scale": self.scale, "whitening": whitening, "limit": limit}

    def distance(self, textures: np.ndarray) -> np.ndarray:
        standard = (textures[:, : len(self.centre)] - self.centre) / self.scale
        return np.linalg.norm(np.einsum("nd,kd->nk", standard, self.whitening), axis=1)

    def flags(self, distances: np.ndarray) -> dict[str, np.ndarray]:
        score = distances / np.float32(self.limit)
        return {"unfamiliarity": score, "unfamiliar": score > 1}

    def __call__(self, encoded: np.ndarray) -> dict[str, np.ndarray]:
        return self.flags(self.distance(texture(encoded)))
