"""Tiles through a model, in order and in flat memory. Each thread decodes a few tiles and then scores them."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from PIL import Image

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.images import UnreadableImage, decode, to_rgb
from zoo.parallel import ordered_map
from zoo.progress import progress

if TYPE_CHECKING:
    from zoo.inference.predictor import Outputs, Predictor

OneImage = PathLike | Image.Image | np.ndarray
Images = OneImage | Iterable[OneImage]


class Tile(NamedTuple):
    """`load(toward_px)` returns RGB pixels, in a worker thread. `staining` is the tile's slide's, where known."""

    name: str
    load: Callable[[int], np.ndarray]
    staining: Any = None


@dataclass(frozen=True)
class Chunk:
    """Consecutive readable tiles. `encoded` is shaped (encoders, tiles, views, width)."""

    names: list[str]
    pixels: list[np.ndarray]
    encoded: np.ndarray
    outputs: "Outputs"


def stream(
    model: "Predictor",
    tiles: Iterable[Tile],
    *,
    on_unreadable: Callable[[str, ZooError], None] | None = None,
    total: int | None = None,
    description: str = "Predicting",
) -> Iterator[Chunk]:
    """An unreadable tile stops the stream with its name, unless `on_unreadable` takes it; then it is left out."""

    def work(job: Sequence[Tile]) -> tuple[Chunk, list[tuple[str, ZooError]]]:
        read, pixels, failed = [], [], []
        for tile in job:
            try:
                pixels.append(tile.load(model.tile.read_px))
                read.append(tile)
            except UnreadableImage as error:
                failed.append((tile.name, ZooError(f"{tile.name} cannot be read: {error}. Replace it or remove it.")))
            except ZooError as error:
                failed.append((tile.name, error))
        encoded = model.encode(pixels, [tile.staining for tile in read])
        return Chunk([tile.name for tile in read], pixels, encoded, model.answer(encoded)), failed

    rest = iter(tiles)
    jobs = iter(lambda: list(itertools.islice(rest, model.job_tiles)), [])
    with progress(description, len(tiles) if isinstance(tiles, Sized) else total) as advance:
        for chunk, failed in ordered_map(work, jobs, model.threads):
            for name, error in failed:
                if on_unreadable is None:
                    raise error
                on_unreadable(name, error)
            advance(len(chunk.names) + len(failed))
            yield chunk


def file_tile(path: Path, name: str) -> Tile:
    def load(toward_px: int) -> np.ndarray:
        try:
            return decode(path.read_bytes(), toward_px)
        except (OSError, UnreadableImage) as error:
            cause = getattr(error, "strerror", error)
            raise ZooError(f"{path} cannot be read: {cause}. Replace it or remove it.") from error

    return Tile(name, load)


def image_tiles(images: Images) -> list[Tile]:
    """Name files by their names, and other images by their positions."""
    single = isinstance(images, str | os.PathLike | Image.Image) or (isinstance(images, np.ndarray) and images.ndim < 4)
    listed: Iterable[Any] = [images] if single else images  # type: ignore[assignment]
    return [
        file_tile(Path(image), Path(image).name)
        if isinstance(image, str | os.PathLike)
        else Tile(str(position), partial(_in_memory, _checked(image, position)))
        for position, image in enumerate(listed)
    ]


def _checked(image: Any, position: int) -> Image.Image | np.ndarray:
    if isinstance(image, Image.Image):
        image.load()  # Pillow reads lazily, and not safely from two threads.
        return image
    if isinstance(image, np.ndarray) and image.dtype == np.uint8 and image.size:
        if image.ndim == 3 and image.shape[2] == 3:
            return image
        if image.ndim == 2 or (image.ndim == 3 and image.shape[2] == 4):
            return Image.fromarray(image)
    found = f"{image.dtype} shaped {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
    raise ZooError(f"Image {position} is {found}. Pass a path, a PIL image, or uint8 RGB shaped (height, width, 3).")


def _in_memory(image: Image.Image | np.ndarray, _toward_px: int) -> np.ndarray:
    return to_rgb(image) if isinstance(image, Image.Image) else np.ascontiguousarray(image)
