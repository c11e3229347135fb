"""How groups of tiles differ in their features. The observations are patients, whose tiles are not independent."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse, stats

from zoo.predictions.columns import ids, joint_ids
from zoo.progress import track

FEWEST_PER_SIDE = 3
CHUNK_ROWS = 20_000
TEST_COLUMNS = ["group", "against", "test", "in_group", "in_other", "feature", "effect", "shift", "p"]


@dataclass(frozen=True, eq=False)
class GroupMeans:
    """Row i of `means` is the mean embedding of `source[i]`'s tiles in the group `names[group[i]]`."""

    names: list[str]
    group: np.ndarray
    source: np.ndarray
    tiles: np.ndarray
    means: np.ndarray


def group_means(
    features: np.ndarray, table: pd.DataFrame, columns: Sequence[str], source: str | None
) -> dict[str, GroupMeans]:
    """Average the features by `source` (a column of ids) within each group of each column, reading them only once."""
    cell = joint_ids(table, [*columns, *filter(None, [source])])
    first = np.unique(cell, return_index=True)[1]
    sums, counts = np.zeros((len(first), features.shape[1])), np.bincount(cell)
    for start in track(range(0, len(cell), CHUNK_ROWS), "Averaging features"):
        touched, local = np.unique(cell[start : start + CHUNK_ROWS], return_inverse=True)
        sums[touched] += _summed(np.asarray(features[start : start + CHUNK_ROWS], dtype=float), local)
    cells = table.iloc[first]
    sources = ids(cells, source) if source else np.zeros(len(cells), dtype=int)
    found = {}
    for column in columns:
        known = (ids(cells, column) >= 0) & (sources >= 0)
        group, names = pd.factorize(cells[column][known].astype(str), sort=True)
        if len(names) > 1:
            pairs, pair = np.unique(np.stack([group, sources[known]], axis=1), axis=0, return_inverse=True)
            tiles = np.bincount(pair, counts[known])
            means = _summed(sums[known], pair) / tiles[:, None]
            found[column] = GroupMeans(list(names), pairs[:, 0], pairs[:, 1], tiles, means)
    return found


def cosine_similarity(groups: GroupMeans) -> np.ndarray:
    """Return the cosine between each two groups' mean embeddings, in which every patient has the same weight."""
    centres = _summed(groups.means, groups.group)
    centres /= np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-30)
    return centres @ centres.T


def rank_tests(groups: GroupMeans) -> pd.DataFrame:
    """Test every feature of each group against the rest; `q` is Benjamini and Hochberg's, over all of these tests.

    Different patients are compared by rank sum. Where patients have tiles on both sides, as with tissue classes, each
    is compared with themselves by signed rank. `effect` runs from 0 to 1, and is above 0.5 where the group is higher.
    `shift` is the difference of the means in standard deviations, and orders the many ties of a small cohort.
    """
    varied = np.flatnonzero(np.ptp(groups.means, axis=0) > 0)
    tested, two = [], len(groups.names) == 2
    for k, name in list(enumerate(groups.names))[two:] if len(varied) else ():
        (ours, inside), (theirs, outside) = (
            _by_source(groups, rows) for rows in (groups.group == k, groups.group != k)
        )
        shared, also = np.isin(ours, theirs), np.isin(theirs, ours)
        paired = shared.sum() >= min((~shared).sum(), (~also).sum())
        a, b = inside[shared == paired][:, varied], outside[also == paired][:, varied]
        if min(len(a), len(b)) < FEWEST_PER_SIDE:
            continue
        effect, p = _signed_rank(a, b) if paired else _rank_sum(a, b)
        against, test = groups.names[0] if two else "the rest", "signed rank" if paired else "rank sum"
        shift = (a.mean(axis=0) - b.mean(axis=0)) / np.vstack([a, b]).std(axis=0).clip(1e-30)
        values = (name, against, test, len(a), len(b), varied, effect, shift, p)
        tested.append(pd.DataFrame(dict(zip(TEST_COLUMNS, values, strict=True))))
    if not tested:
        return pd.DataFrame(columns=[*TEST_COLUMNS, "q"])
    table = pd.concat(tested, ignore_index=True)
    table["q"] = stats.false_discovery_control(table["p"])
    return table.iloc[np.lexsort((-table["shift"].abs(), table["p"]))].reset_index(drop=True)


def _rank_sum(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    result = stats.mannwhitneyu(a, b, method="asymptotic")
    return result.statistic / (len(a) * len(b)), np.nan_to_num(result.pvalue, nan=1)


def _signed_rank(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    p, differs = np.ones(a.shape[1]), (a != b).any(axis=0)
    if differs.any():
        p[differs] = stats.wilcoxon(a[:, differs], b[:, differs], method="asymptotic", correction=True).pvalue
    return (np.sign(a - b).mean(axis=0) + 1) / 2, p


def _by_source(groups: GroupMeans, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    sources, source = np.unique(groups.source[rows], return_inverse=True)
    tiles = groups.tiles[rows]
    return sources, _summed(groups.means[rows] * tiles[:, None], source) / np.bincount(source, tiles)[:, None]


def _summed(values: np.ndarray, into: np.ndarray) -> np.ndarray:
    return sparse.csr_array((np.ones(len(into)), (into, np.arange(len(into))))) @ values
