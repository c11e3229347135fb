"""From a trained module to a model that `zoo.load` opens."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.models.config import ModelConfig
from zoo.models.network import arrays
from zoo.models.seen import remember
from zoo.models.stored import StoredModel, prefixed
from zoo.predictions.marks import Marks
from zoo.progress import say
from zoo.recipe import as_plain
from zoo.spec import TileSpec
from zoo.training.datamodule import TileDataModule
from zoo.training.module import MultitaskModule

# Fields of view closer than this are one scale, rounded differently.
SAME_SCALE = 1.1


def tile_of(frame: pd.DataFrame, asked: TileSpec) -> TileSpec:
    """Return the view that was asked for, with the size and scale that the training tiles really have."""
    size_px = max(int(frame["size_px"].median()), asked.input_px if asked.crops else 1)
    if asked.crops > 1 and size_px == asked.input_px:
        say(f"The tiles are no larger than a crop, so all {asked.crops} crops are alike. Lower --tile.input_px.")
    sizes_um = (frame["size_px"] * frame["mpp"]).dropna()
    if not len(sizes_um):
        return replace(asked, size_px=size_px, mpp=asked.size_um / size_px if asked.size_um else None)
    size_um = float(sizes_um.median())
    if sizes_um.quantile(0.99) > SAME_SCALE * sizes_um.quantile(0.01):
        say(f"The tiles span {sizes_um.min():.0f} to {sizes_um.max():.0f} µm. Slides will be cut at {size_um:.0f} µm.")
    if asked.size_um and not 1 / SAME_SCALE < size_um / asked.size_um < SAME_SCALE:
        say(f"The recipe is for tiles of {asked.size_um:.0f} µm; the model will be for these, of {size_um:.0f} µm.")
    return replace(asked, size_px=size_px, mpp=round(size_um / size_px, 6))


def stored_module(
    module: MultitaskModule, tile: TileSpec, *, stain: Mapping[str, Any] | None = None, **config: Any
) -> StoredModel:
    """A frozen backbone that is still its repository's is named rather than stored."""
    head_only = module.frozen and module.has_starting_weights
    tensors = prefixed("heads.0", module.head_arrays())
    tensors |= {} if head_only else prefixed("encoders.0", arrays(module.encoder.backbone))
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise ZooError("Training ended with weights that are NaN or infinite. Lower --model.lr, in a new run folder.")
    described: dict[str, Any] = {
        "licence": "other",
        "stain": dict(stain) if stain else None,
        "head_only": head_only,
    } | config
    return StoredModel(
        ModelConfig(module.architecture, module.tasks, tile, (module.normalisation,), **described), tensors
    )


def save_bundle(module: MultitaskModule, data: TileDataModule, folder: PathLike, *, licence: str = "other") -> Path:
    """Write a module that was trained in your own Trainer as a bundle. It is not calibrated, and carries no scores."""
    folder = Path(folder)
    if folder.exists() and any(folder.iterdir()):
        raise ZooError(f"{folder} is not empty. Name a new folder for the model.")
    trained = data.store.labelled().loc[np.concatenate([data.rows.train, data.rows.validation])]
    trained.update(data.rows.frame.filter(["patient", "slide", "mpp"]))
    provenance = {"marks": as_plain(Marks(synthetic=data.store.synthetic))}
    model = stored_module(module, tile_of(trained, data.tile), stain=data.stain, licence=licence, provenance=provenance)
    remember(model, trained).save(folder)
    return folder
