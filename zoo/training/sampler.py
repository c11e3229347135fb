"""The order of tiles: a pure function of (seed, epoch, rank, world size).

Samplers yield (position, draw seed). A negative position, `~p`, is padding: tile `p` is read, and masked out.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from torch.utils.data import DistributedSampler


@dataclass(frozen=True)
class BatchLayout:
    """A global batch, shared among ranks, with at most `device_limit` tiles on a device at once."""

    batch_size: int
    world_size: int = 1
    device_limit: int = 256

    @property
    def accumulation(self) -> int:
        return -(-self.batch_size // (self.world_size * self.device_limit))

    @property
    def device_batch(self) -> int:
        return -(-self.batch_size // (self.world_size * self.accumulation))

    @property
    def slots(self) -> int:
        """Places in one optimiser step. Those past `batch_size` are padding."""
        return self.device_batch * self.accumulation * self.world_size


def balancing_weights(targets: np.ndarray) -> np.ndarray:
    """Weigh tiles so that each class is drawn equally often, from class indices (tiles, tasks) with NaN for missing.

    With several tasks, a tile takes the mean of the weights that its labels give it.
    """
    weights = np.ones(targets.shape)
    labelled = ~np.isnan(targets)
    for task, rows in enumerate(labelled.T):
        _, classes, counts = np.unique(targets[rows, task], return_inverse=True, return_counts=True)
        weights[rows, task] = rows.sum() / (len(counts) * counts[classes])
    known = labelled.sum(axis=1)
    return np.where(known > 0, (weights * labelled).sum(axis=1) / known.clip(1), 1.0)


def epoch_order(tiles: int, draws: int, weights: np.ndarray | None, rng: np.random.Generator) -> np.ndarray:
    """Return one epoch's positions. A tile comes up its expected number of times, rounded up or down."""
    shuffled = rng.permutation(tiles)
    if weights is None:
        return np.resize(shuffled, draws)
    ends = np.cumsum(weights[shuffled])
    marks = (rng.random() + np.arange(draws)) * ends[-1] / draws
    return rng.permutation(shuffled[np.searchsorted(ends, marks, side="right").clip(max=tiles - 1)])


def _padded(rows: np.ndarray, width: int) -> np.ndarray:
    """Widen each row by masked copies of its own entries."""
    copies = rows[:, np.arange(width - rows.shape[1]) % rows.shape[1]]
    return np.hstack([rows, np.where(copies < 0, copies, ~copies)])


class TrainingSampler(DistributedSampler):
    """Every step holds the same tiles with the same draw seeds on any number of devices, and ranks step equally.

    It is a DistributedSampler so that Lightning does not wrap it and split it again.
    """

    def __init__(
        self, tiles: int, layout: BatchLayout, rank: int, seed: int, draws: int, weights: np.ndarray | None = None
    ) -> None:
        super().__init__(range(tiles), layout.world_size, rank, seed=seed)  # type: ignore[arg-type]
        self.tiles, self.layout, self.draws, self.weights = tiles, layout, draws, weights
        self.steps = -(-draws // layout.batch_size)
        self._trained = (0, 0)

    def resume(self, epoch: int, batches: int) -> None:
        """Go on after `batches` of `epoch`. Lightning starts iterating before it sets the epoch, and skips nothing."""
        self.epoch, self._trained = epoch, (epoch, batches)

    def __len__(self) -> int:
        return self.steps * self.layout.slots // self.num_replicas

    def __iter__(self) -> Iterator[tuple[int, int]]:
        rng = np.random.default_rng([self.seed, self.epoch])
        order = epoch_order(self.tiles, self.draws, self.weights, rng)
        steps = _padded(order[None], self.steps * self.layout.batch_size).reshape(self.steps, -1)
        seeds = rng.integers(2**62, size=steps.shape)
        positions = _padded(steps, self.layout.slots)
        seeds = np.abs(_padded(seeds, self.layout.slots))
        epoch, batches = self._trained
        first = self.rank + (batches * self.layout.device_batch * self.num_replicas if epoch == self.epoch else 0)
        mine = slice(first, None, self.num_replicas)
        return zip(map(int, positions.ravel()[mine]), map(int, seeds.ravel()[mine]), strict=True)


class EvaluationSampler(DistributedSampler):
    """Each tile once over all ranks, which get equal counts by masked padding."""

    def __init__(self, tiles: int, world_size: int, rank: int) -> None:
        super().__init__(range(tiles), world_size, rank, shuffle=False)  # type: ignore[arg-type]
        self.tiles = tiles

    def __iter__(self) -> Iterator[tuple[int, int]]:
        positions = _padded(np.arange(self.tiles)[None], self.total_size)[0]
        return ((int(position), 0) for position in positions[self.rank :: self.num_replicas])
