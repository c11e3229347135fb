"""Finding images and tar shards, and reading a shard from end to end."""

import glob
import json
import os
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from braceexpand import braceexpand

from zoo.errors import ZooError, listing
from zoo.files import PathLike
from zoo.images import IMAGE_SUFFIXES

MAX_PATTERN_FILES = 100_000
MAX_TILE_BYTES = 512_000_000
STORE_MARKERS = (".zoo-pack", ".zoo-tile")
STORE_SIGNS = frozenset({"store.json", *STORE_MARKERS})
JSON_COLUMNS: dict[str, type] = dict.fromkeys(("name", "patient", "slide", "site", "label"), str) | {"mpp": float}
JSON_COLUMNS |= dict.fromkeys(("x", "y", "width", "height"), int)
COMPRESSED_SHARDS = (".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst")


@dataclass
class Sample:
    """The members of a shard that share a key. `offset` and `length` are the image's; `extras` has cls and json."""

    key: str
    image: bytes | None = None
    offset: int = 0
    length: int = 0
    extras: dict[str, Any] = field(default_factory=dict)


def walk(folder: PathLike) -> Iterator[str]:
    """Yield the paths of the files under a folder, through links. Hidden files and macOS's droppings are left out."""

    def refuse(error: OSError) -> None:
        raise error

    above: dict[str, tuple[str, ...]] = {}
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        trail = (*above.pop(parent, ()), os.path.realpath(parent))
        # A link back to a folder above, or a store kept among the tiles that it was made from.
        if trail[-1] in trail[:-1] or (len(trail) > 1 and not STORE_SIGNS.isdisjoint(files)):
            folders.clear()
            continue
        folders[:] = [name for name in folders if not _is_hidden(name)]
        prefix = parent.rstrip(os.sep) + os.sep
        above |= {prefix + name: trail for name in folders}
        yield from (prefix + name for name in files if not _is_hidden(name))


def is_image(path: PathLike) -> bool:
    return str(path).lower().endswith(IMAGE_SUFFIXES)


def is_shard(path: PathLike) -> bool:
    return str(path).lower().endswith((".tar", *COMPRESSED_SHARDS))


def expand(pattern: PathLike) -> list[Path]:
    """Return the existing paths that `shard-{000..039}.tar` or `*.tar` names. A path that exists is taken as it is."""
    if Path(pattern).exists():
        return [Path(pattern)]
    try:
        names = list(islice(braceexpand(str(pattern), escape=False), MAX_PATTERN_FILES + 1))
    except ValueError:  # A lone brace is part of the name.
        names = [str(pattern)]
    if len(names) > MAX_PATTERN_FILES:
        raise ZooError(f"{pattern} is past the limit of {MAX_PATTERN_FILES:,} files for a pattern. Name their folder.")
    paths: list[Path] = []
    for name in names:
        if not (found := [name] if Path(name).exists() else sorted(glob.glob(name))):  # noqa: PTH207
            raise ZooError(f"There is no file or folder {name}. Check the path.")
        paths += map(Path, found)
    return paths


def stream_shard(path: PathLike) -> Iterator[tuple[str, bytes, dict[str, Any]]]:
    """Yield each sample's key, image bytes and extras. One that lacks its image has no bytes, so fails to decode."""
    return ((sample.key, sample.image or b"", sample.extras) for sample in read_samples(path))


def read_samples(path: PathLike, *, images: bool = True) -> Iterator[Sample]:
    """Read a shard in flat memory, and name it if it is cut short or damaged. Without `images`, each one is empty.

    webdataset's own reader gives no offsets, unpickles, and cuts keys at the first dot, which TCGA's names hold.
    """
    # A lone JSON file describes the shard, not a tile.
    return (sample for sample in _grouped(Path(path), images) if sample.image is not None or "cls" in sample.extras)


def stated(shard: Path, sample: Sample, classes: dict[str, str]) -> dict[str, Any]:
    """Return what a sample's `.json` and `.cls` say of it."""
    columns: dict[str, Any] = {}
    if isinstance(facts := sample.extras.get("json"), dict):
        try:
            columns = {key: kind(facts[key]) for key, kind in JSON_COLUMNS.items() if facts.get(key) not in (None, "")}
        except (TypeError, ValueError, OverflowError) as error:
            raise ZooError(f"{shard}: {sample.key}.json needs numbers for x, y, width, height and mpp.") from error
    if label := sample.extras.get("cls"):
        if classes and label not in classes:
            raise ZooError(
                f"{shard}: {sample.key} has class {label}, and class_map.json knows only "
                f"{listing(classes.values(), 20)}. Use the class_map.json that came with these shards."
            )
        columns["label"] = classes[label] if classes else columns.get("label", label)
    return columns


def _grouped(path: Path, images: bool) -> Iterator[Sample]:
    sample = None
    try:
        for key, suffix, member, data in _members(path, images):
            if sample is not None and (key != sample.key or (suffix in IMAGE_SUFFIXES and sample.image is not None)):
                yield sample
                sample = None
            sample = sample or Sample(key)
            if suffix in IMAGE_SUFFIXES:
                sample.image, sample.offset, sample.length = data, member.offset_data, member.size
            else:
                sample.extras[suffix[1:]] = _parsed(path, key + suffix, data)
    except ZooError:
        if sample is not None and sample.image is not None:  # The last whole image before the damage.
            yield sample
        raise
    if sample is not None:
        yield sample


def _parsed(path: Path, name: str, data: bytes) -> Any:
    try:
        return json.loads(data) if name.endswith(".json") else data.decode().strip()
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{path}: {name} is damaged ({error}). Download or write the shard again.") from error


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "@eaDir")) or name in ("Thumbs.db", "desktop.ini")


def _members(path: Path, images: bool) -> Iterator[tuple[str, str, tarfile.TarInfo, bytes]]:
    if path.name.lower().endswith(COMPRESSED_SHARDS):
        raise ZooError(f"{path} is compressed, so its tiles cannot be read by offset. Decompress it to a plain .tar.")
    try:
        with path.open("rb") as file, tarfile.open(fileobj=file, mode="r:") as tar:
            size = path.stat().st_size
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]
                name = member.name.removeprefix("./")
                key, _, ending = name.rpartition(".")
                suffix = f".{ending.lower()}"
                if suffix not in (*IMAGE_SUFFIXES, ".cls", ".json") or member.isdir():
                    continue
                if any(map(_is_hidden, name.split("/"))):
                    continue
                if member.size > MAX_TILE_BYTES:
                    raise ZooError(f"{path}: {name} is past the limit of 512 MB for a tile. Is it a slide?")
                if member.offset_data + member.size > size:
                    raise tarfile.ReadError(f"it ends inside {name}")
                file.seek(member.offset_data)
                yield key, suffix, member, file.read(member.size) if images or suffix not in IMAGE_SUFFIXES else b""
            file.seek(tar.offset)
            # tarfile takes a bad header, or a hole, for the end. A real end is all zeros.
            blocks = iter(lambda: file.read(1 << 20), b"")
            if any(block.strip(b"\0") for block in blocks) or file.tell() < tar.offset + tarfile.BLOCKSIZE:
                raise tarfile.ReadError(f"it breaks off at byte {tar.offset:,}")
    except tarfile.TarError as error:
        raise ZooError(f"{path} is truncated or damaged ({error}). Download or write it again.") from error
