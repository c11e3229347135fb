"""The 171 sub-visual features: the distribution of tissue pixels' levels, and their co-occurrence (GLCM).

A region gives counts, which add up over a case's regions. Bins are fixed, so that cases can be compared.
"""

import cv2
import numpy as np
from scipy.special import entr

from zoo.morphometry.names import DISTANCES_UM, INTENSITY_CHANNELS, TEXTURE, TEXTURE_CHANNELS
from zoo.morphometry.outlines import MPP

GLCM_LEVELS = 32
MAX_DENSITY = 3.0  # The stain that level 255 stands for.


def count_levels(
    pixels: np.ndarray, haematoxylin: np.ndarray, eosin: np.ndarray, tissue: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each channel's histogram, and the co-occurrences of each texture channel at each distance."""
    stains = (cv2.convertScaleAbs(np.maximum(stain, 0), alpha=255 / MAX_DENSITY) for stain in (haematoxylin, eosin))
    planes = (*cv2.split(pixels), cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), *stains)
    channels = dict(zip(INTENSITY_CHANNELS, planes, strict=True))
    histograms = [cv2.calcHist([plane], [0], tissue.view(np.uint8), [256], [0, 256]).ravel() for plane in planes]
    pairs = [[co_occurrence(channels[name], tissue, d / MPP) for d in DISTANCES_UM] for name in TEXTURE_CHANNELS]
    return np.array(histograms, float), np.array(pairs)


def co_occurrence(plane: np.ndarray, tissue: np.ndarray, distance_px: float) -> np.ndarray:
    """Count pairs of tissue pixels in all eight directions, so that turning a slide changes nothing."""
    straight, slant = round(distance_px), round(distance_px / np.sqrt(2))
    counts = np.zeros((GLCM_LEVELS, GLCM_LEVELS))
    for down, across in ((0, straight), (straight, 0), (slant, slant), (slant, -slant)):
        left, right = max(-across, 0), max(across, 0)
        here, there = np.s_[: -down or None, left : -right or None], np.s_[down:, right : -left or None]
        if (both := tissue[here] & tissue[there]).any():
            sides = [plane[here], plane[there]]
            counts += cv2.calcHist(sides, [0, 1], both.view(np.uint8), [GLCM_LEVELS] * 2, [0, 256] * 2)
    return counts + counts.T


def sub_visual_features(histograms: np.ndarray, pairs: np.ndarray) -> dict[str, float]:
    features: dict[str, float] = {}
    for channel, counts in zip(INTENSITY_CHANNELS, histograms, strict=True):
        levels = np.linspace(0, MAX_DENSITY if channel in ("haematoxylin", "eosin") else 255, 256)
        features |= {f"{channel}_{name}": value for name, value in _first_order(levels, counts).items()}
    for channel, by_distance in zip(TEXTURE_CHANNELS, pairs, strict=True):
        for distance, counts in zip(DISTANCES_UM, by_distance, strict=True):
            features |= {f"{channel}_texture_{name}_{distance}um": value for name, value in haralick(counts).items()}
    return features


def _bits(shares: np.ndarray) -> float:
    return entr(shares).sum() / np.log(2)


def _moments(levels: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    mean = float(levels @ shares)
    return mean, float((levels - mean) ** 2 @ shares)


def _first_order(levels: np.ndarray, counts: np.ndarray) -> dict[str, float]:
    shares = counts / counts.sum()
    mean, variance = _moments(levels, shares)
    scores = (levels - mean) / max(np.sqrt(variance), 1e-9)
    p10, median, p90 = levels[np.searchsorted(shares.cumsum(), [0.1, 0.5, 0.9])]
    return {
        "mean": mean,
        "sd": np.sqrt(variance),
        "skewness": scores**3 @ shares,
        "kurtosis": scores**4 @ shares - 3,
        "p10": p10,
        "median": median,
        "p90": p90,
        "entropy": _bits(shares),
        "uniformity": shares @ shares,
    }


def haralick(counts: np.ndarray) -> dict[str, float]:
    """Return Haralick's 13 statistics of a symmetric co-occurrence matrix, with levels from 0 and entropy in bits."""
    joint = counts / max(counts.sum(), 1)
    i, j = np.indices(joint.shape)
    sums, differences = (np.bincount(by.ravel(), joint.ravel()) for by in (i + j, abs(i - j)))
    mean, variance = _moments(np.arange(len(joint)), joint.sum(0))
    entropy, alone = _bits(joint), _bits(joint.sum(0))
    shared = max(2 * alone - entropy, 0)
    values = (
        (joint**2).sum(),
        ((i - j) ** 2 * joint).sum(),
        ((i - mean) * (j - mean) * joint).sum() / variance if variance else 1.0,
        variance,
        (joint / (1 + (i - j) ** 2)).sum(),
        *_moments(np.arange(len(sums)), sums),
        _bits(sums),
        entropy,
        _moments(np.arange(len(differences)), differences)[1],
        _bits(differences),
        -shared / alone if alone else 0.0,
        np.sqrt(1 - 4.0**-shared),
    )
    return dict(zip(TEXTURE, values, strict=True))
