"""From a plan's trained networks to held-out predictions and one calibrated model.

Predictions come from the stored weights by the path that users run, in one process, so each tile counts once and the
number of training devices changes nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.files import remove
from zoo.inference.familiarity import SAMPLE_TILES, Familiarity, limit_for, texture
from zoo.inference.features import store_tiles, write_features
from zoo.inference.heads import Heads
from zoo.inference.staining import spread
from zoo.inference.stream import joined, stream
from zoo.models.config import TEXTURE_WIDTH
from zoo.models.seen import REMEMBERED_BY, remember
from zoo.models.stored import StoredModel, ensemble
from zoo.predictions.calibration import calibrate, recalibrated
from zoo.predictions.table import IDS, PLACE
from zoo.training.attention import Bags, fit_attention
from zoo.training.datamodule import encode_targets
from zoo.training.fitting import run_predictor
from zoo.training.plan import Job, Plan

BLOCK_ROWS = 4096


@dataclass(frozen=True)
class FoldResult:
    """The tables are indexed by store row."""

    job: Job
    model: StoredModel
    validation: pd.DataFrame
    test: pd.DataFrame


class Scorer:
    """One job's network over rows of the store, from `features` of the whole store where there are any."""

    def __init__(self, plan: Plan, job: Job, features: Path | None) -> None:
        self.plan, self.job, self.model = plan, job, job.model()
        self._predictor = run_predictor(plan, self.model)
        self._scratch = job.folder / "features.npy"
        if features is None and plan.recipe.pooling == "attention":
            features = self._scratch
            write_features(self._predictor, plan.store, np.arange(len(plan.store)), features)
        self._features = None if features is None else np.load(features, mmap_mode="r")
        if self._features is not None and plan.recipe.pooling == "attention":
            bags = (self._bags(job.rows.train), self._bags(job.rows.validation))
            heads = fit_attention(
                self._features[..., :-TEXTURE_WIDTH], *bags, plan.settings.tasks, plan.recipe.seed + job.number
            )
            self.model = self.model.with_part("heads.0", heads)
        sample = spread(self._by_class(job.rows.train), SAMPLE_TILES)
        self._familiarity = Familiarity.fit(np.concatenate([texture(block) for block in self._encoded(sample)]))
        self.model = self.model.with_part("familiar", self._familiarity.arrays())

    def _by_class(self, rows: np.ndarray) -> np.ndarray:
        """Order rows so that an even sample covers every class and patient."""
        keys = [task.truth for task in self.plan.settings.tasks] + ["patient", "slide"]
        return self.plan.frame.loc[rows, keys].sort_values(keys).index.to_numpy()

    def _bags(self, rows: np.ndarray) -> Bags:
        frame, tasks = self.plan.frame.loc[rows], self.plan.settings.tasks
        # A patient's label may show on only one of their slides.
        by_patient = all(task.level == "patient" for task in tasks) and frame["patient"].notna().all()
        keys = ["patient"] if by_patient else ["patient", "slide"]
        groups = list(frame.groupby(keys, dropna=False, observed=True).indices.values())
        by_tile = encode_targets(frame, tasks)
        targets = np.array([np.fmax.reduce(by_tile[group]) for group in groups]).reshape(-1, len(tasks))
        labelled = np.flatnonzero(~np.isnan(targets).all(axis=1))
        return Bags([rows[groups[bag]] for bag in labelled], targets[labelled])

    def _encoded(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        if self._features is not None:
            return (self._features[rows[start : start + BLOCK_ROWS]][None] for start in range(0, len(rows), BLOCK_ROWS))
        tiles = store_tiles(self._predictor, self.plan.store, rows)
        chunks = stream(self._predictor, tiles, description=f"Scoring {self.job.name}")
        return (chunk.encoded for chunk in chunks)

    def table(self, rows: np.ndarray) -> pd.DataFrame:
        """Return uncalibrated predictions, with unfamiliarity as a raw distance."""
        heads, frame = Heads(self.model), self.plan.frame.loc[rows]
        scores = joined((heads(block) | self._familiarity(block) for block in self._encoded(rows)), len(rows))
        known = frame.filter([*IDS, *PLACE, "group", *(task.truth for task in self.plan.settings.tasks)])
        return known.assign(**scores.set_axis(known.index), fold=self.job.fold, repeat=self.job.repeat)

    def close(self) -> None:
        remove(self._scratch)


def fold_result(plan: Plan, job: Job, features: Path | None) -> FoldResult:
    scorer = Scorer(plan, job, features)
    try:
        return FoldResult(job, scorer.model, scorer.table(job.rows.validation), scorer.table(job.rows.test))
    finally:
        scorer.close()


def tuning_rows(results: Sequence[FoldResult], tested: FoldResult | None) -> pd.DataFrame:
    """Return predictions on which settings may be chosen for the fold `tested`, or for the bundle.

    Those are validation rows. Folds that have none take the out-of-fold rows of the other folds, never their own.
    """
    repeat = [result for result in results if result.job.repeat == (tested.job.repeat if tested else 0)]
    if tested is None and len(repeat) > 1:
        return pd.concat([result.test for result in repeat])
    own = tested or repeat[0]
    others = [result.test for result in repeat if result is not own]
    return pd.concat(others) if others and own.validation.empty else own.validation


def _tuned(plan: Plan, model: StoredModel, rows: pd.DataFrame) -> StoredModel:
    """Set the temperatures, the thresholds and the limit of familiarity. With no rows there is no such limit."""
    if rows.empty:
        return model.with_part("familiar", {})
    tasks = tuple(calibrate(task, rows, plan.recipe.pooling) for task in model.config.tasks)
    limit = limit_for(rows["unfamiliarity"].to_numpy())
    familiar = model.part("familiar") | {"limit": np.array([limit])}
    return model.with_config(tasks=tasks).with_part("familiar", familiar)


def _retold(table: pd.DataFrame, model: StoredModel) -> pd.DataFrame:
    """Return an uncalibrated table as the tuned `model` would have written it."""
    if table.empty:
        return table
    for task in model.config.tasks:
        table = recalibrated(table, task)
    if (familiarity := Familiarity.of(model)) is None:
        return table.drop(columns=["unfamiliarity", "unfamiliar"])
    return table.assign(**familiarity.flags(table["unfamiliarity"].to_numpy()))


def assemble(plan: Plan, features: Path | None) -> tuple[StoredModel, list[FoldResult]]:
    """Return the run's model, and each fold with calibrated tables. Of several repeats, the first makes the model."""
    raw = [fold_result(plan, job, features) for job in plan.folds()]
    members = [fold_result(plan, job, features)] if (job := plan.final()) else [r for r in raw if r.job.repeat == 0]
    model = ensemble([member.model for member in members]).with_part("familiar", members[0].model.part("familiar"))
    used = np.concatenate([side for member in members for side in (member.job.rows.train, member.job.rows.validation)])
    model = remember(
        _tuned(plan, model, tuning_rows(raw, None)), plan.frame[REMEMBERED_BY].loc[np.unique(used)], plan.init()
    )
    results = []
    for result in raw:
        tuned = _tuned(plan, result.model, tuning_rows(raw, result))
        tables = {side: _retold(getattr(result, side), tuned) for side in ("validation", "test")}
        results.append(replace(result, model=tuned, **tables))
    return model, results
