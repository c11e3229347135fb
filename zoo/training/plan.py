"""A run's plan: settled once, saved in the run folder, and read by every rank."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.data.splits import Split
from zoo.data.store import TileStore
from zoo.files import read_json, replacing, write_json
from zoo.models.config import Architecture, Normalisation
from zoo.models.stored import StoredModel
from zoo.predictions.marks import Marks
from zoo.predictions.table import read_versioned
from zoo.recipe import as_plain, validated
from zoo.spec import Spec, Task, TileSpec
from zoo.spec.recipe import Recipe
from zoo.training.datamodule import Rows
from zoo.training.trainer import DEFAULT_EPOCHS

FORMAT_VERSION = 1
MANIFEST, LABELS, SPLIT = "run.json", "labels.parquet", "split.parquet"
FINAL = "final"


@dataclass(frozen=True)
class Settings(Spec):
    """The recipe, and what it left to the data. `labels` is what a bundle may say of how they were read.

    `store` and `init` are where they lay at the last start.
    """

    recipe: Recipe
    tasks: tuple[Task, ...]
    tile: TileSpec
    architecture: Architecture
    normalisation: Normalisation
    frozen: bool
    marks: Marks
    labels: dict[str, Any]
    store: str
    store_fingerprint: str
    init: str | None = None
    init_checksum: str | None = None
    stain: dict[str, Any] | None = None


@dataclass(frozen=True)
class Job:
    """One network to train: a fold, or the final one on all the data."""

    name: str
    number: int
    folder: Path
    rows: Rows
    repeat: int = 0
    fold: int = 0

    @property
    def marker(self) -> Path:
        return self.folder / "finished.json"

    def outcome(self) -> dict[str, Any]:
        """The epoch limit it ran under, whether it stopped early, its best epoch and its history."""
        return read_json(self.marker)

    def model(self) -> StoredModel:
        return StoredModel.open(self.folder / "network")


@dataclass(frozen=True)
class Plan:
    """`frame` is indexed by store row, and holds ids and labels."""

    folder: Path
    settings: Settings
    store: TileStore
    frame: pd.DataFrame = field(repr=False)
    split: Split = field(repr=False)

    def save(self) -> None:
        with replacing(self.folder / LABELS) as draft:
            self.frame.to_parquet(draft, index=True)
        self.split.save(self.folder / SPLIT)
        write_json(self.folder / MANIFEST, {"format_version": FORMAT_VERSION, "settings": as_plain(self.settings)})

    @classmethod
    def load(cls, folder: Path, store: TileStore | None = None) -> "Plan":
        settings, frame = read_settings(folder), pd.read_parquet(folder / LABELS)
        return cls(folder, settings, store or TileStore.open(settings.store), frame, Split.load(folder / SPLIT, frame))

    @property
    def recipe(self) -> Recipe:
        return self.settings.recipe

    def init(self) -> StoredModel | None:
        return StoredModel.open(self.settings.init) if self.settings.init else None

    def folds(self) -> list[Job]:
        jobs = []
        for number, fold in enumerate(self.split.folds):
            name = f"repeat-{fold.repeat}-" * (self.recipe.split.repeats > 1) + f"fold-{fold.fold}"
            rows = Rows(fold.train, fold.validation, fold.test, self.settings.tasks, self.frame)
            jobs.append(Job(name, number, self.folder / "folds" / name, rows, fold.repeat, fold.fold))
        return jobs

    def final(self) -> Job | None:
        if self.recipe.final != "refit":
            return None
        first = self.split.folds[0]
        rows = np.unique(np.concatenate([first.train, first.validation, first.test]))
        everything = Rows(rows, tasks=self.settings.tasks, frame=self.frame)
        return Job(FINAL, len(self.split.folds), self.folder / "folds" / FINAL, everything)

    def unfinished(self) -> list[Job]:
        """Jobs with no marker, or cut off by a lower epoch limit than today's."""
        limit = self.recipe.trainer.get("max_epochs", DEFAULT_EPOCHS)
        return [
            job
            for job in (*self.folds(), *filter(None, [self.final()]))
            if not job.marker.exists() or (job.outcome()["limit"] < limit and not job.outcome()["stopped_early"])
        ]


def read_settings(folder: Path) -> Settings:
    return validated(
        Settings, read_versioned(folder / MANIFEST, FORMAT_VERSION).get("settings"), str(folder / MANIFEST)
    )
