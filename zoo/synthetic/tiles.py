"""Synthetic tiles in class folders, where every patient has tiles of every class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike, write_text
from zoo.images import encode
from zoo.synthetic.tissue import STRUCTURES, Look, draw_tissue, mark_synthetic, stain_of

# By the class's position: sparse, crowded, then one structure each.
LOOKS = (Look(), Look(8.5, 3.2), *(Look(14, structures={name: 3}) for name in STRUCTURES))


def site_name(site: int) -> str:
    return f"synthetic-site-{site + 1}"


def patient_name(number: int, seed: int) -> str:
    """Cohorts of different seeds share no ids, so that one can stand for a new institution."""
    return f"synthetic-{seed}-{number + 1:03d}"


def make_tiles(
    folder: PathLike,
    *,
    patients: int = 12,
    tiles_per_patient: int = 8,
    size_px: int = 64,
    classes: Sequence[str] = ("normal", "tumour"),
    sites: int = 2,
    mpp: float = 0.5,
    suffix: str = ".jpg",
    seed: int = 0,
) -> Path:
    """Write `<class>/<name>.jpg` and `tiles.csv` (name, patient, slide, site, mpp) into `folder`, and return it."""
    if len(classes) > len(LOOKS):
        raise ZooError(f"Synthetic tiles come in at most {len(LOOKS)} classes, not {len(classes)}.")
    folder = Path(folder)
    mark_synthetic(folder)
    rows = []
    for number in range(patients):
        rng = np.random.default_rng([seed, number])
        patient, site = patient_name(number, seed), number % sites
        stain = stain_of(site, rng)
        for tile in range(tiles_per_patient):
            kind = (number * tiles_per_patient + tile) % len(classes)
            path = folder / classes[kind] / f"{patient}_{tile:03d}{suffix}"
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(encode(draw_tissue(size_px, size_px, LOOKS[kind], stain, rng), suffix))
            rows.append((path.name, patient, f"{patient}-A", site_name(site), mpp))
    table = pd.DataFrame(rows, columns=["name", "patient", "slide", "site", "mpp"])
    write_text(folder / "tiles.csv", table.to_csv(index=False))
    return folder
