"""A store through a model, and the cache of a frozen encoder's features."""

import hashlib
import os
from functools import partial
from pathlib import Path

import numpy as np
import numpy.typing as npt
from filelock import FileLock

import zoo
from zoo.data.store import TileStore
from zoo.files import DRAFTS, cache_folder, replacing
from zoo.inference.predictor import Predictor
from zoo.inference.staining import slide_stainings
from zoo.inference.stream import Tile, Tiles, stream


def store_tiles(model: Predictor, store: TileStore, rows: npt.ArrayLike) -> Tiles:
    reader, listed = store.reader(), np.asarray(rows)
    stainings, slide_of = slide_stainings(store.index, reader.pixels, model.viewer)

    def at(position: int) -> Tile:
        row = int(listed[position])
        return Tile(str(row), partial(reader.pixels, row), None if slide_of is None else stainings[slide_of[row]])

    return Tiles(len(listed), at, str(store.folder))


def write_features(model: Predictor, store: TileStore, rows: np.ndarray, path: Path) -> None:
    """Write the first encoder's features for `rows`, as a `.npy` shaped (rows, views, width), in flat memory."""
    shape = (len(rows), *model.encode([], []).shape[2:])
    with replacing(path) as draft, draft.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
        for chunk in stream(model, store_tiles(model, store, rows), description="Embedding"):
            file.write(chunk.encoded[0].tobytes())
        file.flush()
        os.fsync(file.fileno())  # Nothing would notice the holes that a power cut leaves, and later runs train on it.


def cached_features(model: Predictor, store: TileStore) -> Path:
    """Return the features of every tile in a store, computed once for each backbone, view and precision."""
    tile, viewer = model.tile, model.viewer
    view = (tile.read_px, tile.input_px, tile.crops, tile.max_white, viewer.tta, viewer.stain)
    engine = (model.precision, model.devices == ["cpu"], zoo.__version__)
    digest = hashlib.sha256(repr((model.stored.encoder_key(), store.fingerprint, view, engine)).encode()).hexdigest()
    if (path := cache_folder("features") / digest[:32] / "features.npy").exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        for draft in path.parent.glob(DRAFTS):  # A killed run's may take gigabytes.
            draft.unlink()
        if not path.exists():
            write_features(model, store, np.arange(len(store)), path)
    return path
