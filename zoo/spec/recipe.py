"""The keys of a recipe."""

from dataclasses import dataclass, field
from typing import Any, Literal

from zoo.spec.cohort import ColumnSpec, LabelSpec, SplitSpec
from zoo.spec.model import Pooling, Spec, TileSpec

# Ends the name of the task that a second stage answers from its covariates alone.
BASELINE = "_without_images"
# How to run a recipe, by its `command`.
RECIPE_COMMANDS = {
    "train": "zoo train {} --data STORE --out RUN --table TABLE",
    "grade": "zoo grade features TABLE --out FEATURES\nzoo grade fit FEATURES --recipe {} --out RUN --table TABLE",
    "ihc": "zoo ihc fit TABLE --recipe {} --out RUN",
}
# Each paper's module starts from this backbone. They stand here so that listing recipes needs no torch.
BACKBONES = {
    "HierarchicalViT": "swin_base_patch4_window7_224.ms_in22k",
    "ResNet50V2Transfer": "resnetv2_50.a1h_in1k",
    "EfficientNetClassifier": "tf_efficientnet_b4.aa_in1k",
    "ResNet18PatchClassifier": "resnet18.a1_in1k",
}


@dataclass(frozen=True)
class BaseRecipe(Spec):
    """What every recipe has. `command` is the one that runs it; `licence` and `credit` go to the model it makes."""

    name: str = ""
    description: str = ""
    command: str = "train"
    licence: str = "other"
    credit: str = ""
    seed: int = 0


@dataclass(frozen=True)
class DataSpec(Spec):
    """The loader. `batch_size` is over all devices; past `device_batch` tiles on one, gradients are accumulated.

    `augment` lists albumentations transforms, each as `Name` or `{Name: {argument: value}}`. `tiles_per_epoch` sets
    the length of an epoch, which is otherwise the training set's.
    """

    batch_size: int = 64
    device_batch: int | None = None
    sampling: Literal["natural", "balanced"] = "natural"
    tiles_per_epoch: int | None = None
    augment: tuple[Any, ...] = ()
    workers: int | None = None


@dataclass(frozen=True)
class SecondStageSpec(Spec):
    """A patient's `task`, a number or a class, from the network's pooled answers and `covariates` in the table."""

    task: str
    covariates: tuple[str, ...] = ()
    label: LabelSpec = field(default_factory=LabelSpec)


@dataclass(frozen=True)
class Recipe(BaseRecipe):
    """A task for `zoo train`. `model` holds the arguments of `module`, and `trainer` those of Lightning's Trainer.

    `final` says what the bundle holds after k folds: the folds' networks, or one more trained on all the data.
    `train_patients` caps the training side, for learning curves. `storage` is the precision of the stored weights, at
    which they are also scored. `edition` adds a BraTS-Path edition's metrics.
    """

    module: str = "ResNet18PatchClassifier"
    model: dict[str, Any] = field(default_factory=dict)
    tasks: dict[str, LabelSpec] = field(default_factory=lambda: {"label": LabelSpec()})
    columns: dict[str, ColumnSpec] = field(default_factory=dict)
    where: dict[str, tuple[str, ...]] = field(default_factory=dict)
    tile: TileSpec = field(default_factory=TileSpec)
    normalise: Literal["backbone", "dataset"] = "backbone"
    stain: Literal["macenko", "reinhard"] | None = None
    data: DataSpec = field(default_factory=DataSpec)
    split: SplitSpec = field(default_factory=SplitSpec)
    trainer: dict[str, Any] = field(default_factory=dict)
    logger: Literal["csv", "wandb"] = "csv"
    pooling: Pooling = "mean"
    tta: bool = False
    final: Literal["ensemble", "refit"] = "ensemble"
    edition: str | None = None
    second_stage: SecondStageSpec | None = None
    train_patients: int | None = None
    storage: Literal["float32", "float16"] = "float32"
    checkpoint_every_s: float = 120.0
