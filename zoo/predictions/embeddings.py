"""The embeddings folder: each tile's features, its ids and labels, and a sample of small pictures."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo.errors import ZooError
from zoo.files import DRAFT, PathLike, remove, replacing, write_json
from zoo.images import resize
from zoo.predictions.table import IDS, PLACE, read_versioned

FORMAT_VERSION = 1
MANIFEST, FEATURES, TILES, THUMBNAILS = "embeddings.json", "embeddings.npy", "tiles.parquet", "thumbnails.npz"
EMBEDDING_FILES = (MANIFEST, FEATURES, TILES, THUMBNAILS)
MOST_THUMBNAILS = 2000
THUMBNAIL_PX = 64
ROWS_HELD = 20_000

# The next rows' ids and labels, or the next (n, width) features with their RGB tiles. They come apart since a DataFrame
# for every few tiles costs more than a small network does.
Part: TypeAlias = pd.DataFrame | tuple[np.ndarray, Sequence[np.ndarray] | np.ndarray | None]


@dataclass(frozen=True, eq=False)
class Embeddings:
    """`features` is mapped from disk, a row for each of `tiles`. `thumbnails[i]` shows row `thumbnail_rows[i]`."""

    features: np.ndarray
    tiles: pd.DataFrame
    thumbnail_rows: np.ndarray
    thumbnails: np.ndarray
    checksum: str
    synthetic: bool


def write_embeddings(folder: PathLike, parts: Iterable[Part], *, checksum: str, synthetic: bool = False) -> int:
    """Write in flat memory, and return the number of rows.

    Earlier embeddings in `folder` stay whole until the last part has come.
    """
    folder = Path(folder)
    sample = _Reservoir()
    with replacing(folder / FEATURES) as features, replacing(folder / TILES) as tiles, features.open("wb") as file:
        _write_frames(tiles, _frames(parts, file, sample))
        remove(folder / MANIFEST)
    with replacing(folder / THUMBNAILS) as draft:
        order = np.argsort(sample.rows)
        np.savez(draft, rows=np.array(sample.rows, dtype=np.int64)[order], pixels=sample.pixels[order])
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, "checksum": checksum, "synthetic": synthetic})
    return pq.read_metadata(folder / TILES).num_rows


def read_embeddings(folder: PathLike) -> Embeddings:
    folder = Path(folder)
    if not (folder / MANIFEST).is_file():
        raise ZooError(f"{folder} holds no finished embeddings: it has no {MANIFEST}. Make them with zoo embed.")
    manifest = read_versioned(folder / MANIFEST, FORMAT_VERSION)
    try:
        features, tiles = np.load(folder / FEATURES, mmap_mode="r"), pd.read_parquet(folder / TILES)
        with (folder / THUMBNAILS).open("rb") as file, np.load(file) as sample:
            rows, pixels = sample["rows"], sample["pixels"]
    except (OSError, ValueError, EOFError, KeyError, BadZipFile) as error:
        raise ZooError(f"{folder} has a missing or damaged file ({error}). Run zoo embed again.") from error
    if features.ndim != 2 or len(features) != len(tiles) or len(rows) != len(pixels) or (rows >= len(tiles)).any():
        raise ZooError(f"The files in {folder} disagree on the number of tiles. Run zoo embed again.")
    return Embeddings(features, tiles, rows, pixels, str(manifest.get("checksum", "")), bool(manifest.get("synthetic")))


class _Reservoir:
    """An even sample of a stream of unknown length."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self.pixels = np.zeros((MOST_THUMBNAILS, THUMBNAIL_PX, THUMBNAIL_PX, 3), np.uint8)
        self._seen = 0
        self._random = np.random.default_rng(0)

    def offer(self, first_row: int, tiles: Sequence[np.ndarray] | np.ndarray) -> None:
        nth = self._seen + np.arange(len(tiles))
        slots = np.where(nth < MOST_THUMBNAILS, nth, self._random.integers(nth + 1))
        self._seen += len(tiles)
        for position in np.flatnonzero(slots < MOST_THUMBNAILS).tolist():
            slot = slots[position]
            self.rows[slot : slot + 1] = [first_row + position]
            self.pixels[slot] = resize(tiles[position], THUMBNAIL_PX)


def _frames(parts: Iterable[Part], file: BinaryIO, sample: _Reservoir) -> Iterator[pd.DataFrame]:
    """Write the features as they come, and yield the frames in pieces of a bounded size."""
    rows = width = described = 0
    _write_header(file, rows, width)
    for part in parts:
        if isinstance(part, pd.DataFrame):
            yield from (_typed(part.iloc[start : start + ROWS_HELD]) for start in range(0, len(part), ROWS_HELD))
            described += len(part)
            continue
        features, tiles = part
        if features.shape[1] != (width := width or features.shape[1]):
            raise ValueError(f"Rows of {width} features were due, and {features.shape} came")
        file.write(np.ascontiguousarray(features, dtype="<f4").data)
        if tiles is not None:
            sample.offer(rows, tiles)
        rows += len(features)
    if described != rows:
        raise ValueError(f"{rows} rows of features came, and ids for {described}")
    _write_header(file, rows, width)


def _write_header(file: BinaryIO, rows: int, width: int) -> None:
    """NumPy pads this to 128 bytes for any shape of two axes, so the true one can overwrite a placeholder."""
    file.seek(0)
    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (rows, width)})


def _typed(frame: pd.DataFrame) -> pd.DataFrame:
    """Labels become text before frames are joined, where a gap would turn a grade of 2 into 2.0."""
    return frame.astype({name: "Int64" if name in PLACE else "string" for name in frame})


def _write_frames(path: Path, frames: Iterable[pd.DataFrame]) -> None:
    """Spool to disk first: Parquet needs its columns at the start, and a later input may bring another label."""
    names, spooled = dict.fromkeys((*IDS, "x", "y")), []
    with tempfile.TemporaryDirectory(prefix=DRAFT, dir=path.parent) as spool:
        for number, frame in enumerate(frames):
            names |= dict.fromkeys(frame.columns)
            spooled.append(Path(spool) / f"{number}.parquet")
            frame.to_parquet(spooled[-1], index=False)
        schema = pa.Schema.from_pandas(_typed(pd.DataFrame(columns=list(names))), preserve_index=False)
        with pq.ParquetWriter(path, schema) as writer:
            for piece in spooled:
                frame = _typed(pd.read_parquet(piece).reindex(columns=list(names)))
                writer.write_table(pa.Table.from_pandas(frame, schema, preserve_index=False))
