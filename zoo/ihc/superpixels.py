"""Compact regions of tissue. A slide is read at the scale that makes a region `REGION_PX` across."""

import cv2
import numpy as np
from skimage.segmentation import slic

REGION_PX = 30
PATCH_PX = 32
# Borders are found at a fifth of the resolution: they follow zones of tissue, not single nuclei, for 1/25 of the work.
COARSE = 5
# A colour difference of this much, in Lab, weighs as much as a region's width.
COMPACTNESS = 15
MIN_REGION_SHARE = 0.4


def find_superpixels(pixels: np.ndarray, tissue: np.ndarray) -> np.ndarray:
    """Label SLIC superpixels from 1 up, cut to the tissue. Glass, and scraps at its edge, are 0."""
    height, width = tissue.shape
    coarse = cv2.resize(
        pixels, (max(1, round(width / COARSE)), max(1, round(height / COARSE))), interpolation=cv2.INTER_AREA
    )
    lab = cv2.cvtColor(cv2.GaussianBlur(coarse, (3, 3), 0.8).astype(np.float32) / 255, cv2.COLOR_RGB2Lab)
    # scikit-image stretches its input to the range 0 to 1, which would make borders depend on the block's contrast.
    compactness = COMPACTNESS / max(float(np.ptp(lab)), 1.0)
    count = max(1, round(height * width / REGION_PX**2))
    labels = slic(lab, count, compactness, max_num_iter=4, convert2lab=False, start_label=1).astype(np.int32)
    labels = cv2.resize(labels, (width, height), interpolation=cv2.INTER_NEAREST_EXACT) * tissue
    kept = np.bincount(labels.ravel()) >= MIN_REGION_SHARE * REGION_PX**2
    kept[0] = False
    return (np.cumsum(kept) * kept).astype(np.int32)[labels]


def region_areas(labels: np.ndarray, where: np.ndarray | None = None) -> np.ndarray:
    """Count each region's pixels, or those of them that are true in `where`."""
    return np.bincount(labels.ravel() if where is None else labels[where], minlength=labels.max() + 1)[1:]


def region_boxes(labels: np.ndarray) -> np.ndarray:
    """Return each region's (left, top, right, bottom)."""
    from scipy.ndimage import find_objects

    boxes = [(across.start, down.start, across.stop, down.stop) for down, across in find_objects(labels)]
    return np.array(boxes, int).reshape(-1, 4)


def cut_patches(pixels: np.ndarray, labels: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """Return a square around each region. All outside the region is pure white, and nothing inside it is."""
    half = PATCH_PX // 2
    left, top = ((boxes[:, :2] + boxes[:, 2:]) // 2).T

    def squares(image: np.ndarray) -> np.ndarray:
        padded = cv2.copyMakeBorder(image, half, half, half, half, cv2.BORDER_CONSTANT)
        window = (PATCH_PX, PATCH_PX, *image.shape[2:])
        return np.lib.stride_tricks.sliding_window_view(padded, window)[top, left].reshape(-1, *window)

    patches = np.minimum(squares(pixels), 254)
    patches[squares(labels) != np.arange(1, len(boxes) + 1)[:, None, None]] = 255
    return patches
