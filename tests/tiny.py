"""Small stores, networks and runs, shared by the tests."""

import numpy as np
import torch
from lightning import Trainer

import zoo
from zoo.spec import TileSpec
from zoo.synthetic.tiles import make_tiles
from zoo.training.bundling import stored_module
from zoo.training.module import MultitaskModule

TILE = TileSpec(size_px=64, mpp=0.5, input_px=32)
# Overrides that make any recipe train in a second or two.
FAST = {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "tile.input_px": 32,
    "data.batch_size": 8,
    "trainer.max_epochs": 2,
    "trainer.precision": 32,
    "trainer.accelerator": "cpu",
}


def flags(overrides):
    return [word for key, value in overrides.items() for word in (f"--{key}", str(value))]


def tile_store(folder, **options):
    tiles = make_tiles(folder / "tiles", **options)
    return zoo.pack(tiles, folder / "store", table=tiles / "tiles.csv").store.folder


def module(tasks=None, backbone="test_resnet", seed=0, **options):
    torch.manual_seed(seed)
    tasks = tasks or {"label": ("normal", "tumour")}
    return MultitaskModule(tasks, backbone, pretrained=False, input_px=TILE.input_px, **options)


def model(tasks=None, tile=TILE, seed=0, **config):
    """An untrained model, with heads large enough that its answers differ between tiles."""
    network = module(tasks, seed=seed)
    torch.nn.init.normal_(network.head.weight, std=0.5)
    return stored_module(network, tile, **config)


def noise(count, size_px=64, seed=0):
    rng = np.random.default_rng(seed)
    return (rng.integers(0, 128, (count, size_px, size_px, 3)) + rng.integers(0, 128, (count, 1, 1, 3))).astype("uint8")


def trainer(**options):
    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    return Trainer(**{"accelerator": "cpu", "num_sanity_val_steps": 0} | quiet | options)
