"""Dealing groups of tiles to the sides of a split, so that each side gets its share of every class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from zoo.spec import Task

QUANTILES = 4  # Strata for a regression.
POOL = 256
SWAPS = 2048
MAX_STEPS = 200
STRATIFIED_RETRIES = 12  # Later ones start from any deal at all, even one with uneven sides.
# Penalties. The first two outweigh any imbalance. With the others, a held-out side takes a rare class unless that
# would give it more than about two thirds of the class, and so starve training.
EMPTY_SIDE, UNTRAINED_CLASS, UNTESTED_CLASS, UNVALIDATED_CLASS = 1e9, 1e5, 0.3, 0.2


@dataclass(frozen=True)
class Side:
    """A side's `share`, the penalty for each class that it `lacks`, and that for each of which it `hoards` all."""

    share: float
    lacks: float = 0.0
    hoards: float = 0.0


def strata(frame: pd.DataFrame, tasks: Sequence[Task], groups: np.ndarray, balance: str) -> sparse.csr_array:
    """Return each group's weight in each class of each task, and last its weight in all.

    Weights count tiles, or else each group counts once, shared among its classes. Rows of group -1 count for nothing.
    """
    count, kept = groups.max() + 1, groups >= 0
    blocks = []
    for codes in (*(_classes(frame[task.truth], task, kept) for task in tasks), np.zeros(len(frame), np.int8)):
        known = kept & (codes >= 0)
        ones = np.ones(known.sum(), np.float32)
        block = sparse.csr_array((ones, (groups[known], codes[known])), shape=(count, max(codes.max(), 0) + 1))
        if balance == "groups":
            block.data /= np.repeat(block.sum(axis=1), np.diff(block.indptr))
        blocks.append(block)
    return sparse.hstack(blocks, format="csr")


def _classes(truth: pd.Series, task: Task, kept: np.ndarray) -> np.ndarray:
    if task.classes:
        return truth.astype("category").cat.codes.to_numpy()
    values = truth.to_numpy(float, na_value=np.nan)
    if not len(seen := np.unique(values[kept & ~np.isnan(values)])):
        return np.full(len(values), -1)
    edges = np.quantile(seen, np.arange(1, QUANTILES) / QUANTILES)
    return np.where(np.isnan(values), -1, np.searchsorted(edges, values))


def deal(
    weights: sparse.csr_array, sides: Sequence[Side], rng: np.random.Generator, whim: bool, retries: int
) -> np.ndarray:
    """Return each group's side: dealt round by kind, then improved by the best move or swap until none helps.

    With weights that count tiles, this is the knapsack split. Only a few hundred groups take part in the second step,
    so the time is linear in their number. `whim` gives each group a random liking for each side, too weak to
    change a side's size: without it, a cohort of eight would get its one best split from every seed. With each of the
    `retries` for a different split, a step must gain more, until only an empty side or an untrained class is mended.
    """
    weights = weights[:, np.flatnonzero(weights.sum(axis=0))]
    count, shares = weights.shape[0], np.array([side.share for side in sides])
    if retries < STRATIFIED_RETRIES:
        order, chosen = rng.permutation(count), np.empty(count, np.int64)
        chosen[order[np.argsort(_kinds(weights)[order], kind="stable")]] = _rota(count, shares, rng)
    else:
        chosen = rng.choice(len(sides), count, p=shares)
    members = sparse.csr_array((np.ones(len(chosen)), (chosen, np.arange(len(chosen)))), (len(sides), len(chosen)))
    totals = weights.sum(axis=0, dtype=np.float64)
    held = np.stack([(members @ weights).toarray() / totals, (members @ weights.sign()).toarray()], axis=1)
    pool = _pool(weights, rng)
    brings = weights[pool].toarray()
    likes = rng.random((len(pool), len(sides))) * whim * 2 * len(totals) / len(chosen) ** 2
    least = min(2.0**retries / 16, UNTRAINED_CLASS / 100) if retries else 1e-6
    brings = np.stack([brings / totals, brings > 0], axis=1)
    chosen[pool] = _improved(chosen[pool], brings, held, likes, least, sides, rng)
    return chosen


def _kinds(weights: sparse.csr_array) -> np.ndarray:
    """Rank groups so that those with the same classes lie together, the rarest classes counting most."""
    present = weights.sign()
    rarity = np.argsort(np.argsort(present.sum(axis=0), kind="stable"), kind="stable")
    return present @ (0.5 ** np.minimum(rarity, 40) + rarity * 1e-15)


def _rota(count: int, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return an order of sides of which every stretch holds each side close to its share."""
    turns = [(np.arange(int(count * share) + 2) + rng.random()) / share for share in shares]
    owners = np.repeat(np.arange(len(shares)), [len(turn) for turn in turns])
    return owners[np.argsort(np.concatenate(turns), kind="stable")[:count]]


def _pool(weights: sparse.csr_array, rng: np.random.Generator) -> np.ndarray:
    """Choose the groups that may move: a few of every class, the heaviest, and some of any kind."""
    count = weights.shape[0]
    if count <= POOL:
        return rng.permutation(count)
    by_class = weights.tocsc()
    few = [
        rng.choice(held, min(len(held), 8), replace=False) for held in np.split(by_class.indices, by_class.indptr[1:-1])
    ]
    heaviest = np.argpartition(-by_class[:, [-1]].toarray().ravel(), POOL // 4)[: POOL // 4]
    return rng.permutation(np.unique(np.concatenate([*few, heaviest, rng.choice(count, POOL, replace=False)])))


def _improved(
    chosen: np.ndarray,
    brings: np.ndarray,
    held: np.ndarray,
    likes: np.ndarray,
    least: float,
    sides: Sequence[Side],
    rng: np.random.Generator,
) -> np.ndarray:
    """`brings` (groups) and `held` (sides) give, for each class, a share of its weight and a count of its groups."""
    share, lacks, hoards = np.array([(side.share, side.lacks, side.hoards) for side in sides]).T
    everywhere = held[:, 1].sum(axis=0)
    classes = held.shape[2] - 1
    # The sides' sizes matter as much as all the classes together.
    stress = np.append(np.ones(classes), max(classes, 1))

    def cost(side: np.ndarray, state: np.ndarray) -> np.ndarray:
        weight, groups = state[:, 0], state[:, 1]
        imbalance = (weight - share[side, None]) ** 2 @ stress
        lacking, hoarded = (groups[:, :-1] == 0).sum(axis=1), (groups == everywhere)[:, :-1].sum(axis=1)
        penalty = lacks[side] * lacking + hoards[side] * hoarded
        return (imbalance + penalty) / share[side] + EMPTY_SIDE * (groups[:, -1] == 0)

    count, every = len(chosen), np.arange(len(sides))
    brings = np.concatenate([brings, np.zeros_like(brings[:1])])  # A move is a swap with nobody.
    likes = np.concatenate([likes, np.zeros_like(likes[:1])])
    for _ in range(MAX_STEPS):
        pairs = np.triu_indices(count, 1) if count**2 <= 2 * SWAPS else rng.integers(count, size=(2, SWAPS))
        goes = np.concatenate([np.repeat(np.arange(count), len(sides)), pairs[0]])
        comes = np.concatenate([np.full(count * len(sides), count), pairs[1]])
        target = np.concatenate([np.tile(every, count), chosen[pairs[1]]])
        goes, comes, target = (part[chosen[goes] != target] for part in (goes, comes, target))
        source, change, now = chosen[goes], brings[goes] - brings[comes], cost(every, held)
        gains = now[source] - cost(source, held[source] - change)
        gains += now[target] - cost(target, held[target] + change)
        gains += likes[goes, target] - likes[goes, source] + likes[comes, source] - likes[comes, target]
        if not len(gains) or gains[best := gains.argmax()] < least:
            break
        held[source[best]] -= change[best]
        held[target[best]] += change[best]
        chosen[goes[best]] = target[best]
        if comes[best] < count:
            chosen[comes[best]] = source[best]
    return chosen
