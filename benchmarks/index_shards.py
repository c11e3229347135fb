"""Peak memory and CPU time of indexing a BraTS-Path 2026 download, then of labelling and splitting its tiles.

    python benchmarks/index_shards.py --tiles 1630000

The tiles are generated and 8 px wide: the index does not grow with a tile's size. Real tiles add their decoding time,
and about 6 MB a core of tiles in flight. Each step runs in a process of its own, so its peak includes its imports.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np

from zoo.images import encode

CLASSES = ("CT", "DM", "IC", "LI", "MP", "NC", "PL", "PN", "WM", "NOTA")
SHARDS, SLIDES, PATIENTS = 40, 255, 126
SPLIT = """
import sys
from zoo.data.labels import resolve_labels
from zoo.data.splits import make_split
from zoo.data.store import TileStore
from zoo.spec import LabelSpec, SplitSpec

tasks, frame = resolve_labels(TileStore.open(sys.argv[1]).labelled(), {"label": LabelSpec()})
assert len(make_split(frame, tasks, SplitSpec(by=sys.argv[2], folds=5)).folds) == 5
"""


def member(name: str, data: bytes) -> bytes:
    header = tarfile.TarInfo(name)
    header.size = len(data)
    return header.tobuf(tarfile.USTAR_FORMAT) + data + bytes(-len(data) % tarfile.BLOCKSIZE)


def make_download(folder: Path, tiles: int) -> None:
    rng = np.random.default_rng(0)
    folder.mkdir()
    (folder / "class_map.json").write_text(json.dumps({name: number for number, name in enumerate(CLASSES)}))
    with (folder / "BraTS-Path-2026-Train-Patch-Patient-Slide-Mapping.csv").open("w") as mapping:
        mapping.write("Name,Patient,Slide\n")
        for shard in range(SHARDS):
            count = len(range(shard, tiles, SHARDS))
            pixels = rng.integers(256, size=(count, 8, 8, 3), dtype=np.uint8)
            draws = rng.integers([2**63, SLIDES, len(CLASSES)], size=(count, 3)).tolist()
            with (folder / f"shard-{shard:06d}.tar").open("wb") as tar:
                for image, (number, slide, label) in zip(pixels, draws, strict=True):
                    key = f"train_{number:016x}"
                    tar.write(member(f"{key}.cls", b"%d\n" % label) + member(f"{key}.jpg", encode(image)))
                    mapping.write(f"{key},patient_{slide % PATIENTS:03d},slide_{slide:03d}\n")
                tar.write(bytes(2 * tarfile.BLOCKSIZE))


def measure(title: str, *arguments: object) -> None:
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{title} failed")
    print(f"{title:40} {usage.ru_maxrss * 1024 / 1e6:6.0f} MB {usage.ru_utime + usage.ru_stime:7.1f} CPU s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tiles", type=int, default=1_630_000, help="each takes 2.6 kB of temporary disk")
    tiles = parser.parse_args().tiles
    with tempfile.TemporaryDirectory() as scratch:
        download, store = Path(scratch, "download"), Path(scratch, "store")
        make_download(download, tiles)
        measure("imports alone", "-c", "import zoo.workflows.pack")
        measure(f"zoo pack, {tiles:,} tiles", "-m", "zoo", "pack", download, "--out", store)
        for by in ("patient", "tile"):
            measure(f"open, label, five folds by {by}", "-c", SPLIT, store, by)


if __name__ == "__main__":
    main()
