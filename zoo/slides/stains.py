"""Colour deconvolution (Ruifrok and Johnston 2001), and Macenko (2009) and Reinhard (2001) stain normalisation.

Optical density is the natural logarithm of white over the pixel. A stain matrix has a unit row (red, green, blue) for
each of two stains. Statistics are plain JSON, so that a bundle can keep its reference.
"""

from collections.abc import Iterable
from typing import Any, Literal

import cv2
import numpy as np

from zoo.errors import ZooError

Method = Literal["macenko", "reinhard"]
Statistics = dict[str, Any]


def _unit(vectors: Any) -> np.ndarray:
    return np.asarray(vectors) / np.linalg.norm(vectors, axis=-1, keepdims=True)


HE = _unit([[0.650, 0.704, 0.286], [0.072, 0.990, 0.105]])
H_DAB = _unit([[0.650, 0.704, 0.286], [0.268, 0.570, 0.776]])

SAMPLE_PIXELS = 2048  # from each tile
MAX_POOLED_PIXELS = 200_000
# Below these, an estimate describes noise.
MIN_STAINED_SHARE = 0.1
MIN_STAINED_PIXELS = 100
MIN_STAIN_DEGREES = 8
# No contrast is stretched or squeezed by more than this.
MAX_GAIN = 2.0

_DENSITY = -np.log(np.arange(256).clip(1) / 255).astype(np.float32)
# Both H&E stains absorb green most. By how far green lies below red or blue: 0 for glass, 1 for stained tissue.
_STAINED = np.interp(np.arange(256), [10, 30], [0, 1]).astype(np.float32)


def optical_density(pixels: np.ndarray) -> np.ndarray:
    """Return float32 densities for uint8 pixels of any shape."""
    return cv2.LUT(pixels.reshape(1, -1), _DENSITY).reshape(pixels.shape)


def deconvolve(pixels: np.ndarray, stains: np.ndarray = HE) -> np.ndarray:
    """Return the (height, width, 2) float32 amounts of haematoxylin and the second stain. Noise can be below zero."""
    return cv2.transform(optical_density(pixels), np.linalg.pinv(stains).T.astype(np.float32))


def estimate(tiles: np.ndarray | Iterable[np.ndarray], method: Method) -> Statistics | None:
    """Return the stain statistics of one RGB tile, or pooled over several, such as a sample of one slide's.

    Returns None where there is too little stain to tell, as on glass and faint tissue.
    """
    single = isinstance(tiles, np.ndarray) and tiles.ndim == 3
    samples = [_stained_sample(tile) for tile in ([np.asarray(tiles)] if single else tiles)]
    if sum(map(len, samples)) < MIN_STAINED_PIXELS:
        return None
    pixels = np.concatenate(samples)
    pixels = pixels[:: 1 + len(pixels) // MAX_POOLED_PIXELS]
    return _macenko(pixels) if method == "macenko" else _reinhard(pixels)


def fit_reference(tiles: Iterable[np.ndarray], method: Method) -> Statistics:
    """Return the statistics of a typical tile among these, for `normalise` to aim at.

    It is the median over tiles: statistics pooled over many slides would count their differences as contrast.
    """
    found = [statistics for tile in tiles if (statistics := estimate(tile, method))]
    if not found:
        raise ZooError(
            f"No tile holds enough H&E stain to fit {method} normalisation. Check the tiles, or set stain to null."
        )
    keys = [key for key in found[0] if key != "method"]
    return {"method": method} | {key: np.median([each[key] for each in found], axis=0).tolist() for key in keys}


def normalise(tile: np.ndarray, reference: Statistics, source: Statistics | None = None) -> np.ndarray:
    """Return an RGB tile in the reference's colours. `source` is its slide's `estimate`; the default is its own.

    Unstained pixels keep their colour, and a tile with no estimate comes back as it is.
    """
    source = source or estimate(tile, reference["method"])
    if source is None:
        return tile
    recolour = _apply_macenko if reference["method"] == "macenko" else _apply_reinhard
    weight = cv2.LUT(_green_deficit(tile), _STAINED)
    return cv2.blendLinear(recolour(tile, source, reference), tile, weight, 1 - weight)


def _green_deficit(pixels: np.ndarray) -> np.ndarray:
    """In 255ths of the brighter of red and blue, so that dark nuclei count as stained."""
    red, green, blue = cv2.split(pixels)
    brighter = cv2.max(red, blue)
    return cv2.divide(cv2.subtract(brighter, green), brighter, scale=255)


def _stained_sample(tile: np.ndarray) -> np.ndarray:
    step = max(1, round(np.sqrt(tile.shape[0] * tile.shape[1] / SAMPLE_PIXELS)))
    sample = np.ascontiguousarray(tile[::step, ::step])
    # The darkest pixels are clipped, and have lost their hue.
    stained = (cv2.LUT(_green_deficit(sample), _STAINED) == 1) & (sample[..., 1] > 8) & (sample[..., 1] < 210)
    return sample[stained] if stained.mean() >= MIN_STAINED_SHARE else sample[:0, 0]


def _percentiles(values: np.ndarray, *shares: float) -> np.ndarray:
    """Nearest ranks along the last axis: `np.percentile` takes longer than all the rest of an estimate."""
    return np.sort(values)[..., [round(share * (values.shape[-1] - 1)) for share in shares]]


def _macenko(pixels: np.ndarray) -> Statistics | None:
    density = optical_density(pixels)
    # The plane passes through white, so the moments are not centred.
    _, across, along = np.linalg.eigh(density.T @ density)[1].T
    along = along * np.sign(along.sum())
    angles = _percentiles(np.arctan2(density @ across, density @ along), 0.01, 0.99)
    if np.degrees(angles[1] - angles[0]) < MIN_STAIN_DEGREES:  # One stain: splitting it in two would invent nuclei.
        return None
    stains = np.outer(np.cos(angles), along) + np.outer(np.sin(angles), across)
    stains = stains[np.argsort(-stains[:, 0])]  # Haematoxylin absorbs more red.
    peaks = _percentiles(np.linalg.solve(stains @ stains.T, stains) @ density.T, 0.99)[:, 0]
    return {"method": "macenko", "stains": stains.tolist(), "peaks": peaks.tolist()}


def _gain(wanted: Any, found: Any) -> np.ndarray:
    return (np.maximum(wanted, 1e-3) / np.maximum(found, 1e-3)).clip(1 / MAX_GAIN, MAX_GAIN)


def _apply_macenko(tile: np.ndarray, source: Statistics, reference: Statistics) -> np.ndarray:
    found = np.array(source["stains"])
    unmix = np.linalg.solve(found @ found.T, found).T
    wanted = _gain(reference["peaks"], source["peaks"])[:, None] * _unit(reference["stains"])
    # What the two stains do not explain, such as blood and pigment, is kept.
    matrix = np.eye(3) + unmix @ (wanted - found)
    return cv2.convertScaleAbs(cv2.exp(cv2.transform(optical_density(tile), -matrix.T.astype(np.float32))), alpha=255)


def _reinhard(pixels: np.ndarray) -> Statistics:
    mean, spread = cv2.meanStdDev(cv2.cvtColor(pixels[None], cv2.COLOR_RGB2Lab))
    return {"method": "reinhard", "mean": mean.ravel().tolist(), "spread": spread.ravel().tolist()}


def _apply_reinhard(tile: np.ndarray, source: Statistics, reference: Statistics) -> np.ndarray:
    levels = (np.arange(256)[:, None] - source["mean"]) * _gain(reference["spread"], source["spread"])
    table = np.rint(levels + reference["mean"]).clip(0, 255).astype(np.uint8)
    return cv2.cvtColor(cv2.LUT(cv2.cvtColor(tile, cv2.COLOR_RGB2Lab), table[None]), cv2.COLOR_Lab2RGB)
