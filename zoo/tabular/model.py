"""A model of one task on named feature columns, as a bundle of its own or a part of another."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.models.bundle import WEIGHTS, Bundle, read_bundle, write_bundle
from zoo.predictions.decide import decide
from zoo.recipe import as_plain, validated
from zoo.spec import Spec, Task
from zoo.tabular.forms import FORMS, to_arrays

KIND = "tabular"
BLOCK_ROWS = 2048


@dataclass(frozen=True)
class _Config(Spec):
    task: Task
    features: tuple[str, ...]
    estimator: str
    form: str


@dataclass(frozen=True, eq=False)
class TabularModel:
    """Fills gaps with the training median, standardises, and applies a fitted estimator. Needs only NumPy to run."""

    task: Task
    features: tuple[str, ...]
    estimator: str
    form: str
    arrays: dict[str, np.ndarray] = field(repr=False)

    @classmethod
    def fit(cls, estimator: Any, frame: pd.DataFrame, features: Sequence[str], task: Task, weights: Any = None) -> Self:
        """Fit a copy of a scikit-learn `estimator` to the rows of `frame` that have a `truth.<task>`.

        `weights` has one value per row of `frame`. A class that no row has gets a probability of 0.
        """
        from sklearn.base import clone

        known = frame[task.truth].notna().to_numpy()
        values, truth = _values(frame, features)[known], frame[task.truth][known]
        if not known.any() or (task.classes and truth.nunique() < 2):
            raise ZooError(f"The training rows need two or more values of {task.name}. Add labelled cases.")
        if task.classes:
            target = pd.Index(task.classes).get_indexer(truth.astype(str))
            if (target < 0).any():
                raise ZooError(f"{task.name} has no class {listing(truth[target < 0].unique())}.")
        else:
            target = truth.to_numpy(float)
        arrays = scaling(values)
        weighting = {} if weights is None else {"sample_weight": np.asarray(weights, float)[known]}
        form, fitted = to_arrays(clone(estimator).fit(standardised(values, arrays), target, **weighting))
        seen = {"seen": np.unique(target)} if task.classes else {}
        return cls(task, tuple(features), type(estimator).__name__, form, arrays | fitted | seen)

    def outputs(self, values: np.ndarray) -> np.ndarray:
        """Return (rows, outputs) probabilities or values, for raw features in the order of `features`."""
        starts = range(0, max(len(values), 1), BLOCK_ROWS)
        blocks = (standardised(values[start : start + BLOCK_ROWS], self.arrays) for start in starts)
        raw = np.concatenate([FORMS[self.form](self.arrays, block) for block in blocks])
        if not self.task.classes:
            return raw
        if raw.shape[1] == 1:  # The log-odds of the second of two classes.
            raw = np.hstack([np.zeros_like(raw), raw])
        odds = np.zeros((len(values), self.task.outputs))
        odds[:, self.arrays["seen"]] = np.exp((raw - raw.max(1, keepdims=True)) / self.task.temperature)
        return odds / odds.sum(1, keepdims=True)

    def predict(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the prediction table's `<task>` and `<task>.<class>` columns, on the index of `frame`."""
        outputs = self.outputs(_values(frame, self.features))
        columns = {self.task.name: decide(self.task, outputs)} | dict(zip(self.task.columns, outputs.T, strict=True))
        return pd.DataFrame(columns, index=frame.index)

    def config(self) -> dict[str, Any]:
        return as_plain(_Config(self.task, self.features, self.estimator, self.form))

    def files(self, name: str = WEIGHTS) -> dict[str, bytes]:
        return {name: safetensors.numpy.save({key: np.ascontiguousarray(a) for key, a in self.arrays.items()})}

    @classmethod
    def from_bundle(cls, bundle: Bundle, config: Mapping[str, Any] | None = None, name: str = WEIGHTS) -> Self:
        """Load what `config()` and `files(name)` stored. The config is the bundle's key `tabular` unless given."""
        stated = validated(_Config, bundle.config.get(KIND) if config is None else config, str(bundle.folder))
        try:
            if name not in bundle.files:
                raise KeyError(name)
            arrays = safetensors.numpy.load((bundle.folder / name).read_bytes())
            model = cls(stated.task, stated.features, stated.estimator, stated.form, arrays)
            if model.outputs(np.full((1, len(model.features)), np.nan)).shape != (1, model.task.outputs):
                raise ValueError("the wrong number of outputs")
        except (SafetensorError, LookupError, TypeError, ValueError) as error:
            raise ZooError(
                f"{bundle.folder} holds no tabular model that this release can run ({error}). Fit the model again."
            ) from error
        return model

    def save(self, folder: PathLike, **config: Any) -> Bundle:
        """Write a bundle of kind `tabular`, with any more keys for its config, such as `licence` and `scores`."""
        stated = {"tasks": [as_plain(self.task)], "architecture": self.estimator, KIND: self.config()}
        return write_bundle(Path(folder), KIND, stated | config, self.files())

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        return cls.from_bundle(read_bundle(folder, KIND))


def scaling(values: np.ndarray) -> dict[str, np.ndarray]:
    """Return each column's median, and its mean and standard deviation once the median has filled its gaps."""
    median = np.nanmedian(np.where(np.isnan(values).all(0), 0, values), axis=0)
    filled = np.where(np.isnan(values), median, values)
    return {"median": median, "mean": filled.mean(0), "scale": np.where(np.ptp(filled, axis=0) > 0, filled.std(0), 1)}


def standardised(values: np.ndarray, by: Mapping[str, np.ndarray]) -> np.ndarray:
    return (np.where(np.isnan(values), by["median"], values) - by["mean"]) / by["scale"]


def _values(frame: pd.DataFrame, features: Sequence[str]) -> np.ndarray:
    if absent := [name for name in features if name not in frame]:
        raise ZooError(f"The model needs the features {listing(absent)}, which the table lacks.")
    values = frame[list(features)].to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(values), values, np.nan)
