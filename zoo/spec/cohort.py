"""How a recipe reads labels from a cohort, and how it splits the cohort."""

import math
from dataclasses import dataclass, field
from typing import Literal

from zoo.errors import ZooError
from zoo.spec.model import Level, Spec


@dataclass(frozen=True)
class ColumnSpec(Spec):
    """Maps the user's `column` and its `values` onto a column that a recipe reads. `unknown` spellings are missing."""

    column: str | None = None
    values: dict[str, str] = field(default_factory=dict)
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class LabelSpec(ColumnSpec):
    """One task of a recipe. Classes and level come from the data unless they are stated.

    `derive` names a rule that computes the label from other columns. Outside `where`, the label is missing. An
    `optional` task is left out where the cohort has no labels for it. `cuts` makes classes of a column of numbers,
    and gives each class's lowest value.
    """

    classes: tuple[str, ...] = ()
    regression: bool = False
    level: Level | None = None
    derive: str | None = None
    where: dict[str, tuple[str, ...]] = field(default_factory=dict)
    optional: bool = False
    cuts: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        starts = {start for start in self.cuts.values() if not math.isnan(start)}
        if self.cuts and (len(starts) < max(2, len(self.cuts)) or self.regression or self.derive):
            raise ZooError("cuts takes two or more classes with distinct lowest values, and no regression or derive.")

    @property
    def cut_classes(self) -> tuple[str, ...]:
        return tuple(sorted(self.cuts, key=self.cuts.__getitem__))


@dataclass(frozen=True)
class SplitSpec(Spec):
    """Train, validation and test `ratios`, or `folds` that each are the test set once.

    With folds, `validation` is the share of each fold's training side that is set aside for early stopping. `auto`
    splits by patient, else by slide. `balance` says what the ratios count. A table's own `split` column is followed,
    unless `given` is false.
    """

    by: Literal["auto", "patient", "slide", "site", "inferred", "tile"] = "auto"
    ratios: tuple[float, float, float] = (0.7, 0.15, 0.15)
    folds: int = 0
    validation: float = 0.15
    repeats: int = 1
    balance: Literal["groups", "tiles"] = "groups"
    seed: int = 0
    given: bool = True

    def __post_init__(self) -> None:
        if not (self.ratios[0] > 0 and all(0 <= ratio < float("inf") for ratio in self.ratios)):
            raise ZooError(f"The ratios need a training share above 0 and none below it, not {list(self.ratios)}.")
        if self.folds and not 2 <= self.folds <= 1000:
            raise ZooError(f"A split takes 2 to 1,000 folds, or 0 to split by ratios, not {self.folds}.")
        if not 0 <= self.validation < 1:
            raise ZooError(f"The validation share runs from 0 to below 1, not {self.validation}.")
        if not 1 <= self.repeats <= 1000 or self.seed < 0:
            raise ZooError("A split takes 1 to 1,000 repeats, and a seed of 0 or more.")
