"""Each paper's backbone, freezing, loss and optimiser. Any argument of `MultitaskModule` may be given to change them."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import TypeAdapter, ValidationError

from zoo.errors import ZooError, suggestion
from zoo.training.module import MultitaskModule, Tasks

BRATS_2024 = {"label": ("CT", "PN", "MP", "NC", "IC", "WM")}


class PaperModule(MultitaskModule):
    PAPER: ClassVar[dict[str, Any]]

    def __init__(self, tasks: Tasks, backbone: str | None = None, **changes: Any) -> None:
        super().__init__(tasks, **self.PAPER | changes | ({"backbone": backbone} if backbone else {}))


class HierarchicalViT(PaperModule):
    """CHARM: Swin-B, class-balanced focal loss, SGD with momentum."""

    PAPER: ClassVar = {
        "backbone": "swin_base_patch4_window7_224.ms_in22k",
        "loss": "class_balanced_focal",
        "optimiser": "sgd",
        "lr": 1e-4,
        "weight_decay": 1e-4,
    }


class ResNet50V2Transfer(PaperModule):
    """The transfer-learning paper: a frozen ResNet50V2, and SGD with momentum and exponential decay."""

    PAPER: ClassVar = {
        "backbone": "resnetv2_50.a1h_in1k",
        "freeze": True,
        "optimiser": "sgd",
        "lr": 1e-3,
        "schedule": "exponential",
    }


class EfficientNetClassifier(PaperModule):
    """The same paper's grading experiment: a frozen EfficientNet-B4, trained the same way and stopped early."""

    PAPER: ClassVar = ResNet50V2Transfer.PAPER | {"backbone": "tf_efficientnet_b4.aa_in1k", "patience": 3}


class ResNet18PatchClassifier(PaperModule):
    """The BraTS-Path paper: ResNet-18, weighted cross-entropy and Adam, on the six classes of 2024 by default."""

    PAPER: ClassVar = {"backbone": "resnet18.a1_in1k", "loss": "weighted", "optimiser": "adam", "lr": 1e-4}

    def __init__(self, tasks: Tasks = BRATS_2024, backbone: str | None = None, **changes: Any) -> None:
        super().__init__(tasks, backbone, **changes)


MODULES: dict[str, type[PaperModule]] = {
    module.__name__: module
    for module in (HierarchicalViT, ResNet50V2Transfer, EfficientNetClassifier, ResNet18PatchClassifier)
}
# A run works these out from the recipe's other keys.
_DERIVED = ("self", "tasks", "input_px", "architecture", "normalisation")


def checked_module(name: str, arguments: Mapping[str, Any]) -> tuple[type[PaperModule], dict[str, Any]]:
    """Return a recipe's module, and its `model` section in the types that the module takes."""
    if name not in MODULES:
        raise ZooError(f"There is no module {name}. {suggestion(name, MODULES)}")
    parameters = inspect.signature(MultitaskModule.__init__).parameters
    accepted = {key: parameter.annotation for key, parameter in parameters.items() if key not in _DERIVED}
    checked = {}
    for key, value in arguments.items():
        if key not in accepted:
            raise ZooError(f"Unknown key model.{key}. {suggestion(key, accepted)}")
        try:
            checked[key] = TypeAdapter(accepted[key]).validate_python(value)
        except ValidationError as error:
            raise ZooError(f"model.{key}: {error.errors()[0]['msg']}, not {value!r}.") from error
        if isinstance(checked[key], int | float) and checked[key] < 0:
            raise ZooError(f"model.{key} cannot be negative.")
    return MODULES[name], checked
