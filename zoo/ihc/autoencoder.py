"""Training the stain encoder, with no labels, to redraw each region's haematoxylin and DAB."""

import lightning
import numpy as np
import pandas as pd
import torch
from lightning.pytorch.plugins.environments import LightningEnvironment
from torch import Tensor

from zoo.data.store import TileStore
from zoo.errors import ZooError
from zoo.ihc.network import StainEncoder, stain_decoder
from zoo.ihc.spec import AutoencoderSpec
from zoo.ihc.superpixels import PATCH_PX
from zoo.spec import TileSpec
from zoo.training.datamodule import Rows, TileDataModule
from zoo.training.dataset import Batch
from zoo.training.trainer import plain_output

CURVE_POINTS = 20


class StainAutoencoder(lightning.LightningModule):
    """Takes the unlabelled batches of a `TileDataModule` over normalised patches. `encoder` is what scoring keeps."""

    input_px = PATCH_PX

    def __init__(self, learning_rate: float = 0.005) -> None:
        super().__init__()
        self.save_hyperparameters()
        self.learning_rate = learning_rate
        self.encoder, self.decoder = StainEncoder(), stain_decoder()
        self.losses: list[float] = []

    def forward(self, patches: Tensor) -> Tensor:
        return self.encoder(patches)

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        stains, inside = self.encoder.separate(batch.images)
        counted = inside * batch.valid[:, None, None, None]
        errors = (self.decoder(self.encoder.layers(stains)) - stains) ** 2
        loss = (errors.mean(1, keepdim=True) * counted).sum() / counted.sum().clamp(min=1)
        if not loss.isfinite():
            raise ZooError("The autoencoder's loss is not a number. Lower autoencoder.learning_rate.")
        self.losses.append(loss.item())
        self.log("train_loss", loss, batch_size=len(stains))
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), self.learning_rate, fused=True)


def train_encoder(
    store: TileStore, rows: np.ndarray, spec: AutoencoderSpec, seed: int
) -> tuple[StainEncoder, pd.DataFrame]:
    """Return an encoder trained on these store rows alone, and its loss over twentieths of the training."""
    data = TileDataModule(
        store,
        rows=Rows(rows),
        tile=TileSpec(size_px=PATCH_PX, input_px=PATCH_PX),
        batch_size=spec.batch_size,
        device_batch=spec.batch_size,
        tiles_per_epoch=spec.steps * spec.batch_size,
        workers=0,
        seed=seed,
    )
    with torch.random.fork_rng(devices=[]), plain_output():
        torch.manual_seed(seed)
        module = StainAutoencoder(spec.learning_rate)
        # It takes seconds, so gains nothing from checkpoints, a second device or half precision.
        trainer = lightning.Trainer(devices=1, max_epochs=1, barebones=True, plugins=[LightningEnvironment()])
        trainer.fit(module, data)
    parts = np.array_split(module.losses, min(CURVE_POINTS, len(module.losses)))
    curve = pd.DataFrame({"step": np.cumsum([len(part) for part in parts]), "loss": [part.mean() for part in parts]})
    return module.encoder.cpu().eval(), curve
