"""The organisers' unlabelled patches, as a stream with their SubjectIDs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from zoo.brats.editions import Edition
from zoo.data.sources import expand, is_image, is_shard, stream_shard, walk
from zoo.data.store import is_store, is_unfinished_store
from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.images import UnreadableImage, decode


@dataclass(frozen=True)
class Patch:
    """A file, or with `data` a sample of the shard at `path`."""

    subject_id: str
    path: str
    data: bytes | None = None

    def __str__(self) -> str:
        return self.path if self.data is None else f"Patch {self.subject_id} in {self.path}"

    def pixels(self, toward_px: int) -> np.ndarray:
        try:
            return decode(Path(self.path).read_bytes() if self.data is None else self.data, toward_px)
        except OSError as error:
            raise UnreadableImage(error.strerror) from error


def find_files(source: PathLike, edition: Edition) -> list[str]:
    """Return the shards or the images at `source`; where it has both, those that the edition comes in."""
    paths: list[str] = []
    for path in expand(source):
        if is_store(path) or is_unfinished_store(path):  # Its shards' keys are not the patches' names.
            raise ZooError(f"{path} is a tile store. Name the organisers' own folder of patches or shards.")
        paths += sorted(walk(path)) if path.is_dir() else [str(path)]
    shards, images = list(filter(is_shard, paths)), list(filter(is_image, paths))
    if not (shards or images):
        raise ZooError(f"{source} holds no images or tar shards. Name the folder of patches, unzipped.")
    return (shards or images) if edition.sharded else (images or shards)


def read_patches(
    files: list[str], edition: Edition, on_broken_shard: Callable[[ZooError | OSError], None] | None = None
) -> Iterator[Patch]:
    """Yield every patch. A shard that breaks off raises, or goes to `on_broken_shard` after its sound part."""
    for path in files:
        if not is_shard(path):
            yield Patch(edition.subject_id(path), path)
            continue
        try:
            for key, data, _ in stream_shard(path):
                yield Patch(PurePosixPath(key).name, path, data)
        except (ZooError, OSError) as error:
            if on_broken_shard is None:
                raise
            on_broken_shard(error)


def count_patches(files: list[str]) -> int | None:
    """Return None for shards, which would have to be read to be counted."""
    return None if is_shard(files[0]) else len(files)
