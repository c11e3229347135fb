"""Tiles through a model, in order and in flat memory. Each thread decodes a few tiles and then scores them."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.images import UnreadableImage, decode, to_rgb
from zoo.inference.agreement import check_int8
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
class Tiles:
    """Tiles that are made when asked for, by position, since there may be millions."""

    count: int
    at: Callable[[int], Tile]
    origin: str

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, position: int) -> Tile:
        return self.at(position)


@dataclass(frozen=True)
class Chunk:
    """Consecutive tiles. `encoded` is shaped (encoders, tiles, views, width)."""

    pixels: list[np.ndarray]
    encoded: np.ndarray
    outputs: "Outputs"


def stream(model: "Predictor", tiles: Tiles | Sequence[Tile], *, description: str = "Predicting") -> Iterator[Chunk]:
    """An unreadable tile stops the stream with its name."""

    def read(positions: Iterable[int]) -> tuple[list[np.ndarray], list[Any]]:
        job = [tiles[position] for position in positions]
        return [loaded(tile, model.tile.read_px) for tile in job], [tile.staining for tile in job]

    def work(start: int) -> Chunk:
        pixels, stainings = read(range(start, min(start + model.job_tiles, len(tiles))))
        encoded = model.encode(pixels, stainings)
        return Chunk(pixels, encoded, model.answer(encoded))

    check_int8(model, len(tiles), read, tiles.origin if isinstance(tiles, Tiles) else "these images")
    with progress(description, len(tiles)) as advance:
        for chunk in ordered_map(work, range(0, len(tiles), model.job_tiles), model.threads):
            advance(len(chunk.pixels))
            yield chunk


def loaded(tile: Tile, toward_px: int) -> np.ndarray:
    try:
        return tile.load(toward_px)
    except UnreadableImage as error:
        raise ZooError(f"{tile.name} cannot be read: {error}. Replace it or remove it.") from error


def score_table(model: "Predictor", tiles: Tiles | Sequence[Tile]) -> pd.DataFrame:
    """Return the model's columns, a row for each tile."""
    return joined(chain([model.run([]).columns], (chunk.outputs.columns for chunk in stream(model, tiles))), len(tiles))


def joined(parts: Iterable[Mapping[str, np.ndarray]], most: int) -> pd.DataFrame:
    """Fill whole columns as their parts come: keeping an object for every few tiles costs more than their numbers."""
    columns: dict[str, np.ndarray] = {}
    done = 0
    for part in parts:
        columns = columns or {name: np.empty(most, values.dtype) for name, values in part.items()}
        for name, values in part.items():
            columns[name][done : done + len(values)] = values
        done += len(values)
    return pd.DataFrame({name: values[:done] for name, values in columns.items()}, copy=False)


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
