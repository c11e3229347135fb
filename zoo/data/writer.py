"""Making a store: shard by shard, from any number of threads or processes, then one commit."""

import hashlib
import json
import os
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from zoo.data.join import join
from zoo.data.shards import Seal, broken_seals, distinct_names
from zoo.data.store import FORMAT, INDEX, MANIFEST, SCHEMA, TileStore, as_frame
from zoo.errors import ZooError
from zoo.files import PathLike, output_folder, remove, replacing, write_json
from zoo.images import decode, encode
from zoo.parallel import batched
from zoo.progress import quiet

STORE_FILES = (MANIFEST, INDEX, "tiles-*.tar", "table-*.parquet")
BLANK_RANGE = 8  # Grey levels: what JPEG noise leaves on a field of one colour.
BATCH_ROWS = 8192


@dataclass(frozen=True)
class Tile:
    """A JPEG or PNG file's bytes, and its row of the index so far. Make one with `Tile.of`."""

    data: bytes
    row: dict[str, Any]

    @classmethod
    def of(cls, data: bytes, name: str, *, pixels: np.ndarray | None = None, **columns: Any) -> "Tile":
        """Verify and hash an image, or raise UnreadableImage. Slow, and releases the GIL: call it in threads.

        `columns` are the index's patient, slide, site, x, y, width, height, mpp and label. Give the `pixels` that
        `data` was encoded from to save the decode.
        """
        pixels = np.ascontiguousarray(decode(data) if pixels is None else pixels)
        digest = hashlib.sha256(repr(pixels.shape).encode())
        digest.update(pixels.data)
        measured = {"hash": int.from_bytes(digest.digest()[:8]), "size_px": min(pixels.shape[:2])}
        return cls(data, columns | measured | {"name": name, "blank": _is_blank(pixels)})

    def placed(self, key: str, offset: int) -> dict[str, Any]:
        return self.row | {"key": key, "offset": offset, "length": len(self.data), "crc": zlib.crc32(self.data)}


def _is_blank(pixels: np.ndarray) -> bool:
    middle = pixels[len(pixels) // 2, :, 1]  # One row rules out nearly every tile.
    return all(np.ptp(part) <= BLANK_RANGE for part in (middle, pixels[..., 0], pixels[..., 1], pixels[..., 2]))


def as_stored(data: bytes) -> tuple[bytes, np.ndarray]:
    """Return the bytes to store for an image file, and its pixels. Only a TIFF is re-encoded, as lossless PNG."""
    pixels = decode(data)
    return data if data[:2] in (b"\xff\xd8", b"\x89P") else encode(pixels, ".png"), pixels


@contextmanager
def writing_store(
    folder: PathLike, command: str, *, resumable: bool = False, also: Iterable[str] = ()
) -> Iterator["StoreWriter"]:
    """Hold `folder` for one command. A store already there stays whole until `commit`.

    With `resumable`, finished shards outlive a kill or a commit, and `has` finds them again. `also` names the
    other files that the command writes there.
    """
    with output_folder(folder, command, (*STORE_FILES, *also)) as held:
        writer = StoreWriter(held)
        if not resumable:
            remove(writer.parts)
        writer.parts.mkdir(exist_ok=True)
        try:
            yield writer
        finally:
            if not resumable:
                remove(writer.parts)


@dataclass(frozen=True)
class StoreWriter:
    """Holds no state but its folder, so it can be shared and pickled. Each shard has a name of the caller's choice."""

    folder: Path

    @property
    def parts(self) -> Path:
        return self.folder / ".parts"

    def has(self, name: str) -> bool:
        """Say whether this shard is finished and intact. To resume safely, put a digest of every setting in `name`."""
        if not (rows := self.parts / f"{name}.parquet").is_file():
            return False
        record = self._record(name)
        if "absolute" not in record and not pq.read_metadata(rows).num_rows:  # A commit keeps no empty shard.
            return True
        return not broken_seals({Path(record.get("absolute") or self._tar(name)): Seal(**record["seal"])})

    def notes(self, name: str) -> dict[str, Any]:
        return self._record(name)["notes"]

    def write_shard(
        self, name: str, tiles: Iterable[Tile], notes: Mapping[str, Any] | None = None, cls: Sequence[str] = ()
    ) -> int:
        """Write one shard and count its tiles. `notes` are read once `tiles` is spent, and kept for `notes`.

        A tile whose label is in `cls` gets a `.cls` member with its position there, for other WebDataset readers.
        """
        from webdataset import TarWriter  # Imports torch.

        if not re.fullmatch(r"[A-Za-z0-9_-]{1,80}", name):
            raise ValueError(f"A shard's name goes into its keys, so must be short and plain: {name!r}")
        numbers = {label: str(number).encode() for number, label in enumerate(cls)}

        def written(tar: Any) -> Iterator[dict[str, Any]]:
            for number, tile in enumerate(tiles):
                key = f"{name}_{number:06d}"
                label = {"cls": numbers[tile.row["label"]]} if tile.row.get("label") in numbers else {}
                tar.write({"__key__": key, "jpg" if tile.data[:2] == b"\xff\xd8" else "png": tile.data} | label)
                padded = -(-len(tile.data) // tarfile.BLOCKSIZE) * tarfile.BLOCKSIZE
                yield tile.placed(key, tar.tarstream.offset - padded)  # Members are sorted, so the image is last.

        path = self.parts / f"{name}.tar"
        with replacing(path) as draft, draft.open("wb") as file, TarWriter(file, encoder=False, mtime=0) as tar:
            rows = _collected(written(tar))
        return self._finish(name, rows, {"seal": asdict(Seal.of(path)), "notes": dict(notes or {})})

    def index_shard(self, name: str, path: Path, rows: Iterable[dict[str, Any]], notes: Mapping[str, Any]) -> int:
        """Record someone else's shard where it lies. `rows` come from `Tile.placed`."""
        seal, table = Seal.of(path), _collected(rows)
        notes = {**notes, "labelled": table["label"].null_count < len(table)}
        return self._finish(name, table, {"seal": asdict(seal), "absolute": str(path.absolute()), "notes": notes})

    def commit(
        self,
        names: Sequence[str],
        *,
        tables: Sequence[pd.DataFrame] = (),
        classes: Sequence[str] = (),
        synthetic: bool = False,
        skipped: Mapping[str, str] | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> TileStore:
        """Make the store from these shards, in order. Ids from the cohort `tables` go into the index."""
        index, shards, own = self._gather(names)
        for table in tables:
            with quiet(len(tables) > 1 and "name" in table):  # Each may list the tiles of one source.
                joined, label = join(index, table), index["label"]
            if joined.attrs["levels"].get("label") == "tile":  # Class folders stay on record; `labelled` lays it over.
                label = label.fillna(joined["label"].astype(label.dtype))
            index = joined.assign(label=label)[SCHEMA.names]
            del joined, label
        index.attrs.clear()
        kept = {f"table-{number}.parquet": table for number, table in enumerate(tables)}
        staged = {INDEX: index} | kept
        for file, frame in staged.items():  # All that can fail comes before the old store is touched.
            columns = {str(column): pa.array(frame[column]) for column in frame.columns}
            pq.write_table(pa.table(columns), self.parts / f"{file}.new", row_group_size=131_072, compression="zstd")
        manifest = {"format": FORMAT, "tiles": len(index), "fingerprint": _fingerprint(index), "synthetic": synthetic}
        manifest |= {"classes": list(classes), "tables": list(kept), "skipped": dict(skipped or {})}
        manifest |= {"notes": dict(notes or {}), "shards": shards}
        moves = own | {file: self.parts / f"{file}.new" for file in staged}
        write_json(self.parts / MANIFEST, manifest)
        (self.folder / MANIFEST).unlink(missing_ok=True)
        for file, path in moves.items():
            path.replace(self.folder / file)
        for path in [*self.folder.glob("tiles-*.tar"), *self.folder.glob("table-*.parquet")]:
            if path.name not in moves and path.name not in shards:
                path.unlink()
        (self.parts / MANIFEST).replace(self.folder / MANIFEST)
        wanted = {f"{name}.parquet" for name in names}
        for path in [path for path in self.parts.iterdir() if path.name not in wanted]:
            remove(path)
        del index, staged, frame, columns  # Opening reads the index again.
        pa.default_memory_pool().release_unused()
        return TileStore.open(self.folder)

    def _tar(self, name: str) -> Path:
        staged = self.parts / f"{name}.tar"
        return staged if staged.exists() else self.folder / f"tiles-{name}.tar"

    def _record(self, name: str) -> dict[str, Any]:
        return json.loads(pq.read_schema(self.parts / f"{name}.parquet").metadata[b"zoo"])

    def _finish(self, name: str, rows: pa.Table, record: dict[str, Any]) -> int:
        with replacing(self.parts / f"{name}.parquet") as draft:
            pq.write_table(rows.replace_schema_metadata({"zoo": json.dumps(record)}), draft)
        return len(rows)

    def _gather(self, names: Sequence[str]) -> tuple[pd.DataFrame, dict[str, Any], dict[str, Path]]:
        """Return the index, each shard's entry in the manifest, and where the store's own shards now are."""
        parts, shards, own = [], {}, {}
        for name in names:
            rows = pq.ParquetFile(self.parts / f"{name}.parquet").read(use_threads=False)
            record = json.loads(rows.schema.metadata[b"zoo"])
            if not len(rows):
                continue
            if "absolute" in record:
                file = os.path.relpath(record["absolute"], self.folder.resolve())
            else:
                file = f"tiles-{name}.tar"
                own[file] = self._tar(name)
            shards[file] = {key: value for key, value in record.items() if key != "notes"}
            parts.append(rows)
        if not parts:
            raise ZooError(f"There are no tiles to put in {self.folder}. Check the input.")
        codes = np.repeat(np.arange(len(parts), dtype=np.int32), [len(rows) for rows in parts])
        index = as_frame(pa.concat_tables(parts))
        del parts
        pa.default_memory_pool().release_unused()
        index.insert(SCHEMA.names.index("shard"), "shard", pd.Categorical.from_codes(codes, list(shards)))
        index["name"] = distinct_names(index["name"], index["shard"])
        return index, shards, own


def _collected(rows: Iterable[dict[str, Any]]) -> pa.Table:
    schema = SCHEMA.remove(SCHEMA.names.index("shard"))
    batches = [pa.RecordBatch.from_pylist(batch, schema) for batch in batched(rows, BATCH_ROWS)]
    return pa.Table.from_batches(batches, schema)


def _fingerprint(index: pd.DataFrame) -> str:
    digest = hashlib.sha256()
    content = index.drop(columns=["key", "shard", "offset", "length", "crc"])
    for start in range(0, len(index), 65_536):
        digest.update(pd.util.hash_pandas_object(content.iloc[start : start + 65_536], index=False).to_numpy().data)
    return digest.hexdigest()[:32]
