"""Find tissue on a thumbnail: whatever is stained or textured against the slide's own glass, and is not pen.

No threshold is fitted to the image, as Otsu's is: that would split a region that is all tissue, or all glass, in two.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from zoo.slides.reader import Slide

MASK_MPP = 8.0
MASK_PX = (256, 3072)  # The least and the most on the longer side.
_GAP_UM = 40.0  # Narrower gaps, such as those between nuclei or left by ice, count as tissue.
_NEAR = np.ones((3, 3), np.uint8)


@dataclass(frozen=True)
class TissueMask:
    """Boolean `mask` and `pen` over `thumbnail`, which spans all `size` (width, height) of level 0."""

    mask: np.ndarray
    pen: np.ndarray
    thumbnail: np.ndarray
    size: tuple[int, int]

    @property
    def downsample(self) -> tuple[float, float]:
        """Level-0 pixels per mask pixel, along x and y."""
        return self.size[0] / self.mask.shape[1], self.size[1] / self.mask.shape[0]


def find_tissue(slide: Slide) -> TissueMask:
    thumbnail, corrupt = slide.overview(int(np.clip(max(slide.size) * slide.mpp / MASK_MPP, *MASK_PX)))
    step = max(slide.size) / max(thumbnail.shape[:2])
    mask, pen = classify(thumbnail, slide.mpp * step)
    for x, y, width, height in corrupt:  # These may be tissue: let their tiles be tried, and counted as corrupt.
        mask[int(y / step) : int((y + height) / step) + 1, int(x / step) : int((x + width) / step) + 1] = True
    return TissueMask(mask, pen, thumbnail, slide.size)


def classify(pixels: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Return which pixels of an RGB thumbnail are tissue, and which are pen."""
    red, green, blue = cv2.split(pixels)
    gap_px = int(np.clip(round(_GAP_UM / mpp / 2) * 2 + 1, 3, 63))
    texture = cv2.blur(cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _NEAR), (gap_px, gap_px))
    glass = _glass_colour(pixels, texture)
    # What each channel absorbs. Stains absorb unevenly; shadows, dust and the coverslip's edge are grey.
    absorbed = [cv2.subtract(level, channel) for level, channel in zip(glass, (red, green, blue), strict=True)]
    most = cv2.max(cv2.max(absorbed[0], absorbed[1]), absorbed[2])
    colour = most - cv2.min(cv2.min(absorbed[0], absorbed[1]), absorbed[2])
    is_faint = (cv2.blur(colour, (gap_px, gap_px)) >= 4) & (texture >= 4) & (most >= 4)
    mask = ((colour >= 12) | is_faint).view(np.uint8)
    mask = cv2.morphologyEx(mask, cv2.MORPH_CLOSE, np.ones((gap_px, gap_px), np.uint8))
    pen = _pen(red, green, blue)
    return mask.view(bool) & ~pen, pen


def _glass_colour(pixels: np.ndarray, texture: np.ndarray) -> list[float]:
    """Return the usual colour of what is bright, even and nearly grey. Pure white is a scanner's filler, not glass."""
    step = max(1, max(texture.shape) // 192)
    sample, is_even = pixels[::step, ::step].reshape(-1, 3), texture[::step, ::step].ravel() <= 3
    low, high = sample.min(axis=1), sample.max(axis=1)
    glass = sample[is_even & (low >= 180) & (low < 254) & (high - low <= 20)]
    return np.median(glass, axis=0).round().tolist() if len(glass) >= 0.02 * len(sample) else [250.0] * 3


def _pen(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    def times(channel: np.ndarray, factor: float, plus: float = 0) -> np.ndarray:
        return cv2.convertScaleAbs(channel, alpha=factor, beta=plus)

    is_green = (green > times(red, 1.1, 10)) & (blue < times(green, 1.1, 6))
    is_blue = (blue > times(red, 1.9, 20)) & (green > red)
    is_red = (red > times(green, 4, 20)) & (red > times(blue, 2))
    is_black = (cv2.max(red, blue) < 95) & (times(blue, 1.4, 8) > red)
    pen = cv2.morphologyEx((is_green | is_blue | is_red | is_black).view(np.uint8), cv2.MORPH_OPEN, _NEAR)
    return cv2.dilate(pen, _NEAR).view(bool)
