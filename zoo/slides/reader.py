"""Open a slide or a plain region, and read any part of it at any scale.

All coordinates are level-0 pixels in OpenSlide's frame: (0, 0) is the corner of the whole level, not of `bounds`.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from zoo import images
from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.parallel import ordered_map
from zoo.progress import track
from zoo.slides.formats import PLAUSIBLE_MPP, is_slide, open_file
from zoo.slides.pyramid import CellCache, ImagePyramid, Pyramid, SlidePyramid

__all__ = ["ICC_POLICY", "NoPixelSize", "Scale", "Slide", "is_slide", "open_slide"]

# Stored values are used as they are. Most scanners and public tile sets have no profile, so applying one where it
# exists would add a difference between sites.
ICC_POLICY = "ignore"
MAX_SIDE_PX = 2_000_000
SCALE_TOLERANCE = 0.02  # Scanners' "40x" runs from 0.245 to 0.255 microns; resampling by so little only blurs.
CACHE_BYTES = 64 * 2**20
_PIECE_PX = 2048

Box = tuple[int, int, int, int]  # x, y, width, height


class NoPixelSize(ZooError):
    """The slide opens, but its scale is unknown."""


@dataclass(frozen=True)
class Scale:
    """A stored level, decoded at 1 / `factor`. One of its pixels spans `downsample` of level 0's."""

    level: int
    factor: int
    downsample: float
    size: tuple[int, int]


class Slide:
    """An open slide, safe to read from many threads. `bounds` is the scanned part, whose corner QuPath calls (0, 0)."""

    def __init__(self, path: Path, pyramid: Pyramid, mpp: float, bounds: Box | None = None) -> None:
        self.path, self.name, self.pyramid, self.mpp = path, path.stem, pyramid, mpp
        self.size = pyramid.levels[0].size
        self.bounds = bounds or (0, 0, *self.size)
        self._cache = CellCache(CACHE_BYTES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._cache.clear()
        self.pyramid.close()

    def scale(self, level: int, factor: int) -> Scale:
        stored = self.pyramid.levels[level]
        width, height = (max(1, side // factor) for side in stored.size)
        return Scale(level, factor, stored.downsample * factor, (width, height))

    def scale_for(self, downsample: float, coarsest_level: int | None = None) -> Scale:
        """Return the cheapest scale that is at least as fine as `downsample`, or else level 0."""
        limit = downsample * (1 + SCALE_TOLERANCE)
        levels = self.pyramid.levels[: None if coarsest_level is None else coarsest_level + 1]
        level = max((index for index, stored in enumerate(levels) if stored.downsample <= limit), default=0)
        return self.scale(level, next((f for f in (8, 4, 2) if levels[level].downsample * f <= limit), 1))

    def cut(self, scale: Scale, x: int, y: int, out: np.ndarray) -> list[Box]:
        """Fill `out` from (x, y), in the scale's own pixels. Return the level-0 boxes of corrupt cells, left blank."""
        height, width = out.shape[:2]
        left, top, right, bottom = max(x, 0), max(y, 0), min(x + width, scale.size[0]), min(y + height, scale.size[1])
        if (right - left, bottom - top) != (width, height):
            out[:] = self.pyramid.background
        if right <= left or bottom <= top:
            return []
        cell_w, cell_h = (side // scale.factor for side in self.pyramid.levels[scale.level].cell)
        corrupt = []
        for row in range(top // cell_h, (bottom - 1) // cell_h + 1):
            y0, y1 = max(top, row * cell_h), min(bottom, (row + 1) * cell_h)
            for column in range(left // cell_w, (right - 1) // cell_w + 1):
                x0, x1 = max(left, column * cell_w), min(right, (column + 1) * cell_w)
                cell = self._cache.get((scale.level, column, row, scale.factor), 3 * cell_w * cell_h, self.pyramid.cell)
                target = out[y0 - y : y1 - y, x0 - x : x1 - x]
                if cell is None:
                    target[:] = self.pyramid.background
                    d = scale.downsample
                    corrupt.append((round(x0 * d), round(y0 * d), round((x1 - x0) * d), round((y1 - y0) * d)))
                else:
                    target[:] = cell[y0 - row * cell_h : y1 - row * cell_h, x0 - column * cell_w : x1 - column * cell_w]
        return corrupt

    def read(
        self, x: int, y: int, width: int, height: int, out_size: int | tuple[int, int] | None = None
    ) -> np.ndarray:
        """Return a level-0 box as RGB, at `out_size`: a side, or (width, height). Outside the slide is glass."""
        size = (width, height) if out_size is None else out_size if isinstance(out_size, tuple) else (out_size,) * 2
        pixels, corrupt = self._render((x, y, width, height), size)
        if corrupt:
            raise ZooError(f"{self.path} is corrupt at x {corrupt[0][0]}, y {corrupt[0][1]}. Copy or scan it again.")
        return pixels

    def thumbnail(self, max_px: int = 2048) -> np.ndarray:
        """Return all of level 0, at most `max_px` on its longer side. Corrupt parts are blank."""
        return self.overview(max_px)[0]

    def overview(self, max_px: int, box: Box | None = None) -> tuple[np.ndarray, list[Box]]:
        """Return a thumbnail of the slide or of a `box`, and the level-0 boxes that no level could supply."""
        box = box or (0, 0, *self.size)
        shrink = max(1.0, max(box[2:]) / max_px)
        width, height = (max(1, round(side / shrink)) for side in box[2:])
        return self._render(box, (width, height))

    def _render(
        self, box: tuple[float, float, float, float], size: tuple[int, int], coarsest_level: int | None = None
    ) -> tuple[np.ndarray, list[Box]]:
        """Work in pieces, so that memory stays bounded even where the only level is far finer than the result."""
        x, y, width, height = box
        step_x, step_y = width / size[0], height / size[1]
        scale = self.scale_for(min(step_x, step_y), coarsest_level)
        piece_px = max(1, int(_PIECE_PX * scale.downsample / max(step_x, step_y)))
        out = np.empty((size[1], size[0], 3), np.uint8)

        def render_piece(corner: tuple[int, int]) -> list[Box]:
            top, left = corner
            target = out[top : top + piece_px, left : left + piece_px]
            h, w = target.shape[:2]
            part = x + left * step_x, y + top * step_y, w * step_x, h * step_y
            x0, x1 = self._span(part[0], part[2], scale, 0)
            y0, y1 = self._span(part[1], part[3], scale, 1)
            pixels = np.empty((y1 - y0, x1 - x0, 3), np.uint8)
            corrupt = self.cut(scale, x0, y0, pixels)
            if corrupt and scale.level:
                pixels, corrupt = self._render(part, (w, h), scale.level - 1)
            target[:] = _resize(pixels, w, h)
            return corrupt

        corners = list(product(range(0, size[1], piece_px), range(0, size[0], piece_px)))
        if len(corners) == 1:
            return out, render_piece(corners[0])
        pieces = track(ordered_map(render_piece, corners), f"Reading {self.name}", len(corners))
        return out, [box for corrupt in pieces for box in corrupt]

    def _span(self, start: float, length: float, scale: Scale, axis: int) -> tuple[int, int]:
        first, last = round(start / scale.downsample), round((start + length) / scale.downsample)
        if start + length <= self.size[axis] + 0.5:  # Level sizes are rounded down: don't add a rim of background.
            first, last = min(first, scale.size[axis] - 1), min(last, scale.size[axis])
        return first, max(last, first + 1)


def _resize(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    if width == height and pixels.shape[0] == pixels.shape[1]:
        return images.resize(pixels, width)
    filter_ = cv2.INTER_AREA if pixels.shape[1] >= 2 * width else cv2.INTER_LINEAR
    return cv2.resize(pixels, (width, height), interpolation=filter_)


def open_slide(path: PathLike, mpp: float | None = None, *, direct: bool = True) -> Slide:
    """Open whatever OpenSlide reads, or a plain image. A stated `mpp` (microns per pixel) wins over the file's.

    Without `direct`, every pixel comes through OpenSlide.
    """
    path = Path(path)
    opened = open_file(path)
    if isinstance(opened, np.ndarray):
        return Slide(path, ImagePyramid(opened), _pixel_size(path, mpp, {}))
    try:
        if max(opened.dimensions) > MAX_SIDE_PX:
            raise ZooError(f"{path} is past the limit of {MAX_SIDE_PX:,} px a side. Crop it to its tissue.")
        properties = opened.properties
        whole = zip(("x", "y", "width", "height"), (0, 0, *opened.dimensions), strict=True)
        x, y, width, height = (int(properties.get(f"openslide.bounds-{key}", default)) for key, default in whole)
        mpp = _pixel_size(path, mpp, properties)
        return Slide(path, SlidePyramid(path, opened, direct), mpp, (x, y, width, height))
    except BaseException:
        opened.close()
        raise


def _pixel_size(path: Path, stated: float | None, properties: Mapping[str, str]) -> float:
    low, high = PLAUSIBLE_MPP
    fix = "State its microns per pixel (about 0.25 at 40x) in an mpp column or, except for zoo tile, with --mpp."
    if stated is not None and not math.isnan(stated):
        if not low <= stated <= high:
            raise ZooError(f"{path}: {stated:g} microns per pixel is outside {low:g} to {high:g}. {fix}")
        return float(stated)
    if "openslide.mpp-x" not in properties:
        raise NoPixelSize(f"{path} states no pixel size. {fix}")
    across = float(properties["openslide.mpp-x"])
    down = float(properties.get("openslide.mpp-y", across))
    if not low <= across <= high:
        raise NoPixelSize(f"{path} states a pixel size of {across:.4g} microns, which is no microscope's. {fix}")
    if abs(down / across - 1) > SCALE_TOLERANCE:
        raise NoPixelSize(
            f"{path} states a pixel size of {across:.4g} by {down:.4g} microns, which is no square. {fix}"
        )
    return across
