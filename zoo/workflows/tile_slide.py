"""Cutting one slide into one shard of a store."""

import base64
import hashlib
import json
import threading
import zlib
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from zoo.data.writer import StoreWriter, Tile
from zoo.images import encode_tile
from zoo.parallel import ordered_map
from zoo.reports.contact_sheet import SAMPLES, draw_strip
from zoo.slides.annotations import covered, label_tiles
from zoo.slides.formats import fingerprint
from zoo.slides.tiling import TILING_VERSION, plan_tiles, tile_names
from zoo.spec import TileSpec
from zoo.workflows.slide_list import ListedSlide


@dataclass(frozen=True)
class Settings:
    """All that decides which tiles a slide gives, and their bytes."""

    size_px: int
    mpp: float
    overlap: float
    cap: int | None
    seed: int
    encoding: str
    tiling_version: int = TILING_VERSION


def shard_name(listed: ListedSlide, settings: Settings) -> str:
    """Name a shard by what goes into it and not by where the files lie, so that a moved cohort is not cut again."""
    outline = listed.annotations and listed.annotations.is_file() and listed.annotations.read_bytes()
    inputs = [listed.name, fingerprint(listed.path), listed.mpp, asdict(settings)]
    inputs.append(hashlib.sha256(outline).hexdigest() if outline else bool(listed.annotations))
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:20]


def cut_slide(
    listed: ListedSlide, settings: Settings, writer: StoreWriter, shard: str, threads: int, stop: threading.Event
) -> None:
    """Write a slide's shard, whose notes count its tiles and hold its row of the contact sheet."""
    spec = TileSpec(settings.size_px, settings.mpp, settings.overlap)
    # Each slide draws its own sample, whichever others the table lists.
    seed = zlib.crc32(f"{settings.seed} {listed.name}".encode())
    notes: dict[str, Any] = {}
    with listed.open() as (slide, regions):
        plan = plan_tiles(slide, spec, within=covered(regions) if regions else None, cap=settings.cap, seed=seed)
        corners = list(map(tuple, plan.corners.tolist()))
        labels = dict(zip(corners, label_tiles(regions, plan.corners, plan.side), strict=True))
        shown = {corners[at] for at in np.random.default_rng(seed).permutation(len(corners))[:SAMPLES]}
        samples = {}

        def encoded(block: np.ndarray) -> list[Tile]:
            if stop.is_set():
                raise KeyboardInterrupt
            kept, pixels = plan.read(block)
            tiles = []
            for name, (x, y), tile in zip(tile_names(listed.name, kept), kept.tolist(), pixels, strict=True):
                if (x, y) in shown:
                    samples[y, x] = tile.copy()
                data = encode_tile(tile, f".{settings.encoding}")
                place = {"slide": listed.name, "x": x, "y": y, "width": plan.side, "height": plan.side, "mpp": plan.mpp}
                tiles.append(Tile.of(data, name, pixels=tile, label=labels[x, y], **place))
            return tiles

        def every_tile() -> Iterator[Tile]:
            boxes = []
            for tiles in ordered_map(encoded, plan.blocks, threads):
                boxes += [(tile.row["x"], tile.row["y"], plan.side, plan.side) for tile in tiles]
                yield from tiles
            sample = [samples[corner] for corner in sorted(samples)]
            strip = draw_strip(plan.tissue.thumbnail, slide.size, np.reshape(boxes, (-1, 4)), sample)
            notes.update(tiles=len(boxes), blurred=plan.blurred, corrupt=plan.corrupt)
            notes.update(strip=base64.b64encode(strip).decode())

        writer.write_shard(shard, every_tile(), notes)
