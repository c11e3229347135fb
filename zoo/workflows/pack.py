"""`zoo pack`: a tile store from class folders, a flat folder or tar shards."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, count, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from zoo.data.cohort import read_cohort
from zoo.data.join import join, repeats
from zoo.data.layouts import Layout, class_map, mapping_tables, survey
from zoo.data.sources import MAX_TILE_BYTES, Sample, read_samples, stated
from zoo.data.store import TileStore
from zoo.data.writer import StoreWriter, Tile, as_stored, writing_store
from zoo.errors import ZooError, listing
from zoo.files import PathLike, remove
from zoo.images import UnreadableImage
from zoo.parallel import batched, ordered_map
from zoo.progress import progress, quiet, say

Item = TypeVar("Item")
Paths = PathLike | Sequence[PathLike]

SHARD_BYTES = 256_000_000
TILES_PER_JOB = 32  # Handing a thread one small tile costs as much as decoding it.


@dataclass(frozen=True)
class Packed:
    """`duplicates` holds the index's rows for every image that occurs more than once; copies share a `hash`."""

    store: TileStore
    duplicates: pd.DataFrame

    def __fspath__(self) -> str:
        return str(self.store.folder)

    def __str__(self) -> str:
        index = self.store.index
        counts = [f"{n:,} {noun}{'s' * (n > 1)}" for noun in ("patient", "slide") if (n := index[noun].nunique())]
        kind = "synthetic tiles" if self.store.synthetic else "tiles"
        lines = [f"Packed {len(index):,} {kind}{' of ' * bool(counts)}{' and '.join(counts)} in {self.store.folder}."]
        if len(classes := index["label"].value_counts().sort_index()):
            unlabelled = f"; {n:,} tiles have none" if (n := index["label"].isna().sum()) else ""
            lines.append(f"Classes: {listing((f'{name} {n:,}' for name, n in classes.items()), 20)}{unlabelled}.")
            if not self.store.notes.get("cls") and all(str(name).isdecimal() for name in classes.index):
                lines.append("To name these classes, put the shards' class_map.json beside them, and pack again.")
        if not counts:
            lines.append("No tile has a patient or slide. If you know them, give --table, here or when you train.")
        elif 0 < (n := index["patient"].isna().sum()) < len(index):
            lines.append(f"{n:,} tiles have no patient, such as {index['name'][index['patient'].isna().idxmax()]}.")
        if len(self.duplicates):
            copies = self.duplicates.groupby("hash", sort=False)
            lines.append(
                f"{len(self.duplicates):,} tiles are identical to another ({copies.ngroups:,} images, "
                f"{(copies['label'].nunique() > 1).sum():,} under more than one class). A split keeps copies together."
            )
            lines += [f"  {listing(group['name'], 4)}" for _, group in islice(copies, 5)]
        if self.store.skipped:
            lines.append(f"Skipped as unreadable, and recorded in store.json:\n{_causes(self.store.skipped)}")
        return "\n".join(lines)


def pack(
    source: Paths,
    out: PathLike,
    *,
    table: Paths | None = None,
    skip_unreadable: bool = False,
    class_level: int | None = None,
) -> Packed:
    """Make a store in `out`. Image files are copied into shards; tar shards are indexed where they lie.

    Every tile is decoded once, to verify and hash it. Each `table` is kept in the store. `class_level` says how many
    folders down the classes are (0: there are none), where the layout leaves that unclear.
    """
    sources, table_paths = _as_list(source), [Path(path) for path in _as_list(table)]
    tables = [read_cohort(path) for path in table_paths]
    layout = survey(sources, class_level)
    if Path(out).resolve() in layout.folders:
        raise ZooError(f"{out} holds what is to be packed. Give the store a folder of its own, such as {out}/store.")
    if layout.ignored:
        say(f"Not tiles, so left out: {listing(f'{n:,} {suffix}' for suffix, n in layout.ignored.items())} files.")
    if not layout.shards:
        _try_tables(layout.images, tables)
    cls = sorted(layout.images["label"].dropna().unique()) if len(layout.images) else []
    class_maps = {shard: class_map(shard, layout.folders) for shard in layout.shards}
    unreadable: dict[str, str] = {}
    # Decoding a challenge's shards takes long, and one bad download or table should not cost the work on the rest.
    with writing_store(out, "pack", resumable=bool(layout.shards)) as writer:
        with progress("Packing tiles", None if layout.shards else len(layout.images)) as advance:
            own = _copy_images(writer, layout.images, cls, unreadable, advance)
            foreign = [_index_shard(writer, *shard, unreadable, advance) for shard in class_maps.items()]
        if unreadable and not skip_unreadable:
            raise ZooError(
                f"{len(unreadable):,} of the files cannot be read, so no store was made:\n{_causes(unreadable)}\n"
                "Replace or remove them, or add --skip-unreadable."
            )
        labelled = any(writer.notes(name)["labelled"] for name in foreign)  # The mapping lists no validation tiles.
        found = [p for p in mapping_tables(layout.folders) if labelled and not any(map(p.samefile, table_paths))]
        for path in found:
            say(f"Taking patients and slides from {path}.")
        tables = [*_folder_split(layout), *map(read_cohort, found), *tables]
        beside = [*layout.folders, *(folder.parent for folder in layout.folders), *(p.parent for p in table_paths)]
        del layout
        store = writer.commit(
            own + foreign,
            tables=tables,
            classes=list(dict.fromkeys(name for stated in class_maps.values() for name in stated.values())),
            synthetic=any((folder / "SYNTHETIC.txt").is_file() for folder in beside),
            skipped=unreadable,
            notes={"cls": cls},
        )
        remove(writer.parts)
    return Packed(store, store.index.iloc[np.flatnonzero(repeats(store.index["hash"]))])


def _as_list(paths: Paths | None) -> list[PathLike]:
    return [] if paths is None else [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def _causes(unreadable: dict[str, str]) -> str:
    return "\n".join(f"  {name}: {cause}" for name, cause in unreadable.items())


def _try_tables(images: pd.DataFrame, tables: list[pd.DataFrame]) -> None:
    """Refuse a table that does not fit before the tiles are decoded, not after."""
    with quiet():
        for table in tables:
            images = join(images, table)


def _folder_split(layout: Layout) -> list[pd.DataFrame]:
    if layout.images.empty or layout.images["split"].isna().all():
        return []
    say("Keeping the folders' own training, validation and test sets as the split column.")
    table = layout.images[["name", "split"]]
    table.attrs["origin"] = "The folders' split"
    return [table]


def _verified(
    read: Callable[[Item], Tile],
    items: Iterable[Item],
    describe: Callable[[Item], str],
    unreadable: dict[str, str],
    advance: Callable[[int], None],
) -> Iterator[tuple[Item, Tile]]:
    """Read items in threads and in order. Those that fail go into `unreadable`."""

    def attempt(item: Item) -> tuple[Item, Tile | str]:
        try:
            return item, read(item)
        except UnreadableImage as error:
            return item, str(error)
        except OSError as error:
            return item, error.strerror or str(error)

    jobs = batched(items, TILES_PER_JOB)
    for results in ordered_map(lambda job: [attempt(item) for item in job], jobs):
        advance(len(results))
        for item, result in results:
            if isinstance(result, Tile):
                yield item, result
            else:
                unreadable[describe(item)] = result


def _copy_images(
    writer: StoreWriter,
    images: pd.DataFrame,
    cls: list[str],
    unreadable: dict[str, str],
    advance: Callable[[int], None],
) -> list[str]:
    def read(image: Any) -> Tile:
        path = Path(image.path)
        if path.stat().st_size > MAX_TILE_BYTES or not path.is_file():
            raise UnreadableImage("not a plain file within the limit of 512 MB for a tile; cut slides with zoo tile")
        data, pixels = as_stored(path.read_bytes())
        return Tile.of(data, image.name, pixels=pixels, label=None if pd.isna(image.label) else image.label)

    def one_shard(first: Tile) -> Iterator[Tile]:
        size = 0
        for tile in chain([first], tiles):
            yield tile
            if (size := size + len(tile.data) + 2048) >= SHARD_BYTES:  # Tar adds headers and padding.
                return

    rows = (row for start in range(0, len(images), 8192) for row in images[start : start + 8192].itertuples())
    tiles = (tile for _, tile in _verified(read, rows, lambda image: image.path, unreadable, advance))
    names = []
    for number, first in zip(count(), tiles):
        names.append(f"{number:06d}")
        writer.write_shard(names[-1], one_shard(first), cls=cls)
    return names


def _index_shard(
    writer: StoreWriter,
    shard: Path,
    classes: dict[str, str],
    unreadable: dict[str, str],
    advance: Callable[[int], None],
) -> str:
    def read(sample: Sample) -> Tile:
        if sample.image is None:
            raise UnreadableImage("no image stands next to its .cls; write the tar with its members sorted by name")
        columns = stated(shard, sample, classes)
        return Tile.of(sample.image, columns.pop("name", sample.key), **columns)

    stat = shard.stat()
    name = hashlib.sha256(repr((shard, stat.st_size, stat.st_mtime_ns, classes)).encode()).hexdigest()[:24]
    if not writer.has(name):
        failed: dict[str, str] = {}
        samples = _verified(read, read_samples(shard), lambda sample: f"{shard}: {sample.key}", failed, advance)
        rows = (tile.placed(sample.key, sample.offset) for sample, tile in samples)
        writer.index_shard(name, shard, rows, {"unreadable": failed})
    unreadable |= writer.notes(name)["unreadable"]
    return name
