"""Choosing features, a model and its settings from training cases alone.

`fit_best` is the whole procedure, and is shown no test case. Its score on held-out cases is therefore the score of
choosing as well as of fitting.
"""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier
from sklearn.svm import SVC

from zoo.data.splits import make_split
from zoo.predictions.calibration import calibrate, recalibrated
from zoo.spec import SplitSpec, Task
from zoo.tabular.model import TabularModel, scaling, standardised

Kind = Literal["forest", "boosting", "svm", "network"]
KIND_WORDS = {"forest": "Random forest", "boosting": "Gradient boosting", "svm": "SVM", "network": "Neural network"}


@dataclass(frozen=True)
class Search:
    """`families` name the candidate columns; `keep` says how many of each survive, where not all do."""

    task: Task
    families: Mapping[str, Sequence[str]]
    keep: Mapping[str, int]
    kinds: Sequence[Kind]
    folds: int = 3
    trees: int = 100
    seed: int = 0


@dataclass(frozen=True)
class Choice:
    """The best of each kind, refitted on all the training cases, with its settings and inner log loss."""

    models: dict[Kind, TabularModel]
    settings: dict[Kind, dict[str, Any]]
    losses: dict[Kind, float]
    selected: dict[str, list[str]]

    @property
    def best(self) -> Kind:
        return min(self.losses, key=self.losses.__getitem__)


def eliminate(frame: pd.DataFrame, features: Sequence[str], keep: int, search: Search) -> list[str]:
    """Drop the less important half of the features by a random forest, again and again, until `keep` are left."""
    values = frame[list(features)].to_numpy(float)
    values, left = standardised(values, scaling(values)), np.arange(len(features))
    while len(left) > keep:
        forest = RandomForestClassifier(max(1, search.trees // 2), min_samples_leaf=2, random_state=search.seed)
        importance = forest.fit(values[:, left], frame[search.task.truth].astype(str)).feature_importances_
        left = np.sort(left[np.argsort(-importance, kind="stable")[: max(keep, len(left) // 2)]])
    return [features[position] for position in left.tolist()]


def fit_best(frame: pd.DataFrame, search: Search) -> Choice:
    """Select, tune and calibrate by cross-validation within `frame`, which has one labelled row for each case."""
    task = search.task
    inner = make_split(frame, [task], SplitSpec(folds=search.folds, validation=0, seed=search.seed, given=False))
    # Selection is repeated in each fold: otherwise the folds would favour, and trust, whatever overfits it most.
    folds = [(frame.loc[fold.train], frame.loc[fold.test]) for fold in inner.folds]
    chosen = [_joined(_select(train, search)) for train, _ in folds]
    selected = _select(frame, search)
    choice = Choice({}, {}, {}, selected)
    for kind in search.kinds:
        trials = []
        for estimator, settings in _candidates(kind, len(_joined(selected)), search):
            parts = [
                _fit(estimator, train, features, task).predict(test).assign(**{task.truth: test[task.truth]})
                for (train, test), features in zip(folds, chosen, strict=True)
            ]
            held_out = pd.concat(parts, ignore_index=True)
            calibrated = calibrate(task, held_out, "mean")
            trials.append((_log_loss(recalibrated(held_out, calibrated), task), estimator, settings, calibrated))
        choice.losses[kind], estimator, choice.settings[kind], calibrated = min(trials, key=lambda trial: trial[0])
        choice.models[kind] = replace(_fit(estimator, frame, _joined(selected), task), task=calibrated)
    return choice


def fit_alone(frame: pd.DataFrame, features: Sequence[str], search: Search) -> TabularModel:
    """Fit the untuned random forest by which families of features are compared."""
    forest = RandomForestClassifier(search.trees, min_samples_leaf=3, random_state=search.seed)
    return _fit(forest, frame, features, search.task)


def _select(frame: pd.DataFrame, search: Search) -> dict[str, list[str]]:
    """Each family is thinned apart, so that a large one cannot crowd out a small one."""
    return {
        family: eliminate(frame, features, search.keep.get(family, len(features)), search)
        for family, features in search.families.items()
    }


def _joined(selected: Mapping[str, Sequence[str]]) -> list[str]:
    return [name for names in selected.values() for name in names]


def _candidates(kind: Kind, features: int, search: Search) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Few settings, far apart: a hundred or so cases cannot tell close ones from each other."""
    stages, seed = max(1, search.trees // 2), search.seed
    grids: dict[Kind, tuple[Any, dict[str, Any], list[dict[str, Any]]]] = {
        "forest": (
            RandomForestClassifier,
            {"n_estimators": search.trees, "random_state": seed},
            [{"min_samples_leaf": size} for size in (1, 8)],
        ),
        "boosting": (
            GradientBoostingClassifier,
            {"n_estimators": stages, "max_features": 0.4, "random_state": seed},
            [{"max_depth": depth} for depth in (1, 3)],
        ),
        "svm": (SVC, {}, [{"C": c, "gamma": width / features} for c in (1, 10) for width in (0.1, 1)]),
        "network": (
            MLPClassifier,
            {"hidden_layer_sizes": (16,), "solver": "lbfgs", "max_iter": 100, "random_state": seed},
            [{"alpha": alpha} for alpha in (1, 10)],
        ),
    }
    estimator, fixed, grid = grids[kind]
    return ((estimator(**fixed, **settings), settings) for settings in grid)


def _fit(estimator: Any, frame: pd.DataFrame, features: Sequence[str], task: Task) -> TabularModel:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # The network's step limit is part of its regularisation.
        return TabularModel.fit(estimator, frame, features, task)


def _log_loss(predicted: pd.DataFrame, task: Task) -> float:
    """Smoother than accuracy, which on a few dozen cases is mostly ties and luck."""
    truth = pd.Index(task.classes).get_indexer(predicted[task.truth].astype(str))
    return -float(np.log(predicted[task.columns].to_numpy()[np.arange(len(truth)), truth].clip(1e-6)).mean())
