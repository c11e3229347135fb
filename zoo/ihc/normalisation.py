"""Stain normalisation that cannot invent DAB.

The usual methods match each stain's statistics to the reference's, which stretches the noise of a negative slide into
brown. Here only the glass and the counterstain are matched, since those should be alike on every slide. The amount of
DAB is the measurement: it is never scaled, and each correction can only take some away.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from zoo.slides.stains import H_DAB, optical_density

# Densities are natural logarithms.
STANDARD_COUNTERSTAIN = 0.7
MIN_COUNTERSTAIN = 0.1
MIN_PIXELS = 100
MAX_GAIN = 3.0
# Haematoxylin alone shows as at most this much DAB for each unit of its own.
MAX_LEAK = 0.25
# Ink, dust and folds are dark and grey, and grey splits into both stains. From here up, DAB must outweigh the other.
OPAQUE = 1.5
DARKEST_GLASS, MOST_TINT = 180, 25
# Pure eosin lies at a sine of 0.6 from the plane of haematoxylin and DAB.
PINK_SINE = 0.2

_UNMIX = np.linalg.pinv(H_DAB).astype(np.float32)
_PINK = np.cross(H_DAB[1], H_DAB[0]) / np.linalg.norm(np.cross(*H_DAB))


@dataclass(frozen=True)
class StainProfile:
    """One slide's glass, the DAB that a unit of its haematoxylin passes for, and its nuclei's haematoxylin density."""

    glass: tuple[int, int, int] = (255, 255, 255)
    leak: float = 0.0
    counterstain: float | None = None


def find_glass(overview: np.ndarray) -> tuple[int, int, int]:
    """Return the colour of the brightest pixels, or white where those are too dark or tinted to be glass."""
    pixels = overview.reshape(-1, 3)
    pixels = pixels[pixels.min(axis=1) < 255]  # Pure white is filler where nothing was scanned.
    if len(pixels) < MIN_PIXELS:
        return (255, 255, 255)
    brightness = pixels.sum(axis=1, dtype=np.int32)
    red, green, blue = np.median(pixels[brightness >= np.percentile(brightness, 95)], axis=0).astype(int).tolist()
    low, high = min(red, green, blue), max(red, green, blue)
    return (red, green, blue) if low >= DARKEST_GLASS and high - low <= MOST_TINT else (255, 255, 255)


def measure_profile(tissue_pixels: np.ndarray, glass: tuple[int, int, int]) -> StainProfile:
    """Measure the counterstain on those of a slide's (n, 3) tissue pixels that hold no DAB to speak of."""
    if len(tissue_pixels) < MIN_PIXELS:
        return StainProfile(glass)
    haematoxylin, dab = _separate(tissue_pixels[None], glass)[0].T
    blue = (haematoxylin >= MIN_COUNTERSTAIN) & (dab <= MAX_LEAK * haematoxylin)
    if blue.sum() < MIN_PIXELS:
        return StainProfile(glass)
    leak = max(0.0, float(np.median(dab[blue] / haematoxylin[blue])))
    return StainProfile(glass, leak, float(np.percentile(haematoxylin[blue], 90)))


def pink_share(tissue_pixels: np.ndarray, glass: tuple[int, int, int]) -> float:
    """Return the share of (n, 3) stained pixels that absorb more green than any mix of haematoxylin and DAB can."""
    if len(tissue_pixels) < MIN_PIXELS:
        return 0.0
    density = optical_density(tissue_pixels) - optical_density(np.array(glass, np.uint8))
    total = np.linalg.norm(density, axis=1)
    stained = total >= 2 * MIN_COUNTERSTAIN
    return float((stained & (density @ _PINK > PINK_SINE * total)).sum() / max(stained.sum(), MIN_PIXELS))


def normalised_stains(pixels: np.ndarray, profile: StainProfile, reference: float) -> np.ndarray:
    """Return (height, width, 2) haematoxylin and DAB, with the counterstain as dense as the reference image's."""
    haematoxylin, dab = cv2.split(np.maximum(_separate(pixels, profile.glass), 0))
    dab[(haematoxylin > OPAQUE) & (dab < haematoxylin)] = 0
    dab = np.maximum(dab - np.float32(profile.leak) * haematoxylin, 0)
    gain = np.clip(reference / (profile.counterstain or reference), 1 / MAX_GAIN, MAX_GAIN)
    return cv2.merge([haematoxylin * np.float32(gain), dab])


def recolour(stains: np.ndarray) -> np.ndarray:
    """Draw amounts of haematoxylin and DAB in their standard colours, on white."""
    return cv2.convertScaleAbs(cv2.exp(cv2.transform(stains, -H_DAB.T.astype(np.float32))), alpha=255)


def _separate(pixels: np.ndarray, glass: tuple[int, int, int]) -> np.ndarray:
    offset = -optical_density(np.array(glass, np.uint8)) @ _UNMIX
    return cv2.transform(optical_density(pixels), np.column_stack([_UNMIX.T, offset]))
