"""The tile store: tar shards, `index.parquet`, the tables it was made with, and `store.json`, which is written last."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo.data.cohort import read_cohort
from zoo.data.join import join
from zoo.data.shards import Seal, TileReader, check_seals
from zoo.data.sources import STORE_MARKERS
from zoo.data.tables import TEXT
from zoo.errors import ZooError
from zoo.files import PathLike, read_json
from zoo.progress import quiet

FORMAT = 1
MANIFEST = "store.json"
INDEX = "index.parquet"
# x, y, width and height are level-0 pixels. `size_px` is the image's shorter side, `hash` is of its pixels, `crc` of
# its bytes, and a `blank` image is all but one colour.
SCHEMA = pa.schema(
    {"key": pa.large_string(), "name": pa.large_string(), "shard": pa.dictionary(pa.int32(), pa.string())}
    | {"offset": pa.int64(), "length": pa.int32()}
    | dict.fromkeys(("patient", "slide", "site"), pa.large_string())
    | dict.fromkeys(("x", "y", "width", "height"), pa.int32())
    | {"mpp": pa.float64(), "size_px": pa.int32(), "hash": pa.uint64(), "crc": pa.uint32(), "blank": pa.bool_()}
    | {"label": pa.large_string()}
)
# What a table given at packing says of these is written into the index.
IN_INDEX = ("patient", "slide", "site", "mpp")


def is_store(path: PathLike) -> bool:
    return (Path(path) / MANIFEST).is_file()


def is_unfinished_store(path: PathLike) -> bool:
    """Tell a folder that `zoo pack` or `zoo tile` left half made, whose shards must not pass for a user's own."""
    return not is_store(path) and any((Path(path) / sign).exists() for sign in (".parts", *STORE_MARKERS))


def as_frame(table: pa.Table) -> pd.DataFrame:
    """Convert without a Python object per cell. Positions stay integers, though they may be missing."""
    positions = [name for name in ("x", "y", "width", "height") if name in table.column_names]
    positions = [name for name in positions if pa.types.is_integer(table[name].type)]
    frame = table.drop_columns(positions).to_pandas(
        types_mapper={pa.large_string(): TEXT, pa.string(): TEXT}.get, split_blocks=True, ignore_metadata=True
    )
    for name in positions:
        frame[name] = pd.Int32Dtype().__from_arrow__(table[name])
    return frame[table.column_names]


@dataclass(frozen=True, eq=False, repr=False)
class TileStore:
    """An open store. A tile is known everywhere by its row in `index`.

    `fingerprint` covers the pixels and the index, not where they lie. `classes` is the order that the source stated,
    if it did. `skipped` names the unreadable files that were left out, with the cause for each.
    """

    folder: Path
    index: pd.DataFrame
    shards: dict[str, Path]
    tables: tuple[Path, ...]
    classes: tuple[str, ...]
    synthetic: bool
    fingerprint: str
    skipped: dict[str, str]
    notes: dict[str, Any]

    @classmethod
    def open(cls, path: "PathLike | TileStore") -> "TileStore":
        """Open a store, naming any shard that is missing, truncated or changed. Nothing is written."""
        if isinstance(path, TileStore):
            return path
        folder = Path(path)
        if is_unfinished_store(folder):
            raise ZooError(f"{folder} is an unfinished store. Run the command that was making it again.")
        if not is_store(folder):
            raise ZooError(f"{folder} is not a tile store. Make one with zoo pack (from tiles) or zoo tile (slides).")
        manifest = read_json(folder / MANIFEST)
        try:
            if manifest["format"] > FORMAT:
                raise ZooError(f"{folder} was made by a newer zoo (store format {manifest['format']}). Upgrade zoo.")
            shards = {name: _locate(folder, name, entry) for name, entry in manifest["shards"].items()}
            check_seals({shards[name]: Seal(**entry["seal"]) for name, entry in manifest["shards"].items()})
            index = _read(folder / INDEX)[SCHEMA.names]
            if len(index) != manifest["tiles"]:
                raise ZooError(f"{folder / INDEX} has changed since the store was made. Make the store again.")
            return cls(
                folder=folder,
                index=index,
                shards=shards,
                tables=tuple(folder / name for name in manifest["tables"]),
                classes=tuple(manifest["classes"]),
                **{key: manifest[key] for key in ("synthetic", "fingerprint", "skipped", "notes")},
            )
        except (KeyError, TypeError, AttributeError, OSError, pa.ArrowException) as error:
            raise ZooError(f"The index of {folder} is damaged ({error}). Make the store again.") from error

    def __len__(self) -> int:
        return len(self.index)

    def __repr__(self) -> str:
        return f"TileStore({str(self.folder)!r}, {len(self):,} tiles)"

    def reader(self) -> TileReader:
        return TileReader(self.index, self.shards)

    def labelled(self, table: PathLike | pd.DataFrame | None = None) -> pd.DataFrame:
        """Return the index joined with the tables kept in the store, then with `table`: same rows, same order."""
        frame = self.index.copy(deep=False)
        with quiet():  # What these leave unmatched was said when the store was made.
            for path in self.tables:
                try:
                    if set(pq.read_schema(path).names) <= {"name", *IN_INDEX}:
                        continue
                    kept = _read(path)
                except (OSError, pa.ArrowException) as error:
                    raise ZooError(f"{path} is missing or damaged. Restore it, or make the store again.") from error
                frame = join(frame, kept).assign(**{column: self.index[column] for column in IN_INDEX})
        if table is not None:
            frame = join(frame, table if isinstance(table, pd.DataFrame) else read_cohort(table))
        frame.attrs["origin"] = str(self.folder if table is None or isinstance(table, pd.DataFrame) else table)
        frame.attrs["classes"] = self.classes
        return frame


def _read(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        frame = as_frame(file.read(use_threads=False))
    pa.default_memory_pool().release_unused()  # Else every loader worker would inherit the scratch space.
    return frame


def _locate(folder: Path, name: str, entry: dict[str, Any]) -> Path:
    """Find a shard. One that lies outside the store may have moved along with it, or stayed where it was."""
    beside = Path(os.path.normpath(folder.resolve() / name))
    places = [beside, Path(entry.get("absolute", beside))]
    fitting = (path for path in places if path.is_file() and path.stat().st_size == entry["seal"]["size"])
    return next(fitting, beside if beside.is_file() else places[1])
