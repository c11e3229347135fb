"""Nuclei in H&E, by stain deconvolution and a watershed from closed edges. Nothing here is learnt."""

import cv2
import numpy as np
from skimage.segmentation import watershed

from zoo.morphometry.outlines import MPP, Outlines, blobs, propose, smooth
from zoo.slides.stains import deconvolve

# Ruifrok's eosin absorbs less blue than it does on scanned slides, so blood and collagen would pass for nuclei.
STAINS = np.array([[0.651, 0.701, 0.290], [0.216, 0.801, 0.558]])
TISSUE_DENSITY = 0.15  # of both stains together
LEAST_LEVEL = 0.35  # Keeps the grain of bare neuropil from being stretched into nuclei.
NOISE_UM = 0.25
SURROUNDINGS_UM = 8.0
MIN_EDGE = 0.33
MIN_STAIN = 0.85
MAX_OVERLAP = 0.15
# The watershed may move an outline out by this much, as far as stain stays this share of the way up from outside.
REACH_UM = 1.0
RIM_SHARE = 0.3
MIN_AREA_UM2 = 5.0
COARSE_MPP = 2.0


def unmix(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return haematoxylin, eosin, and where there is enough of them to be tissue."""
    haematoxylin, eosin = cv2.split(deconvolve(pixels, STAINS))
    return haematoxylin, eosin, haematoxylin + eosin > TISSUE_DENSITY


def segment(pixels: np.ndarray, mpp: float = MPP) -> np.ndarray:
    """Return int32 instance labels, from 1, for an RGB region of `mpp` microns per pixel.

    The work is done at 0.5 µm, so scans at 20x and 40x give the same nuclei.
    """
    height, width = pixels.shape[:2]
    size = (max(1, round(width * mpp / MPP)), max(1, round(height * mpp / MPP)))
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if mpp < MPP else cv2.INTER_CUBIC)
    haematoxylin, _, tissue = unmix(pixels)
    stain = smooth(cv2.morphologyEx(haematoxylin, cv2.MORPH_CLOSE, _disc(MPP)), NOISE_UM)  # Closes chromatin's gaps.
    stain = _relative(stain, tissue, MPP)
    return resize_labels(keep_only(_flood(_choose(propose(stain), stain.shape), stain)), (width, height))


def spot_nuclei(pixels: np.ndarray) -> np.ndarray:
    """Mark one pixel for each likely nucleus in an RGB region at `COARSE_MPP`: enough to rank regions by."""
    haematoxylin, _, tissue = unmix(pixels)
    return blobs(_relative(haematoxylin, tissue, COARSE_MPP), 2.0, MIN_STAIN, 0.1, COARSE_MPP)


def resize_labels(labels: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Resize to (width, height), rounding off the steps that enlarging leaves."""
    if size == labels.shape[::-1]:
        return labels
    resized = cv2.resize(labels.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    return (cv2.medianBlur(resized, 3) if size[0] > 1.5 * labels.shape[1] else resized).astype(np.int32)


def keep_only(labels: np.ndarray, within: np.ndarray | None = None) -> np.ndarray:
    """Drop specks, and nuclei that lie mostly outside `within`; number the rest from 1."""
    area = np.bincount(labels.ravel())
    keep = area * MPP**2 >= MIN_AREA_UM2
    if within is not None:
        keep &= np.bincount(labels[within], minlength=len(area)) > area / 2
    keep[0] = False
    return (keep.cumsum() * keep).astype(np.int32)[labels]


def _disc(radius_um: float) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(radius_um / MPP) + 1,) * 2)


def _relative(stain: np.ndarray, tissue: np.ndarray, mpp: float) -> np.ndarray:
    """Scale haematoxylin so that 1 lies between cytoplasm and nuclei, however strong the staining."""
    sample = stain[::2, ::2][tissue[::2, ::2]]
    if not sample.size:
        return np.zeros_like(stain)
    # The first fits cellular tumour. In neuropil, with few nuclei, it would be the background's own level.
    common, darkest = np.percentile(sample, [70, 99.5])
    level = max(float(common), 0.3 * float(darkest), LEAST_LEVEL)
    surroundings = smooth(stain, SURROUNDINGS_UM, mpp) / max(float(sample.mean()), 1e-3)
    return stain / (level * np.maximum(surroundings, 0.7) ** 0.3)


def _choose(outlines: Outlines, shape: tuple[int, ...]) -> np.ndarray:
    """Paint the candidates from the best down, skipping each that mostly repeats or crosses a better one."""
    good = np.flatnonzero((outlines.edge > MIN_EDGE) & (outlines.stain > MIN_STAIN))
    points = outlines.points.T[good[np.argsort(-outlines.edge[good], kind="stable")]]
    polygons = np.rint(np.stack([points.real, points.imag], -1)).astype(np.int32, order="C")
    last = (shape[1] - 1, shape[0] - 1)
    boxes = np.hstack([polygons.min(1).clip(0, last), polygons.max(1).clip(0, last) + 1]).tolist()
    centres = polygons.mean(1).astype(int).clip(0, last).tolist()
    labels, count = np.zeros(shape, np.int32), 0
    for polygon, (left, top, right, bottom), (x, y) in zip(polygons, boxes, centres, strict=True):
        if labels[y, x]:
            continue
        window = labels[top:bottom, left:right]
        inside = cv2.fillPoly(np.zeros(window.shape, np.uint8), [polygon], (1,), offset=(-left, -top)).view(bool)
        free = inside & (window == 0)
        if np.count_nonzero(free) > (1 - MAX_OVERLAP) * np.count_nonzero(inside):
            count += 1
            window[free] = count
    return labels


def _flood(labels: np.ndarray, stain: np.ndarray) -> np.ndarray:
    """Regrow each smooth outline from its core over the stain itself, which restores notches and shared borders."""
    image = labels.astype(np.float32)
    cores = labels * (cv2.erode(image, _disc(MPP)) == cv2.dilate(image, _disc(MPP)))
    reach = cv2.dilate(image, _disc(REACH_UM)).astype(np.int32)

    def mean_stain(owners: np.ndarray) -> np.ndarray:
        totals = np.bincount(owners.ravel(), stain.ravel(), labels.max() + 1)
        return totals / np.bincount(owners.ravel(), minlength=len(totals)).clip(1)

    outside = mean_stain(reach * (labels == 0))
    rim = (outside + RIM_SHARE * (mean_stain(labels) - outside)).astype(np.float32)
    stained = cv2.medianBlur(((reach > 0) & (stain > rim[reach])).view(np.uint8), 3).view(bool)  # Without fibrils.
    return watershed(-stain, cores, mask=stained | (cores > 0))
