"""A picture of a slide with its regions tinted by their calls."""

import cv2
import numpy as np

from zoo.ihc.blocks import Block, StainedSlide

LEAST_PX = 1024
NEGATIVE, POSITIVE = (0, 114, 178), (213, 40, 20)
TINTS = np.array([0.1, 0.2], np.float32)  # Light enough to leave the stain in view.
# Below this many pixels to a region, lines between regions would hide the tissue.
MIN_OUTLINED_PX = 12


class Overlay:
    """Blocks do not overlap, so each thread may paint its own."""

    def __init__(self, stained: StainedSlide) -> None:
        slide, overview = stained.slide, stained.tissue.thumbnail
        if max(overview.shape) < LEAST_PX:
            width, height = (max(1, round(side * LEAST_PX / max(slide.size))) for side in slide.size)
            overview = cv2.resize(slide.thumbnail(LEAST_PX), (width, height))
        self._pixels = overview.copy()
        self._scale = np.divide(overview.shape[1::-1], slide.size)

    def paint(self, block: Block, positive: np.ndarray) -> None:
        corners = np.cumsum(np.reshape(block.box, (2, 2)), axis=0)
        (left, top), (right, bottom) = np.rint(corners * self._scale).astype(int)
        if right == left or bottom == top:
            return
        part = self._pixels[top:bottom, left:right]
        regions = cv2.resize(block.regions, part.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        calls, inside = np.r_[0, positive].take(regions), regions > 0
        colours, weight = np.array([NEGATIVE, POSITIVE], np.uint8).take(calls, axis=0), TINTS.take(calls) * inside
        if inside.sum() >= MIN_OUTLINED_PX**2 * len(positive):
            edges = cv2.morphologyEx(regions.astype(np.float32), cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8)) > 0
            weight[edges & inside] = 0.9
        part[:] = cv2.blendLinear(colours, np.ascontiguousarray(part), weight, 1 - weight)

    def finish(self, caption: str) -> np.ndarray:
        """Return the picture over a strip that holds the key and an ASCII caption."""
        height, width = self._pixels.shape[:2]
        zoom = max(width, LEAST_PX) / LEAST_PX
        picture = np.full((height + round(40 * zoom), max(width, LEAST_PX), 3), 255, np.uint8)
        picture[:height, :width] = self._pixels
        for text, colour, x in (("positive", POSITIVE, 10), ("negative", NEGATIVE, 100), (caption, (0, 0, 0), 210)):
            corner = round(x * zoom), height + round(26 * zoom)
            cv2.putText(picture, text, corner, cv2.FONT_HERSHEY_SIMPLEX, 0.55 * zoom, colour, round(zoom), cv2.LINE_AA)
        return picture
