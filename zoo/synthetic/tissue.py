"""Drawing made-up H&E tissue: nuclei and other structures on fibrous stroma. It is not to scale, and not biology."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np

from zoo.files import write_text

MARKER = "SYNTHETIC.txt"
GLASS = (244, 243, 245)
STROMA = (230, 168, 202)
NUCLEUS = (92, 58, 142)
# Colour, radius in pixels and length over width. Each has a hue of its own, so that a network's averaged features
# tell them apart even where its weights are random.
STRUCTURES = {
    "microcysts": ((176, 196, 236), 6.0, 1.2),
    "vacuoles": ((250, 248, 250), 5.5, 1.0),
    "blood": ((214, 38, 62), 4.0, 1.5),
    "gemistocytes": ((236, 84, 186), 5.5, 1.3),
    "haemosiderin": ((150, 98, 48), 4.0, 1.2),
    "calcium": ((44, 52, 178), 4.0, 1.1),
    "haematoidin": ((240, 196, 84), 4.0, 1.4),
    "pigment": ((34, 30, 34), 3.2, 1.8),
    "fibres": ((150, 22, 104), 2.4, 4.0),
}
# The share of the area that a structure covers at an amount of 1.
COVER = 0.09


@dataclass(frozen=True)
class Look:
    """A kind of tissue: nuclei about `spacing_px` apart, and an amount of each of some STRUCTURES."""

    spacing_px: float = 19.0
    radius_px: float = 2.6
    structures: Mapping[str, float] = field(default_factory=dict)


def mark_synthetic(folder: Path) -> None:
    """Leave the file that makes stores, models and reports built from this folder say that they are synthetic."""
    write_text(folder / MARKER, "Synthetic data, drawn by glioma-zoo. No patient, tissue or label here is real.\n")


def stain_of(site: int, rng: np.random.Generator) -> np.ndarray:
    """Return one patient's gain on the optical density of red, green and blue: the site's cast, and their own."""
    cast = 0.05 * np.cos(2.4 * site + np.array([0, 2.1, 4.2]))
    return np.exp(cast + rng.normal(0, 0.012, 3) + rng.normal(0, 0.03))


def smooth_noise(height: int, width: int, cell_px: tuple[float, float], rng: np.random.Generator) -> np.ndarray:
    """Return noise of about unit spread that varies over `cell_px` (down, across)."""
    coarse = rng.standard_normal((int(height / cell_px[0]) + 2, int(width / cell_px[1]) + 2), dtype=np.float32)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def draw_tissue(
    height: int, width: int, look: Look, stain: np.ndarray, rng: np.random.Generator, within: np.ndarray | None = None
) -> np.ndarray:
    """Return RGB uint8 tissue from edge to edge. Outside the mask `within` there is only stroma, which saves time."""
    canvas = np.full((height, width, 3), STROMA, np.uint8)
    for name, amount in look.structures.items():
        colour, radius_px, stretch = STRUCTURES[name]
        if amount > 0:
            spacing_px = radius_px * np.sqrt(np.pi * stretch / (COVER * amount))
            _scatter(canvas, colour, spacing_px, radius_px, stretch, rng, within)
    _scatter(canvas, NUCLEUS, look.spacing_px, look.radius_px, 1.35, rng, within)

    fibres = smooth_noise(height, width, (2, 7) if rng.random() < 0.5 else (7, 2), rng)
    texture = 1 + 0.12 * fibres + 0.07 * smooth_noise(height, width, (2, 2), rng)
    texture += 0.07 * smooth_noise(height, width, (14, 14), rng)
    # Beer and Lambert: texture and stain scale the optical density, which is the logarithm of the colour.
    log_light = np.log(np.arange(1, 257)[:, None] / 256) * stain
    density = cv2.LUT(cv2.GaussianBlur(canvas, (3, 3), 0.7), log_light.astype(np.float32)[None])
    return cv2.convertScaleAbs(cv2.exp(cv2.multiply(density, cv2.merge([texture] * 3))), alpha=255)


def _scatter(
    canvas: np.ndarray,
    colour: tuple[int, int, int],
    spacing_px: float,
    radius_px: float,
    stretch: float,
    rng: np.random.Generator,
    within: np.ndarray | None,
) -> None:
    """Draw one ellipse somewhere in each cell of a grid, so that even a small tile holds close to its share."""
    size = np.array(canvas.shape[1::-1])
    cells = np.stack(np.meshgrid(*(np.arange(-1, side / spacing_px + 1) for side in size)), -1).reshape(-1, 2)
    centres = (cells + rng.random(2) + rng.uniform(-0.45, 0.45, cells.shape)) * spacing_px
    if within is not None:
        x, y = centres.clip(0, size - 1).astype(int).T
        centres = centres[within[y, x]]
    count = len(centres)
    turn = np.linspace(0, 2 * np.pi, 10, endpoint=False)
    outlines = (stretch * np.cos(turn) + 1j * np.sin(turn)) * rng.uniform(0.9, 1.1, (count, len(turn)))
    outlines *= (radius_px - 0.5) * rng.uniform(0.8, 1.2, (count, 1)) * np.exp(1j * rng.uniform(0, np.pi, (count, 1)))
    corners = np.rint(centres[:, None] + np.stack([outlines.real, outlines.imag], -1)).astype(np.int32)
    shades = (np.array(colour) + rng.normal(0, 9, (count, 1))).clip(0, 255).tolist()
    for outline, shade in zip(corners, shades, strict=True):
        cv2.fillConvexPoly(canvas, outline, shade)
