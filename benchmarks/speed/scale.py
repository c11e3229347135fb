"""Memory from 100,000 to 2 million tiles, each against a process that only holds the store's labelled index.

The tiles are 8 px wide and the network is tiny, so that what grows with their number shows.
"""

from collections.abc import Callable, Iterator
from typing import Any

from benchmarks.speed import inputs, ours
from benchmarks.speed.inputs import Inputs
from benchmarks.speed.timing import Row, cold, command
from zoo.spec import TileSpec

WORKERS = 3


def index(store: str) -> Callable[[], int]:
    from zoo.data.store import TileStore

    return lambda: len(TileStore.open(store).labelled())


def scale(size: Inputs) -> Iterator[Row]:
    count, out = size.pick(100_000, 2_000_000), size.folder
    download, store, model = (
        inputs.download(count),
        out / "store",
        inputs.converted(inputs.model(TileSpec(8, input_px=32), "test_resnet")),
    )
    tiny: dict[str, Any] = {"model.backbone": "test_resnet", "model.pretrained": False, "tile.input_px": 32}
    tiny |= {"data.workers": WORKERS, "data.batch_size": 256, "data.augment": [], "trainer.max_epochs": 1}
    flags = [word for key, value in tiny.items() for word in (f"--{key}", value)]
    for work, side in {
        "`zoo pack`": command(count, "pack", download, "--out", store),
        f"`TileDataModule`, an epoch with {WORKERS} workers": cold(count, ours.loader, store, 8, 8, WORKERS),
        "`zoo train`, the same": command(count, "train", "resnet18", "--data", store, "--out", out / "run", *flags),
        "`zoo predict`": command(count, "predict", model, store, "--out", out / "predictions"),
        "`zoo embed`": command(count, "embed", model, store, "--out", out / "features"),
        "`zoo brats submit`": command(
            count, "brats", "submit", model, download, "--edition", 2026, "--phase", "test", "--out", out / "entry"
        ),
    }.items():
        yield Row(work, "tiles", side, "the index alone", cold(count, index, store))
