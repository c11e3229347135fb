"""From files, folders or a cohort table to one row for each stained slide."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from zoo.data.cohort import read_cohort
from zoo.data.join import one_spelling
from zoo.data.locating import located
from zoo.data.slide_inputs import TABLE_SUFFIXES, fill_pixel_sizes, with_paths
from zoo.data.sources import expand, is_image, walk
from zoo.data.tables import find_column
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.ihc.readings import subtype_column
from zoo.ihc.rule import find_marker
from zoo.progress import say
from zoo.slides.formats import dicom_series, is_slide
from zoo.synthetic.tissue import MARKER

MASK_ENDING = ".mask.png"
OVERLAY_ENDING = ".overlay.jpg"
COLUMNS = ("slide", "patient", "site", "stain", "path", "annotations", "mask", "mpp")


def list_slides(inputs: PathLike | Sequence[PathLike], mpp: float | None = None) -> pd.DataFrame:
    """Return `COLUMNS` and a table's other columns. Among several slides, `mpp` is for those with no pixel size.

    With no table, `P7_CD10.svs` and `P7/CD10.svs` are patient P7's CD10. A mask is the table's, or `<stem>.mask.png`.
    """
    named = [path for each in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs) for path in expand(each)]
    if not named:
        raise ZooError("Name a slide, an image, a folder of them or a cohort table.")
    parts = [_from_table(path) if path.suffix.lower() in TABLE_SUFFIXES else _from_files(path) for path in named]
    if (slides := pd.concat(parts, ignore_index=True)).empty:
        raise ZooError(f"{listing(named, 3)} lists only H&E slides. List those stained with DAB.")
    slides = slides.assign(**{name: slides.get(name, pd.NA) for name in COLUMNS}).astype(
        dict.fromkeys(COLUMNS, "string")
    )
    slides["mpp"] = pd.to_numeric(slides["mpp"]).astype(float)
    slides["patient"] = one_spelling(slides["patient"]).astype("string")
    paths = [Path(path) for path in slides["path"]]
    if (twice := pd.Series([path.resolve() for path in paths]).duplicated()).any():
        raise ZooError(f"{listing(slides['path'][twice], 3)} is listed more than once. List each slide once.")
    stems = pd.Series([path.stem for path in paths], dtype="string")
    slides["stain"] = slides["stain"].map(_stain, na_action="ignore").astype("string")
    slides["stain"] = slides["stain"].fillna(stems.map(lambda stem: find_marker(stem)[0]).astype("string").str.upper())
    beside = [path.with_name(path.stem + MASK_ENDING) for path in paths]
    slides["mask"] = slides["mask"].fillna(pd.Series([str(p) if p.is_file() else None for p in beside], dtype="string"))
    slides["slide"] = _distinct_names(slides["slide"].fillna(stems), slides)
    if mpp is not None:
        unscaled = slides[["slide", "path", "mpp"]].to_dict("records")
        rows = [{str(key): value for key, value in row.items() if pd.notna(value)} for row in unscaled]
        fill_pixel_sizes(rows, mpp)
        slides["mpp"] = [float(row.get("mpp", "nan")) for row in rows]
    folders = {path.parent for path in paths + named}
    slides.attrs = {"origin": listing(named, 3), "synthetic": any((folder / MARKER).is_file() for folder in folders)}
    return slides


def _from_table(path: Path) -> pd.DataFrame:
    table = with_paths(read_cohort(path))
    if "path" not in table or table["path"].isna().all():
        raise ZooError(f"{path} names no slides. Give each slide a row, with its file in a column named path.")
    spelt = {find_column(table, name): name for name in ("mask", "call")} | {subtype_column(table): "subtype"}
    if "stain" not in table:
        spelt[find_column(table, "marker") or find_column(table, "antibody")] = "stain"
    table = table.rename(columns=spelt).dropna(subset="path")
    if "stain" in table and (plain := table["stain"].str.fullmatch(r"(?i)h\W*(and)?\W*e")).any():
        say(f"{path}: left out the H&E slides, {plain.sum():,} in all.")
        table = table[~plain]
    if "mask" in table:
        table["mask"] = located(table["mask"], path)
    return table


def _from_files(path: Path) -> pd.DataFrame:
    files = [path] if path.is_file() else sorted(Path(file) for file in walk(path) if is_image(file) or is_slide(file))
    if path.is_dir():
        files = [file for file in files if not file.name.lower().endswith((MASK_ENDING, OVERLAY_ENDING))]
        # A MIRAX slide keeps its parts in a folder of its own name.
        parts = {file.with_suffix("") for file in files if file.suffix.lower() == ".mrxs"}
        files = [file for file in files if file.parent not in parts]
        files = sorted({dicom_series(file) or file: file for file in reversed(files)}.values())  # Its files are levels.
    if not files:
        raise ZooError(f"{path} holds no slides or images. Name their folder, or a cohort table.")
    found = [find_marker(file.stem) for file in files]
    patients = [
        marker and (rest or file.absolute().parent.name) for file, (marker, rest) in zip(files, found, strict=True)
    ]
    return pd.DataFrame({"path": [str(file) for file in files], "patient": patients})


def _stain(text: str) -> str:
    marker = find_marker(text)[0]
    return marker.upper() if marker else text


def _distinct_names(names: pd.Series, slides: pd.DataFrame) -> pd.Series:
    """Each slide's name becomes its overlay's, so tell apart those that share one by patient, then by stain."""
    for column in ("patient", "stain"):
        names = names.mask(names.str.lower().duplicated(keep=False), (slides[column] + "_").fillna("") + names)
    if (twice := names.str.lower().duplicated(keep=False)).any():
        raise ZooError(
            f"The slides {listing(slides['path'][twice], 3)} have the same name. "
            "Rename them, or list them in a table with a slide column."
        )
    return names
