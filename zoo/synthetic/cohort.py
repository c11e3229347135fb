"""A synthetic glioma cohort, as tiles or slides, whose labels can be learnt from its pixels."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

from zoo.errors import ZooError, suggestion
from zoo.files import PathLike, write_json, write_text
from zoo.images import encode
from zoo.parallel import ordered_map
from zoo.progress import track
from zoo.synthetic.patients import SIGNALS, look_of, make_patients
from zoo.synthetic.tissue import GLASS, Look, draw_tissue, mark_synthetic, smooth_noise, stain_of


def make_cohort(
    folder: PathLike,
    *,
    patients: int = 40,
    as_slides: bool = False,
    tiles_per_patient: int = 8,
    size_px: int = 64,
    slide_px: tuple[int, int] = (768, 576),
    mpp: float = 0.5,
    sites: int = 2,
    signals: Collection[str] = SIGNALS,
    signal_share: float = 1.0,
    seed: int = 0,
) -> Path:
    """Write a cohort into `folder`, and return its table, `cohort.csv`.

    The table has a row for each file in `tiles/`, or with `as_slides` in `slides/`. Only the columns in `signals`
    show in the pixels, in `signal_share` of a patient's tissue; the rest looks benign. Where that is, is kept in a
    tile's `signal` column, and for a slide in `outlines/<slide>.geojson`.
    """
    if unknown := sorted(set(signals) - set(SIGNALS)):
        raise ZooError(f"No signal can be planted for {unknown[0]}. {suggestion(unknown[0], SIGNALS)}")
    if not 0 < signal_share <= 1:
        raise ZooError(f"The signal's share of the tissue must be above 0 and at most 1, not {signal_share}.")
    root = Path(folder)
    images = root / ("slides" if as_slides else "tiles")
    for marked in (root, images):
        mark_synthetic(marked)
    table = make_patients(patients, sites, seed)
    site_numbers = table["site"].factorize(sort=True)[0]

    def draw(number: int) -> list[dict[Any, Any]]:
        patient = table.iloc[number].to_dict()
        rng = np.random.default_rng([seed, number, 1])
        look, stain = look_of(patient, signals), stain_of(site_numbers[number], rng)
        slide = f"{patient['patient']}-A"
        if as_slides:
            files = _write_slide(images / f"{slide}.svs", slide_px, mpp, look, stain, signal_share, rng)
        else:
            files = _write_tiles(images / slide, tiles_per_patient, size_px, mpp, look, stain, signal_share, rng)
        return [{"slide": slide} | file | patient for file in files]

    drawn = track(ordered_map(draw, range(patients)), "Drawing synthetic patients", patients)
    write_text(root / "cohort.csv", pd.DataFrame([row for rows in drawn for row in rows]).to_csv(index=False))
    return root / "cohort.csv"


def _write_tiles(
    stem: Path,
    count: int,
    size_px: int,
    mpp: float,
    look: Look,
    stain: np.ndarray,
    share: float,
    rng: np.random.Generator,
) -> list[dict[str, Any]]:
    rows = []
    for number, carries in enumerate(rng.permutation(count) < max(1, round(share * count))):
        path = stem.with_name(f"{stem.name}_{number:03d}.jpg")
        path.write_bytes(encode(draw_tissue(size_px, size_px, look if carries else Look(), stain, rng)))
        rows.append({"name": path.name, "mpp": mpp, "signal": "present" if carries and look != Look() else "absent"})
    return rows


def _write_slide(
    path: Path, size: tuple[int, int], mpp: float, look: Look, stain: np.ndarray, share: float, rng: np.random.Generator
) -> list[dict[str, Any]]:
    from zoo.synthetic.writer import write_slide

    pixels, lesion = draw_section(size, look, stain, share, rng)
    write_slide(path, pixels, mpp=mpp, downsamples=(1, 4))
    contours, _ = cv2.findContours(lesion.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_L1)
    rings = [[*contour[:, 0].tolist(), contour[0, 0].tolist()] for contour in contours if len(contour) > 2]
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "Polygon", "coordinates": [ring]},
            "properties": {"objectType": "annotation", "classification": {"name": "signal"}},
        }
        for ring in rings
    ]
    write_json(
        path.parents[1] / "outlines" / f"{path.stem}.geojson", {"type": "FeatureCollection", "features": features}
    )
    return [{"path": f"{path.parent.name}/{path.name}"}]


def draw_section(
    size: tuple[int, int], look: Look, stain: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a rounded piece of tissue on glass, and the mask of its lesion: the `share` of it that has `look`."""
    width, height = size
    down, across = np.linspace(-1, 1, height, dtype=np.float32)[:, None], np.linspace(-1, 1, width, dtype=np.float32)

    def distance_from(x: float, y: float) -> np.ndarray:
        ragged = 0.05 * smooth_noise(height, width, (height / 4, width / 4), rng)
        return np.hypot(across - x, down - y) + ragged + 0.012 * smooth_noise(height, width, (20, 20), rng)

    tissue = distance_from(0, 0) < 0.9
    distance = distance_from(*rng.uniform(-0.5, 0.5, 2).tolist())
    reach = np.quantile(distance[tissue][::16], share) if share < 1 else np.inf
    lesion = tissue & (distance <= reach) & (look != Look())
    pixels = np.full((height, width, 3), GLASS, np.uint8)
    for mask, kind in ((tissue & ~lesion, Look()), (lesion, look)):
        if mask.any():
            cv2.copyTo(draw_tissue(height, width, kind, stain, rng, mask), mask.view(np.uint8), pixels)
    return pixels, lesion
