"""The keys of a recipe for `zoo grade fit`."""

from dataclasses import dataclass, field
from typing import Literal

from zoo.errors import ZooError
from zoo.spec import ColumnSpec, SplitSpec
from zoo.spec.recipe import BaseRecipe

Unit = Literal["percent", "fraction"]


@dataclass(frozen=True)
class GradeRecipe(BaseRecipe):
    """Of `families`, those that the cohort has are used. `covariates` are more columns of numbers, or patterns.

    `keep` is how many of a family's features survive elimination. Patients outside `grades` are left out.
    """

    command: str = "grade"
    grades: tuple[Literal["1", "2", "3", "4"], ...] = ("2", "3", "4")
    columns: dict[Literal["grade", "ki67"], ColumnSpec] = field(default_factory=dict)
    ki67_unit: Unit | None = None
    families: tuple[Literal["visual", "sub_visual", "ki67"], ...] = ("visual", "sub_visual", "ki67")
    covariates: tuple[str, ...] = ()
    keep: dict[Literal["visual", "sub_visual", "covariates"], int] = field(default_factory=dict)
    models: tuple[Literal["forest", "boosting", "svm", "network"], ...] = ("forest", "boosting", "svm", "network")
    trees: int = 100
    inner_folds: int = 3
    split: SplitSpec = field(default_factory=lambda: SplitSpec(ratios=(0.75, 0, 0.25), repeats=30))
    workers: int | None = None

    def __post_init__(self) -> None:
        if not self.models or len(set(self.grades)) < 2:
            raise ZooError("Grading needs one or more models, and two or more grades.")
        if min(self.trees, self.inner_folds - 1, self.workers or 1, self.seed + 1, *self.keep.values()) < 1:
            raise ZooError("trees, workers and each of keep must be 1 or more, inner_folds 2, and seed 0.")
        if not (self.split.folds or any(self.split.ratios[1:])):
            raise ZooError("The split must hold some patients out, as with ratios of [0.75, 0, 0.25].")
