"""The bootstrap, as a matrix product: every score is a function of totals, and totals add up over patients.

So the tiles are read once, and each resample costs the same for a million tiles as for a thousand.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from zoo.predictions.columns import ids, joint_ids

RESAMPLES = 1000
CONFIDENCE = 0.95
MOST_BLOCKS = 1000
SOURCE_KINDS = ("patient", "slide", "group", "tile")
TILE_KEYS = ("patient", "slide", "name", "x", "y")


@dataclass(frozen=True)
class Resamples:
    """`weights[r, b]` is how often resample r draws block b, and `block` gives each row's. Resample 0 is the data."""

    block: np.ndarray
    weights: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Resamples":
        return Resamples(self.block[rows], self.weights)

    def counts(self, cell: np.ndarray, cells: int) -> np.ndarray:
        """Count the rows in each cell, for every resample: (resamples, cells)."""
        blocks = self.weights.shape[1]
        by_block = np.bincount(self.block * cells + cell, minlength=blocks * cells).reshape(blocks, cells)
        return (self.weights @ by_block.astype(np.float32)).astype(float)

    def mean(self, values: np.ndarray) -> np.ndarray:
        blocks = self.weights.shape[1]
        total, count = (self.weights @ np.bincount(self.block, terms, blocks) for terms in (values, None))
        return ratio(total, count)


def resample(source: np.ndarray, resamples: int = RESAMPLES, most_blocks: int = MOST_BLOCKS) -> Resamples:
    """Draw the rows' sources with replacement, the same way on every call. One source allows no resampling.

    Past `most_blocks` sources, they are dealt at random into that many blocks, which are as independent as they are.
    """
    block, distinct = pd.factorize(source)
    random = np.random.default_rng(0)
    if len(distinct) > most_blocks:
        block = random.permutation(len(distinct))[block] % most_blocks
    blocks = min(len(distinct), most_blocks)
    resamples = resamples if blocks > 1 else 0
    drawn = random.integers(blocks, size=(resamples, blocks)) + blocks * np.arange(resamples)[:, None]
    weights = np.bincount(drawn.ravel(), minlength=resamples * blocks).reshape(resamples, blocks)
    return Resamples(block, np.vstack([np.ones((1, blocks)), weights]).astype(np.float32))


def sources(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Number each row's independent source, and give its kind as a position in `SOURCE_KINDS`."""
    source, kind = np.full(len(table), -1), np.zeros(len(table), dtype=np.int8)
    for position, column in enumerate(SOURCE_KINDS):
        if not (open_ := source < 0).any():
            break
        codes = tile_ids(table) if column == "tile" else ids(table, column)
        rows = open_ & (codes >= 0)
        source[rows], kind[rows] = codes[rows] + source.max() + 1, position
    return source, kind


def tile_ids(table: pd.DataFrame, within: tuple[str, ...] = ("repeat",)) -> np.ndarray:
    """Number the tiles so that one keeps its number from repeat to repeat. Tiles that share a name stay apart."""
    part = joint_ids(table, within)
    if not part.any():
        return np.arange(len(table))
    tile = joint_ids(table, TILE_KEYS)
    nth = pd.Series(tile).groupby(tile * (part.max() + 1) + part, sort=False).cumcount().to_numpy()
    return pd.factorize(tile * (nth.max() + 1) + nth)[0]


def interval(draws: np.ndarray) -> tuple[float | None, float | None]:
    """Return the percentile interval of a score's resamples (all but the first), unless most are undefined."""
    defined = draws[1:][~np.isnan(draws[1:])]
    if np.isnan(draws[0]) or not len(defined) or 2 * len(defined) < len(draws) - 1:
        return None, None
    low, high = np.quantile(defined, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    """Divide, giving NaN for nothing out of nothing."""
    return top / np.where(bottom == 0, np.nan, bottom)


def defined_mean(values: np.ndarray, axis: int) -> np.ndarray:
    return ratio(np.nansum(values, axis=axis), (~np.isnan(values)).sum(axis=axis))
