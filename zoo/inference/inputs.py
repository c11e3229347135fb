"""The tiles that a command is given: images, folders, tar shards and stores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.cohort import read_cohort
from zoo.data.join import join
from zoo.data.layouts import class_map, survey
from zoo.data.shards import distinct_names, read_range
from zoo.data.sources import read_samples, stated
from zoo.data.store import TileStore, is_store, is_unfinished_store
from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.images import decode
from zoo.inference.features import store_tiles
from zoo.inference.predictor import Predictor
from zoo.inference.staining import slide_stainings
from zoo.inference.stream import Tile, Tiles, file_tile, loaded, score_table
from zoo.parallel import batched
from zoo.predictions.table import IDS, PLACE
from zoo.progress import say, track
from zoo.synthetic.tissue import MARKER

# Fields of view further apart than this show a network other structures than it learnt.
OTHER_SCALE = 1.3
LISTED_AT_ONCE = 8192


@dataclass(frozen=True)
class Source:
    """`frame` has a row for each of `tiles`: ids, labels and whatever else is known."""

    frame: pd.DataFrame
    tiles: Tiles
    synthetic: bool = False


def store_source(model: Predictor, store: TileStore, frame: pd.DataFrame) -> Source:
    return Source(frame, store_tiles(model, store, frame.index), store.synthetic)


def open_sources(model: Predictor, inputs: Sequence[Path], table: PathLike | None = None) -> list[Source]:
    """Return each store, and then all other inputs as one source."""
    stores = [path for path in inputs if is_store(path) or is_unfinished_store(path)]
    sources = [store_source(model, store, store.labelled(table)) for store in map(TileStore.open, stores)]
    if not (loose := [path for path in inputs if path not in stores]):
        return sources
    try:
        layout = survey(loose)
    except ZooError:  # Prediction can do without knowing which folders are classes.
        layout = survey(loose, class_level=0)
    files = layout.images.reindex(columns=["name", "path", "label"])
    # Shards are listed first so that a table can be joined, and a damaged one is named before any compute is spent.
    listed = [_listed(shard, layout.folders) for shard in track(layout.shards, "Listing shards")]
    counts = [len(files), *(len(places) for _, places in listed)]
    places = np.concatenate([np.empty((0, 2), np.int64), *(places for _, places in listed)])
    frame = pd.concat([files[["name", "label"]].astype("str"), *(part for part, _ in listed)], ignore_index=True)
    names, paths = frame["name"].array, files["path"].array
    homes = np.repeat(np.arange(-1, len(listed), dtype=np.int32), counts)
    frame["name"] = distinct_names(
        frame["name"], pd.Series(pd.Categorical.from_codes(homes, list(map(str, layout.shards))))
    )
    frame = frame if table is None else join(frame, read_cohort(table))
    if model.config.stain and frame.reindex(columns=["patient", "slide"]).isna().all(axis=None):
        say("Estimating each tile's stain from itself. A store, or a --table of the tiles' slides, gives better ones.")

    def unstained(row: int) -> Tile:
        if homes[row] < 0:
            return file_tile(Path(paths[row]), names[row])
        shard = layout.shards[homes[row]]
        return Tile(f"{shard}: {names[row]}", partial(_shard_pixels, shard, *places[row - len(files)]))

    stainings, slide_of = slide_stainings(frame, lambda row, px: loaded(unstained(row), px), model.viewer)

    def at(row: int) -> Tile:
        return unstained(row) if slide_of is None else unstained(row)._replace(staining=stainings[slide_of[row]])

    synthetic = any((f / MARKER).is_file() for folder in layout.folders for f in (folder, folder.parent))
    return [*sources, Source(frame, Tiles(len(frame), at, listing(loose, 3)), synthetic)]


def _listed(shard: Path, folders: Sequence[Path]) -> tuple[pd.DataFrame, np.ndarray]:
    """Return what a shard says of its tiles, and each one's (offset, length). The images themselves are passed over."""
    classes, samples = class_map(shard, folders), read_samples(shard, images=False)
    frames, places = [], [np.empty((0, 2), np.int64)]
    for batch in batched(samples, LISTED_AT_ONCE):
        frames.append(pd.DataFrame([{"name": sample.key} | stated(shard, sample, classes) for sample in batch]))
        places.append(np.array([(sample.offset, sample.length) for sample in batch]))
    return pd.concat(frames or [pd.DataFrame()]), np.concatenate(places)


def _shard_pixels(shard: Path, offset: int, length: int, toward_px: int) -> np.ndarray:
    return decode(read_range(shard, offset, length), toward_px)


def predicted(model: Predictor, source: Source) -> pd.DataFrame:
    """Return a source's ids, truth and predictions, on its own index."""
    table = score_table(model, source.tiles).set_axis(source.frame.index)
    return pd.concat([source.frame.filter([*IDS, *PLACE, *(task.truth for task in model.tasks)]), table], axis=1)


def scale_notes(model: Predictor, frame: pd.DataFrame) -> tuple[str, ...]:
    """Say so where tiles are known to show another field of view than the model's."""
    if model.tile.size_um is None or "size_px" not in frame:
        return ()
    sizes_um = (frame["size_px"] * frame["mpp"]).dropna()
    if not len(astray := sizes_um[np.abs(np.log(sizes_um / model.tile.size_um)) > np.log(OTHER_SCALE)]):
        return ()
    note = (
        f"{len(astray):,} tiles span about {astray.median():.0f} µm, and the model is for {model.tile.size_um:.0f} µm, "
        "so its answers on them are unreliable. Cut tiles with zoo tile --like MODEL."
    )
    say(note)
    return (note,)
