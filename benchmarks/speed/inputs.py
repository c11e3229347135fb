"""What the benchmarks work on. It is drawn, and random weights cost as much to run as any."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

import zoo
from benchmarks.speed.peers import HOME
from zoo.files import replacing
from zoo.images import encode
from zoo.progress import quiet, say
from zoo.spec import Task, TileSpec
from zoo.synthetic.brats import CLASSES, write_shard
from zoo.synthetic.tiles import make_tiles
from zoo.synthetic.tissue import GLASS, Look, draw_tissue
from zoo.synthetic.writer import Codec, write_slide

Value = TypeVar("Value")
SEED = 2027
TILES_PER_PATIENT = 20
NAMES = tuple(CLASSES["2026"])


def kept(name: str, make: Callable[[Path], Any]) -> Path:
    """Return an input, drawing it if no earlier run has."""
    if not (path := HOME / "inputs" / name).exists():
        say(f"Drawing {name}.")
        with replacing(path) as draft, quiet():
            make(draft)
    return path


@dataclass(frozen=True)
class Inputs:
    """`folder` is for what commands write, and goes when the run ends."""

    large: bool
    folder: Path

    def pick(self, small: Value, large: Value) -> Value:
        return large if self.large else small

    @property
    def calls(self) -> int:
        """A short call is noisy, so the better of two counts."""
        return self.pick(2, 1)


def slide(tiles: int, codec: Codec = "jpeg") -> Path:
    """Return a 40x slide with an oval of tissue that holds about so many tiles of 224 px at 0.5 microns."""
    radius = 448 * np.sqrt(tiles / np.pi)
    width, height = round(2.9 * radius), round(2 * radius)

    def write(path: Path) -> None:
        pattern = draw_tissue(1024, 1024, Look(spacing_px=38, radius_px=9), np.ones(3), np.random.default_rng(SEED))

        def render(x: int, y: int, w: int, h: int) -> np.ndarray:
            rows, columns = np.arange(y, y + h), np.arange(x, x + w)
            pixels = pattern.take(rows, 0, mode="wrap").take(columns, 1, mode="wrap")
            across, down = (columns - width / 2) / (1.2 * radius), (rows - height / 2) / (radius / 1.2)
            pixels[across**2 > 1 - down[:, None] ** 2] = GLASS
            return pixels

        write_slide(path, render, (width, height), 0.25, codec, quality=70)

    return kept(f"slide-{tiles}-{codec}.svs", write)


def folders(count: int, size_px: int, seed: int = SEED) -> Path:
    """Return JPEG tiles in ten class folders, with `tiles.csv`."""
    options: dict[str, Any] = {"tiles_per_patient": TILES_PER_PATIENT, "size_px": size_px, "classes": NAMES}
    patients = count // TILES_PER_PATIENT
    return kept(f"tiles-{count}-{size_px}-{seed}", lambda to: make_tiles(to, patients=patients, seed=seed, **options))


def store(count: int, size_px: int, seed: int = SEED) -> Path:
    tiles = folders(count, size_px, seed)
    return kept(f"store-{count}-{size_px}-{seed}", lambda to: zoo.pack(tiles, to, table=tiles / "tiles.csv"))


def real_store(data: Path) -> Path:
    """Return a set of real tiles with labels that are made up, since only the reading is timed."""

    def write(folder: Path) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            table = pd.read_csv(data / "tiles.csv")[["name", "patient"]]
            table.assign(label=table.index % 2).to_csv(labels := Path(scratch, "labels.csv"), index=False)
            zoo.pack(data / "tiles", folder, table=labels)

    return kept(f"store-{data.name}", write)


def shards(count: int, size_px: int) -> Path:
    """Return a folder of shards, as BraTS-Path 2026 gives its validation patches."""
    files = sorted(folders(count, size_px).glob("*/*.jpg"))

    def write(folder: Path) -> None:
        for start in range(0, count, 500):
            members = ((f"val_{n:016x}.jpg", files[n].read_bytes()) for n in range(start, min(start + 500, count)))
            write_shard(folder / f"val-shard-{start:06d}.tar", members)

    return kept(f"shards-{count}-{size_px}", write)


def download(count: int) -> Path:
    """Return a BraTS-Path 2026 training download of 8 px tiles: an index does not grow with a tile's size."""

    def write(folder: Path) -> None:
        rng, tables = np.random.default_rng(SEED), []
        for shard, numbers in enumerate(np.array_split(np.arange(count), 40)):
            keys = [f"train_{number:016x}" for number in rng.integers(2**63, size=len(numbers))]
            images = map(encode, rng.integers(256, size=(len(keys), 8, 8, 3), dtype=np.uint8))
            samples = zip(keys, images, rng.integers(len(NAMES), size=len(keys)), strict=True)
            members = (
                m for key, image, label in samples for m in ((f"{key}.cls", b"%d" % label), (f"{key}.jpg", image))
            )
            write_shard(folder / f"shard-{shard:06d}.tar", members)
            slides = pd.Series(rng.integers(255, size=len(keys)))
            tables.append(pd.DataFrame({"Name": keys, "Patient": slides % 126, "Slide": slides}))
        pd.concat(tables).to_csv(folder / "BraTS-Path-2026-Train-Patch-Patient-Slide-Mapping.csv", index=False)
        pd.Series(range(len(NAMES)), NAMES).to_json(folder / "class_map.json")

    return kept(f"download-{count}", write)


def model(tile: TileSpec, backbone: str = "resnet18") -> Path:
    def write(folder: Path) -> None:
        import torch

        from zoo.training.bundling import stored_module

        torch.manual_seed(SEED)
        module = zoo.ResNet18PatchClassifier([Task("label", NAMES)], backbone, pretrained=False)
        stored_module(module, tile).save(folder)

    return kept(f"{backbone}-{tile.size_px}-{tile.input_px}-{tile.overlap}", write)


def converted(folder: Path) -> Path:
    """Do a model's first prediction ever, whose time and memory have a row of their own."""
    zoo.load(folder).predict(np.zeros((8, 8, 3), np.uint8))
    return folder


def kather_model(tile: TileSpec) -> Path:
    """Return the shipped ResNet-18 for other tiles. Trained weights can pass int8's check, and have every column."""
    name = f"kather-{tile.size_px}-{tile.input_px}-{tile.overlap}"
    return kept(name, lambda folder: zoo.load("resnet18.kather2016").stored.with_config(tile=tile).save(folder))
