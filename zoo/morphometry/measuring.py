"""`zoo grade features`: slides or region images to a row of features for each case."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from zoo.data.join import folded
from zoo.data.slide_inputs import slide_table
from zoo.errors import ZooError, listing
from zoo.files import PathLike, output_folder, read_json, remove, replacing, write_json
from zoo.images import encode
from zoo.morphometry.cases import FEATURES, FORMAT_VERSION, MANIFEST, TEXT_COLUMNS
from zoo.morphometry.names import IMAGE_FEATURES
from zoo.morphometry.pictures import MASK_SUFFIXES, pictures_of, write_masks
from zoo.morphometry.regions import cut_tiles, densest, describe
from zoo.parallel import cores, ordered_map
from zoo.predictions.spreadsheet import write_csv
from zoo.progress import say, track
from zoo.slides.formats import file_identity
from zoo.slides.reader import open_slide
from zoo.spec import TileSpec
from zoo.synthetic.tissue import MARKER

# Raise it with any change to what a feature measures: a model refuses features of another version.
METHOD_VERSION = 1
REGIONS, MEASURED, RECORD = "regions.csv", "measured", "case.json"
OK = "ok"
FEWEST_NUCLEI = 10
TILE_UM_RANGE = (50, 2560)
MOST_THREADS = 8  # A case holds about 1 GB.


@dataclass(frozen=True, eq=False)
class Measured:
    """`table` is features.csv. `failed` has a message for each case whose files could not be read."""

    folder: Path
    table: pd.DataFrame
    failed: dict[str, str]


def features(
    inputs: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    table: PathLike | None = None,
    mpp: float | None = None,
    masks: bool = False,
    tile_um: float = 1280,
    regions: int = 5,
) -> Measured:
    """Measure slides, region images, folders of them, or tables with a path column. A rerun skips finished cases.

    A case is a patient where a table names one, and otherwise a file. Its `regions` are the densest of all its tiles.
    """
    if not TILE_UM_RANGE[0] <= tile_um <= TILE_UM_RANGE[1] or not 1 <= regions <= 50:
        raise ZooError(f"A case takes 1 to 50 regions, each {TILE_UM_RANGE[0]} to {TILE_UM_RANGE[1]} µm wide.")
    slides = _slides(list(inputs) if isinstance(inputs, list | tuple) else [inputs], table, mpp)
    keys = folded(slides["patient"]).fillna(slides["slide"] + "/slide")
    cases = [files for _, files in slides.groupby(keys, sort=False)]
    settings = {"method_version": METHOD_VERSION, "tile_um": float(tile_um), "regions": regions}
    drawn = [f"*{suffix}" for suffix in MASK_SUFFIXES] if masks else []
    threads = min(cores(), MOST_THREADS)
    with output_folder(out, "grade features", (FEATURES, MANIFEST, REGIONS, MEASURED, *drawn)) as folder:
        remove(folder / MANIFEST)
        within = max(1, threads // len(cases))
        work = ordered_map(lambda files: _measured(files, folder, settings, masks, within), cases, threads)
        records = list(track(work, "Measuring cases", len(cases)))
        ids = [_ids(files) for files in cases]
        names = [each["patient"] or each["slide"] for each in ids]
        failed = {name: record["error"] for name, record in zip(names, records, strict=True) if "error" in record}
        if len(failed) == len(cases):
            raise ZooError(records[0]["error"])
        rows = [each | record["row"] for each, record in zip(ids, records, strict=True)]
        frame = pd.DataFrame(rows, columns=[*TEXT_COLUMNS, "regions", "nuclei", *IMAGE_FEATURES])
        places = [{"patient": each["patient"]} | p for each, r in zip(ids, records, strict=True) for p in r["regions"]]
        write_csv(folder / REGIONS, pd.DataFrame(places))
        write_csv(folder / FEATURES, frame)
        stored = {name: record["key"] for name, record in zip(names, records, strict=True) if "key" in record}
        for stale in [path for path in (folder / MEASURED).iterdir() if path.name not in stored.values()]:
            remove(stale)
        synthetic = any((Path(path).parent / MARKER).is_file() for path in slides["path"])
        manifest = {"format_version": FORMAT_VERSION, "settings": settings, "synthetic": synthetic, "cases": stored}
        write_json(folder / MANIFEST, manifest)
    for name, record in zip(names, records, strict=True):
        if record["row"]["status"] != OK:
            say(f"{name} has no features: {record.get('error', record['row']['status'])}")
    return Measured(folder, frame, failed)


def _slides(inputs: list[Any], table: PathLike | None, mpp: float | None) -> pd.DataFrame:
    slides, others = slide_table(inputs, table, mpp, tile=TileSpec(size_px=1, input_px=1))  # Any image is a region.
    if absent := [path for path in others if not Path(path).exists()]:
        raise ZooError(f"There is no file or folder at {listing(absent, 3)}. Check the path.")
    if others:
        raise ZooError(
            f"Found no slide, and no image with a pixel size, in {listing(others, 3)}. For JPEG, PNG or TIFF regions, "
            "state the microns per pixel with --mpp or in the table's mpp column (about 0.25 at 40x, 0.5 at 20x)."
        )
    ours = [path.endswith(MASK_SUFFIXES) or (Path(path).with_name(RECORD)).is_file() for path in slides["path"]]
    if all(ours):
        raise ZooError(f"Found no slides or region images in {listing(inputs, 3)}. Name the H&E files themselves.")
    return slides[[not each for each in ours]]


def _ids(files: pd.DataFrame) -> dict[str, Any]:
    """A case of several slides has no slide id, and so joins a cohort table by its patient."""
    first = files.iloc[0]
    ids = {"patient": first["patient"], "slide": first["slide"] if len(files) == 1 else None, "site": first["site"]}
    return {column: None if pd.isna(value) else value for column, value in ids.items()}


def _measured(files: pd.DataFrame, out: Path, settings: dict[str, Any], masks: bool, threads: int) -> dict[str, Any]:
    """Return a case's record, which is kept with its pictures under a digest of all that it depends on."""
    sources = [(row["slide"], row["mpp"], file_identity(row["path"])) for row in files.to_dict("records")]
    outlines = [None if pd.isna(path) else path for path in files["annotations"]]
    drawn = [path and file_identity(path) for path in outlines]
    key = hashlib.sha256(json.dumps([settings, sources, drawn]).encode()).hexdigest()[:16]
    folder = out / MEASURED / key
    if (folder / RECORD).is_file():
        record = read_json(folder / RECORD)
        if not masks or (record["masks"] and all((out / name).is_file() for name in record["masks"])):
            return record
    with ExitStack() as stack:
        try:
            opened = [stack.enter_context(open_slide(path, mpp)) for path, mpp in files[["path", "mpp"]].to_numpy()]
            for slide, name in zip(opened, files["slide"], strict=True):
                slide.name = name
            pairs = zip(opened, outlines, strict=True)
            tiles = [tile for slide, outline in pairs for tile in cut_tiles(slide, settings["tile_um"], outline)]
            found = densest(tiles, settings["regions"], threads)
        except (ZooError, OSError) as error:
            return {"row": {"status": "failed", "regions": 0, "nuclei": 0}, "regions": [], "error": str(error)}
        found = [region for region in found if region.count] or found[:1]
        row = {"status": "too few nuclei", "regions": len(found), "nuclei": sum(region.count for region in found)}
        if sum(region.count for region in found) >= FEWEST_NUCLEI:
            values = describe(found, threads)
            row |= {"status": OK} | {k: None if pd.isna(v) else float(f"{v:.6g}") for k, v in values.items()}
        places = [
            {"slide": region.tile.slide.name, "rank": rank}
            | dict(zip(("x", "y", "width", "height"), region.tile.box, strict=True))
            | {"mpp": region.tile.slide.mpp, "nuclei": region.count}
            for rank, region in enumerate(found, 1)
        ]
        written = [name for region in found if masks for name in write_masks(out, region)]
        record = {"key": key, "row": row, "regions": places, "masks": written, "captions": []}
        with replacing(folder) as draft:
            draft.mkdir()
            for number, (picture, caption) in enumerate(pictures_of(found)):
                (draft / f"{number}.jpg").write_bytes(encode(picture))
                record["captions"].append(caption)
            write_json(draft / RECORD, record)
    return record
