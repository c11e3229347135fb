"""What a pathologist drew on a slide: where to score it, and which parts are positive or negative."""

import re
from pathlib import Path

import cv2
import numpy as np
import shapely

from zoo.data.headings import column_key
from zoo.errors import ZooError
from zoo.ihc.readings import NEGATIVE, POSITIVE
from zoo.ihc.superpixels import region_areas
from zoo.images import UnreadableImage, decode
from zoo.slides.annotations import regions_on
from zoo.slides.reader import Box, Slide

TUMOUR = "tumour"
# Any other class is left out, so a missed spelling would score all but the tumour. The last two are viewers' defaults.
_TUMOUR_NAMES = r"(viable)?(tumou?r|lymphoma|dlbcl)(areas?|regions?|cells|tissue)?\d*|roi\d*|(layer|annotationgroup)\d+"
UNMARKED, MARKED_NEGATIVE, MARKED_POSITIVE = 0, 1, 2
# How much of a region must be marked for it to have a label. A mask may mark nuclei alone.
MIN_OUTLINED, MIN_MASKED = 0.5, 0.1
_MARKS = dict.fromkeys(NEGATIVE, MARKED_NEGATIVE) | dict.fromkeys(POSITIVE, MARKED_POSITIVE)


class Outlines:
    """Areas of the classes Positive and Negative are labels, as are a mask's red and blue.

    Areas of class Tumor, or of none, confine the scoring, which keeps on-slide control tissue out of it. Any other
    class, such as Necrosis, is left out.
    """

    def __init__(self, slide: Slide, annotations: str | None = None, mask: str | None = None) -> None:
        self._size = slide.size
        self._mask = read_mask(Path(mask), slide.size) if mask else None
        drawn = regions_on(slide, annotations) if annotations else []
        drawn.sort(key=lambda region: -region.geometry.area)  # The smaller of two that overlap is painted last.
        self._geometries = [region.geometry for region in drawn]
        self._classes = [_class_of(region.label) for region in drawn]
        self._confined = TUMOUR in self._classes
        self._tree = shapely.STRtree(self._geometries)

    def scored(self, box: Box, shape: tuple[int, ...]) -> np.ndarray:
        """Return which pixels count, in a picture of `shape` that spans a level-0 box."""
        values = [None if name in _MARKS else int(name == TUMOUR) for name in self._classes]
        return self._paint(np.full(shape, not self._confined, np.uint8), box, values).view(bool)

    def region_labels(self, box: Box, regions: np.ndarray, positive_share: float) -> np.ndarray:
        """Return 1 for each positive region, 0 for each negative one and -1 where too little of it is marked."""
        marks = (
            np.zeros(regions.shape, np.uint8)
            if self._mask is None
            else cut_out(self._mask, self._size, box, regions.shape)
        )
        marks = self._paint(marks, box, [_MARKS.get(name) for name in self._classes])
        marked, positive = region_areas(regions, marks != UNMARKED), region_areas(regions, marks == MARKED_POSITIVE)
        if self._mask is None:  # Outlines stand for a verdict on all that they hold, so the greater part decides.
            return np.where(marked >= MIN_OUTLINED * region_areas(regions), 2 * positive >= marked, -1)
        return np.where(marked >= MIN_MASKED * region_areas(regions), positive >= positive_share * marked, -1)

    def _paint(self, canvas: np.ndarray, box: Box, values: list[int | None]) -> np.ndarray:
        x, y, width, height = box
        scale = np.array([canvas.shape[1] / width, canvas.shape[0] / height])
        for index in np.sort(self._tree.query(shapely.box(x, y, x + width, y + height))):
            if (value := values[index]) is None:
                continue
            for part in shapely.get_parts(shapely.clip_by_rect(self._geometries[index], x, y, x + width, y + height)):
                rings = [(shapely.get_coordinates(ring) - (x, y)) * scale - 0.5 for ring in shapely.get_rings(part)]
                if rings:
                    cv2.fillPoly(canvas, [np.rint(16 * ring).astype(np.int32) for ring in rings], value, shift=4)
        return canvas


def _class_of(label: str | None) -> str:
    return TUMOUR if not label or re.fullmatch(_TUMOUR_NAMES, column_key(label)) else label.lower()


def read_mask(path: Path, slide_size: tuple[int, int]) -> np.ndarray:
    """Read a picture of the whole slide, at any scale, in which red is positive and blue negative."""
    try:
        red, green, blue = (channel > 127 for channel in cv2.split(decode(path.read_bytes())))
    except (FileNotFoundError, UnreadableImage) as error:
        raise ZooError(f"The mask {path} cannot be read: {error}. Correct its path, or save it as PNG.") from error
    height, width = red.shape
    if abs(width * slide_size[1] / slide_size[0] - height) > max(2, 0.01 * height):
        raise ZooError(
            f"The mask {path} is {width} x {height} px, another shape than its slide's {slide_size[0]} x "
            f"{slide_size[1]}. A mask must span the whole slide."
        )
    marks = (red & ~green & ~blue) * np.uint8(MARKED_POSITIVE) + (blue & ~green & ~red) * np.uint8(MARKED_NEGATIVE)
    if not marks.any():
        raise ZooError(
            f"The mask {path} has no red or blue. Paint positive cells or areas red, and negative ones blue."
        )
    return marks


def cut_out(image: np.ndarray, slide_size: tuple[int, int], box: Box, shape: tuple[int, ...]) -> np.ndarray:
    """Sample a level-0 box, at `shape`, from an image that spans the whole slide."""
    for axis, start, length, whole in ((0, box[1], box[3], slide_size[1]), (1, box[0], box[2], slide_size[0])):
        centres = start + (np.arange(shape[axis]) + 0.5) * length / shape[axis]
        image = image.take((centres * image.shape[axis] / whole).astype(int), axis, mode="clip")
    return image
