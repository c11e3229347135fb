"""The one loader, for every model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import cv2
import lightning
import numpy as np
import pandas as pd
from torch.utils.data import DataLoader, Sampler

from zoo.data.labels import resolve_labels
from zoo.data.splits import make_split
from zoo.data.store import TileStore
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.inference.staining import slide_stainings
from zoo.models.views import Viewer
from zoo.orphans import follow_parent
from zoo.parallel import cores
from zoo.spec import LabelSpec, SplitSpec, Task, TileSpec
from zoo.training.augment import Augmenter
from zoo.training.dataset import Features, Pixels, TileDataset, whole
from zoo.training.sampler import BatchLayout, EvaluationSampler, TrainingSampler, balancing_weights

DEVICE_VIEWS = 256


def _no_rows() -> np.ndarray:
    return np.empty(0, dtype=np.int64)


@dataclass(frozen=True)
class Rows:
    """A split made elsewhere, as store rows. `frame` is indexed by store row and holds the tasks' truth columns."""

    train: np.ndarray
    validation: np.ndarray = field(default_factory=_no_rows)
    test: np.ndarray = field(default_factory=_no_rows)
    tasks: tuple[Task, ...] = ()
    frame: pd.DataFrame = field(default_factory=pd.DataFrame)


def encode_targets(frame: pd.DataFrame, tasks: Sequence[Task]) -> np.ndarray:
    """Return (rows, tasks) class indices or values, NaN where missing. Classes are matched by name."""
    targets = np.full((len(frame), len(tasks)), np.nan, dtype=np.float32)
    for index, task in enumerate(tasks):
        if task.truth not in frame:
            raise ZooError(f"The module has a task {task.name} that the data lacks. Give the module `data.tasks`.")
        labels = frame[task.truth]
        if not task.classes:
            targets[:, index] = labels.to_numpy(float, na_value=np.nan)
            continue
        labels = labels.astype("category")
        if unknown := sorted(set(labels.dropna().unique()) - set(task.classes)):
            raise ZooError(
                f"Task {task.name} has the classes {listing(task.classes)}, but the data also has {listing(unknown)}. "
                "Give the module `data.tasks`."
            )
        codes = labels.cat.set_categories(task.classes).cat.codes.to_numpy()
        targets[:, index] = np.where(codes < 0, np.nan, codes)
    return targets


def default_workers(on_cpu: bool, local_ranks: int) -> int:
    """On a CPU, workers take cores from the network, which needs about ten times as much."""
    share = cores() // local_ranks
    return min(share // 4, 8) if on_cpu else min(share - 1 if share > 1 else 0, 16)


def _start_worker(_worker: int) -> None:
    follow_parent()
    cv2.setNumThreads(0)


class TileDataModule(lightning.LightningDataModule):
    """Loads a tile store, split by patient. `tasks` names its label columns; `data.tasks` then suits any module.

    `batch_size` is over all devices. `tile` defaults to resizing whole tiles to the module's input. `rows` replaces
    `table`, `tasks`, `split` and `fold`. `features` is a frozen encoder's cache, to be read in place of pixels.
    """

    def __init__(
        self,
        store: PathLike | TileStore,
        *,
        table: PathLike | None = None,
        tasks: Sequence[str] | Mapping[str, LabelSpec] = ("label",),
        split: SplitSpec | None = None,
        fold: int = 0,
        rows: Rows | None = None,
        tile: TileSpec | None = None,
        batch_size: int = 64,
        device_batch: int | None = None,
        sampling: Literal["natural", "balanced"] = "natural",
        tiles_per_epoch: int | None = None,
        augment: Sequence[Any] = (),
        workers: int | None = None,
        seed: int = 0,
        stain: Mapping[str, Any] | None = None,
        features: Path | None = None,
    ) -> None:
        super().__init__()
        if (
            batch_size < 1
            or any(n is not None and n < 1 for n in (device_batch, tiles_per_epoch))
            or (workers or 0) < 0
        ):
            raise ZooError("data: batch_size, device_batch and tiles_per_epoch start at 1, and workers at 0.")
        self.store = store if isinstance(store, TileStore) else TileStore.open(store)
        self.rows = rows or self._split(table, tasks, split or SplitSpec(seed=seed), fold)
        self.tasks = self.rows.tasks
        self.batch_size, self.device_batch, self.workers, self.seed = batch_size, device_batch, workers, seed
        self.sampling, self.tiles_per_epoch, self.augment = sampling, tiles_per_epoch, augment
        self._tile, self.stain, self.features = tile, stain, features
        self._sampler: TrainingSampler | None = None
        self._trained = (0, 0)
        self._stainings = slide_stainings(
            self.store.index, self.store.reader().pixels, Viewer(self.tile, None if features else stain)
        )
        Augmenter(augment, self.tile.input_px)  # A mistake shows now, not in a worker.

    def _split(
        self, table: PathLike | None, tasks: Sequence[str] | Mapping[str, LabelSpec], split: SplitSpec, fold: int
    ) -> Rows:
        if not tasks:
            return Rows(self.store.index.index.to_numpy())
        names = [tasks] if isinstance(tasks, str) else tasks
        specs = tasks if isinstance(tasks, Mapping) else dict.fromkeys(names, LabelSpec())
        found, frame = resolve_labels(self.store.labelled(table), specs)
        chosen = make_split(frame, found, split).folds[fold]
        return Rows(chosen.train, chosen.validation, chosen.test, found, frame)

    @property
    def tile(self) -> TileSpec:
        return self._tile or TileSpec(input_px=self._from_module("input_px", 224))

    def _from_module(self, name: str, default: Any) -> Any:
        return getattr(self.trainer.lightning_module, name, default) if self.trainer else default

    def _labelled(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that have any label, and their targets in the module's order of tasks and classes."""
        if not self.tasks:
            return rows, np.empty((len(rows), 0), dtype=np.float32)
        targets = encode_targets(
            self.rows.frame.filter(like="truth.").loc[rows], self._from_module("tasks", self.tasks)
        )
        kept = ~np.isnan(targets).all(axis=1)
        return np.asarray(rows)[kept], targets[kept]

    def training_targets(self) -> np.ndarray:
        return self._labelled(self.rows.train)[1]

    @property
    def _layout(self) -> BatchLayout:
        limit = self.device_batch or (self.batch_size if self.features else DEVICE_VIEWS // (self.tile.crops or 1))
        return BatchLayout(self.batch_size, self.trainer.world_size if self.trainer else 1, limit)

    @property
    def _rank(self) -> int:
        return self.trainer.global_rank if self.trainer else 0

    def setup(self, stage: str) -> None:
        if self.trainer and stage == "fit" and (needed := self._layout.accumulation) > 1:
            if self.trainer.accumulate_grad_batches not in (1, needed):
                raise ZooError("Leave accumulate_grad_batches unset: batch_size is global, and device_batch splits it.")
            self.trainer.accumulate_grad_batches = needed

    def train_dataloader(self) -> DataLoader:
        rows, targets = self._labelled(self.rows.train)
        if not len(rows):
            raise ZooError("No training tile has a label. Check the table's label columns.")
        weights = None
        if self.sampling == "balanced":
            weights = balancing_weights(targets[:, [bool(t.classes) for t in self._from_module("tasks", self.tasks)]])
        layout = self._layout
        draws = self.tiles_per_epoch or len(rows)
        self._sampler = TrainingSampler(len(rows), layout, self._rank, self.seed, draws, weights)
        self._sampler.resume(*self._trained)
        self._trained = (0, 0)
        dataset = TileDataset(self._source(), rows, targets, training=True, weight=layout.slots / layout.batch_size)
        return self._loader(dataset, self._sampler)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:
        """In a fixed shuffle, or `limit_val_batches` would see only the first class folder."""
        return self._evaluation(*self._labelled(np.random.default_rng(0).permutation(self.rows.validation)))

    def test_dataloader(self) -> DataLoader | list[DataLoader]:
        return self._evaluation(*self._labelled(self.rows.test))

    def predict_dataloader(self) -> DataLoader | list[DataLoader]:
        """The test tiles, labelled or not."""
        return self._evaluation(self.rows.test, np.empty((len(self.rows.test), 0), dtype=np.float32))

    def _evaluation(self, rows: np.ndarray, targets: np.ndarray) -> DataLoader | list[DataLoader]:
        if not len(rows):
            return []
        sampler = EvaluationSampler(len(rows), self._layout.world_size, self._rank)
        return self._loader(TileDataset(self._source(), rows, targets), sampler)

    def _source(self) -> Pixels | Features:
        if self.features:
            return Features(self.features)
        augmenter = Augmenter(self.augment, self.tile.input_px) if self.augment else None
        return Pixels(self.store.reader(), Viewer(self.tile, self.stain), augmenter, *self._stainings)

    def _loader(self, dataset: TileDataset, sampler: Sampler) -> DataLoader:
        device = self.trainer.strategy.root_device.type if self.trainer else "cpu"
        workers = self.workers
        if workers is None:
            ranks = self.trainer.num_devices if self.trainer else 1
            workers = 0 if self.features else default_workers(device == "cpu", ranks)
        return DataLoader(
            dataset,
            batch_size=self._layout.device_batch,
            sampler=sampler,
            collate_fn=whole,
            num_workers=workers,
            persistent_workers=workers > 0,
            pin_memory=device == "cuda",
            worker_init_fn=_start_worker,
        )

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        if isinstance(batch, ZooError):
            raise batch
        return batch

    def state_dict(self) -> dict[str, Any]:
        """Count the batches trained on, not those that workers have read ahead."""
        if self.trainer is None or self._sampler is None:
            return {}
        counts: Any = self.trainer.fit_loop.epoch_loop.batch_progress.current
        epoch, batches = self._sampler.epoch, counts.processed
        if batches >= self.trainer.num_training_batches:
            epoch, batches = epoch + 1, 0
        return {"epoch": epoch, "batches": batches}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._trained = (state_dict["epoch"], state_dict["batches"])
