"""A case's regions of interest: the tiles with most nuclei, found without segmenting whole slides."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import cv2
import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.morphometry.nuclei import COARSE_MPP, keep_only, segment, spot_nuclei, unmix
from zoo.morphometry.outlines import MPP
from zoo.morphometry.texture import count_levels, sub_visual_features
from zoo.morphometry.visual import measure_nuclei, visual_features
from zoo.parallel import ordered_map
from zoo.slides.reader import Box, Slide
from zoo.slides.tissue import TissueMask, find_tissue

MAX_MPP = 1.1  # Coarser than 10x, a nucleus is a few pixels.
# The coarse count only has to get the densest tiles onto a shortlist this much longer than is needed.
RUNNERS_UP = 3


@dataclass(frozen=True, eq=False)
class Tile:
    """A level-0 `box` of an open slide."""

    slide: Slide
    tissue: TissueMask
    box: Box

    def read(self, mpp: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the pixels at `mpp`, and which of them are tissue."""
        x, y, width, height = self.box
        size = (max(1, round(width * self.slide.mpp / mpp)), max(1, round(height * self.slide.mpp / mpp)))
        within = cv2.resize(self.mask().astype(np.uint8), size, interpolation=cv2.INTER_NEAREST).view(bool)
        return self.slide.read(x, y, width, height, size), within

    def mask(self) -> np.ndarray:
        x, y, width, height = np.divide(self.box, self.tissue.downsample * 2)
        return self.tissue.mask[int(y) : int(np.ceil(y + height)), int(x) : int(np.ceil(x + width))]


@dataclass(frozen=True, eq=False)
class Region:
    """A tile with its pixels and nuclei at `MPP`."""

    tile: Tile
    pixels: np.ndarray
    within: np.ndarray
    labels: np.ndarray

    @property
    def count(self) -> int:
        return int(self.labels.max())


def cut_tiles(slide: Slide, tile_um: float, annotations: PathLike | None = None) -> list[Tile]:
    """Return the tiles that hold tissue. Those at the far edges are smaller, as is an image smaller than a tile."""
    if slide.mpp > MAX_MPP:
        raise ZooError(
            f"{slide.path} has {slide.mpp:g} microns per pixel, too coarse to outline nuclei. Use a scan at 20x or 40x."
        )
    tissue, side = find_tissue(slide), round(tile_um / slide.mpp)
    if annotations is not None:
        tissue = _inside(tissue, slide, annotations)
    left, top, width, height = slide.bounds
    if max(width, height) <= 1.05 * side:  # 5120 px is one tile, whichever scanner's 40x it is.
        side = max(width, height)
    corners = product(range(0, height, side), range(0, width, side))
    tiles = [Tile(slide, tissue, (left + x, top + y, min(side, width - x), min(side, height - y))) for y, x in corners]
    return [tile for tile in tiles if tile.mask().any()] or tiles[:1]


def _inside(tissue: TissueMask, slide: Slide, annotations: PathLike) -> TissueMask:
    import shapely

    from zoo.slides.annotations import covered, regions_on

    rows, columns = np.nonzero(tissue.mask)
    x, y = (columns + 0.5) * tissue.downsample[0], (rows + 0.5) * tissue.downsample[1]
    mask = np.zeros_like(tissue.mask)
    mask[rows, columns] = shapely.contains_xy(covered(regions_on(slide, annotations)), x, y)
    return replace(tissue, mask=mask)


def coarse_count(tile: Tile) -> int:
    """Count likely nuclei on a sixteenth of the pixels that segmenting needs."""
    pixels, within = tile.read(COARSE_MPP)
    return int(np.count_nonzero(spot_nuclei(_on_glass(pixels, within)) & within))


def segmented(tile: Tile) -> Region:
    pixels, within = tile.read(MPP)
    return Region(tile, pixels, within, keep_only(segment(_on_glass(pixels, within)), within))


def _on_glass(pixels: np.ndarray, within: np.ndarray) -> np.ndarray:
    """Blank pen and dirt, which would set the level that nuclei are judged by."""
    return cv2.copyTo(pixels, within.view(np.uint8), np.full_like(pixels, 255))


def densest(tiles: Sequence[Tile], count: int, threads: int | None = None) -> list[Region]:
    """Return the `count` tiles with most nuclei, the densest first. A tile that is part glass has fewer."""
    if len(tiles) > count + RUNNERS_UP:
        counts = np.array(list(ordered_map(coarse_count, tiles, threads)))
        tiles = [tiles[position] for position in np.argsort(-counts, kind="stable")[: count + RUNNERS_UP]]
    return sorted(ordered_map(segmented, tiles, threads), key=lambda region: -region.count)[:count]


def describe(regions: Sequence[Region], threads: int | None = None) -> dict[str, float]:
    """Return the features of all the regions' nuclei and tissue together. There must be some nuclei."""
    nuclei, *counts = zip(*ordered_map(_measure, [region for region in regions if region.count], threads), strict=True)
    histograms, pairs, (tissue_px, background_px, background_stain) = (np.sum(each, axis=0) for each in counts)
    visual = visual_features(pd.concat(nuclei), tissue_px * MPP**2, background_stain / max(background_px, 1))
    return visual | sub_visual_features(histograms, pairs)


def _measure(region: Region) -> tuple[pd.DataFrame, np.ndarray, np.ndarray, tuple[float, ...]]:
    haematoxylin, eosin, stained = unmix(region.pixels)
    tissue = (stained & region.within) | (region.labels > 0)
    background = haematoxylin[tissue & (region.labels == 0)]
    totals = (int(np.count_nonzero(tissue)), background.size, background.sum(dtype=float))
    nuclei = measure_nuclei(region.labels, haematoxylin, eosin)
    return nuclei, *count_levels(region.pixels, haematoxylin, eosin, tissue), totals
