"""Answers of a model's separate heads that cannot all be true under the WHO 2021 classification."""

from dataclasses import dataclass

import pandas as pd

from zoo.data.cohort import has_ids
from zoo.data.who import contradictions
from zoo.evaluation.wording import counted
from zoo.predictions.pooling import pool
from zoo.predictions.table import Predictions
from zoo.spec import LEVELS, Level

TYPING = ("idh", "codeletion", "cdkn2ab", "who2021", "idh_mutant_subtype")


@dataclass(frozen=True, eq=False)
class Conflicts:
    """`cases` has the id and the `contradiction` of those at fault, among the `checked` cases of `level`."""

    cases: pd.DataFrame
    checked: int
    level: Level

    @property
    def ids(self) -> pd.Series:
        return self.cases["name" if self.level == "tile" else self.level]

    def __str__(self) -> str:
        repeats = ", counted once for each repeat" if "repeat" in self.cases else ""
        return (
            f"Answers contradict each other under WHO 2021 for {len(self.cases):,} of "
            f"{counted(self.checked, self.level)}{repeats}."
        )


def who_conflicts(predictions: Predictions) -> Conflicts | None:
    """Check at the highest level that all the typing tasks and the ids reach; None for a model with one such task.

    Cases that the model calls benign are not checked: they have no type, and its typing heads never trained on any.
    """
    tiles, typing = predictions.tiles, [task for task in predictions.tasks if task.name in TYPING and task.classes]
    if len(typing) < 2 or tiles.empty:
        return None
    reach = LEVELS[: min(LEVELS.index(task.level) for task in typing) + 1]
    level = [level for level in reach if level == "tile" or has_ids(tiles, level)][-1]
    cases = pool(tiles, predictions.tasks, level, predictions.pooling)
    if "malignancy" in cases:
        cases = cases[cases["malignancy"].astype("str").str.lower() != "benign"]
    ids = {"tile": ["name"], "slide": ["patient", "slide"], "patient": ["patient"]}[level]
    found = cases.filter([*ids, "repeat"]).assign(contradiction=contradictions(cases))
    return Conflicts(found[found["contradiction"] != ""], len(cases), level)
