"""Predict many slides into a folder, with their heatmaps and GeoJSON. A rerun skips those that are finished."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

import zoo
from zoo.data.slide_inputs import slide_table
from zoo.errors import ZooError
from zoo.files import file_name, read_json, remove, replacing, write_json
from zoo.inference.agreement import Disagreement
from zoo.inference.slides import SlidePrediction, check_pixel_size, predict_slide
from zoo.predictions.geojson import write_geojson
from zoo.progress import say
from zoo.reports.heatmap import MAP_PX, write_heatmap
from zoo.slides.formats import file_identity
from zoo.slides.tiling import TILING_VERSION

if TYPE_CHECKING:
    from zoo.inference.predictor import Predictor

__all__ = ["SLIDE_OUTPUTS", "SlideResults", "predict_slides", "slide_table"]

FORMAT_VERSION = 1
HEATMAPS, GEOJSON, FINISHED = SLIDE_OUTPUTS = ("heatmaps", "geojson", ".slides")


@dataclass(frozen=True, eq=False)
class SlideResults:
    """`slides` has a row for every input, whose status is ok, no tissue or failed. `failed` maps ids to messages."""

    tiles: pd.DataFrame
    slides: pd.DataFrame
    failed: dict[str, str]


def predict_slides(model: "Predictor", slides: pd.DataFrame, out: Path, **tiling: Any) -> SlideResults:
    """Predict the rows of a `slide_table` into `out`, which the caller holds. `tiling` goes to `plan_tiles`."""
    if len(slides):
        check_pixel_size(model)
    tables, summaries, failed = [], [], {}
    taken: set[str] = set()
    for number, record in enumerate(slides.to_dict("records"), 1):
        row = {str(column): value for column, value in record.items() if pd.notna(value)}
        ids = {column: row.get(column) for column in ("slide", "patient", "site")}
        files = _SlideFiles.claim(out, row["slide"], row["path"], taken)
        key = _key(model, row, tiling)
        finished = files.finished(key) if model.checksum else None
        if finished:
            tiles, summary = finished
        else:
            try:
                options = {"mpp": row.get("mpp"), "annotations": row.get("annotations"), **tiling}
                result = predict_slide(model, row["path"], name=row["slide"], thumbnail_px=MAP_PX, **options)
            except (ZooError, OSError) as error:  # A failure to write, below, is no fault of one slide's.
                if not isinstance(error, Disagreement):
                    files.clear()
                failed[row["slide"]] = str(error)
                summaries.append(ids | {"status": "failed", "note": str(error), "path": row["path"]})
                say(f"[{number}/{len(slides)}] {row['slide']}: failed.")
                continue
            tiles, summary = result.tiles, _summary(result, "annotations" in row)
            files.clear()
            files.write(model, result, row["slide"], key, summary)
        told = [f"{len(tiles):,} tiles" if len(tiles) else "no tissue, so no class", summary["note"]]
        told.append("done before" if finished else None)
        say(f"[{number}/{len(slides)}] {row['slide']}: {'; '.join(filter(None, told))}.")
        tables.append(tiles.assign(**ids).astype(dict.fromkeys(ids, "str")))
        summaries.append(ids | summary | {"path": row["path"]})
    columns = ["slide", "patient", "site", "status", "note", "mpp", "blurred_tiles", "corrupt_tiles", "path"]
    table = pd.DataFrame(summaries, columns=columns).astype({"blurred_tiles": "Int64", "corrupt_tiles": "Int64"})
    outputs = [column for task in model.tasks for column in task.columns]
    tiles = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=outputs, dtype=float)
    return SlideResults(tiles, table, failed)


def _summary(result: SlidePrediction, is_annotated: bool) -> dict[str, Any]:
    notes = [f"{count:,} {why} left out" for why in ("blurred", "corrupt") if (count := getattr(result, why))]
    if is_annotated and result.tiles.empty:
        notes.append("only the annotated area was searched")
    return {
        "status": "ok" if len(result.tiles) else "no tissue",
        "note": "; ".join(notes) or None,
        "mpp": result.mpp,
        "blurred_tiles": result.blurred,
        "corrupt_tiles": result.corrupt,
    }


def _key(model: "Predictor", row: dict[str, Any], tiling: dict[str, Any]) -> str:
    """Everything that a slide's results depend on. Its patient and site are added afterwards, and so may change."""
    files = [file_identity(row[column]) for column in ("path", "annotations") if column in row]
    settings = [zoo.__version__, TILING_VERSION, model.fingerprint, row["slide"], row.get("mpp"), tiling, files]
    return _digest(json.dumps(settings, sort_keys=True))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()


@dataclass(frozen=True)
class _SlideFiles:
    """One slide's outputs. Its record lists them, and gets its key only once all are written."""

    out: Path
    stem: str
    source: str

    @classmethod
    def claim(cls, out: Path, slide: str, path: str, taken: set[str]) -> "_SlideFiles":
        """Use the slide's id, unless it is another file's, in this run (in any letter case) or in an earlier one."""
        files = cls(out, file_name(slide, "."), os.path.realpath(path))
        owner = files._record().get("source", files.source)
        if files.stem.casefold() in taken or (owner != files.source and Path(owner).exists()):
            files = cls(out, f"{files.stem}-{_digest(files.source)[:8]}", files.source)
        taken.add(files.stem.casefold())
        return files

    def _path(self, suffix: str) -> Path:
        return self.out / FINISHED / f"{self.stem}{suffix}"

    def _record(self) -> dict[str, Any]:
        try:
            record = read_json(self._path(".json"))
        except (FileNotFoundError, ZooError):
            return {}
        if record["format_version"] > FORMAT_VERSION:
            raise ZooError(f"{self.out} was written by a newer glioma-zoo. Upgrade, or name another folder.")
        return record

    def _drawn(self, record: dict[str, Any]) -> list[Path]:
        return [
            self.out / folder / Path(name).name for folder in (HEATMAPS, GEOJSON) for name in record.get(folder, ())
        ]

    def finished(self, key: str) -> tuple[pd.DataFrame, dict[str, Any]] | None:
        record = self._record()
        if record.get("key") != key or not all(path.is_file() for path in self._drawn(record)):
            return None
        try:
            with self._path(".parquet").open("rb") as file:
                return pd.read_parquet(file), record["summary"]
        except (OSError, ValueError):
            return None

    def clear(self) -> None:
        """Remove the results of other settings, which would pass for these."""
        for path in (*self._drawn(self._record()), self._path(".parquet"), self._path(".json")):
            remove(path)

    def write(self, model: "Predictor", result: SlidePrediction, title: str, key: str, summary: dict[str, Any]) -> None:
        tiles, origin, size = result.tiles, result.bounds[:2], result.bounds[2:]
        maps = {
            f"{self.stem}.{file_name(task.name)}{'+attention' * attention}.png": (task, attention)
            for task in model.tasks
            for attention in (False, True)
            if not attention or (len(tiles) and f"attention.{task.name}" in tiles)
        }
        geojson = f"{self.stem}.geojson"
        record = {"format_version": FORMAT_VERSION, "source": self.source, HEATMAPS: list(maps), GEOJSON: [geojson]}
        write_json(self._path(".json"), record)
        assert result.thumbnail is not None
        for name, (task, attention) in maps.items():
            shown = (result.thumbnail, size, result.mpp, tiles, task, model.marks)
            write_heatmap(self.out / HEATMAPS / name, *shown, origin=origin, title=title, attention=attention)
        write_geojson(self.out / GEOJSON / geojson, tiles, model.tasks, origin, synthetic=model.marks.synthetic)
        with replacing(self._path(".parquet")) as draft, draft.open("wb") as file:
            tiles.to_parquet(file, index=False)
        write_json(self._path(".json"), record | {"key": key, "summary": summary})
