"""Reading tiles from shards by offset, and noticing when a shard is not the one that was indexed."""

import os
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.data.join import repeats
from zoo.errors import ZooError, listing
from zoo.files import crc_of
from zoo.images import UnreadableImage, decode

END_BYTES = 32_768
WHOLE_CHECK_BYTES = 512_000_000


@dataclass(frozen=True)
class Seal:
    """What a shard was like when it was indexed: checksums of its two `ends` and, if it is small, of the `whole`."""

    size: int
    mtime_ns: int
    ends: int
    whole: int | None

    @classmethod
    def of(cls, path: Path) -> "Seal":
        stat = path.stat()
        whole = crc_of(path) if stat.st_size <= WHOLE_CHECK_BYTES else None
        return cls(stat.st_size, stat.st_mtime_ns, _ends_crc(path, stat.st_size), whole)


def _ends_crc(path: Path, size: int) -> int:
    with path.open("rb") as file:
        start = file.read(END_BYTES)
        file.seek(max(0, size - END_BYTES))
        return zlib.crc32(start + file.read())


def broken_seals(shards: dict[Path, Seal]) -> list[str]:
    """Say what is wrong with each shard that is missing, cut short or changed.

    A new time stamp may only mean a copy, so such shards are read: in full up to `WHOLE_CHECK_BYTES` in all, then at
    their ends. What that misses, the checksum of each tile catches when the tile is read.
    """
    faults, budget = [], WHOLE_CHECK_BYTES
    for path, seal in shards.items():
        if not path.is_file():
            faults.append(f"{path} is missing")
            continue
        stat = path.stat()
        if stat.st_size < seal.size:
            faults.append(f"{path} is truncated ({stat.st_size:,} of {seal.size:,} bytes)")
            continue
        same = stat.st_size == seal.size
        if same and stat.st_mtime_ns != seal.mtime_ns:
            in_full = seal.size <= budget and seal.whole is not None
            budget -= seal.size * in_full
            same = crc_of(path) == seal.whole if in_full else _ends_crc(path, seal.size) == seal.ends
        if not same:
            faults.append(f"{path} has changed since it was indexed")
    return faults


def check_seals(shards: dict[Path, Seal]) -> None:
    if faults := broken_seals(shards):
        raise ZooError(f"{listing(faults)}. Put back the shards as they were, or make the store again.")


def distinct_names(names: pd.Series, shards: pd.Series) -> pd.Series:
    """Where tiles share a name, as when each shard counts from zero, put its shard's file stem before each."""
    if not repeats(names).any():
        return names
    stems = shards.map(lambda file: Path(file).stem, na_action="ignore").astype(names.dtype)
    names = (stems + "/" + names).fillna(names)
    if len(twice := names[repeats(names)].unique()):
        raise ZooError(f"More than one tile is named {listing(twice, 5)}. Give each its own name.")
    return names


def read_range(path: str | Path, offset: int, length: int) -> bytes:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.pread(descriptor, length, offset)
    finally:
        os.close(descriptor)


class TileReader:
    """Reads tiles by their row in the index. Safe to pickle, fork and share between threads.

    It keeps no file open: opening one costs microseconds beside a decode, and thousands of shards then need no care.
    """

    def __init__(self, index: pd.DataFrame, paths: dict[str, Path]) -> None:
        self._paths = [str(paths[name]) for name in index["shard"].cat.categories]
        self._shard = index["shard"].cat.codes.to_numpy()
        self._offset, self._length, self._crc = (index[column].to_numpy() for column in ("offset", "length", "crc"))
        self._names = index["name"].array

    def __len__(self) -> int:
        return len(self._offset)

    def read(self, row: int) -> bytes:
        """Return a tile's file, checked against the index."""
        path = self._paths[self._shard[row]]
        try:
            data = read_range(path, self._offset[row], self._length[row])
        except OSError as error:
            raise ZooError(f"Cannot read tile {self._names[row]} from {path}: {error.strerror}.") from error
        if zlib.crc32(data) != self._crc[row]:
            raise ZooError(
                f"Tile {self._names[row]} in {path} is corrupt, or has changed since it was indexed. "
                "Put back the shard as it was, or make the store again."
            )
        return data

    def pixels(self, row: int, toward_px: int | None = None) -> np.ndarray:
        """Return a tile as RGB uint8; with `toward_px`, perhaps reduced towards that size."""
        try:
            return decode(self.read(row), toward_px)
        except UnreadableImage as error:
            path = self._paths[self._shard[row]]
            raise ZooError(
                f"Tile {self._names[row]} in {path} is unreadable: {error}. Make the store again."
            ) from error
