"""Scoring the whole search on held-out cases, split by split."""

import os
import threading
import time
from dataclasses import dataclass

import numpy as np
import pandas as pd
from joblib import Parallel, delayed, parallel_config

from zoo.data.splits import Fold, Split
from zoo.parallel import cores
from zoo.progress import quiet, track
from zoo.tabular.model import TabularModel
from zoo.tabular.search import Choice, Kind, Search, fit_alone, fit_best

CHOSEN = "chosen"


@dataclass(frozen=True, eq=False)
class Nested:
    """`held_out` has prediction rows for `CHOSEN`, each kind, and each of several families alone.

    `winners` and `selections` have an entry for each split. `final` is the same search on all the cases.
    """

    held_out: dict[str, pd.DataFrame]
    winners: list[Kind]
    selections: list[list[str]]
    final: Choice


def nested_search(frame: pd.DataFrame, split: Split, search: Search, workers: int | None = None) -> Nested:
    """Run the search in each split's training cases. A split's validation cases train too, unless it has no others."""
    used = np.unique(np.concatenate([np.r_[fold.train, fold.validation, fold.test] for fold in split.folds]))
    jobs = [delayed(_one_split)(frame, fold, search) for fold in split.folds]
    jobs.append(delayed(_quietly)(frame.loc[used], search))
    # Processes, since small trees are grown mostly in Python.
    with parallel_config("loky", inner_max_num_threads=1, initializer=_end_with, initargs=(os.getpid(),)):
        running = Parallel(min(workers or cores(), len(jobs)), return_as="generator")(jobs)
        *outcomes, final = track(running, "Fitting splits", len(jobs))
    tables, winners, selections = zip(*outcomes, strict=True)
    held_out = {name: pd.concat([table[name] for table in tables], ignore_index=True) for name in tables[0]}
    return Nested(held_out, list(winners), list(selections), final)


def _end_with(parent: int) -> None:
    """A worker of a killed command would otherwise wait for work for minutes."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _quietly(frame: pd.DataFrame, search: Search) -> Choice:
    with quiet():
        return fit_best(frame, search)


def _one_split(frame: pd.DataFrame, fold: Fold, search: Search) -> tuple[dict[str, pd.DataFrame], Kind, list[str]]:
    sides = (np.r_[fold.train, fold.validation], fold.test) if len(fold.test) else (fold.train, fold.validation)
    train, test = (frame.loc[side] for side in sides)
    choice = _quietly(train, search)
    models: dict[str, TabularModel] = {CHOSEN: choice.models[choice.best]}
    models |= {str(kind): model for kind, model in choice.models.items()}
    if len(choice.selected) > 1:
        models |= {family: fit_alone(train, features, search) for family, features in choice.selected.items()}
    known = test.filter(["name", "patient", "slide", "site", search.task.truth])
    known = known.assign(fold=fold.fold, repeat=fold.repeat)
    tables = {name: known.join(model.predict(test)) for name, model in models.items()}
    if search.task.kind == "binary":
        for name, table in tables.items():
            table[f"threshold.{search.task.name}"] = models[name].task.threshold
    return tables, choice.best, list(models[CHOSEN].features)
