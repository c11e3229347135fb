"""Synthetic glioma cohorts as stores, and runs on them, for the tests of the papers' recipes."""

import numpy as np
import pandas as pd

import zoo
from tests import tiny
from zoo.evaluation.scores import headline
from zoo.synthetic.cohort import make_cohort

# The papers' optimisers suit pretrained networks. These let a tiny random one learn in a second.
LEARNING = tiny.FAST | {
    "model.optimiser": "adamw",
    "model.lr": 3e-3,
    "model.schedule": "cosine",
    "model.freeze": False,
    "model.patience": None,
    "data.batch_size": 16,
    "data.augment": [],
    "data.tiles_per_epoch": 1200,
    "split.ratios": [0.45, 0.15, 0.4],
    "split.repeats": 1,
    "trainer.max_epochs": 1,
}


def cohort_store(folder, **options):
    table = make_cohort(folder / "cohort", **options)
    return zoo.pack(table.parent / "tiles", folder / "store", table=table).store.folder


def patients_of(store):
    """Return the table of a `cohort_store`, with a row for each patient."""
    tiles = pd.read_csv(store.parent / "cohort/cohort.csv", dtype=str)
    return tiles.drop(columns=["name", "slide", "mpp", "signal"]).drop_duplicates(ignore_index=True)


def saved(table, folder):
    table.to_csv(folder / "patients.csv", index=False)
    return folder / "patients.csv"


def shuffled(table):
    """Give each patient another's labels."""
    return table.assign(patient=np.random.default_rng(0).permutation(table["patient"]))


def value(run, task, metric=None):
    return headline(run.metrics, task, metric)["value"]
