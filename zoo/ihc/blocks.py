"""A slide as a stream of blocks, each masked, divided into regions, normalised and separated into its stains."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import TypeVar

import numpy as np

from zoo.errors import ZooError
from zoo.ihc.normalisation import StainProfile, find_glass, measure_profile, normalised_stains, pink_share, recolour
from zoo.ihc.outlines import Outlines, cut_out
from zoo.ihc.spec import RegionSpec
from zoo.ihc.superpixels import REGION_PX, cut_patches, find_superpixels, region_areas, region_boxes
from zoo.parallel import ordered_map
from zoo.progress import track
from zoo.slides.reader import Box, Slide
from zoo.slides.tiling import MAX_CORRUPT_SHARE
from zoo.slides.tissue import find_tissue

Result = TypeVar("Result")

BLOCK_PX = 24 * REGION_PX
PROFILE_WINDOWS, WINDOW_PX = 24, 96
MIN_PIXELS_ACROSS = 12
MAX_PINK_SHARE = 0.3
# A pixel is part of a cell from this share of the counterstain's density up.
CELL_DENSITY = 0.5
# A speck of DAB in bare stroma is all of its stained area. So a region counts as at least this full of cells.
MIN_CELL_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Block:
    """A level-0 `box` of a slide. `regions` numbers its superpixels from 1, over the pixels of `stains`."""

    box: Box
    regions: np.ndarray
    stains: np.ndarray

    @cached_property
    def boxes(self) -> np.ndarray:
        return region_boxes(self.regions)

    @property
    def places(self) -> np.ndarray:
        """Each region's level-0 (x, y, width, height)."""
        scale = np.tile(np.divide(self.box[2:], self.regions.shape[::-1]), 2)
        corners = np.rint(self.boxes * scale + np.tile(self.box[:2], 2)).astype(np.int32)
        return np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])

    def patches(self) -> np.ndarray:
        return cut_patches(recolour(self.stains), self.regions, self.boxes)

    def dab_share(self, spec: RegionSpec, reference: float) -> np.ndarray:
        """Return the share of each region's cells, by area, that DAB stains."""
        brown = self.stains[..., 1] >= spec.dab_density * math.log(10)
        cells = region_areas(self.regions, brown | (self.stains[..., 0] >= CELL_DENSITY * reference))
        return region_areas(self.regions, brown) / np.maximum(cells, MIN_CELL_SHARE * region_areas(self.regions))


class StainedSlide:
    """An open slide, its tissue and its stain profile. `corrupt` counts the blocks that could not be decoded."""

    def __init__(self, slide: Slide, spec: RegionSpec, outlines: Outlines | None = None) -> None:
        if spec.size_um / slide.mpp < MIN_PIXELS_ACROSS:
            raise ZooError(
                f"{slide.path} is too coarse, at {slide.mpp:.3g} microns per pixel, for regions of {spec.size_um:g} "
                f"microns. It needs {spec.size_um / MIN_PIXELS_ACROSS:.3g} or finer."
            )
        self.slide, self.outlines, self.tissue = slide, outlines or Outlines(slide), find_tissue(slide)
        self.downsample = spec.size_um / REGION_PX / slide.mpp
        self.corrupt = 0
        self._scored = self.tissue.mask & self.outlines.scored((0, 0, *slide.size), self.tissue.mask.shape)
        self.profile = self._measure()

    def map(self, work: Callable[[Block], Result], reference: float) -> Iterator[Result]:
        """Yield `work(block)`, run in threads, for each block with a region. Only a few blocks are held at once."""

        def run(box: Box) -> list[Result] | None:
            if (pixels := self._read(box)) is None:
                return None
            regions = find_superpixels(pixels, self._tissue_in(box, pixels.shape[:2]))
            if not regions.any():
                return []
            return [work(Block(box, regions, normalised_stains(pixels, self.profile, reference)))]

        boxes = self._boxes()
        for results in track(ordered_map(run, boxes), self.slide.name, len(boxes)):
            self.corrupt += results is None
            if self.corrupt > MAX_CORRUPT_SHARE * len(boxes):
                raise ZooError(
                    f"{self.slide.path} is corrupt: over {MAX_CORRUPT_SHARE:.0%} of its tissue lies in blocks that "
                    "cannot be decoded. Copy or scan it again."
                )
            yield from results or ()

    def _boxes(self) -> list[Box]:
        """Cut the slide into blocks, and keep those with tissue. A narrow rest joins the block before it."""
        side = BLOCK_PX * self.downsample
        spans = []
        for length in self.slide.size[::-1]:
            starts = [round(side * step) for step in range(max(1, math.ceil(length / side - 0.25)))]
            spans.append(list(zip(starts, np.diff([*starts, length]).tolist(), strict=True)))
        across, down = self.tissue.downsample
        return [
            (x, y, width, height)
            for (y, height), (x, width) in product(*spans)
            if self._scored[
                int(y / down) : int((y + height) / down) + 1, int(x / across) : int((x + width) / across) + 1
            ].any()
        ]

    def _read(self, box: Box) -> np.ndarray | None:
        width, height = (max(1, round(side / self.downsample)) for side in box[2:])
        try:
            return self.slide.read(*box, (width, height))
        except ZooError:
            return None

    def _tissue_in(self, box: Box, shape: tuple[int, ...]) -> np.ndarray:
        return cut_out(self._scored, self.slide.size, box, shape)

    def _measure(self) -> StainProfile:
        """Sample windows spread evenly through the tissue. A profile for each region would erase what sets it apart."""
        places = np.flatnonzero(self._scored)
        width, height = (min(round(WINDOW_PX * self.downsample), side) for side in self.slide.size)
        count = min(PROFILE_WINDOWS, len(places), math.ceil(math.prod(self.slide.size) / (width * height)))
        samples = [np.empty((0, 3), np.uint8)]
        for place in places[((np.arange(count) + 0.5) * len(places) / max(count, 1)).astype(int)]:
            centre = np.multiply(divmod(place, self._scored.shape[1])[::-1], self.tissue.downsample)
            x, y = (
                (centre - (width / 2, height / 2))
                .clip(0, np.subtract(self.slide.size, (width, height)))
                .astype(int)
                .tolist()
            )
            if (pixels := self._read(box := (x, y, width, height))) is not None:
                samples.append(pixels[self._tissue_in(box, pixels.shape[:2])])
        step = 1 + max(self.tissue.mask.shape) // 512
        pixels, glass = np.concatenate(samples), find_glass(self.tissue.thumbnail[::step, ::step])
        if pink_share(pixels, glass) > MAX_PINK_SHARE:  # Eosin would be read as DAB.
            raise ZooError(f"{self.slide.path} is pink, as H&E is, and not blue and brown. Give only DAB slides.")
        return measure_profile(pixels, glass)
