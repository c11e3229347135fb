"""Lay a grid of tiles over the tissue."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import cv2
import numpy as np

from zoo import images
from zoo.errors import ZooError
from zoo.slides.reader import CACHE_BYTES, SCALE_TOLERANCE, Scale, Slide
from zoo.slides.tissue import TissueMask
from zoo.spec import TileSpec

if TYPE_CHECKING:
    from shapely import Geometry

MIN_TISSUE = 0.5
MAX_PEN = 0.2
MAX_ENLARGEMENT = 2.1  # A 20x scan may feed a 40x model; anything coarser has lost the nuclei's detail.
MAX_POSITIONS = 20_000_000
_USUAL_INPUT_PX = 224


@dataclass(frozen=True)
class Layout:
    """Tiles are squares of `cut_px`, every `stride_px` from the slide's corner, in the pixels of `scale`."""

    scale: Scale
    cut_px: int
    stride_px: int

    @property
    def side(self) -> int:
        """A tile's side in level-0 pixels."""
        return round(self.cut_px * self.scale.downsample)

    def starts(self, axis: int) -> np.ndarray:
        """The level-0 coordinates, along x (0) or y (1), of the tiles that lie wholly on the slide."""
        starts = np.arange(0, self.scale.size[axis] - self.cut_px + 1, self.stride_px)
        return np.rint(starts * self.scale.downsample).astype(np.int64)


def lay_out(slide: Slide, spec: TileSpec) -> Layout:
    """Turn a tile size in microns into whole pixels of the scale that it will be read at.

    The network's input size plays no part, so a store and a prediction see the same tiles.
    """
    if spec.mpp is None:
        raise ZooError(f"The tiles have no pixel size, so they cannot be cut from {slide.path}. State their mpp.")
    if slide.mpp > spec.mpp * MAX_ENLARGEMENT:
        raise ZooError(
            f"{slide.path} is too coarse: it has {slide.mpp:.3g} microns per pixel, and the tiles need {spec.mpp:.3g}. "
            "Use a finer scan or, if its pixel size is wrong, state the right one in an mpp column."
        )
    scale = slide.scale_for(spec.mpp / slide.mpp)
    ratio = spec.mpp / slide.mpp / scale.downsample
    # Large tiles lie on multiples of a few pixels, so that they can be decoded at reduced scale for the network.
    unit = min(4, images.reduction(spec.size_px, spec.size_px, _USUAL_INPUT_PX))
    cut_px = spec.size_px if abs(ratio - 1) <= SCALE_TOLERANCE else max(1, round(spec.size_px * ratio / unit)) * unit
    layout = Layout(scale, cut_px, max(1, round(cut_px * (1 - spec.overlap) / unit)) * unit)
    positions = len(layout.starts(0)) * len(layout.starts(1))
    if not positions:
        width_um, height_um = (side * slide.mpp for side in slide.size)
        raise ZooError(
            f"{slide.path} is smaller than one tile: it spans {width_um:.0f} by {height_um:.0f} microns, and a tile "
            f"{spec.size_um:.0f}. Check its pixel size, or use a larger region."
        )
    if positions > MAX_POSITIONS:
        raise ZooError(
            f"{slide.path} has room for {positions:,} such tiles, past the limit of {MAX_POSITIONS:,}. "
            "Check its pixel size, or use larger tiles or less overlap."
        )
    return layout


def tile_grid(
    tissue: TissueMask, layout: Layout, *, within: "Geometry | None" = None, min_tissue: float = MIN_TISSUE
) -> np.ndarray:
    """Return the level-0 (x, y) corners of the tiles that hold enough tissue and are at least half `within`.

    They run row by row, in upright bands narrow enough for a row's cells to stay in the reader's cache. So each cell
    is decoded once, however much the tiles overlap, unless it lies between two bands.
    """
    xs, ys = layout.starts(0), layout.starts(1)
    is_tissue = _shares(tissue.mask, tissue.downsample, xs, ys, layout.side) >= min_tissue
    if tissue.pen.any():
        is_tissue &= _shares(tissue.pen, tissue.downsample, xs, ys, layout.side) <= MAX_PEN
    rows, columns = np.nonzero(is_tissue)
    band_px = CACHE_BYTES // 2 // (3 * (layout.cut_px + 512))
    order = np.argsort(columns // max(1, band_px // layout.stride_px), kind="stable")
    corners = np.stack([xs[columns[order]], ys[rows[order]]], axis=1)
    return corners if within is None else corners[_is_within(corners, layout.side, within)]


def _shares(mask: np.ndarray, downsample: tuple[float, float], xs: np.ndarray, ys: np.ndarray, side: int) -> np.ndarray:
    """Return the share of each tile, by (row, column), that the mask covers."""

    def edges(starts: np.ndarray, step: float, length: int) -> tuple[np.ndarray, np.ndarray]:
        first = np.minimum(np.rint(starts / step).astype(int), length - 1)
        return first, np.clip(np.rint((starts + side) / step).astype(int), first + 1, length)

    left, right = edges(xs, downsample[0], mask.shape[1])
    top, bottom = edges(ys, downsample[1], mask.shape[0])
    sums = cv2.integral(mask.view(np.uint8))
    strips = sums[bottom] - sums[top]
    return (strips[:, right] - strips[:, left]) / np.outer(bottom - top, right - left).astype(np.float32)


def _is_within(corners: np.ndarray, side: int, region: "Geometry") -> np.ndarray:
    """Count points on a lattice in each tile, which is far quicker than clipping a long outline to every tile."""
    import shapely

    shapely.prepare(region)
    offsets = (np.arange(6) + 0.5) * side / 6
    inside = np.zeros(len(corners), int)
    for dx in offsets:
        for dy in offsets:
            inside += shapely.contains_xy(region, corners[:, 0] + dx, corners[:, 1] + dy)
    return 2 * inside >= len(offsets) ** 2
