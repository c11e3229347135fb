"""The loaded model."""

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
import pandas as pd

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.inference.engines import Engine, Precision, exact_engine, find_devices, make_engine
from zoo.inference.familiarity import Familiarity
from zoo.inference.heads import Heads
from zoo.inference.stream import Images, image_tiles, score_table, stream
from zoo.models.config import TEXTURE_WIDTH
from zoo.models.stored import StoredModel
from zoo.models.views import Viewer
from zoo.parallel import cores
from zoo.predictions.table import Marks
from zoo.progress import quiet
from zoo.recipe import validated

if TYPE_CHECKING:
    from zoo.models.network import Network, WithTexture

INT8_NOTE = "Predicted in int8, which changes a few answers in a hundred at most, going by a sample."


@dataclass(frozen=True)
class Outputs:
    """`columns` are the prediction table's for each task; `features` are (tiles, width)."""

    columns: dict[str, np.ndarray]
    features: np.ndarray

    @property
    def scores(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)


class Predictor:
    """A model ready to predict. It prints nothing unless asked, and may be shared between threads.

    With `precision` auto, CPUs run through OpenVINO and GPUs in mixed precision; fp32 is plain torch; int8 is for
    CPUs, and refuses an input on which it disagrees with fp32. `tta` averages the eight flips and turns, and defaults
    to how the model was scored.
    """

    def __init__(
        self,
        model: StoredModel,
        *,
        device: str = "auto",
        precision: Precision = "auto",
        tta: bool | None = None,
        folder: Path | None = None,
    ) -> None:
        if precision not in get_args(Precision):
            raise ZooError(f"There is no precision {precision}. Choose auto, fp32 or int8.")
        self.stored, self.config, self.checksum, self.folder = model, model.config, model.checksum, folder
        self.tasks, self.tile, self.pooling = self.config.tasks, self.config.tile, self.config.pooling
        self.viewer = Viewer(self.tile, self.config.stain, self.config.tta if tta is None else tta)
        self.precision, self.devices = precision, find_devices(device)
        # What a model says of its own training data's scores does not mark predictions on other data, but this does.
        trained = validated(Marks, self.config.provenance.get("marks", {}), "The model's provenance")
        self.marks = Marks(trained.synthetic, notes=(INT8_NOTE,) * (precision == "int8"))
        on_cpu = self.devices == ["cpu"]
        if precision == "int8" and not on_cpu:
            raise ZooError("int8 is for CPUs. Use the default precision on a GPU, or add --device cpu.")
        self.threads = cores() if on_cpu else max(cores(), 2 * len(self.devices))
        self.job_tiles = max(1, (16 if on_cpu else 128) // self.viewer.count)
        self._heads, self._familiarity = Heads(model), Familiarity.of(model)
        self._engines: dict[bool, list[Engine]] = {False: [], True: []}
        self._starting = threading.Lock()
        if precision == "int8":  # So that a failure is not laid to the first slide.
            self._started(exact=False)

    def __repr__(self) -> str:
        return f"Predictor({self.config.architecture.name}, tasks={[task.name for task in self.tasks]})"

    @property
    def fingerprint(self) -> str:
        """Everything here that can change an answer."""
        return f"{self.checksum} {self.precision} {self.viewer.tta} {self.devices == ['cpu']}"

    @property
    def module(self) -> "Network":
        """A new plain `torch.nn.Module` with these weights, for other pipelines."""
        from zoo.models.network import Network

        return Network(self.stored)

    def predict(self, images: Images, *, progress: bool = False) -> pd.DataFrame:
        """Return a row per image: its name, and each task's answer and probabilities.

        Images are paths, PIL images or uint8 RGB arrays, each one whole tile of the model's field of view.
        """
        tiles = image_tiles(images)
        with quiet(not progress):
            table = score_table(self, tiles)
        table.insert(0, "name", [tile.name for tile in tiles])
        return table

    def embed(self, images: Images, *, progress: bool = False) -> np.ndarray:
        """Return float32 features, a row per image. An ensemble gives its first member's."""
        self.refuse_int8("features")
        with quiet(not progress):
            features = [chunk.outputs.features for chunk in stream(self, image_tiles(images))]
        return np.concatenate(features or [self.run([]).features])

    def predict_slide(
        self, path: PathLike, *, mpp: float | None = None, annotations: PathLike | None = None, progress: bool = False
    ) -> pd.DataFrame:
        """Return a row per tissue tile of a slide, with its level-0 position. `mpp` overrides the file's pixel size."""
        from zoo.inference.slides import predict_slide

        with quiet(not progress):
            return predict_slide(self, os.fspath(path), mpp=mpp, annotations=annotations).tiles

    def refuse_int8(self, work: str) -> None:
        if self.precision == "int8":
            raise ZooError(f"int8 checks its predictions, and not {work}. Use the default precision.")

    def run(self, tiles: Sequence[np.ndarray] | np.ndarray, staining: Any = None) -> Outputs:
        """Score decoded tiles, on one core or GPU; call it from `threads` threads to fill the machine.

        `staining` is their slide's, from `viewer.staining`.
        """
        return self.answer(self.encode(tiles, [staining] * len(tiles)))

    def encode(
        self, tiles: Sequence[np.ndarray] | np.ndarray, stainings: Sequence[Any], *, exact: bool = False
    ) -> np.ndarray:
        """Return features followed by texture, shaped (encoders, tiles, views, width). `exact` ones are fp32's."""
        width = self.stored.tensors["heads.0.weight"].shape[1] + TEXTURE_WIDTH
        features = np.empty((len(self.config.normalisation), len(tiles), self.viewer.count, width), dtype=np.float32)
        step = self.job_tiles if self.viewer.count > 1 else max(1, len(tiles))  # Views multiply the memory.
        for start in range(0, len(tiles), step):
            pairs = zip(tiles[start : start + step], stainings[start : start + step], strict=True)
            views = np.stack([view for tile, source in pairs for view in self.viewer.views(tile, source=source)])
            for index, engine in enumerate(self._started(exact)):
                features[index, start : start + step] = engine(views).reshape(-1, self.viewer.count, width)
        return features

    def answer(self, features: np.ndarray) -> Outputs:
        columns, embedding = self._heads(features), features[0, :, :, :-TEXTURE_WIDTH].mean(axis=1)
        if self._familiarity is not None:
            columns |= self._familiarity(features)
        return Outputs(columns, embedding)

    def _started(self, exact: bool) -> list[Engine]:
        engines, input_px = self._engines[exact], self.tile.input_px
        with self._starting:
            for index in range(len(engines), len(self.config.normalisation)):
                key = self.stored.encoder_key(index) if self.folder or self.config.head_only else None
                build = partial(_encoder, self.stored, index)
                engines.append(
                    exact_engine(build, input_px, key)
                    if exact
                    else make_engine(build, input_px, self.devices, self.precision, key)
                )
        return engines


def _encoder(model: StoredModel, index: int) -> "WithTexture":
    from zoo.models.network import WithTexture, stored_encoder

    return WithTexture(stored_encoder(model, index))
