"""Training, validation and test sets that share no patient and no image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo.data.cohort import SIDES, has_ids
from zoo.data.groups import group_rows, id_codes
from zoo.data.join import CONFLICT
from zoo.data.sides import NAMES, OUT, TEST, TRAIN, VALIDATION, Dealer, on_one_side
from zoo.data.strata import strata
from zoo.data.values import class_key, distinct, recoded
from zoo.errors import ZooError, listing
from zoo.files import PathLike, replacing
from zoo.progress import say
from zoo.spec import SplitSpec, Task

By = Literal["patient", "slide", "site", "group", "tile"]

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Fold:
    """The frame's index labels on each side."""

    repeat: int
    fold: int
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """`by` is what no two sides share. `given` splits came from the table. `notes` say what was merged or left out."""

    by: By
    given: bool
    folds: list[Fold]
    notes: tuple[str, ...]
    ids: pd.DataFrame

    def save(self, path: PathLike) -> None:
        """Write Parquet with a row per tile: its ids, and its side in each `repeat0.fold0` and so on."""
        columns = {"row": self.ids.index} | dict(self.ids.items())
        for fold in self.folds:
            sides = np.full(len(self.ids), OUT, np.int8)
            for side, name in enumerate(NAMES):
                sides[self.ids.index.get_indexer(getattr(fold, name))] = side
            columns[f"repeat{fold.repeat}.fold{fold.fold}"] = pd.Categorical.from_codes(sides, NAMES)
        about: dict[str, object] = {"format": FORMAT, "by": self.by, "given": self.given, "notes": self.notes}
        about["folds"] = [(fold.repeat, fold.fold) for fold in self.folds]
        table = pa.table({name: pa.array(values) for name, values in columns.items()})
        with replacing(Path(path)) as draft:
            pq.write_table(table.replace_schema_metadata({"zoo": json.dumps(about)}), draft, compression="zstd")

    @classmethod
    def load(cls, path: PathLike, frame: pd.DataFrame) -> "Split":
        """Read a saved split onto the same cohort, in any row order where tiles have names."""
        try:
            table = pq.ParquetFile(path).read()
            about = json.loads(table.schema.metadata[b"zoo"])
            if about["format"] > FORMAT:
                raise ZooError(f"{path} was made by a newer zoo (split format {about['format']}). Upgrade zoo.")
        except (OSError, KeyError, TypeError, pa.ArrowException) as error:
            raise ZooError(
                f"{path} is missing, damaged or not a split. Restore it, or train in a new folder."
            ) from error
        saved, ids = table.to_pandas(), _ids(frame)
        in_order = np.array_equal(saved["row"], frame.index) and _ids(saved).set_axis(frame.index).equals(ids)
        key = None if in_order else next((c for c in ids if c in saved and ids[c].is_unique), None)
        rows = saved["row"] if key is None else saved[key]
        rows = (
            pd.Index(rows).get_indexer(frame.index if key is None else ids[key]) if rows.is_unique else np.array([OUT])
        )
        if len(saved) != len(frame) or (rows < 0).any() or not _ids(saved.iloc[rows].set_axis(frame.index)).equals(ids):
            raise ZooError(f"{path} was made for other tiles or patients. Train in a new folder.")
        codes = {(r, f): saved[f"repeat{r}.fold{f}"].cat.set_categories(NAMES).cat.codes for r, f in about["folds"]}
        folds = [_fold(frame, *place, sides.to_numpy()[rows]) for place, sides in codes.items()]
        return cls(about["by"], about["given"], folds, tuple(about["notes"]), ids)


def make_split(frame: pd.DataFrame, tasks: Sequence[Task], spec: SplitSpec) -> Split:
    """Split rows, each a tile or a case, stratified by every `truth.<task>`. The row order makes no difference.

    A row with no label for any task is on no side; nor is one that could leak, and `Split.notes` counts those.
    """
    origin = frame.attrs.get("origin", "The cohort")
    given = spec.given and has_ids(frame, "split")
    by = _unit(frame, spec, given, origin)
    within: By = "slide" if by == "site" and not has_ids(frame, "patient") else "patient" if by == "site" else by
    sites = id_codes(frame, "site")
    if by == "site" and not has_ids(frame, within):
        grouping = group_rows(frame.assign(slide=frame["site"]), "slide")
    else:
        grouping = group_rows(frame, within)
    labelled = (
        frame[[task.truth for task in tasks]].notna().any(axis=1).to_numpy() if tasks else np.ones(len(frame), bool)
    )
    known = (grouping.groups >= 0) & ((sites >= 0) | (by != "site"))
    notes = [f"{grouping.merged:,} {within}s share an image or a slide with another, and stay with it."] * bool(
        grouping.merged
    )
    if unknown := (labelled & ~known).sum():
        what = f"site or {within}" if by == "site" else by
        if unknown > labelled.sum() / 2:
            raise ZooError(
                f"{origin}: {unknown:,} of {labelled.sum():,} labelled rows have no {what}. Fill those in, "
                "or choose --split.by slide or inferred."
            )
        notes.append(f"{unknown:,} rows have no {what}, so could belong to any side. They are left out.")
    groups = _renumbered(grouping.groups, labelled & known)
    if groups.max(initial=OUT) < 0:
        raise ZooError(f"{origin} has no labelled rows to split.")
    dealer = Dealer(groups, strata(frame, tasks, groups, spec.balance), spec, within, origin)
    if given:
        plans = dealer.given(_stated_sides(frame, within, origin), notes)
    elif by == "site":
        sites = _renumbered(sites, groups >= 0)
        plans = dealer.by_site(sites, strata(frame, tasks, sites, spec.balance))
    else:
        plans = dealer.dealt()
    folds, dropped = [], 0
    for repeat, number, sides in plans:
        kept = on_one_side(sides, grouping.common, np.minimum)
        dropped = max(dropped, (kept != sides).sum())
        if lost := [name for side, name in enumerate(NAMES) if (sides == side).any() and not (kept == side).any()]:
            raise ZooError(
                f"{origin}: every image in the {lost[0]} set is a copy of one in another. Remove the copies."
            )
        folds.append(_fold(frame, repeat, number, kept))
    if dealer.strays:
        notes.append(
            f"Up to {dealer.strays:,} rows share a {within} or an image with a held-out set. They are left out."
        )
    if dropped:
        notes.append(
            f"Up to {dropped:,} held-out tiles are copies of a blank or widely shared image. They are left out."
        )
    for note in notes:
        say(note)
    return Split(by, given, folds, tuple(notes), _ids(frame))


def _ids(frame: pd.DataFrame) -> pd.DataFrame:
    ids = frame[[column for column in ("name", "slide", "patient") if has_ids(frame, column)]]
    return ids.astype("str")


def _fold(frame: pd.DataFrame, repeat: int, number: int, sides: np.ndarray) -> Fold:
    return Fold(repeat, number, *(frame.index.to_numpy()[sides == side] for side in (TRAIN, VALIDATION, TEST)))


def _unit(frame: pd.DataFrame, spec: SplitSpec, given: bool, origin: str) -> By:
    if spec.by == "inferred" and has_ids(frame, "group"):
        return "group"
    if spec.by == "tile":
        return "tile"
    wanted: tuple[By, ...] = ("patient", "slide")
    if spec.by in ("patient", "slide") or (spec.by == "site" and not given):
        wanted = (spec.by,)
    if found := next((column for column in wanted if has_ids(frame, column)), None):
        return found
    if given and not (has_ids(frame, "patient") or has_ids(frame, "slide")):
        return "tile"
    raise ZooError(
        f"{origin} has no {' or '.join(wanted)} ids. Tiles of one patient are so alike that a model is flattered when "
        f"they fall on both sides of a split. Give a table with the columns name and {wanted[0]} (--table); or let zoo "
        "infer groups of tiles (--split.by inferred); or accept scores marked as split by tile (--split.by tile)."
    )


def _renumbered(codes: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Number the kept rows' codes without gaps, in the same order."""
    used = np.bincount(codes[kept], minlength=codes.max(initial=0) + 1) > 0
    return np.where(kept, (np.cumsum(used) - 1)[codes], OUT)


def _stated_sides(frame: pd.DataFrame, by: By, origin: str) -> pd.Series:
    """Return the table's split column as the names of sides, or as fold numbers."""
    if conflicts := [value.removeprefix(CONFLICT) for value in distinct(frame["split"]) if value.startswith(CONFLICT)]:
        raise ZooError(f"{origin}: in the split column, {listing(conflicts, 3)}. Put each on one side.")
    stated = recoded(frame["split"], lambda value: SIDES.get(class_key(value), class_key(value)))
    values = list(stated.cat.categories)
    numbered = len(values) > 1 and all(value.isdecimal() for value in values)
    if not numbered and not ("train" in values and len(values) > 1 and set(values) <= set(NAMES)):
        raise ZooError(
            f"{origin}: the split column holds {listing(values)}. It takes train with validation or test, or else "
            "fold numbers. To let zoo make the split, add --split.given false."
        )
    if by in ("patient", "slide"):
        ids = id_codes(frame, by)
        sides = stated.cat.codes.to_numpy()
        if (astray := on_one_side(sides, ids, np.minimum) != sides).any():
            raise ZooError(
                f"{origin}: the split column puts {by} {listing(sorted(frame[by][astray].unique()))} on two sides. "
                f"Put each {by} on one side, or let zoo make the split with --split.given false."
            )
    return stated
