"""zoo's side of each warm comparison. Each function loads and warms what it needs, and returns the work to time."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import zoo
from benchmarks.speed import plain

Work = Callable[[], Any]


def slide(model: str, first: str, path: str, precision: Any) -> Work:
    loaded = zoo.load(model, device="cpu", precision=precision)
    loaded.predict_slide(first)
    return lambda: len(loaded.predict_slide(path))


def network(model: str, count: int) -> Work:
    """The default engine alone, on tiles that are already in memory."""
    import numpy as np

    from zoo.parallel import ordered_map

    loaded = zoo.load(model, device="cpu")
    side = loaded.tile.input_px
    loaded.run(batch := np.random.default_rng(0).integers(0, 256, (loaded.job_tiles, side, side, 3), np.uint8))
    batches = [batch] * (count // len(batch) // loaded.threads * loaded.threads)
    return lambda: sum(len(outputs.features) for outputs in ordered_map(loaded.run, batches, loaded.threads))


def tile(first: str, path: str, spec: dict[str, Any]) -> Work:
    def work(slide: str = path) -> int:
        with tempfile.TemporaryDirectory() as scratch:
            (table := Path(scratch, "cohort.csv")).write_text(f"path\n{slide}\n")
            cut = {"mpp": spec["mpp"], "size": spec["size_px"], "overlap": spec["overlap"]}
            return len(zoo.tile(table, Path(scratch, "store"), **cut).store)

    work(first)
    return work


def loader(store: str, size_px: int, input_px: int, workers: int = 0) -> Work:
    from zoo.spec import SplitSpec

    plain.one_thread()
    options: dict[str, Any] = {"augment": plain.AUGMENT, "workers": workers, "split": SplitSpec(ratios=(0.98, 0, 0.02))}
    batches = zoo.TileDataModule(store, tile=zoo.TileSpec(size_px, input_px=input_px), **options).train_dataloader()
    return lambda: sum(len(batch.images) for batch in batches)


def training(store: str, count: int, epochs: int) -> Work:
    """A whole run, which times its epochs but the first and the last, with their metrics and checkpoints."""
    from zoo.training.module import MultitaskModule

    starts: list[float] = []
    MultitaskModule.on_train_epoch_start = lambda _: starts.append(time.perf_counter())  # type: ignore[method-assign]
    settings = {"model.pretrained": False, "tile.input_px": 224, "trainer.max_epochs": epochs}
    settings |= {"data.augment": ["HorizontalFlip", "VerticalFlip"], "data.batch_size": 64}
    settings |= {"data.tiles_per_epoch": count, "split.ratios": [0.95, 0, 0.05], "split.validation": 0}

    def work() -> tuple[int, float]:
        with tempfile.TemporaryDirectory() as scratch:
            zoo.train("resnet18", store, scratch, overrides=settings)
        return count * (epochs - 2), starts[-1] - starts[1]

    return work


def module(recipe: str, store: str, batch_size: int, steps: int, from_memory: bool) -> Work:
    """Steps of a paper's module, with its recipe's tiles and augmentation, or on one batch over and over."""
    from lightning.pytorch.callbacks import LambdaCallback
    from torch.utils.data import DataLoader

    from zoo.recipe import load_recipe
    from zoo.training.dataset import whole
    from zoo.training.papers import MODULES
    from zoo.training.trainer import keep_freed_memory, make_trainer

    keep_freed_memory()
    stated, ends = load_recipe(recipe), []
    options: dict[str, Any] = {"augment": stated.data.augment, "tiles_per_epoch": batch_size * (steps + 2)}
    data = zoo.TileDataModule(store, tile=stated.tile, batch_size=batch_size, **options)
    network = MODULES[stated.module](data.tasks, pretrained=False, patience=None)
    clock = LambdaCallback(on_train_batch_end=lambda *_: ends.append(time.perf_counter()))
    trainer = make_trainer({"max_epochs": 1, "limit_val_batches": 0, "devices": 1}, [clock], False, None)
    held: Any = [next(iter(data.train_dataloader()))] * (steps + 2)

    def work() -> tuple[int, float]:
        with tempfile.TemporaryDirectory() as scratch:
            trainer._default_root_dir = scratch
            trainer.fit(network, DataLoader(held, batch_size=None, collate_fn=whole) if from_memory else data)
        return batch_size * steps, ends[-1] - ends[1]

    return work


def head(store: str, count: int, after_another: bool) -> Work:
    """A whole run of a head on a frozen Swin-T. After another, it finds the store's features in the cache."""
    import os

    def work(seed: int = 1) -> int:
        settings = {"model.pretrained": False, "split.folds": 0, "final": "ensemble", "seed": 0, "split.seed": seed}
        zoo.train("kather2016-swin", store, Path(scratch.name, str(seed)), overrides=settings | {"tasks.label": None})
        return count

    scratch = tempfile.TemporaryDirectory()
    os.environ["XDG_CACHE_HOME"] = scratch.name
    if after_another:
        work(0)
    return work


def tiles(model: str, function: str, source: str, count: int) -> Work:
    """`predict`, `embed` or `submit` with their files written, or `predict` and `embed` on arrays."""
    import numpy as np

    loaded = zoo.load(model)
    loaded.predict(np.zeros((loaded.job_tiles, 8, 8, 3), np.uint8))
    if function.startswith("model."):
        arrays, method = plain.arrays(source), getattr(loaded, function.removeprefix("model."))
        return lambda: len(method(arrays))
    call = zoo.brats.submit if function == "submit" else getattr(zoo, function)

    def work() -> int:
        with tempfile.TemporaryDirectory() as scratch:
            call(loaded, source, scratch, **({"edition": 2026} if function == "submit" else {}))
        return count

    return work


def one_tile(model: str, path: str) -> Work:
    return lambda: len(zoo.load(model).predict(path))


def report(count: int) -> Work:
    from zoo.evaluation.scores import score
    from zoo.reports.report import write_report

    predictions = plain.random_predictions(count)

    def work() -> int:
        with tempfile.TemporaryDirectory() as scratch:
            write_report(Path(scratch, "report.html"), predictions, score(predictions), title="Benchmark")
        return count

    return work
