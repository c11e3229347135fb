"""Slides with known contents, and a model that reads a tile's position from its pixels."""

from dataclasses import dataclass, field
from types import SimpleNamespace

import cv2
import numpy as np
import tifffile

from zoo.inference.predictor import Outputs
from zoo.predictions.table import Marks
from zoo.spec import Task, TileSpec
from zoo.synthetic.tissue import Look, draw_tissue

GLASS = 243
PX_PER_LEVEL = 16


def tissue(height, width, seed=0):
    return draw_tissue(height, width, Look(24, 5), np.ones(3), np.random.default_rng(seed))


def glass(height, width, colour=GLASS):
    return np.full((height, width, 3), colour, np.uint8)


def positions(height, width):
    """Pink, grainy pixels whose red rises with x and whose blue rises with y. Up to 1,900 px a side."""
    rng = np.random.default_rng(0)
    grain = rng.integers(60, 110, (height // 4 + 1, width // 4 + 1), dtype=np.uint8)
    green = cv2.resize(grain, None, fx=4, fy=4, interpolation=cv2.INTER_LINEAR)[:height, :width]
    y, x = np.mgrid[:height, :width] + 0.5
    dither = rng.random((height, width))  # So that a mean holds fractions of a grey level.
    return np.dstack([130 + x / PX_PER_LEVEL + dither, green, 130 + y / PX_PER_LEVEL + dither]).astype(np.uint8)


def centres(tiles):
    """The (x, y) of each tile's centre, from its pixels alone."""
    return (np.asarray(tiles).mean(axis=(1, 2))[:, ::2] - 130) * PX_PER_LEVEL


def write_leica(path, pixels, offset, size):
    """Write an SCN at 0.5 microns whose scan lies at `offset` on a larger, otherwise transparent level 0."""
    height, width = pixels.shape[:2]
    description = f"""<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
    <collection sizeX="{size[0] * 500}" sizeY="{size[1] * 500}"><image>
    <pixels sizeX="{width}" sizeY="{height}"><dimension sizeX="{width}" sizeY="{height}" r="0" ifd="0"/></pixels>
    <view sizeX="{width * 500}" sizeY="{height * 500}" offsetX="{offset[0] * 500}" offsetY="{offset[1] * 500}"/>
    <scanSettings><objectiveSettings><objective>20</objective></objectiveSettings><illuminationSettings>
    <illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>
    </image></collection></scn>"""
    scale = {"resolution": (20_000, 20_000), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, pixels, tile=(256, 256), description=description, metadata=None, **scale)
    return path


def spoil(path, level, cells):
    """Overwrite the start of some stored tiles, given by their number in the level."""
    with tifffile.TiffFile(path) as tiff:
        offsets = tiff.pages[level].dataoffsets
    with path.open("r+b") as file:
        for cell in cells:
            file.seek(offsets[cell])
            file.write(b"\x55" * 64)


@dataclass
class Locator:
    """Stands in for a Predictor. Calls a tile `hit` if its pixels say that its centre lies in `target`."""

    tile: TileSpec = field(default_factory=lambda: TileSpec(64, 0.5, input_px=32))
    target: tuple = (0, 0, 0, 0)  # left, top, right, bottom
    fingerprint: str = "first"
    seen: int = 0
    tasks = (Task("spot", ("miss", "hit")),)
    checksum, precision, threads, job_tiles = "sum", "auto", 2, 8
    marks, config = Marks(), SimpleNamespace(stain=None)

    def run(self, tiles, staining=None):
        self.seen += len(tiles)
        found = centres(tiles) if len(tiles) else np.empty((0, 2))
        hit = ((found >= self.target[:2]) & (found < self.target[2:])).all(axis=1)
        scores = {"spot": np.where(hit, "hit", "miss").astype(object), "spot.miss": 1.0 - hit, "spot.hit": 1.0 * hit}
        return Outputs(scores | {"seen_x": found[:, 0], "seen_y": found[:, 1]}, found)
