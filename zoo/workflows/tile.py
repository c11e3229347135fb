"""`zoo tile`: a cohort's slides into a tile store."""

import base64
import threading
from collections.abc import Generator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, cast

import pandas as pd

from zoo.data.cohort import has_ids, read_cohort
from zoo.data.join import folded, join
from zoo.data.slide_inputs import with_slide_names
from zoo.data.store import TileStore
from zoo.data.tables import TEXT, find_column
from zoo.data.writer import StoreWriter, writing_store
from zoo.errors import ZooError, listing
from zoo.files import PathLike, read_json, write_json
from zoo.parallel import cores, ordered_map
from zoo.progress import quiet, say, track
from zoo.recipe import load_recipe, recipe_names, validated
from zoo.reports.contact_sheet import SHEETS, SLIDES_PER_SHEET, write_sheet
from zoo.spec import TileSpec
from zoo.synthetic.tissue import MARKER
from zoo.workflows.slide_list import ListedSlide, list_slides
from zoo.workflows.tile_slide import Settings, cut_slide, shard_name

# The settings, and each slide's shard and rows of the table. Unlike the manifest, it outlives a killed commit.
LEDGER = "tiling.json"
LEDGER_FORMAT = 1
# At a tile's own scale even JPEG's best quality changes over 1% of a model's labels. Shrinking averages its noise away.
JPEG_FROM_SHRINKING = 4

Entries = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Tiled:
    """`failed` gives the cause for each slide that could not be cut; `reused` counts those cut by an earlier run."""

    store: TileStore
    failed: dict[str, str]
    reused: int
    sheets: tuple[Path, ...]

    def __str__(self) -> str:
        store = self.store
        kind = "synthetic tiles" if store.synthetic else "tiles"
        reused = f" ({self.reused:,} already tiled)" if self.reused else ""
        more = f" (1 of {len(self.sheets)})" if len(self.sheets) > 1 else ""
        return (
            f"{len(store):,} {kind} of {store.index['slide'].nunique():,} slides{reused} are in {store.folder}\n"
            f"Contact sheet: {self.sheets[0]}{more}"
        )


def tile(
    table: PathLike,
    out: PathLike,
    *,
    like: PathLike | None = None,
    mpp: float | None = None,
    size: int | None = None,
    overlap: float | None = None,
    cap: int | None = None,
    seed: int = 0,
    encoding: Literal["png", "jpg"] | None = None,
    prune: bool = False,
) -> Tiled:
    """Cut tiles of `size` px at `mpp` microns per pixel, or `like` those of a recipe or model, from a table's slides.

    Slides already in the store are not cut again, and stay there unless `prune` is set and the table lacks them.
    """
    spec = _spec(like, mpp, size, overlap)
    if spec.mpp is None:
        raise ZooError(f"{like} does not say at what scale its tiles are. Add --mpp, such as 0.5 for 20x.")
    if cap is not None and cap < 1:
        raise ZooError(f"--cap must be 1 or more, not {cap}.")
    if encoding not in (None, "png", "jpg"):
        raise ZooError(f"The encoding is png or jpg, not {encoding}.")
    encoding = encoding or ("jpg" if spec.size_px >= JPEG_FROM_SHRINKING * spec.read_px else "png")
    settings = Settings(spec.size_px, spec.mpp, spec.overlap, cap, seed if cap else 0, encoding)
    cohort = _read_slides(table)
    slides, failed = list_slides(cohort)
    with writing_store(out, "tile", resumable=True, also=(LEDGER, SHEETS)) as writer:
        earlier = _open_ledger(writer, settings)
        listed = {*failed, *(slide.name for slide in slides)}
        unlisted = {name: entry for name, entry in earlier.items() if name not in listed}
        if unlisted and not prune:
            if damaged := [name for name, entry in unlisted.items() if not writer.has(entry["shard"])]:
                raise ZooError(f"{out} has lost the tiles of {listing(damaged)}. List them again, or add --prune.")
            say(f"Keeping slides that {table} does not list: {listing(unlisted, 5)}. --prune would remove them.")
        if not prune and (others := _namesakes(slides, cohort, earlier, settings)):
            raise ZooError(
                f"{out} holds other patients' slides under the ids {listing(others, 5)}. To add these, give them ids "
                "of their own in a slide column. To replace the old ones, list every slide to keep and add --prune."
            )
        shards, reused = _cut_all(slides, settings, writer, failed)
        if changed := [name for name in shards if name in earlier and earlier[name]["shard"] != shards[name]]:
            say(f"Replacing the tiles of {listing(changed, 5)}, whose file, pixel size or annotations changed.")
        for name in failed.keys() & earlier.keys():
            if name not in shards and writer.has(earlier[name]["shard"]):
                shards[name] = earlier[name]["shard"]
                failed[name] += " Its tiles from an earlier run are kept."
        entries = dict(sorted((({} if prune else unlisted) | _entries(cohort, shards, earlier)).items()))
        if not any(writer.notes(entry["shard"])["tiles"] for entry in entries.values()):
            raise ZooError("\n  ".join([f"No slide of {table} gave any tiles:", *failed.values()]))
        synthetic = any(entry["synthetic"] for entry in entries.values())
        labels = pd.DataFrame([row for entry in entries.values() for row in entry["rows"]], dtype=TEXT)
        labels.attrs["origin"] = str(table)
        sheets = _write_sheets(writer, entries, settings, synthetic)
        _write_ledger(writer, settings, entries)
        names = [entry["shard"] for entry in entries.values()]
        store = writer.commit(names, tables=[labels], synthetic=synthetic, skipped=failed, notes=asdict(settings))
    if (column := find_column(labels, "label")) and store.index["label"].notna().any():
        say(f"The table's column {column} hides the annotations' classes, which are also called label. Rename it.")
    return Tiled(store, failed, reused, sheets)


def _spec(like: PathLike | None, mpp: float | None, size: int | None, overlap: float | None) -> TileSpec:
    if like is None:
        if mpp is None or size is None:
            raise ZooError("Say which tiles to cut: --like RECIPE_OR_MODEL, or both --mpp and --size.")
        spec = TileSpec()
    elif Path(like).is_file() or str(like) in recipe_names() or Path(like).suffix in (".yaml", ".yml"):
        spec = load_recipe(like).tile
    else:
        from zoo.models.bundle import read_bundle
        from zoo.models.catalogue import locate

        if not (stored := read_bundle(locate(like)).config.get("tile")):
            raise ZooError(f"{like} is not a model of tiles. Give --mpp and --size instead.")
        spec = validated(TileSpec, stored, str(like))
    stated: dict[str, Any] = {"mpp": mpp, "size_px": size, "overlap": overlap}
    return replace(spec, **{key: value for key, value in stated.items() if value is not None})


def _read_slides(table: PathLike) -> pd.DataFrame:
    cohort = with_slide_names(read_cohort(table))
    if not has_ids(cohort, "path"):
        raise ZooError(f"{table} does not say where the slides are. Add a path column, relative to the table.")
    if (nameless := cohort["slide"].isna()).any():
        say(f"{table} has {nameless.sum():,} rows with no slide, which are left out.")
    cohort = cohort[~nameless].drop(columns="name", errors="ignore")
    with quiet():  # Refuses a slide under two patients now, and not after hours of cutting.
        join(cohort[["slide"]].drop_duplicates().reset_index(drop=True), cohort.drop(columns="mpp", errors="ignore"))
    return cohort


def _open_ledger(writer: StoreWriter, settings: Settings) -> Entries:
    path, entries = writer.folder / LEDGER, {}
    if path.is_file():
        ledger = read_json(path)
        if not isinstance(ledger, dict) or ledger.get("format") != LEDGER_FORMAT:
            raise ZooError(f"{path} is damaged, or from a newer zoo. Upgrade zoo, or name another folder.")
        entries, before = ledger["slides"], ledger["settings"]
        changed = [f"{key} {before[key]}, not {now}" for key, now in asdict(settings).items() if before[key] != now]
        if changed and (
            entries or any(writer.notes(part.stem)["tiles"] for part in writer.parts.glob("[!.]*.parquet"))
        ):
            raise ZooError(f"{writer.folder} was tiled with {'; '.join(changed)}. Use the same, or another folder.")
    _write_ledger(writer, settings, entries)
    return entries


def _write_ledger(writer: StoreWriter, settings: Settings, entries: Entries) -> None:
    write_json(writer.folder / LEDGER, {"format": LEDGER_FORMAT, "settings": asdict(settings), "slides": entries})


def _namesakes(slides: list[ListedSlide], cohort: pd.DataFrame, earlier: Entries, settings: Settings) -> list[str]:
    """Return the stored ids that now have another file and another patient, as when two sites both count from 1."""
    if not earlier or "patient" not in cohort:
        return []
    patients = folded(cohort["patient"]).groupby(cohort["slide"]).first().dropna()
    found = []
    for listed in (listed for listed in slides if listed.name in earlier and listed.name in patients):
        entry = earlier[listed.name]
        before = set(folded(pd.Series([row.get("patient") for row in entry["rows"]])).dropna())
        with suppress(OSError):  # Cutting the slide reports it.
            is_other = before and patients[listed.name] not in before and listed.path.is_file()
            if is_other and shard_name(listed, settings) != entry["shard"]:
                found.append(listed.name)
    return found


def _cut_all(
    slides: list[ListedSlide], settings: Settings, writer: StoreWriter, failed: dict[str, str]
) -> tuple[dict[str, str], int]:
    """Return each slide's shard, and how many were there already. Slides that give no tiles are added to `failed`."""
    # While one slide is opened and its tissue found, the threads of the others keep the cores busy.
    at_once = max(1, min(len(slides), max(2, cores() // 2), 8))
    threads, stop = min(cores(), 1 + cores() // at_once), threading.Event()

    def cut(listed: ListedSlide) -> tuple[str, bool] | str:
        try:
            shard = shard_name(listed, settings)
        except OSError as error:
            return f"{error.filename or listed.path} cannot be read ({error.strerror}). Check the file."
        # A sound copy of a corrupt slide may have the same fingerprint, so such a slide is always tried again.
        if writer.has(shard) and not writer.notes(shard)["corrupt"]:
            return shard, True
        try:
            with quiet():
                cut_slide(listed, settings, writer, shard, threads, stop)
        except ZooError as error:
            return str(error)
        return shard, False

    shards, reused = {}, 0
    with closing(cast(Generator, ordered_map(cut, slides, at_once))) as results:
        try:
            for result, listed in zip(track(results, "Tiling slides", len(slides)), slides, strict=True):
                if isinstance(result, str):
                    failed[listed.name] = result
                    continue
                shards[listed.name], notes = result[0], writer.notes(result[0])
                reused += result[1]
                if not notes["tiles"]:
                    where = " within its annotations" if listed.annotations else ""
                    cause = "is blurred all over" if notes["blurred"] else f"has no whole tile of tissue{where}"
                    failed[listed.name] = f"{listed.path} {cause}. Look at the slide, or remove its row."
                elif notes["corrupt"]:
                    say(f"{listed.path} has {notes['corrupt']:,} corrupt tiles, which are left out.")
        finally:
            stop.set()  # Or an interrupt would wait for whole slides.
    return shards, reused


def _entries(cohort: pd.DataFrame, shards: dict[str, str], earlier: Entries) -> Entries:
    entries = {
        name: {"shard": shard, "rows": [], "synthetic": earlier.get(name, {}).get("synthetic", False)}
        for name, shard in shards.items()
    }
    by_key = dict(zip(folded(pd.Series(list(entries), dtype=TEXT)), entries.values(), strict=True))
    for key, row in zip(folded(cohort["slide"]), cohort.to_dict("records"), strict=True):
        if entry := by_key.get(key):
            # The table's mpp is the scan's, and must not replace the tiles'.
            kept = (column for column in row if column not in ("path", "annotations", "mpp"))
            entry["rows"].append({column: row[column] if pd.notna(row[column]) else None for column in kept})
            files = filter(pd.notna, (cohort.attrs["origin"], row["path"]))
            entry["synthetic"] |= any(Path(file).with_name(MARKER).is_file() for file in files)
    return entries


def _write_sheets(writer: StoreWriter, entries: Entries, settings: Settings, synthetic: bool) -> tuple[Path, ...]:
    def row(name: str) -> tuple[str, str, bytes]:
        notes = writer.notes(entries[name]["shard"])
        dropped = (f"{notes[kind]:,} {kind} left out" for kind in ("blurred", "corrupt") if notes[kind])
        return name, ", ".join([f"{notes['tiles']:,} tiles", *dropped]), base64.b64decode(notes["strip"])

    title = f"Tiles of {settings.size_px} px at {settings.mpp:g} µm per pixel. Those kept are outlined in green."
    names, sheets = list(entries), []
    for number, start in enumerate(range(0, len(names), SLIDES_PER_SHEET), 1):
        sheets.append(writer.folder / SHEETS.replace("*", str(number)))
        write_sheet(sheets[-1], title, [row(name) for name in names[start : start + SLIDES_PER_SHEET]], synthetic)
    for stale in set(writer.folder.glob(SHEETS)) - set(sheets):
        stale.unlink()
    return tuple(sheets)
