"""Candidate outlines of nuclei: around each blob of haematoxylin, the closed path along which the stain falls most.

A threshold merges crowded nuclei and hollows out vesicular ones. An edge that closes on itself survives both.
Points are complex numbers, x + iy, in pixels of `MPP`; arrays are (rays, candidates).
"""

from dataclasses import dataclass

import cv2
import numpy as np

MPP = 0.5
RAYS = 24
# In equal ratios, so that an outline may bend as much at every size.
RADII_PX = np.geomspace(1.2, 12, 24, dtype=np.float32) / MPP
MAX_RADIUS_STEPS = 3  # from one ray to the next
# A blob of each scale looks for a radius of twice that or more, which takes it past a nucleolus.
BLOB_SCALES_UM = (0.75, 1.5, 2.5)
TYPICAL_RADIUS_UM = 3.5
# Stain is relative to the region's own level. Changes below the cytoplasm's, as at a vacuole, are no nuclear edge.
CYTOPLASM_STAIN = 0.6
# The fall in log stain per micron that counts as half an edge. Saturating makes a whole rim outweigh a strong arc.
HALF_EDGE_PER_UM = 0.45
# Charged for a rise in stain along a ray, which means that it has entered a neighbour.
CROSSING_COST = 0.5
# Charged for departing from an ellipse, as a pair of nuclei does.
LOBE_COST = 0.45
PASSES = 2
BATCH = 2048

_TURNS = np.exp(2j * np.pi * np.arange(RAYS) / RAYS).astype(np.complex64)[:, None]


@dataclass(frozen=True)
class Outlines:
    """`edge` is how well the stain falls all round each outline, and `stain` the mean inside it."""

    points: np.ndarray
    edge: np.ndarray
    stain: np.ndarray


def smooth(image: np.ndarray, sigma_um: float, mpp: float = MPP) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma_um / mpp)


def blobs(stain: np.ndarray, scale_um: float, least: float, rise: float, mpp: float = MPP) -> np.ndarray:
    """Mark the peaks that reach `least` and stand `rise` above their surroundings."""
    near = smooth(stain, scale_um, mpp)
    excess = near - smooth(stain, 1.6 * scale_um, mpp)
    return (excess == cv2.dilate(excess, np.ones((3, 3), np.uint8))) & (excess > rise) & (near > least)


def propose(stain: np.ndarray) -> Outlines:
    """Return overlapping candidates, several for each nucleus."""
    downhill = _downhill(stain)
    seeds = [np.nonzero(blobs(stain, scale, CYTOPLASM_STAIN, 0.005)) for scale in BLOB_SCALES_UM]
    all_centres = np.concatenate([x + 1j * y for y, x in seeds]).astype(np.complex64)
    all_least = np.repeat(BLOB_SCALES_UM, [len(y) for y, _ in seeds]) * 2 / MPP
    found = [(np.zeros((RAYS, 0), np.complex64), np.zeros(0), np.zeros(0))]
    for start in range(0, len(all_centres), BATCH):
        centres, least_px = all_centres[start : start + BATCH], all_least[start : start + BATCH]
        stretch = np.zeros_like(centres)
        for _ in range(PASSES):
            points, harmonics = _trace(downhill, centres, stretch, least_px)
            radius_px = np.sqrt(np.maximum(abs(harmonics[1]) ** 2 - abs(harmonics[-1]) ** 2, 1))
            found.append((points, *_judge(stain, downhill, points, harmonics, radius_px)))
            # Look again from the middle, with rays spread over the ellipse just found: this recovers long nuclei.
            weight = abs(points - centres) ** 2
            centres = centres + ((points - centres) * weight).sum(0) / weight.sum(0) * 2 / 3
            stretch = harmonics[-1] / harmonics[1].conj()
            stretch, least_px = stretch / np.maximum(1, abs(stretch) / 0.6), 0.6 * radius_px
    return Outlines(*(np.concatenate(parts, axis=-1) for parts in zip(*found, strict=True)))


def _downhill(stain: np.ndarray) -> np.ndarray:
    """Return the two components of a vector down the stain's slope, with a length from 0 to 1."""
    level = cv2.log(np.maximum(stain, CYTOPLASM_STAIN))
    x, y = (cv2.Sobel(level, -1, *order, scale=-1 / (8 * MPP)) for order in ((1, 0), (0, 1)))
    length = cv2.magnitude(x, y) + HALF_EDGE_PER_UM
    return np.stack([x / length, y / length])


def _sample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    where = np.ascontiguousarray(points, np.complex64).view(np.float32).reshape(-1, points.shape[-1], 2)
    return cv2.remap(image, where, None, cv2.INTER_LINEAR).reshape(points.shape)


def _fall(downhill: np.ndarray, points: np.ndarray, outward: np.ndarray) -> np.ndarray:
    outward = outward / np.maximum(abs(outward), 1e-6)
    return _sample(downhill[0], points) * outward.real + _sample(downhill[1], points) * outward.imag


def _trace(
    downhill: np.ndarray, centres: np.ndarray, stretch: np.ndarray, least_px: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the best smooth outline around each centre, and its Fourier coefficients."""
    rays = (_TURNS + stretch * _TURNS.conj()) / np.sqrt(1 - abs(stretch) ** 2)
    gain = _fall(downhill, centres + rays[:, None] * RADII_PX[:, None], (_TURNS - stretch * _TURNS.conj())[:, None])
    too_near = RADII_PX[:, None] < least_px
    gain *= ~too_near
    rise = np.zeros_like(gain[:, 0])
    for step in range(len(RADII_PX)):
        np.maximum(rise, -gain[:, step], out=rise)
        gain[:, step] -= CROSSING_COST * rise + too_near[step]
    radii = RADII_PX[_best_path(gain)]
    radii = (np.roll(radii, 1, 0) + 2 * radii + np.roll(radii, -1, 0)) / 4
    harmonics = np.fft.fft(centres + radii * rays, axis=0, norm="forward")
    harmonics[4:-3] = 0
    return np.fft.ifft(harmonics, axis=0, norm="forward"), harmonics


def _best_path(gain: np.ndarray) -> np.ndarray:
    """Choose a radius on each ray by dynamic programming. A quarter turn more at both ends closes the path."""
    lead = RAYS // 4
    totals = gain[np.arange(-lead, RAYS + lead) % RAYS]
    reach = np.ones((2 * MAX_RADIUS_STEPS + 1, 1), np.uint8)
    for ray in range(1, len(totals)):
        totals[ray] += cv2.dilate(totals[ray - 1], reach)
    steps, each = np.arange(-MAX_RADIUS_STEPS, MAX_RADIUS_STEPS + 1)[:, None], np.arange(gain.shape[-1])
    path = [totals[-1].argmax(0)]
    for total in totals[lead:-1][::-1]:
        options = (path[-1] + steps).clip(0, len(RADII_PX) - 1)
        path.append(options[total[options, each].argmax(0), each])
    return np.stack(path[::-1][:RAYS])


def _judge(
    stain: np.ndarray, downhill: np.ndarray, points: np.ndarray, harmonics: np.ndarray, radius_px: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    outward = -1j * (np.roll(points, -1, 0) - np.roll(points, 1, 0))
    height, width = stain.shape
    seen = (points.real > 0) & (points.imag > 0) & (points.real < width - 1) & (points.imag < height - 1)
    share = abs(outward) * seen + 1e-6
    share /= share.sum(0)
    edge = (_fall(downhill, points, outward) * share).sum(0)
    # A short rim arises by chance more easily, as with any mean of few samples.
    edge *= np.sqrt(np.minimum(radius_px * MPP / TYPICAL_RADIUS_UM, 1))
    lobes = np.linalg.norm(harmonics[3:-1], axis=0) / abs(harmonics[1])
    rings = [_sample(stain, harmonics[0] + part * (points - harmonics[0])) for part in (0.35, 0.6, 0.8)]
    return edge - LOBE_COST * lobes, (np.mean(rings, axis=0) * share).sum(0)
