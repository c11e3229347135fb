"""The 24 visual features: what a pathologist sees of the nuclei's shape, staining and arrangement."""

import cv2
import numpy as np
import pandas as pd
from scipy.ndimage import find_objects
from scipy.spatial import KDTree

from zoo.morphometry.names import SHAPES
from zoo.morphometry.outlines import MPP

# A nucleus is in a cluster where this many others have their centres within this distance of its own.
CLUSTER_NEIGHBOURS = 3
CLUSTER_UM = 15.0


def measure_nuclei(labels: np.ndarray, haematoxylin: np.ndarray, eosin: np.ndarray) -> pd.DataFrame:
    """Return a row for each nucleus of a region at `MPP`. One that the region's edge cuts has no shape."""
    y, x = np.nonzero(labels)
    owner = labels[y, x] - 1
    area = np.bincount(owner)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(owner, values) / area

    centre_x, centre_y, stain = mean(x), mean(y), mean(haematoxylin[y, x])
    dx, dy = x - centre_x[owner], y - centre_y[owner]
    xx, yy, xy = mean(dx * dx) + 1 / 12, mean(dy * dy) + 1 / 12, mean(dx * dy)  # A pixel has a spread of its own.
    long, short = (4 * np.sqrt((xx + yy) / 2 + sign * np.hypot((xx - yy) / 2, xy)) for sign in (1, -1))
    rims = [_rim(labels[box] == number) for number, box in enumerate(find_objects(labels), 1)]
    perimeter, solidity = np.reshape(rims, (-1, 2)).T
    nuclei = pd.DataFrame(
        {
            "area_um2": area * MPP**2,
            "perimeter_um": perimeter * MPP,
            "long_axis_um": long * MPP,
            "short_axis_um": short * MPP,
            "eccentricity": np.sqrt(1 - (short / long) ** 2),
            "circularity": np.minimum(4 * np.pi * area / perimeter**2, 1),
            "solidity": solidity,
        }
    )
    at_edge = (x == 0) | (y == 0) | (x == labels.shape[1] - 1) | (y == labels.shape[0] - 1)
    nuclei.iloc[np.unique(owner[at_edge])] = np.nan
    centres = np.stack([centre_x, centre_y], 1) * MPP
    nearest, last = KDTree(centres).query(centres, [2, CLUSTER_NEIGHBOURS + 1])[0].T
    return nuclei.assign(
        seen_um2=area * MPP**2,
        haematoxylin=stain,
        eosin=mean(eosin[y, x]),
        clumping=np.sqrt(mean((haematoxylin[y, x] - stain[owner]) ** 2)) / stain.clip(0.01),
        neighbour_um=np.where(np.isfinite(nearest), nearest, np.nan),
        clustered=last <= CLUSTER_UM,
    )


def _rim(inside: np.ndarray) -> tuple[float, float]:
    """Return the perimeter in pixels, and the solidity."""
    contour = max(cv2.findContours(inside.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    # A chain of pixel centres runs half a pixel inside the rim, and its steps are 5% longer than a smooth curve.
    perimeter = 0.948 * cv2.arcLength(contour, True) + np.pi
    hull = cv2.contourArea(cv2.convexHull(contour))
    return perimeter, cv2.contourArea(contour) / hull if hull else 1.0


def visual_features(nuclei: pd.DataFrame, tissue_um2: float, background_haematoxylin: float) -> dict[str, float]:
    """Summarise the nuclei of all of a case's regions together."""
    mean, sd = nuclei.mean(), nuclei.std()
    return {
        f"nucleus_{name}_{summary}": values[name]
        for name in (*SHAPES, "haematoxylin")
        for summary, values in (("mean", mean), ("sd", sd))
    } | {
        "nucleus_eosin_mean": mean["eosin"],
        "chromatin_clumping": mean["clumping"],
        "nucleus_contrast": mean["haematoxylin"] - background_haematoxylin,
        "nuclei_per_mm2": len(nuclei) / tissue_um2 * 1e6,
        "nuclear_area_share": nuclei["seen_um2"].sum() / tissue_um2,
        "neighbour_distance_um_mean": mean["neighbour_um"],
        "neighbour_distance_um_sd": sd["neighbour_um"],
        "clustered_share": mean["clustered"],
    }
