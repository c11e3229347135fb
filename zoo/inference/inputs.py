"""The tiles that a command is given: images, folders, tar shards and stores."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.cohort import read_cohort
from zoo.data.join import join
from zoo.data.layouts import class_map, survey
from zoo.data.sources import read_samples, stated, stream_shard
from zoo.data.store import TileStore, is_store, is_unfinished_store
from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.images import decode
from zoo.inference.features import store_tiles
from zoo.inference.predictor import Predictor
from zoo.inference.staining import slide_stainings
from zoo.inference.stream import Chunk, Tile, file_tile, stream
from zoo.predictions.table import IDS, PLACE
from zoo.progress import say, track

# Fields of view further apart than this show a network other structures than it learnt.
OTHER_SCALE = 1.3


@dataclass(frozen=True)
class Source:
    """`frame` has a row for each of `tiles`: ids, labels and whatever else is known."""

    frame: pd.DataFrame
    tiles: Iterable[Tile]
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
    frame = pd.concat([files[["name", "label"]].astype("str"), *listed], ignore_index=True)
    frame = frame if table is None else join(frame, read_cohort(table))
    if model.config.stain and (layout.shards or frame.reindex(columns=["patient", "slide"]).isna().all(axis=None)):
        say("Estimating each tile's stain from itself. A store, or images with a --table of slides, gives better ones.")

    names, paths = files["name"].array, files["path"].array

    def file(row: int) -> Tile:
        return file_tile(Path(paths[row]), names[row])

    def tiles() -> Iterator[Tile]:
        stainings, slide_of = slide_stainings(frame[: len(files)], lambda row, px: file(row).load(px), model.viewer)
        for row in range(len(files)):
            yield file(row) if slide_of is None else file(row)._replace(staining=stainings[slide_of[row]])
        for shard in layout.shards:
            yield from (Tile(f"{shard}: {key}", partial(decode, data)) for key, data, _ in stream_shard(shard))

    synthetic = any((f / "SYNTHETIC.txt").is_file() for folder in layout.folders for f in (folder, folder.parent))
    return [*sources, Source(frame, tiles(), synthetic)]


def _listed(shard: Path, folders: Sequence[Path]) -> pd.DataFrame:
    classes = class_map(shard, folders)
    return pd.DataFrame([{"name": sample.key} | stated(shard, sample, classes) for sample in read_samples(shard)])


def batches(model: Predictor, source: Source, description: str = "Predicting") -> Iterator[tuple[pd.DataFrame, Chunk]]:
    done = 0
    for chunk in stream(model, source.tiles, total=len(source.frame), description=description):
        yield source.frame.iloc[done : (done := done + len(chunk.names))], chunk


def predicted(model: Predictor, source: Source) -> pd.DataFrame:
    """Return a source's ids, truth and predictions, on its own index."""
    scores = (chunk.outputs.scores for chunk in stream(model, source.tiles, total=len(source.frame)))
    # Joined as they come: a DataFrame for every few tiles costs more than the numbers in it.
    blocks = [pd.concat(block) for block in iter(lambda: list(islice(scores, 256)), [])]
    table = pd.concat(blocks or [model.run([]).scores]).set_axis(source.frame.index)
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
