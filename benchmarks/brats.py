"""CPU time and peak memory of a BraTS-Path entry and of inferring groups, on synthetic patches.

python benchmarks/brats.py speed             ResNet-18 on 512 px patches, against a plain fp32 timm loop
python benchmarks/brats.py entry 600000      that many 32 px patches through a tiny network
python benchmarks/brats.py groups 20000      that many 512 px patches
"""

import argparse
import io
import resource
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np

import zoo
from zoo.images import decode, encode
from zoo.spec import SplitSpec, TileSpec
from zoo.synthetic.brats import CLASSES, write_shard
from zoo.synthetic.tiles import LOOKS
from zoo.synthetic.tissue import draw_tissue, stain_of

PER_SHARD = 40_000
INPUT_PX = 256


def patches(size_px: int, count: int = 50) -> list[bytes]:
    rng = np.random.default_rng(0)
    return [encode(draw_tissue(size_px, size_px, LOOKS[at % 10], stain_of(at, rng), rng)) for at in range(count)]


def prepare(folder: Path, count: int, size_px: int, backbone: str, input_px: int) -> None:
    from zoo.training.bundling import stored_module

    module = zoo.ResNet18PatchClassifier({"label": CLASSES["2026"]}, backbone, pretrained=False)
    stored_module(module, TileSpec(size_px, input_px=input_px)).save(folder / "model")
    files = patches(size_px)
    for start in range(0, count, PER_SHARD):
        numbers = range(start, min(start + PER_SHARD, count))
        members = ((f"val_{number:016x}.jpg", files[number % len(files)]) for number in numbers)
        write_shard(folder / "input" / f"val-shard-{start // PER_SHARD:06d}.tar", members)


def speed(folder: Path, count: int) -> None:
    import timm
    import torch
    from PIL import Image
    from torchvision import transforms

    prepare(folder, count, 512, "resnet18", INPUT_PX)
    network, model = timm.create_model("resnet18", num_classes=10).eval(), zoo.load(folder / "model")
    transform = transforms.Compose([transforms.Resize(INPUT_PX), transforms.ToTensor()])

    def plain() -> None:
        with tarfile.open(folder / "input" / "val-shard-000000.tar") as shard, torch.inference_mode():
            members = shard.getmembers()
            for start in range(0, count, 32):
                files = (io.BytesIO(shard.extractfile(member).read()) for member in members[start : start + 32])
                network(torch.stack([transform(Image.open(file)) for file in files])).argmax(1)

    def ours() -> None:
        zoo.brats.submit(model, folder / "input", folder / "entry", edition=2026)

    model.predict(np.zeros((512, 512, 3), np.uint8))  # Loading and compiling are not timed.
    for name, work in (("plain fp32 timm loop", plain), ("zoo brats submit", ours)):
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        work()
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        print(f"{name}: {count / wall_s:.1f} patches a second, {count / cpu_s:.1f} per CPU second")


def entry(folder: Path, count: int) -> None:
    prepare(folder, count, 32, "test_resnet", 32)
    # A child's ru_maxrss starts at its parent's, so it reads its own high-water mark.
    code = (
        "import sys, time, zoo; zoo.brats.submit(*sys.argv[1:], edition=2026); "
        "print(f'{time.process_time():.0f} CPU s,', next(s for s in open('/proc/self/status') if 'VmHWM' in s))"
    )
    zoo.load(folder / "model").predict(np.zeros((32, 32, 3), np.uint8))  # Fills the cache of compiled models.
    subprocess.run([sys.executable, "-c", code, folder / "model", folder / "input", folder / "entry"], check=True)


def groups(_folder: Path, count: int) -> None:
    from zoo.brats.groups import THUMBNAIL_PX, cluster_tiles

    files, labels = patches(512), np.arange(count) % 10
    started_s = time.process_time()
    classes = [labels == label for label in range(10)]
    cluster_tiles(lambda at: decode(files[at % len(files)], THUMBNAIL_PX), count, classes, SplitSpec(folds=5))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    each_ms, size_kb = 1000 * (time.process_time() - started_s) / count, np.mean(list(map(len, files))) / 1000
    print(f"{each_ms:.2f} CPU ms for each patch of {size_kb:.0f} kB; peak memory {peak_mb:.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, entry, groups)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("part", choices=parts)
    parser.add_argument("count", type=int, nargs="?", default=256)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        parts[args.part](Path(scratch), args.count)
