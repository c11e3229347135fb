"""Where a slide's pixels come from, one cell (a stored tile, or a fixed square) at a time."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import cv2
import numpy as np
import openslide
from PIL import Image

from zoo.errors import ZooError
from zoo.slides.direct import TiffTiles, TiledPage, shrink

CELL_PX = 512
MAX_STORED_TILE_PX = 2**27
# In these formats a level is one TIFF page, pixel for pixel. Others shift, overlap or pad their tiles.
_DIRECT_VENDORS = ("aperio", "generic-tiff")


@dataclass(frozen=True)
class Level:
    size: tuple[int, int]
    downsample: float
    cell: tuple[int, int]


class Pyramid(Protocol):
    levels: list[Level]
    background: tuple[int, ...]

    def cell(self, level: int, column: int, row: int, factor: int) -> np.ndarray | None:
        """Return a cell as RGB, reduced by 1, 2, 4 or 8, or None where it is corrupt. Safe in threads."""

    def close(self) -> None: ...


class ImagePyramid:
    """A plain image, held in memory."""

    def __init__(self, pixels: np.ndarray) -> None:
        self._pixels = pixels
        self.levels = [Level((pixels.shape[1], len(pixels)), 1.0, (CELL_PX, CELL_PX))]
        self.background: tuple[int, ...] = (255, 255, 255)

    def cell(self, level: int, column: int, row: int, factor: int) -> np.ndarray:
        part = self._pixels[row * CELL_PX : (row + 1) * CELL_PX, column * CELL_PX : (column + 1) * CELL_PX]
        part = cv2.copyMakeBorder(part, 0, -len(part) % factor, 0, -part.shape[1] % factor, cv2.BORDER_REPLICATE)
        return shrink(part, factor)

    def close(self) -> None:
        self._pixels = np.empty((0, 0, 3), np.uint8)


class SlidePyramid:
    """A file that OpenSlide opens. With `direct`, its tiles are decoded without OpenSlide wherever they can be."""

    def __init__(self, path: Path, handle: openslide.OpenSlide, direct: bool) -> None:
        self._path, self._handle = path, handle
        properties = handle.properties
        self.background = tuple(bytes.fromhex(properties.get("openslide.background-color", "FFFFFF")))
        self._pages: dict[int, TiledPage | None] = {}
        self.levels = []
        for index, (size, downsample) in enumerate(zip(handle.level_dimensions, handle.level_downsamples, strict=True)):
            w, h = (int(properties.get(f"openslide.level[{index}].tile-{side}", 0)) for side in ("width", "height"))
            if w * h > MAX_STORED_TILE_PX:  # OpenSlide would abort the process on failing to allocate one.
                raise ZooError(f"{path} is damaged: it claims tiles of {w:,} by {h:,} px. Copy or scan it again.")
            is_handy = w % 8 == h % 8 == 0 and min(w, h) >= 64 and max(w, h) <= 2048
            self.levels.append(Level(size, downsample, (w, h) if is_handy else (CELL_PX, CELL_PX)))
        self._tiff = TiffTiles(path) if direct and properties["openslide.vendor"] in _DIRECT_VENDORS else None

    def cell(self, level: int, column: int, row: int, factor: int) -> np.ndarray | None:
        page = self.direct_page(level)
        pixels = page.decode(column, row, factor) if page else None
        return self._from_openslide(level, column, row, factor) if pixels is None else pixels

    def direct_page(self, level: int) -> TiledPage | None:
        """Return the level's TIFF page, provided that its busiest tile decodes to what OpenSlide shows.

        Writers disagree on how to mark a tile's colour space, and a wrong guess would raise no error.
        """
        if level not in self._pages:
            page = self._tiff.pages.get(self.levels[level].size) if self._tiff else None
            is_sound = False
            if page and page.cell == self.levels[level].cell and (probe := page.busiest()):
                ours, theirs = page.decode(*probe, 8), self._from_openslide(level, *probe, 8)
                is_sound = ours is not None and theirs is not None and cv2.absdiff(ours, theirs).mean() < 5
            self._pages[level] = page if is_sound else None
        return self._pages[level]

    def _from_openslide(self, level: int, column: int, row: int, factor: int) -> np.ndarray | None:
        cell, downsample = self.levels[level].cell, self.levels[level].downsample
        corner = round(column * cell[0] * downsample), round(row * cell[1] * downsample)
        try:
            image = self._handle.read_region(corner, level, cell)
        except openslide.OpenSlideError:
            # One error leaves a handle failing for good, and it may have been another thread's: try alone.
            try:
                self._handle = openslide.OpenSlide(self._path)
                with openslide.OpenSlide(self._path) as alone:
                    image = alone.read_region(corner, level, cell)
            except openslide.OpenSlideError:
                return None
        rgba = np.asarray(image)
        if rgba[..., 3].min() < 255:  # Unscanned parts are transparent black, which would pass for tissue.
            rgba = np.asarray(Image.alpha_composite(Image.new("RGBA", cell, (*self.background, 255)), image))
        return shrink(cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), factor)

    def close(self) -> None:
        self._handle.close()
        if self._tiff:
            self._tiff.close()


class _Entry:
    __slots__ = ("is_loaded", "lock", "pixels", "size")

    def __init__(self, size: int) -> None:
        self.lock = threading.Lock()
        self.size = size
        self.is_loaded = False
        self.pixels: np.ndarray | None = None


class CellCache:
    """The latest cells. A thread waits for a cell that another is decoding, so each is decoded once."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: tuple[int, ...], size: int, load: Callable[..., np.ndarray | None]) -> np.ndarray | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            else:
                entry = self._entries[key] = _Entry(size)
                self._room -= size
                while self._room < 0:
                    self._room += self._entries.popitem(last=False)[1].size
        with entry.lock:
            if not entry.is_loaded:
                entry.pixels, entry.is_loaded = load(*key), True
        return entry.pixels

    def clear(self) -> None:
        with self._lock:
            self._room += sum(entry.size for entry in self._entries.values())
            self._entries.clear()
