"""Find tissue on a thumbnail: whatever is stained or textured against the slide's own glass, and is not pen.

No threshold is fitted to the image, as Otsu's is: that would split a region that is all tissue, or all glass, in two.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from zoo.slides.reader import Slide

MASK_MPP = 8.0
MAX_MASK_PX = 3072
_SMALL_MASK_PX, _FINEST_MPP = 256, 2.0  # Small regions get a finer mask, short of showing the camera's noise.
_PEN_EDGE_UM = 120.0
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
    length_um = max(slide.size) * slide.mpp
    length_px = max(length_um / MASK_MPP, min(_SMALL_MASK_PX, length_um / _FINEST_MPP), 1)
    thumbnail, corrupt = slide.overview(min(int(length_px), MAX_MASK_PX))
    step = max(slide.size) / max(thumbnail.shape[:2])
    mask, pen = classify(thumbnail, slide.mpp * step)
    for x, y, width, height in corrupt:  # These may be tissue: let their tiles be tried, and counted as corrupt.
        mask[int(y / step) : int((y + height) / step) + 1, int(x / step) : int((x + width) / step) + 1] = True
    return TissueMask(mask, pen, thumbnail, slide.size)


def classify(pixels: np.ndarray, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """Return which pixels of an RGB thumbnail are tissue, and which are pen."""
    if max(pixels.shape[:2]) <= 4:  # Too little to judge, and OpenCV would take so small an array for a scalar.
        return np.zeros(pixels.shape[:2], bool), np.zeros(pixels.shape[:2], bool)
    red, green, blue = cv2.split(pixels)
    gap = _square(_GAP_UM, mpp)
    texture = cv2.blur(cv2.morphologyEx(green, cv2.MORPH_GRADIENT, _NEAR), gap.shape)
    glass = _glass_colour(pixels, texture)
    # What each channel absorbs. Stains absorb unevenly; shadows, dust and the coverslip's edge are grey.
    absorbed = [
        cv2.subtract(np.full_like(red, glass[index]), channel) for index, channel in enumerate((red, green, blue))
    ]
    most = cv2.max(cv2.max(absorbed[0], absorbed[1]), absorbed[2])
    colour = most - cv2.min(cv2.min(absorbed[0], absorbed[1]), absorbed[2])
    tint = cv2.blur(colour, gap.shape)
    is_faint = (tint >= 7) | (tint >= 3) & (texture >= 4)
    # Both averages reach past the tissue's edge, and so does a JPEG's colour: take that back.
    faint: np.ndarray = cv2.erode(is_faint.view(np.uint8), gap)
    mask = faint & (most >= 4) | (colour >= 12) & (most >= 16)
    rim = len(gap)  # Without a rim of glass, the gap between tissue and the slide's edge would close too.
    mask = cv2.morphologyEx(np.pad(mask, rim), cv2.MORPH_CLOSE, gap)[rim:-rim, rim:-rim]
    pen = _pen(red, green, blue, mask, mpp)
    return mask.view(bool) & ~pen, pen


def _glass_colour(pixels: np.ndarray, texture: np.ndarray) -> list[float]:
    """Return the usual colour of what is bright, even and nearly grey. Pure white is a scanner's filler, not glass."""
    step = max(1, max(texture.shape) // 192)
    sample, rough = pixels[::step, ::step].reshape(-1, 3), texture[::step, ::step].ravel()
    low, high = sample.min(axis=1), sample.max(axis=1)
    is_even = rough <= np.where((low >= 232) & (high - low <= 8), 10, 3)  # Near white, noise is no sign of tissue.
    glass = sample[is_even & (low >= 180) & (low < 254) & (high - low <= 20)]
    return np.median(glass, axis=0).round().tolist() if len(glass) >= 0.02 * len(sample) else [250.0] * 3


def _pen(red: np.ndarray, green: np.ndarray, blue: np.ndarray, stained: np.ndarray, mpp: float) -> np.ndarray:
    """Find strokes of a colour that no stain gives, then follow them into their paler edges."""

    def times(channel: np.ndarray, factor: float, plus: float = 0) -> np.ndarray:
        return cv2.convertScaleAbs(channel, alpha=factor, beta=plus)

    is_green = (green > times(red, 1.1, 10)) & (blue < times(green, 1.25))
    is_green &= (blue < times(green, 1, 6)) | (green > times(red, 1.4))  # Pale haematoxylin is a greenish blue.
    is_blue = (blue > times(red, 2.2, 20)) & (green > red)
    is_not_brown = times(blue, 1, 4) > green
    is_red = (red > times(green, 4, 10)) & (red > times(blue, 2.2)) & is_not_brown
    # Ink over tissue is as purple as dense, heavily stained nuclei, but far darker than the rest of its slide.
    brightest = cv2.max(red, blue)
    usual = cv2.mean(brightest, np.ascontiguousarray(stained))[0]
    is_black = (brightest < 72) & ((brightest < times(green, 1, 22)) | (brightest < 0.4 * usual)) & is_not_brown
    # Nuclei and red cells can have these colours too, but are narrower than any stroke.
    pen = cv2.morphologyEx((is_green | is_blue | is_red | is_black).view(np.uint8), cv2.MORPH_OPEN, _square(24, mpp))
    if not pen.any():
        return pen.view(bool)
    is_cold = (times(green, 1, 6) > red) & (red < 200)
    is_scarlet = (cv2.subtract(red, blue) > times(cv2.subtract(blue, green), 3, 20)) & is_not_brown
    edges = (is_cold | is_scarlet | (brightest < 100) | (pen > 0)).view(np.uint8)
    for _ in range(min(32, round(_PEN_EDGE_UM / mpp))):
        pen = cv2.bitwise_and(cv2.dilate(pen, _NEAR), edges)
    return cv2.dilate(pen, _NEAR).view(bool)


def _square(side_um: float, mpp: float) -> np.ndarray:
    side_px = max(3, int(side_um / mpp / 2) * 2 + 1)
    return np.ones((side_px, side_px), np.uint8)
