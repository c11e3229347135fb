"""Pick out the slides among a command's inputs, and give each its ids."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from zoo.data.cohort import has_ids, read_cohort
from zoo.data.join import one_spelling
from zoo.data.locating import located, name_key, on_disk
from zoo.data.sources import is_image, walk
from zoo.data.store import is_store
from zoo.data.tables import SUFFIX, TEXT
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.progress import say
from zoo.slides.formats import PLAUSIBLE_MPP, SLIDE_SUFFIXES, dicom_series, is_slide
from zoo.slides.reader import SCALE_TOLERANCE, open_slide
from zoo.spec import TileSpec

COLUMNS = ("path", "slide", "patient", "site", "mpp", "annotations")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xls", ".ods")  # The last two get a message.

Row = dict[str, Any]  # Holds only the columns that are known.


def slide_table(
    inputs: Sequence[PathLike], table: PathLike | None = None, mpp: float | None = None, *, tile: TileSpec | None = None
) -> tuple[pd.DataFrame, list[PathLike]]:
    """Return a row for each slide among `inputs` (files, folders and tables with a path column), and the other inputs.

    `table` gives ids, pixel sizes and annotations, by path or by slide. A plain image is a region, and so a slide,
    where a pixel size is stated for it and it is larger than a `tile`. Among several slides, `mpp` is for those with
    no pixel size of their own.
    """
    if mpp is not None and not PLAUSIBLE_MPP[0] <= mpp <= PLAUSIBLE_MPP[1]:
        raise ZooError(f"{mpp:g} is no scan's microns per pixel. Set --mpp to about 0.25 at 40x, or 0.5 at 20x.")
    known = _Listed(table)
    rows: list[Row] = []
    others: list[PathLike] = []

    def is_tiled(row: Row) -> bool:
        return is_slide(row["path"]) or _is_region(row["path"], row.get("mpp", mpp), tile or TileSpec())

    for source in inputs:
        path = Path(source)
        if path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir():
            listed = [known.about(row["path"]) | row for row in _listed_files(path)]
        elif path.is_dir() and not is_store(path):
            listed = _in_folder(path, known, any_image=mpp is not None)
        else:
            listed = [known.about(str(path))]
        found, rest = [], []
        for row in listed:
            if is_tiled(row):
                found.append(row)
            else:
                rest.append(row["path"])
        rows += found
        others += rest if found or path.suffix.lower() in TABLE_SUFFIXES else [source]
    rows = _named(_once(rows))
    if mpp is not None:
        fill_pixel_sizes(rows, mpp)
    if table is not None and (missed := [row["slide"] for row in rows if "listed" not in row]) and known.names_slides:
        say(f"{table} has no row for {listing(missed, 5)}.")
    frame = pd.DataFrame(rows, columns=COLUMNS).astype(dict.fromkeys(COLUMNS, "str") | {"mpp": float})
    return frame.assign(patient=one_spelling(frame["patient"]), site=one_spelling(frame["site"])), others


def with_paths(cohort: pd.DataFrame) -> pd.DataFrame:
    """As `with_files`, but with no `path` column, slide ids such as `a.svs` are the paths."""
    if "path" not in cohort and has_ids(cohort, "slide"):
        paths = located(cohort["slide"], Path(cohort.attrs["origin"]))
        if any(Path(path).is_file() for path in paths.dropna() if re.search(SUFFIX, path.lower())):
            cohort = cohort.assign(path=paths)
    return with_files(cohort)


def with_files(cohort: pd.DataFrame) -> pd.DataFrame:
    """Spell a cohort's paths as this disk does."""
    columns = cohort.columns.intersection(["path", "annotations"])
    return cohort.assign(**{column: on_disk(cohort[column], Path(cohort.attrs["origin"])) for column in columns})


def with_slide_names(cohort: pd.DataFrame) -> pd.DataFrame:
    """Give a table's slides the paths and the ids that `slide_table` would."""
    if not has_ids(cohort := with_paths(cohort), "path"):
        return cohort
    paths = cohort["path"].map(os.path.normpath, na_action="ignore")
    stated = cohort.reindex(columns=["slide"])["slide"].astype(TEXT)
    stated = stated.fillna(stated.groupby(paths).transform("first"))
    names = _names_of(paths[stated.isna()].dropna(), stated.dropna())
    return cohort.assign(slide=stated.fillna(paths.map(names).astype(TEXT)))


def _rows(frame: pd.DataFrame) -> list[Row]:
    records = frame[[column for column in COLUMNS if column in frame]].to_dict("records")
    rows = [{str(key): value for key, value in record.items() if pd.notna(value)} for record in records]
    return [row | {"listed": True} | ({"mpp": float(row["mpp"])} if "mpp" in row else {}) for row in rows]


def _listed_files(path: Path) -> list[Row]:
    frame = with_paths(read_cohort(path))
    if not has_ids(frame, "path"):
        raise ZooError(f"{path} has no path column, so it names no files. Add one, or pass the table with --table.")
    if blank := int(frame["path"].isna().sum()):
        say(f"{path}: {blank:,} of {len(frame):,} rows have no path, and are left out.")
    return _rows(frame[frame["path"].notna()])


class _Listed:
    """A table's rows, found by a file's path, else by its name or stem in any letter case."""

    def __init__(self, table: PathLike | None) -> None:
        self._table = table
        self._by_path: dict[str, list[Row]] = {}
        self._by_name: dict[str, list[Row]] = {}
        frame = pd.DataFrame() if table is None else read_cohort(table)
        if has_ids(frame, "name") and not has_ids(frame, "path"):  # A row per tile: nothing about files to cut up.
            frame = frame.drop(columns="mpp", errors="ignore").filter(COLUMNS).drop_duplicates()
        self.names_slides = has_ids(frame, "path") or has_ids(frame, "slide")
        # Tables that list no files often give each slide's stem as its patient.
        column = "slide" if self.names_slides else "patient"
        rows = _rows(with_files(frame))
        names = [(row, row[column]) for row in rows if column in row]
        for row in rows:
            if "path" in row:
                self._by_path.setdefault(os.path.realpath(row["path"]), []).append(row)
                names.append((row, Path(row["path"]).name))
        for row, name in names:
            self._by_name.setdefault(name_key(name), []).append(row)
        self.has_pixel_sizes = has_ids(frame, "mpp")

    def has_path(self, path: str) -> bool:
        return os.path.realpath(path) in self._by_path

    def about(self, path: str) -> Row:
        rows = self._by_path.get(os.path.realpath(path), []) if self._by_path else []
        if not rows and self._by_name:
            named = [
                row for name in (Path(path).name, Path(path).stem) for row in self._by_name.get(name_key(name), [])
            ]
            if not named and (stem := Path(path).stem).isdecimal():  # Spreadsheets turn 007 into 7.
                named = self._by_name.get(str(int(stem)), [])
            # A row that points to another file is about that file, whatever its name.
            rows = [row for row in named if "path" not in row or not Path(row["path"]).exists()]
        return _agreed(rows, path, self._table) | {"path": path}


def _agreed(rows: list[Row], path: str, origin: object) -> Row:
    merged: Row = {}
    for row in rows:
        for column, value in row.items():
            if merged.setdefault(column, value) != value and column != "path":
                raise ZooError(
                    f"{origin} gives {path} more than one {column} ({merged[column]}, {value}). Correct the wrong row."
                )
    return merged


def _in_folder(folder: Path, known: _Listed, any_image: bool) -> list[Row]:
    """Return a folder's slides. Images beside slides are thumbnails and labels, unless the table lists them."""
    files = sorted(path for path in walk(folder) if is_image(path) or path.lower().endswith(SLIDE_SUFFIXES))
    slides = {path for path in files if path.lower().endswith((*SLIDE_SUFFIXES, ".tif", ".tiff")) and is_slide(path)}
    if not (slides or any_image or known.has_pixel_sizes):
        return []
    rows, left_out = [], []
    for path in files:
        if path not in slides and (Path(path).parent.parent / ".zoo-predict").exists():  # An earlier run's heatmap.
            continue
        row = known.about(path)
        if path in slides or not slides or known.has_path(path):
            rows.append(row)
        else:
            left_out.append(Path(path).name)
    if left_out:
        say(f"{folder} holds slides, so its plain images are left out: {listing(left_out, 3)}.")
    return rows


def _is_region(path: str, mpp: float | None, tile: TileSpec) -> bool:
    if mpp is None or not is_image(path):
        return False
    try:
        with Image.open(path) as image:
            sides = [side * mpp / (tile.size_um or tile.size_px * mpp) for side in image.size]
    except (OSError, Image.DecompressionBombError):
        return True  # Opening it as a slide says what is wrong with it.
    return min(sides) >= 1 - SCALE_TOLERANCE and max(sides) > 1 + SCALE_TOLERANCE


def _once(rows: list[Row]) -> list[Row]:
    """Merge the rows of one file, and of one DICOM series, whose files are its levels."""
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(dicom_series(row["path"]) or os.path.realpath(row["path"]), []).append(row)
    return [_agreed(group, group[0]["path"], "The table") for group in groups.values()]


def _named(rows: list[Row]) -> list[Row]:
    stated = Counter(row["slide"] for row in rows if "slide" in row)
    if shared := next((name for name, count in stated.items() if count > 1), None):
        paths = listing(row["path"] for row in rows if row.get("slide") == shared)
        raise ZooError(
            f"The slide id {shared} fits more than one file ({paths}). List each path with an id of its own."
        )
    names = _names_of((row["path"] for row in rows if "slide" not in row), stated)
    return [{"slide": names.get(row["path"])} | row for row in rows]


def _names_of(paths: Iterable[str], stated: Iterable[str]) -> dict[str, str]:
    """Name a slide by its file's stem, with as much more of its path as it takes to tell it from the others."""
    waiting = {path: Path(os.path.abspath(path)) for path in paths}  # noqa: PTH100
    found, taken, depth = {}, set(stated), 0
    while waiting:
        names = {key: "/".join(path.parts[-depth:]) if depth else path.stem for key, path in waiting.items()}
        counts = Counter(names.values())
        for key, name in names.items():
            if (counts[name] == 1 and name not in taken) or depth > len(waiting[key].parts):
                found[key] = name
                taken.add(name)
                del waiting[key]
        depth += 1
    return found


def fill_pixel_sizes(rows: list[Row], mpp: float) -> None:
    """One figure for a mixed batch must not rescale the slides that know their own."""
    kept = []
    for row in rows:
        if "mpp" in row:
            continue
        if len(rows) > 1 and is_slide(row["path"]):
            try:
                with open_slide(row["path"], direct=False) as slide:
                    if abs(slide.mpp - mpp) > SCALE_TOLERANCE * mpp:
                        kept.append(f"{row['slide']} ({slide.mpp:.3g})")
                continue
            except ZooError:
                pass
        row["mpp"] = mpp
    if kept:
        say(f"These keep their own pixel size, which an mpp column would override: {listing(kept, 5)}.")
