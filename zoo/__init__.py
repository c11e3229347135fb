"""Glioma Zoo: models for brain-tumour histopathology. For research use only.

Names are imported on first use, so that `import zoo` is instant and prediction never loads the training libraries.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

# Hospitals run this code. These libraries call home unless told not to before they are imported.
for _name, _value in {
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "OPENVINO_TELEMETRY_OPTOUT": "1",
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "WANDB_ERROR_REPORTING": "false",
}.items():
    os.environ.setdefault(_name, _value)

_HOMES = {
    "load": "inference.loading",
    "Predictor": "inference.predictor",
    "list_models": "models.listing",
    "ZooError": "errors",
    "Task": "spec",
    "TileSpec": "spec",
    "TileDataModule": "training.datamodule",
    "HierarchicalViT": "training.papers",
    "ResNet50V2Transfer": "training.papers",
    "EfficientNetClassifier": "training.papers",
    "ResNet18PatchClassifier": "training.papers",
} | {
    name: f"workflows.{name}"
    for name in "demo check pack tile train predict evaluate adapt embed explore compare export publish".split()  # noqa: SIM905
}
_PACKAGES = ("brats", "ihc", "morphometry")

# Type checkers and editors cannot follow a lazy import. A test keeps the two lists alike.
if TYPE_CHECKING:
    from zoo import brats, ihc, morphometry
    from zoo.errors import ZooError
    from zoo.inference.loading import load
    from zoo.inference.predictor import Predictor
    from zoo.models.listing import list_models
    from zoo.spec import Task, TileSpec
    from zoo.training.datamodule import TileDataModule
    from zoo.training.papers import EfficientNetClassifier, HierarchicalViT, ResNet18PatchClassifier, ResNet50V2Transfer
    from zoo.workflows.adapt import adapt
    from zoo.workflows.check import check
    from zoo.workflows.compare import compare
    from zoo.workflows.demo import demo
    from zoo.workflows.embed import embed
    from zoo.workflows.evaluate import evaluate
    from zoo.workflows.explore import explore
    from zoo.workflows.export import export
    from zoo.workflows.pack import pack
    from zoo.workflows.predict import predict
    from zoo.workflows.publish import publish
    from zoo.workflows.tile import tile
    from zoo.workflows.train import train
else:

    def __getattr__(name: str) -> Any:
        if name in _PACKAGES:
            return importlib.import_module(f"zoo.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module 'zoo' has no attribute {name!r}")
        return getattr(importlib.import_module(f"zoo.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]


__all__ = [
    "EfficientNetClassifier",
    "HierarchicalViT",
    "Predictor",
    "ResNet18PatchClassifier",
    "ResNet50V2Transfer",
    "Task",
    "TileDataModule",
    "TileSpec",
    "ZooError",
    "adapt",
    "brats",
    "check",
    "compare",
    "demo",
    "embed",
    "evaluate",
    "explore",
    "export",
    "ihc",
    "list_models",
    "load",
    "morphometry",
    "pack",
    "predict",
    "publish",
    "tile",
    "train",
]
