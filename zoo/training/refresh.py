"""What can be fitted to a new site without labels: BatchNorm's statistics, and what counts as familiar."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch.optim.swa_utils import update_bn

from zoo.data.store import TileStore
from zoo.inference.engines import find_devices
from zoo.inference.familiarity import SAMPLE_TILES, Familiarity, limit_for, texture
from zoo.inference.features import store_tiles
from zoo.inference.predictor import Predictor
from zoo.inference.staining import spread
from zoo.inference.stream import stream
from zoo.models.network import arrays, stored_encoder
from zoo.models.stored import StoredModel
from zoo.progress import track
from zoo.training.datamodule import Rows, TileDataModule

MOST_TILES = 2048


def has_batch_norm(model: StoredModel) -> bool:
    return any(name.endswith("running_mean") for name in stored_encoder(model).state_dict())


def refreshed(model: StoredModel, store: TileStore, rows: np.ndarray, on: str = "auto") -> StoredModel:
    """Return the model with each encoder's statistics taken from a random sample of `rows`."""
    config, device = model.config, torch.device(find_devices(on)[0])
    draws = min(len(rows), MOST_TILES)
    data = TileDataModule(store, rows=Rows(rows), tile=config.tile, stain=config.stain, tiles_per_epoch=draws)

    def images() -> Iterator[torch.Tensor]:
        for batch in track(data.train_dataloader(), "Refreshing BatchNorm"):
            yield data.on_before_batch_transfer(batch, 0).images

    for index in range(len(config.normalisation)):
        encoder = stored_encoder(model, index).to(device)
        update_bn(images(), encoder, device)
        model = model.with_part(f"encoders.{index}", arrays(encoder.backbone))
    return model.with_config(head_only=False)


def with_new_familiarity(model: StoredModel, store: TileStore) -> StoredModel:
    """Make a site's tiles the familiar ones. The limit comes from a quarter of them that is not stored."""
    predictor = Predictor(model)
    rows = spread(store.labelled().sort_values(["patient", "slide"]).index.to_numpy(), SAMPLE_TILES * 4 // 3)
    chunks = stream(predictor, store_tiles(predictor, store, rows), description="Embedding")
    textures = np.concatenate([texture(chunk.encoded) for chunk in chunks])
    kept, apart = np.split(textures, [len(textures) * 3 // 4])
    if not len(kept):
        return model.with_part("familiar", {})
    familiarity = Familiarity.fit(kept)
    return model.with_part("familiar", replace(familiarity, limit=limit_for(familiarity.distance(apart))).arrays())
