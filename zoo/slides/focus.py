"""Tell badly blurred tiles from sharp ones, however faint their stain."""

import cv2
import numpy as np

from zoo.slides.direct import shrink

MIN_SHARPNESS = 0.35  # Real tissue scores about 1.3; blurred by 1, 2 and 3 microns (sigma), 0.6, 0.25 and 0.05.
_JUDGED_MPP = 0.9
_NOISE = 3.0  # The curvature, in grey levels, that JPEG leaves on an even surface.


def sharpness(tile: np.ndarray, mpp: float) -> float:
    """Return curvature over slope in the green channel, at about a micron per pixel or coarser. A flat tile has 0.

    Both grow with contrast, so their ratio does not. Blur takes away curvature first.
    """
    green = cv2.extractChannel(tile, 1)
    while mpp < _JUDGED_MPP and len(green) >= 32:
        even = len(green) // 2 * 2
        green, mpp = shrink(green[:even, :even], 2), mpp * 2
    if len(green) < 8:
        return float("inf")
    slope = np.hypot(cv2.norm(green[:, 1:], green[:, :-1]), cv2.norm(green[1:], green[:-1]))
    curvature = cv2.norm(cv2.Laplacian(green, cv2.CV_16S)[1:-1, 1:-1])
    return max(0.0, float((curvature - _NOISE * (len(green) - 2)) / slope)) if slope else 0.0
