"""Training ResNet-18 from class folders: `zoo train` against a plain fp32 ImageFolder script, in one run.

    python benchmarks/training.py [--tiles 384] [--epochs 3] [--size 224] [--devices 1]

Both start from random weights and use Adam, batches of 64, both flips and the same synthetic JPEG tiles. The rate is
over whole epochs after the first, with zoo's metrics and checkpoints counted.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from machine import describe


def plain(tiles: Path, epochs: int) -> None:
    import torch
    from torchvision import datasets, models, transforms

    steps = [transforms.RandomHorizontalFlip(), transforms.RandomVerticalFlip(), transforms.ToTensor()]
    data = datasets.ImageFolder(tiles, transforms.Compose([*steps, transforms.Normalize(0.5, 0.25)]))
    loader = torch.utils.data.DataLoader(data, batch_size=64, shuffle=True, num_workers=2)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    network = models.resnet18(num_classes=len(data.classes)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 1e-4)
    for epoch in range(1, epochs + 1):
        for images, labels in loader:
            optimiser.zero_grad()
            loss = torch.nn.functional.cross_entropy(network(images.to(device)), labels.to(device))
            loss.backward()
            optimiser.step()
        print(f"epoch {epoch} of {epochs}: loss {loss.item():.3f}", file=sys.stderr, flush=True)


def epoch_seconds(command: list[str], epochs: int) -> float:
    """Time the lines that end each epoch, and stop there: only one of the two goes on to score and report."""
    ends = []
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            ends += [time.perf_counter()] * bool(re.search(r"epoch \d+ of \d+:", line))
            if len(ends) == epochs:
                process.kill()
                return (ends[-1] - ends[0]) / (epochs - 1)
    raise SystemExit(f"{command} failed: {line}")


def main(args: argparse.Namespace, folder: Path) -> None:
    import pandas as pd

    import zoo
    from zoo.synthetic.tiles import make_tiles

    tiles = make_tiles(folder / "tiles", patients=args.tiles // 8 + 1, size_px=args.size)
    table = pd.read_csv(tiles / "tiles.csv")
    table["split"] = ["test" if last else "train" for last in table["patient"] == table["patient"].max()]
    table.to_csv(folder / "table.csv", index=False)
    zoo.pack(tiles, folder / "store", table=folder / "table.csv")
    for name in table.loc[table["split"] == "test", "name"]:
        next(tiles.glob(f"*/{name}")).unlink()
    recipe = {
        "model": {"pretrained": False},
        "tile": {"size_px": args.size, "input_px": args.size},
        "data": {"augment": ["HorizontalFlip", "VerticalFlip"]},
        "split": {"ratios": [0.9, 0, 0.1], "validation": 0},
        "trainer": {"max_epochs": args.epochs, "devices": args.devices},
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    ours = ["-m", "zoo", "train", f"{folder}/recipe.yaml", "--data", f"{folder}/store", "--out", f"{folder}/run"]
    theirs = [__file__, "--plain", str(tiles), "--epochs", str(args.epochs)]
    fast, slow = (args.tiles / epoch_seconds([sys.executable, *words], args.epochs) for words in (ours, theirs))
    print(f"{describe()}\n{args.size} px: zoo {fast:.1f} tiles/s, plain script {slow:.1f} tiles/s, {fast / slow:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for option, default in (("--tiles", 384), ("--epochs", 3), ("--size", 224), ("--devices", 1)):
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--plain", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.plain:
        plain(arguments.plain, arguments.epochs)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(arguments, Path(scratch))
