"""Each paper's backbone, freezing, loss and optimiser. They also take any argument of `MultitaskModule`."""

import inspect
from collections.abc import Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from zoo.errors import ZooError, suggestion
from zoo.spec.recipe import BACKBONES
from zoo.training.losses import LossName
from zoo.training.module import MultitaskModule, Optimiser, Schedule, Tasks

BRATS_2024 = {"label": ("CT", "PN", "MP", "NC", "IC", "WM")}


class HierarchicalViT(MultitaskModule):
    """CHARM: Swin-B, class-balanced focal loss, SGD with momentum."""

    def __init__(
        self,
        tasks: Tasks,
        backbone: str = BACKBONES["HierarchicalViT"],
        *,
        loss: LossName = "class_balanced_focal",
        optimiser: Optimiser = "sgd",
        lr: float = 1e-4,
        weight_decay: float = 1e-4,
        **options: Any,
    ) -> None:
        super().__init__(tasks, backbone, loss=loss, optimiser=optimiser, lr=lr, weight_decay=weight_decay, **options)


class ResNet50V2Transfer(MultitaskModule):
    """The transfer-learning paper: a frozen ResNet50V2, and SGD with momentum and exponential decay."""

    def __init__(
        self,
        tasks: Tasks,
        backbone: str = BACKBONES["ResNet50V2Transfer"],
        *,
        freeze: bool = True,
        optimiser: Optimiser = "sgd",
        lr: float = 1e-3,
        schedule: Schedule = "exponential",
        **options: Any,
    ) -> None:
        super().__init__(tasks, backbone, freeze=freeze, optimiser=optimiser, lr=lr, schedule=schedule, **options)


class EfficientNetClassifier(ResNet50V2Transfer):
    """The same paper's grading experiment: a frozen EfficientNet-B4, trained the same way and stopped early."""

    def __init__(
        self,
        tasks: Tasks,
        backbone: str = BACKBONES["EfficientNetClassifier"],
        *,
        patience: int | None = 3,
        **options: Any,
    ) -> None:
        super().__init__(tasks, backbone, patience=patience, **options)


class ResNet18PatchClassifier(MultitaskModule):
    """The BraTS-Path paper: ResNet-18, weighted cross-entropy and Adam, on the six classes of 2024 by default."""

    def __init__(
        self,
        tasks: Tasks = BRATS_2024,
        backbone: str = BACKBONES["ResNet18PatchClassifier"],
        *,
        loss: LossName = "weighted",
        optimiser: Optimiser = "adam",
        lr: float = 1e-4,
        **options: Any,
    ) -> None:
        super().__init__(tasks, backbone, loss=loss, optimiser=optimiser, lr=lr, **options)


MODULES: dict[str, type[MultitaskModule]] = {
    module.__name__: module
    for module in (HierarchicalViT, ResNet50V2Transfer, EfficientNetClassifier, ResNet18PatchClassifier)
}
# A run works these out from the recipe's other keys.
_DERIVED = ("options", "tasks", "input_px", "architecture", "normalisation")


def checked_module(name: str, arguments: Mapping[str, Any]) -> tuple[type[MultitaskModule], dict[str, Any]]:
    """Return a recipe's module, and its arguments: the `model` section, in the right types, over the defaults."""
    if name not in MODULES:
        raise ZooError(f"There is no module {name}. {suggestion(name, MODULES)}")
    lineage = [kind for kind in reversed(MODULES[name].__mro__) if issubclass(kind, MultitaskModule)]
    parameters = {key: value for kind in lineage for key, value in inspect.signature(kind).parameters.items()}
    accepted = {key: parameter.annotation for key, parameter in parameters.items() if key not in _DERIVED}
    checked = {key: parameters[key].default for key in accepted}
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
