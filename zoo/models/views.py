"""What a network sees of a tile. Training, validation and prediction all come through here."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from zoo.images import resize
from zoo.spec import TileSpec

WHITE_FROM = 220
CROP_TRIES = 20


def crops(pixels: np.ndarray, tile: TileSpec, rng: np.random.Generator) -> list[np.ndarray]:
    """Cut random crops that are at most `tile.max_white` glass, settling for the least white of a few tries."""
    white = cv2.integral(cv2.inRange(pixels, np.full(3, WHITE_FROM), np.full(3, 255)) // 255)
    size = tile.input_px
    y, x = rng.integers(0, tile.size_px - size + 1, (2, tile.crops, CROP_TRIES))
    share = (white[y + size, x + size] - white[y, x + size] - white[y + size, x] + white[y, x]) / size**2
    chosen = np.maximum(share, tile.max_white).argmin(axis=1)  # Acceptable tries tie, so the first of them wins.
    corners = [(y[crop, attempt], x[crop, attempt]) for crop, attempt in enumerate(chosen)]
    return [pixels[top : top + size, left : left + size] for top, left in corners]


def orientations(pixels: np.ndarray) -> list[np.ndarray]:
    """Return the eight flips and turns of a square tile, itself first."""
    return [np.rot90(side, turns) for side in (pixels, pixels[:, ::-1]) for turns in range(4)]


@dataclass(frozen=True)
class Viewer:
    tile: TileSpec
    stain: Mapping[str, Any] | None = None
    tta: bool = False

    @property
    def count(self) -> int:
        """Views per tile."""
        return (self.tile.crops or 1) * (8 if self.tta else 1)

    def views(self, pixels: np.ndarray, rng: np.random.Generator | None = None, source: Any = None) -> list[np.ndarray]:
        """Return a tile's views. Without `rng`, crops depend on the pixels alone, so predictions repeat.

        `source` is the staining of the tile's slide, from `staining`; without it, the tile's own is used.
        """
        pixels = resize(pixels, self.tile.read_px)
        views = crops(pixels, self.tile, rng or np.random.default_rng(0)) if self.tile.crops else [pixels]
        if self.stain:
            from zoo.slides import stains

            source = self.staining([pixels]) if source is None else source
            views = [stains.normalise(np.ascontiguousarray(view), dict(self.stain), source) for view in views]
        return [turned for view in views for turned in orientations(view)] if self.tta else views

    def staining(self, sample: Sequence[np.ndarray]) -> Any:
        """Estimate how a slide is stained from a sample of its tiles. None where the model does not normalise."""
        if not self.stain:
            return None
        from zoo.slides import stains

        return stains.estimate([resize(pixels, self.tile.read_px) for pixels in sample], self.stain["method"])
