"""How a recipe reads labels from a cohort, and how it splits the cohort."""

from dataclasses import dataclass, field
from typing import Literal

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
    `optional` task is left out where the cohort has no labels for it.
    """

    classes: tuple[str, ...] = ()
    regression: bool = False
    level: Level | None = None
    derive: str | None = None
    where: dict[str, tuple[str, ...]] = field(default_factory=dict)
    optional: bool = False


@dataclass(frozen=True)
class SplitSpec(Spec):
    """Train, validation and test `ratios`, or `folds` that each are the test set once.

    With folds, `validation` is the share of each fold's training side that is set aside for early stopping. `auto`
    splits by patient, else by slide. `balance` says what the ratios count.
    """

    by: Literal["auto", "patient", "slide", "site", "inferred", "tile"] = "auto"
    ratios: tuple[float, float, float] = (0.7, 0.15, 0.15)
    folds: int = 0
    validation: float = 0.15
    repeats: int = 1
    balance: Literal["groups", "tiles"] = "groups"
    seed: int = 0
