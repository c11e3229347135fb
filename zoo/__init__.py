"""Glioma Zoo: models for brain-tumour histopathology. For research use only.

Names are imported on first use, so that `import zoo` is instant and prediction never loads the training libraries.
"""

import importlib
import os
from typing import Any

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
    "list_models": "models.catalogue",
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


def __getattr__(name: str) -> Any:
    if name in ("brats", "ihc", "morphometry"):
        return importlib.import_module(f"zoo.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(importlib.import_module(f"zoo.{_HOMES[name]}"), name)
