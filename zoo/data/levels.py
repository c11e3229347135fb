"""Whether a label belongs to the tile, the slide or the patient."""

import pandas as pd

from zoo.data.cohort import has_ids
from zoo.data.values import distinct, how_to
from zoo.errors import ZooError, listing
from zoo.spec import LEVELS, LabelSpec, Level

CLEAR_MAJORITY = 2 / 3


def find_level(frame: pd.DataFrame, name: str, spec: LabelSpec, truth: pd.Series, sources: list[str]) -> Level:
    """Return the level that a label belongs to: as stated, or as its table gave it, or as high as it holds constant."""
    levels = [level for level in LEVELS if level == "tile" or has_ids(frame, level)]
    if spec.level:
        level = [level for level in levels if LEVELS.index(level) <= LEVELS.index(spec.level)][-1]
        check_agreement(frame, name, truth, level)
        return level
    own_rows = "tile" if "name" in frame or len(levels) == 1 else levels[1]
    given = min((frame.attrs.get("levels", {}).get(source, own_rows) for source in sources), key=LEVELS.index)
    for level in reversed(levels[1:]):
        spans = _spans(frame, truth, level)
        # Where most patients have one tile, constancy says nothing: mitoses are not a property of the patient.
        telling = given != "tile" or (spans["size"] > 1).mean() >= CLEAR_MAJORITY
        if telling and len(spans) and (spans["min"] == spans["max"]).all():
            return level
    return "tile"


def _spans(frame: pd.DataFrame, truth: pd.Series, level: str) -> pd.DataFrame:
    known = truth.notna().to_numpy()
    values = truth.cat.codes if isinstance(truth.dtype, pd.CategoricalDtype) else truth
    return values[known].groupby(frame[level].array[known], observed=True).agg(["min", "max", "size"])


def check_agreement(frame: pd.DataFrame, name: str, truth: pd.Series, level: str) -> None:
    if level == "tile" or not has_ids(frame, level):
        return
    spans = _spans(frame, truth, level)
    if len(split := spans.index[spans["min"] != spans["max"]]):
        values = listing(distinct(truth[(frame[level] == split[0]).to_numpy()]))
        origin = frame.attrs.get("origin", "The table")
        raise ZooError(
            f"{origin}: {name} is a label of the {level}, yet it differs within {listing(split, 5)} "
            f"({split[0]} has {values}). Correct the labels or, if they may differ, say so. "
            + how_to(f"tasks.{name}", {"level": LEVELS[LEVELS.index(level) - 1]})
        )
