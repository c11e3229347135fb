"""Batches, read by offset from a store or from cached features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, get_worker_info

from zoo.errors import ZooError
from zoo.images import resize
from zoo.models.config import TEXTURE_WIDTH
from zoo.models.views import Viewer
from zoo.parallel import ordered_map
from zoo.training.augment import Augmenter

MOST_THREADS = 4  # More would only queue for the GIL.


class Batch(NamedTuple):
    """One row per view. `images` are uint8 (n, size, size, 3), or (n, width) features from a frozen encoder's cache.

    `targets` are (n, tasks) class indices or values, NaN where missing. `weights` are 0 for padding, and otherwise make
    a mean over rows, ranks and accumulated batches equal to the mean over the global batch. `rows` are the store's.
    """

    images: Tensor
    targets: Tensor
    weights: Tensor
    rows: Tensor

    @property
    def valid(self) -> Tensor:
        return self.weights > 0


@dataclass(frozen=True)
class Pixels:
    """Views of a store's tiles. `stainings` holds each slide's estimate, and `slide_of` each store row's slide."""

    reader: Any
    viewer: Viewer
    augmenter: Augmenter | None = None
    stainings: Sequence[Any] = ()
    slide_of: np.ndarray | None = None

    def __call__(self, row: int, rng: np.random.Generator | None) -> list[np.ndarray]:
        tile = self.viewer.tile
        source = None if self.slide_of is None else self.stainings[self.slide_of[row]]
        views = self.viewer.views(self.reader.pixels(row, tile.read_px), rng, source)
        if self.augmenter is None or rng is None:
            return views
        return [resize(view, tile.input_px) for view in self.augmenter(views, rng)]


@dataclass
class Features:
    """Cached features, shaped (store rows, views, width). Training draws one view at a time."""

    path: Path

    @cached_property
    def _array(self) -> np.ndarray:
        return np.asarray(np.load(self.path, mmap_mode="r"))

    def __getstate__(self) -> dict[str, Path]:
        return {"path": self.path}  # A worker maps the file itself, instead of being sent a copy.

    def __call__(self, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        return self._array[rows, seeds % self._array.shape[1], :-TEXTURE_WIDTH]


@dataclass(frozen=True)
class TileDataset(Dataset):
    """Takes a whole batch of the samplers' (position, draw seed) pairs. Only training uses the seeds."""

    source: Pixels | Features
    rows: np.ndarray
    targets: np.ndarray
    training: bool = False
    weight: float = 1.0

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, draws: list[tuple[int, int]]) -> Batch | ZooError:
        """A bad tile's error is returned, since a DataLoader would bury its message in a worker's traceback."""
        signed, seeds = np.array(draws).T
        positions = np.where(signed < 0, ~signed, signed)
        rows = self.rows[positions]
        if isinstance(self.source, Features):
            images = self.source(rows, seeds)
        else:
            try:
                images = self._views(self.source, rows, seeds)
            except ZooError as error:
                return error
        weights = np.where(signed < 0, 0, self.weight).astype(np.float32)
        per_tile = (self.targets[positions], weights, rows)
        per_view = (np.repeat(values, len(images) // len(rows), axis=0) for values in per_tile)
        return Batch(torch.from_numpy(images), *map(torch.from_numpy, per_view))

    def _views(self, source: Pixels, rows: np.ndarray, seeds: np.ndarray) -> np.ndarray:
        """With no workers the network waits for its batch, so its cores share the work. A worker has one."""
        side, count = source.viewer.tile.input_px, source.viewer.count
        images = np.empty((len(rows), count, side, side, 3), np.uint8)

        def fill(positions: Iterable[int]) -> None:
            for at in positions:
                views = source(int(rows[at]), np.random.default_rng(seeds[at]) if self.training else None)
                for number, view in enumerate(views):
                    images[at, number] = view

        threads = min(torch.get_num_threads(), MOST_THREADS)
        list(ordered_map(fill, (range(first, len(rows), threads) for first in range(threads)), threads))
        return images.reshape(-1, side, side, 3)


def whole(batch: Any) -> Any:
    """The collate function, as the dataset has already made the batch."""
    if get_worker_info() and isinstance(batch, Batch):
        try:  # Left to the worker's queue, a failure would lose the batch and hang the run.
            for tensor in batch:
                tensor.share_memory_()
        except RuntimeError as error:
            return ZooError(
                f"Shared memory (/dev/shm) has no room for a batch ({error}). "
                "Enlarge it (docker run --shm-size 8g), or lower --data.workers."
            )
    return batch
