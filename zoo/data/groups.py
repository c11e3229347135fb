"""Which tiles must stay on one side of a split: those of one patient, and of patients who share an image."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from zoo.data.cohort import has_ids
from zoo.data.join import folded

# An image or a slide id under more patients than this is no sign that they are one person.
MAX_ALIASES = 3


@dataclass(frozen=True)
class Grouping:
    """`groups` numbers each row's group, the same way in any row order; -1 where it cannot be known.

    `common` numbers the images that several groups share without being merged, such as blank glass; elsewhere -1.
    """

    groups: np.ndarray
    common: np.ndarray
    merged: int


def id_codes(frame: pd.DataFrame, column: str) -> np.ndarray:
    """Number a column's ids in sorted order, whatever their letter case; -1 where there is none."""
    if column not in frame:
        return np.full(len(frame), -1)
    codes, ids = pd.factorize(frame[column])
    return np.append(pd.factorize(folded(pd.Series(ids)), sort=True)[0], -1)[codes]


def group_rows(frame: pd.DataFrame, by: str) -> Grouping:
    """Group rows by patient, slide, group (ids where there are any, else the `group` column) or tile."""
    if by == "tile":
        return Grouping(_tile_codes(frame), np.full(len(frame), -1), 0)
    units, slides = id_codes(frame, "slide" if by == "slide" else "patient"), id_codes(frame, "slide")
    if by != "slide" and (units < 0).any():
        units = _inherited(units, slides)
    if by == "group":
        for codes in (slides, id_codes(frame, "group")):
            units = np.where((units < 0) & (codes >= 0), units.max() + 1 + codes, units)
    if units.max() < 0:
        return Grouping(units, units, 0)
    images = _repeated_images(frame)
    blank = frame["blank"].to_numpy(bool) if "blank" in frame else np.zeros(len(frame), bool)
    edges = np.concatenate([_links(np.where(blank, -1, images), units), _links(slides, units)], axis=1)
    graph = sparse.coo_array((np.ones(edges.shape[1], bool), tuple(edges)), shape=(units.max() + 1,) * 2)
    count, merged = connected_components(graph, directed=False)
    return Grouping(np.append(merged, -1)[units], images, len(merged) - count)


def _tile_codes(frame: pd.DataFrame) -> np.ndarray:
    if "hash" in frame:
        keys = frame["hash"].to_numpy()
    elif has_ids(frame, "name") and frame["name"].is_unique:
        return id_codes(frame, "name") if frame["name"].notna().all() else np.arange(len(frame))
    else:  # Rows of a feature table, with nothing but their values to go by.
        values = pd.util.hash_pandas_object(frame, index=False)
        keys = values.to_numpy()
    return np.unique(keys, return_inverse=True)[1]


def _repeated_images(frame: pd.DataFrame) -> np.ndarray:
    codes = np.full(len(frame), -1)
    if "hash" in frame:
        repeated = frame["hash"].duplicated(keep=False).to_numpy()
        codes[repeated] = np.unique(frame["hash"].to_numpy()[repeated], return_inverse=True)[1]
    return codes


def _pairs(marks: np.ndarray, units: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each distinct pair of mark and unit, sorted, and how many units bear that mark."""
    both, base = (marks >= 0) & (units >= 0), max(units.max(), 0) + 1
    mark, unit = np.divmod(np.sort(pd.unique(marks[both].astype(np.int64) * base + units[both])), base)
    return mark, unit, np.bincount(mark)[mark]


def _inherited(patients: np.ndarray, slides: np.ndarray) -> np.ndarray:
    """Give a tile with no patient that of its slide, where the slide has just one."""
    slide, patient, bearers = _pairs(slides, patients)
    owners = np.full(slides.max() + 2, -1)
    owners[slide[bearers == 1]] = patient[bearers == 1]
    return np.where(patients < 0, owners[slides], patients)


def _links(marks: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Return the pairs of units that a rare mark joins."""
    mark, unit, bearers = _pairs(marks, units)
    most = min(MAX_ALIASES, max(2, (units.max() + 1) // 2))
    joined = (mark[1:] == mark[:-1]) & (bearers[1:] <= most)
    return np.stack([unit[:-1][joined], unit[1:][joined]])
