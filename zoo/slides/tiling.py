"""The one path from a slide to its tiles, for `zoo tile` and for prediction, so that both see the same ones."""

import math
import threading
from typing import TYPE_CHECKING

import numpy as np

from zoo import images
from zoo.errors import ZooError
from zoo.slides.focus import MIN_SHARPNESS, sharpness
from zoo.slides.grid import MIN_TISSUE, Layout, lay_out, tile_grid
from zoo.slides.reader import Slide
from zoo.slides.tissue import TissueMask, find_tissue
from zoo.spec import TileSpec

if TYPE_CHECKING:
    from shapely import Geometry

# Part of every cache key: raise it whenever the choice of tiles, or their pixels, changes.
TILING_VERSION = 1
MAX_CORRUPT_SHARE = 0.05
_TILES_OVER_A_CELL = 9  # At 50% overlap.
_BLOCK_TILES, _BLOCK_BYTES = 32, 24 * 2**20


class TilePlan:
    """The tiles of one slide: `corners` and `side` in level-0 pixels, and `mpp` as it comes out at `spec.size_px`.

    `blurred` and `corrupt` count the tiles dropped so far.
    """

    def __init__(
        self, slide: Slide, spec: TileSpec, layout: Layout, tissue: TissueMask, corners: np.ndarray, keep_blurred: bool
    ) -> None:
        self.slide, self.spec, self.layout, self.tissue, self.corners = slide, spec, layout, tissue, corners
        self.side = layout.side
        self.mpp = layout.cut_px * layout.scale.downsample * slide.mpp / spec.size_px
        self.blurred = self.corrupt = 0
        self._keep_blurred = keep_blurred
        self._lock = threading.Lock()

    @property
    def blocks(self) -> list[np.ndarray]:
        """The corners, in runs of a size to read at once. Read them in order, or nearly so."""
        return self.blocks_at(self.spec.size_px)

    def blocks_at(self, out_px: int, most: int = _BLOCK_TILES) -> list[np.ndarray]:
        count = min(most, max(1, _BLOCK_BYTES // (3 * out_px**2)))
        return [self.corners[start : start + count] for start in range(0, len(self.corners), count)]

    def read(
        self, block: np.ndarray, out_px: int | None = None, *, count: bool = True
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the corners and pixels of a block's tiles, less the blurred and the corrupt. Safe in threads.

        The pixels follow `images.resize` of the tile at `spec.size_px`, as a stored tile's would.
        Without `count`, as for a sample that will be read again, dropped tiles are not added to the totals.
        """
        size_px, layout = self.spec.size_px, self.layout
        out_px = out_px or size_px
        further = self._further_reduction(out_px)
        scale = self.slide.scale(layout.scale.level, layout.scale.factor * further)
        cut_px = layout.cut_px // further
        tiles = np.empty((len(block), out_px, out_px, 3), np.uint8)
        is_as_cut = cut_px == out_px and (further > 1 or cut_px == size_px)
        scratch = None if is_as_cut else np.empty((cut_px, cut_px, 3), np.uint8)
        kept: list[int] = []
        corrupt = 0
        for index, (x, y) in enumerate(np.rint(block / scale.downsample).astype(int).tolist()):
            tile = tiles[len(kept)] if scratch is None else scratch
            if self.slide.cut(scale, x, y, tile):
                corrupt += 1
            elif self._keep_blurred or sharpness(tile, self.slide.mpp * scale.downsample) >= MIN_SHARPNESS:
                if scratch is not None:
                    tiles[len(kept)] = images.resize(tile if further > 1 else images.resize(tile, size_px), out_px)
                kept.append(index)
        if count:
            self._count(len(block) - len(kept) - corrupt, corrupt)
        return block[kept], tiles[: len(kept)]

    def _further_reduction(self, out_px: int) -> int:
        """Return how much of the resize is left to the decoder, whose rounding differs slightly.

        Only at a quarter scale or less is the saving large, and the difference averaged out enough to keep labels.
        """
        size_px, layout = self.spec.size_px, self.layout
        further = math.gcd(images.reduction(size_px, size_px, out_px), layout.stride_px, 8 // layout.scale.factor)
        return further if further >= 4 and layout.cut_px == size_px else 1

    def _count(self, blurred: int, corrupt: int) -> None:
        with self._lock:
            self.blurred += blurred
            self.corrupt += corrupt
        planned = len(self.corners)
        if self.corrupt > max(MAX_CORRUPT_SHARE * planned, min(_TILES_OVER_A_CELL, planned / 2)):
            raise ZooError(
                f"{self.slide.path} is corrupt: at least {self.corrupt:,} of its {planned:,} tissue tiles cannot be "
                "decoded. Copy or scan it again."
            )


def tile_names(slide: str, corners: np.ndarray) -> list[str]:
    return [f"{slide}_x{x}_y{y}" for x, y in corners.tolist()]


def plan_tiles(
    slide: Slide,
    spec: TileSpec,
    *,
    within: "Geometry | None" = None,
    cap: int | None = None,
    seed: int = 0,
    min_tissue: float = MIN_TISSUE,
    keep_blurred: bool = False,
) -> TilePlan:
    """Find the tissue and choose its tiles: those at least half `within` a level-0 region, and `cap` at random."""
    if cap is not None and cap < 1:
        raise ZooError(f"The cap on tiles per slide must be 1 or more, not {cap}.")
    layout = lay_out(slide, spec)
    tissue = find_tissue(slide)
    corners = tile_grid(tissue, layout, within=within, min_tissue=min_tissue)
    if cap is not None and len(corners) > cap:
        corners = corners[np.sort(np.random.default_rng(seed).choice(len(corners), cap, replace=False))]
    return TilePlan(slide, spec, layout, tissue, corners, keep_blurred)
