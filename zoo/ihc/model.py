"""A fitted region classifier with its markers' thresholds, as a bundle of kind `ihc`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.ihc.network import StainEncoder
from zoo.ihc.spec import STAINING, RegionSpec
from zoo.models.bundle import WEIGHTS, Bundle, read_bundle, write_bundle
from zoo.models.catalogue import locate
from zoo.predictions.marks import Marks
from zoo.recipe import as_plain, validated
from zoo.spec import Spec
from zoo.tabular.model import TabularModel

KIND = "ihc"
CLASSIFIER = "classifier.safetensors"


@dataclass(frozen=True)
class Settings(Spec):
    """`reference` is the reference image's counterstain density. `thresholds` are in percent, by marker."""

    regions: RegionSpec
    reference: float
    marks: Marks
    thresholds: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class RegionModel:
    encoder: StainEncoder
    classifier: TabularModel
    settings: Settings
    checksum: str = ""

    def probability(self, patches: np.ndarray) -> np.ndarray:
        """Return each region's probability of being positive."""
        return self.classifier.outputs(features(self.encoder, patches))[:, 1].round(5)

    def save(self, folder: Path, **more: Any) -> Bundle:
        config = {"tasks": [as_plain(STAINING)], KIND: as_plain(self.settings), "classifier": self.classifier.config()}
        weights = {name: tensor.contiguous() for name, tensor in self.encoder.state_dict().items()}
        return write_bundle(
            folder, KIND, config | more, {WEIGHTS: safetensors.torch.save(weights)} | self.classifier.files(CLASSIFIER)
        )

    @classmethod
    def load(cls, model: PathLike) -> Self:
        bundle, encoder = read_bundle(locate(model), KIND), StainEncoder()
        try:
            encoder.load_state_dict(safetensors.torch.load_file(bundle.folder / WEIGHTS))
        except (SafetensorError, RuntimeError) as error:
            raise ZooError(
                f"{bundle.folder} holds no encoder that this release can run. Fit the model again."
            ) from error
        classifier = TabularModel.from_bundle(bundle, bundle.config.get("classifier", {}), CLASSIFIER)
        return cls(
            encoder.eval(), classifier, validated(Settings, bundle.config.get(KIND), str(model)), bundle.checksum
        )


def features(encoder: StainEncoder, patches: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return encoder(torch.from_numpy(patches)).double().numpy()
