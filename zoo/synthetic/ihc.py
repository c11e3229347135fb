"""Made-up slides of haematoxylin and DAB, whose positive share is known, and cohorts of them for the Hans rule."""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import shapely

from zoo.files import PathLike, write_json, write_text
from zoo.synthetic.tissue import mark_synthetic, smooth_noise
from zoo.synthetic.writer import write_slide

TEXTURE_UM = 400
CELL_UM, NUCLEUS_UM = 11.0, 3.8
# The share of the cells that are stained, in a negative and in a positive zone.
STAINED_CELLS = (0.03, 0.8)


@dataclass(frozen=True)
class Staining:
    """A laboratory's look. Densities are natural logarithms. The hues are only near the textbook's."""

    glass: tuple[int, int, int] = (243, 243, 243)
    counterstain: float = 0.8
    dab: float = 1.2
    background_dab: float = 0.02
    haematoxylin_hue: tuple[float, float, float] = (0.68, 0.66, 0.31)
    dab_hue: tuple[float, float, float] = (0.31, 0.55, 0.77)
    membranous: bool = False


def make_ihc_slide(
    path: PathLike,
    positive_share: float,
    *,
    size_um: float = 1500,
    mpp: float = 1.0,
    zone_um: float = 250,
    staining: Staining | None = None,
    seed: int = 0,
) -> float:
    """Write a disc of tissue in positive and negative zones, and beside it a `.geojson` that outlines them.

    Returns the positive zones' exact share of the tissue, which is as near to `positive_share` as whole zones allow.
    """
    rng, staining, size_px = np.random.default_rng(seed), staining or Staining(), round(size_um / mpp)
    disc = shapely.Point(size_px / 2, size_px / 2).buffer(0.46 * size_px)
    steps = np.arange(-1, size_um / zone_um + 1)
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    centres = (centres + rng.uniform(0.1, 0.9, centres.shape)) * zone_um / mpp
    zones = shapely.intersection(shapely.get_parts(shapely.voronoi_polygons(shapely.multipoints(centres))), disc)
    zones = rng.permutation(zones[shapely.area(zones) > 0])
    shares = np.r_[0, np.cumsum(shapely.area(zones))] / disc.area
    positives = int(np.abs(shares - positive_share).argmin())
    textures = [_texture(round(TEXTURE_UM / mpp), mpp, stained, staining, rng) for stained in STAINED_CELLS]
    tree = shapely.STRtree(zones)

    def render(x: int, y: int, width: int, height: int) -> np.ndarray:
        kinds = np.zeros((height, width), np.uint8)
        for zone in tree.query(shapely.box(x, y, x + width, y + height)):
            outline = np.rint(shapely.get_coordinates(zones[zone]) - (x, y)).astype(np.int32)
            cv2.fillConvexPoly(kinds, outline, 2 if zone < positives else 1)
        pixels = np.full((height, width, 3), staining.glass, np.uint8)
        for kind, texture in enumerate(textures, 1):
            tiled = texture.take(range(y, y + height), 0, mode="wrap").take(range(x, x + width), 1, mode="wrap")
            cv2.copyTo(tiled, (kinds == kind).view(np.uint8), pixels)
        return pixels

    write_slide(path, render, (size_px, size_px), mpp)
    features = [
        {
            "type": "Feature",
            "geometry": shapely.geometry.mapping(zone),
            "properties": {"classification": {"name": "Positive" if number < positives else "Negative"}},
        }
        for number, zone in enumerate(zones)
    ]
    write_json(Path(path).with_suffix(".geojson"), {"type": "FeatureCollection", "features": features})
    mark_synthetic(Path(path).parent)
    return float(min(shares[positives], 1))


def make_ihc_cohort(
    folder: PathLike, *, patients: int = 12, size_um: float = 1000, mpp: float = 2.0, seed: int = 0
) -> Path:
    """Write three slides a patient, each stained a little differently, and return their table.

    `true_percent` is the planted share. `call` is positive from 30% of it, and `subtype` follows from the calls. Each
    eight patients hold every combination of calls.
    """
    folder, rng, rows = Path(folder), np.random.default_rng(seed), []
    combinations = np.concatenate([rng.permutation(8) for _ in range(-(-patients // 8))])
    for number in range(patients):
        patient, percents = f"S{seed}-{number:03d}", {}
        for bit, stain in enumerate(("CD10", "BCL6", "MUM1")):
            staining = Staining(
                glass=tuple((rng.integers(228, 246) + rng.integers(-3, 4, 3)).tolist()),
                counterstain=rng.uniform(0.5, 1.2),
                dab=rng.uniform(0.8, 1.6),
                background_dab=rng.uniform(0, 0.1),
                membranous=stain == "CD10",
            )
            share = rng.uniform(0.35, 0.95) if combinations[number] >> bit & 1 else rng.uniform(0, 0.25)
            path = folder / f"{patient}_{stain}.svs"
            percents[stain] = 100 * make_ihc_slide(
                path, share, size_um=size_um, mpp=mpp, staining=staining, seed=int(rng.integers(2**31))
            )
        cd10, bcl6, mum1 = (percent >= 30 for percent in percents.values())
        rows += [
            {
                "patient": patient,
                "stain": stain,
                "path": f"{patient}_{stain}.svs",
                "annotations": f"{patient}_{stain}.geojson",
                "call": "positive" if percent >= 30 else "negative",
                "subtype": "GCB" if cd10 or (bcl6 and not mum1) else "non-GCB",
                "true_percent": round(percent, 2),
            }
            for stain, percent in percents.items()
        ]
    write_text(folder / "cohort.csv", pd.DataFrame(rows).to_csv(index=False))
    return folder / "cohort.csv"


def _texture(
    size_px: int, mpp: float, stained_share: float, staining: Staining, rng: np.random.Generator
) -> np.ndarray:
    """Draw a sheet of lymphoid cells, by the law of Beer and Lambert."""
    blue = np.full((size_px, size_px), 0.25, np.float32)
    brown = np.zeros_like(blue)
    steps = np.arange(0, size_px + 1, CELL_UM / mpp)
    centres = np.stack(np.meshgrid(steps, steps), -1).reshape(-1, 2)
    centres = np.rint(16 * (centres + rng.uniform(-0.3, 0.3, centres.shape) * CELL_UM / mpp)).astype(int)
    radii = np.rint(16 * NUCLEUS_UM / mpp * rng.uniform(0.8, 1.2, len(centres))).astype(int)
    depths, stained = rng.uniform(0.75, 1.25, len(centres)), rng.random(len(centres)) < stained_share
    for centre, radius, depth, is_stained in zip(
        centres.tolist(), radii.tolist(), depths.tolist(), stained, strict=True
    ):
        if is_stained and staining.membranous:
            cv2.circle(brown, centre, round(1.5 * radius), depth, -1, shift=4)
        if is_stained:
            cv2.circle(brown, centre, radius, 0 if staining.membranous else depth, -1, shift=4)
        cv2.circle(blue, centre, radius, depth * (0.5 if is_stained and not staining.membranous else 1), -1, shift=4)
    grain = 1 + 0.1 * smooth_noise(size_px, size_px, (2, 2), rng)
    blue = cv2.GaussianBlur(blue, (0, 0), 0.8 / mpp) * grain * staining.counterstain
    brown = cv2.GaussianBlur(brown, (0, 0), 0.8 / mpp) * grain * staining.dab + staining.background_dab
    density = blue[..., None] * staining.haematoxylin_hue + brown[..., None] * staining.dab_hue
    return (np.exp(-density) * staining.glass).round().clip(0, 255).astype(np.uint8)
