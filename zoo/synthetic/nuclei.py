"""Made-up H&E with nuclei drawn to scale and their true outlines, and a graded cohort of slides made of it."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from zoo.files import PathLike, write_text
from zoo.synthetic.tissue import mark_synthetic, smooth_noise
from zoo.synthetic.writer import write_slide

# Of red, green and blue, by a unit of haematoxylin and of eosin.
ABSORBANCE = np.array([[0.65, 0.7, 0.29], [0.07, 0.99, 0.11]])
# Nuclei per mm², their radius in microns, its spread, and Ki-67 in percent. Far tidier than real grades.
GRADES = {"II": (1200, 3.0, 0.06, 3), "III": (2400, 3.5, 0.12, 12), "IV": (3800, 4.0, 0.2, 25)}


def draw_nuclei(
    size: tuple[int, int],
    mpp: float = 0.5,
    *,
    per_mm2: float = 2500,
    radius_um: float = 3.5,
    spread: float = 0.1,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """Return RGB neuropil of (width, height) with oval nuclei, some touching, and their int32 labels."""
    rng, (width, height) = np.random.default_rng(seed), size
    labels = np.zeros((height, width), np.int32)
    if per_mm2:
        step = 1000 / np.sqrt(per_mm2) / mpp
        cells = np.stack(np.meshgrid(np.arange(width / step), np.arange(height / step)), -1).reshape(-1, 2)
        for number, centre in enumerate((cells + rng.uniform(0.25, 0.75, cells.shape)) * step, 1):
            diameter, stretch = 2 * radius_um / mpp * rng.lognormal(0, spread), rng.uniform(1, 1.25)
            oval = (centre.tolist(), (diameter * stretch - 1, diameter / stretch - 1), rng.uniform(0, 180))
            cv2.ellipse(labels, oval, (number,), cv2.FILLED)
    depth = np.r_[0.12, rng.uniform(0.9, 1.3, labels.max())].astype(np.float32)
    grain = [1 + 0.12 * smooth_noise(height, width, (1.2 / mpp, 1.2 / mpp), rng) for _ in range(2)]
    stains = cv2.merge([cv2.GaussianBlur(depth[labels], (0, 0), 0.3 / mpp) * grain[0], 0.45 * grain[1]])
    return cv2.convertScaleAbs(cv2.exp(cv2.transform(stains, -ABSORBANCE.T)), alpha=255), labels


def make_graded_cohort(
    folder: PathLike, *, patients: int = 30, size: tuple[int, int] = (512, 384), seed: int = 0
) -> Path:
    """Write a small slide for each patient, and return their table of patient, path, grade and Ki-67."""
    root, rng, rows = Path(folder), np.random.default_rng(seed), []
    for marked in (root, root / "slides"):
        mark_synthetic(marked)
    for number in range(patients):
        grade = list(GRADES)[number % len(GRADES)]
        per_mm2, radius_um, spread, ki67 = GRADES[grade] * rng.lognormal(0, (0.12, 0.04, 0.1, 0.5))
        look = {"per_mm2": per_mm2, "radius_um": radius_um, "spread": spread, "seed": int(rng.integers(2**31))}
        patient = f"synthetic-{seed}-{number:03d}"
        path = f"slides/{patient}-A.svs"
        write_slide(root / path, draw_nuclei(size, **look)[0], downsamples=(1, 4))
        rows.append({"patient": patient, "path": path, "grade": grade, "Ki-67": f"{min(ki67, 90):.0f}%"})
    write_text(root / "cohort.csv", pd.DataFrame(rows).to_csv(index=False))
    return root / "cohort.csv"
