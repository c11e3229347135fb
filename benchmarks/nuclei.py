"""Nucleus segmentation against MoNuSeg's labels, and the coarse ranking of tiles against full segmentation.

    python benchmarks/nuclei.py $ZOO_TEST_DATA

Settings were chosen on the breast and lung images alone. Choose nothing on the others.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from scipy import ndimage, stats
from skimage.feature import peak_local_max
from skimage.filters import threshold_otsu
from skimage.segmentation import watershed

from zoo.images import decode
from zoo.morphometry import features
from zoo.morphometry.nuclei import segment
from zoo.morphometry.regions import RUNNERS_UP, coarse_count, cut_tiles, segmented
from zoo.slides.reader import open_slide
from zoo.slides.stains import deconvolve
from zoo.synthetic.nuclei import draw_nuclei
from zoo.synthetic.writer import write_slide

TUNING_SITES = ("21", "50", "A7", "AR", "E2")  # TCGA's codes for the breast and lung images' sources.
# The real slides are a few millimetres across, so tiles must be small for there to be any to rank.
RANKED = (
    ("slides/cmu-1-small-region.svs", None, 160),
    ("slides/tcga-cr-7395-01a-01-ts1.svs", 0.25, 160),
    ("glioma/*.jpg", 0.5, 128),
)


def f1_at_half(found: np.ndarray, truth: np.ndarray) -> float:
    """Score two label images. Above an IoU of 0.5 a nucleus can have only one match, so none need be chosen."""
    both = (found > 0) & (truth > 0)
    pairs, shared = np.unique(found[both].astype(np.int64) << 32 | truth[both], return_counts=True)
    ours, theirs = np.bincount(found.ravel()), np.bincount(truth.ravel())
    matches = np.count_nonzero(shared > (ours[pairs >> 32] + theirs[pairs & 0xFFFFFFFF] - shared) / 2)
    return 2 * matches / (np.count_nonzero(ours[1:]) + np.count_nonzero(theirs[1:]))


def plain_watershed(pixels: np.ndarray, mpp: float) -> np.ndarray:
    """Otsu's threshold on haematoxylin, split at the peaks of the distance map."""
    stain = cv2.GaussianBlur(deconvolve(pixels)[..., 0], (0, 0), 0.5 / mpp)
    mask = ndimage.binary_opening(ndimage.binary_fill_holes(stain > threshold_otsu(stain)), iterations=2)
    depth = cv2.GaussianBlur(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5), (0, 0), 0.5 / mpp)
    peaks = peak_local_max(depth, round(2 / mpp), threshold_abs=1 / mpp, exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[tuple(peaks.T)] = np.arange(len(peaks)) + 1
    return watershed(-depth, markers, mask=mask)


def accuracy(name: str, method: Callable[[np.ndarray, float], np.ndarray], paths: list[Path]) -> None:
    scores, spent_s, megapixels = [], 0.0, 0.0
    for path in paths:
        pixels = decode(path.read_bytes())
        started = time.process_time()
        labels = method(pixels, 0.25)
        spent_s, megapixels = spent_s + time.process_time() - started, megapixels + labels.size / 1e6
        scores.append(f1_at_half(labels, cv2.imread(str(path.with_suffix(".labels.png")), cv2.IMREAD_UNCHANGED)))
    low, high = stats.t.interval(0.95, len(scores) - 1, np.mean(scores), stats.sem(scores))
    print(
        f"  {name:16} F1 {np.mean(scores):.3f} ({low:.3f} to {high:.3f}), images {min(scores):.2f} to "
        f"{max(scores):.2f}; {spent_s / megapixels:.2f} CPU s per megapixel"
    )


def ranking(paths: list[Path], mpp: float | None, tile_um: float) -> None:
    slides = [open_slide(path, mpp) for path in paths]
    tiles = [tile for slide in slides for tile in cut_tiles(slide, tile_um) if tile.mask().mean() > 0.5]
    started = time.process_time()
    coarse = np.array([coarse_count(tile) for tile in tiles])
    between = time.process_time()
    full = np.array([segmented(tile).count for tile in tiles])
    saving = (time.process_time() - between) / (between - started)
    chosen, best = np.sort(full[np.argsort(-coarse)[: 5 + RUNNERS_UP]])[-5:], np.sort(full)[-5:]
    print(
        f"  {paths[0].parent.name}/{paths[0].stem}: {len(tiles)} tiles of {tile_um} µm; Spearman "
        f"{stats.spearmanr(coarse, full).statistic:.2f}; {(chosen >= best[0]).sum()} of the five densest found, with "
        f"{chosen.sum() / best.sum():.1%} of their nuclei; the coarse count is {saving:.0f} times cheaper"
    )
    for slide in slides:
        slide.close()


def whole_slide() -> None:
    """Run the command on a synthetic 20x slide of 16 full tiles, each with a cellularity of its own."""
    densities = np.random.default_rng(0).permutation(np.linspace(1000, 5500, 16)).reshape(4, 4)
    patches = {each: draw_nuclei((512, 512), per_mm2=each)[0] for each in densities.ravel()}

    def render(x: int, y: int, width: int, height: int) -> np.ndarray:
        rows, columns = np.arange(y, y + height), np.arange(x, x + width)
        pixels = np.empty((height, width, 3), np.uint8)
        for row, column in product(np.unique(rows // 2560), np.unique(columns // 2560)):
            down, across = rows // 2560 == row, columns // 2560 == column
            patch = patches[densities[min(row, 3), min(column, 3)]]
            pixels[np.ix_(down, across)] = patch[rows[down] % 512][:, columns[across] % 512]
        return pixels

    with tempfile.TemporaryDirectory() as folder:
        path = write_slide(Path(folder, "slide.svs"), render, (10240, 10240))
        started = time.process_time()
        result = features(path, Path(folder, "out"))
        spent_s, found = time.process_time() - started, pd.read_csv(result.folder / "regions.csv")
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    right = (densities[found["y"] // 2560, found["x"] // 2560] >= np.sort(densities, axis=None)[-5]).sum()
    print(
        f"A synthetic slide of 16 tiles of 1280 µm: {right} of the five densest found; {found['nuclei'].sum():,} "
        f"nuclei measured in {spent_s:.0f} CPU s; peak memory {peak_gb:.1f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds nuclei/, slides/ and glioma/")
    data = parser.parse_args().data
    cv2.setNumThreads(1)
    images = sorted((data / "nuclei").glob("*.jpg"))
    for title, tuning in (("Breast and lung (settings chosen here)", True), ("Kidney, prostate and colon", False)):
        paths = [path for path in images if (path.name.split("-")[1] in TUNING_SITES) == tuning]
        print(f"{title}: mean over {len(paths)} images, with a 95% t interval")
        accuracy("zoo", segment, paths)
        accuracy("plain watershed", plain_watershed, paths)
    print("Ranking of the tiles that are mostly tissue")
    for pattern, mpp, tile_um in RANKED:
        ranking(sorted(data.glob(pattern)), mpp, tile_um)
    whole_slide()


if __name__ == "__main__":
    main()
