"""The one LightningModule: any timm backbone, any number of heads, missing labels masked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import Callback, EarlyStopping
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.models.backbones import describe
from zoo.models.config import Architecture, Normalisation
from zoo.models.network import Encoder, arrays, load_arrays
from zoo.models.stored import StoredModel
from zoo.recipe import as_plain, validated
from zoo.spec import Task
from zoo.training.dataset import Batch
from zoo.training.losses import LossName, TaskLoss
from zoo.training.metrics import TaskMetrics
from zoo.training.precision import keep_depthwise_in_fp32

# Tasks, their plain form, or each task's classes by name (none for a regression).
Tasks = Mapping[str, Sequence[str]] | Sequence[Task | Mapping[str, Any]]
Optimiser = Literal["adam", "adamw", "sgd"]
Schedule = Literal["constant", "cosine", "exponential"]

WARM_UP_SHARE = 0.15


def as_tasks(tasks: Tasks) -> tuple[Task, ...]:
    if isinstance(tasks, Mapping):
        return tuple(Task(name, tuple(map(str, classes))) for name, classes in tasks.items())
    return tuple(task if isinstance(task, Task) else validated(Task, task, "tasks") for task in tasks)


class MultitaskModule(lightning.LightningModule):
    """`patience` is in validations without a lower loss; None trains to the epoch limit and keeps the last weights.

    The `exponential` schedule multiplies the rate by `decay` over each epoch. `head_norm` standardises features before
    the heads, which helps a frozen backbone most. `architecture` builds a bundle's network in place of `backbone`.
    """

    def __init__(
        self,
        tasks: Tasks,
        backbone: str = "resnet18.a1_in1k",
        *,
        pretrained: bool = True,
        backbone_args: dict[str, Any] | None = None,
        input_px: int = 224,
        freeze: bool = False,
        head_norm: bool = False,
        dropout: float = 0.0,
        loss: LossName = "cross_entropy",
        label_smoothing: float = 0.0,
        optimiser: Optimiser = "adamw",
        lr: float = 1e-3,
        weight_decay: float = 0.0,
        schedule: Schedule = "constant",
        decay: float = 0.96,
        patience: int | None = 10,
        architecture: dict[str, Any] | None = None,
        normalisation: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        if not (0 <= dropout < 1 and 0 <= label_smoothing < 1):
            raise ZooError("model.dropout and model.label_smoothing are shares, from 0 to below 1.")
        self.tasks = as_tasks(tasks)
        if architecture is None:
            self.architecture, usual = describe(
                backbone, pretrained=pretrained, input_px=input_px, arguments=backbone_args
            )
        else:
            self.architecture, usual = validated(Architecture, architecture, "architecture"), Normalisation()
        self.normalisation = validated(Normalisation, normalisation, "normalisation") if normalisation else usual
        self.save_hyperparameters(ignore="tasks", logger=False)
        self.hparams["tasks"] = [as_plain(task) for task in self.tasks]  # Plain values load with `weights_only`.
        self.input_px, self.frozen, self.patience = input_px, freeze, patience
        self._optimiser, self._lr, self._weight_decay = optimiser, lr, weight_decay
        self._schedule, self._decay = schedule, decay

        self.has_starting_weights = pretrained and self.architecture.repository is not None
        built = self.architecture if pretrained else replace(self.architecture, repository=None)
        self.encoder = Encoder(built, self.normalisation).requires_grad_(not freeze)
        keep_depthwise_in_fp32(self.encoder)
        self.norm = nn.BatchNorm1d(self.encoder.width, affine=False, momentum=None) if head_norm else None
        self.dropout = nn.Dropout(dropout)
        self.head = nn.Linear(self.encoder.width, sum(task.outputs for task in self.tasks))
        if head_norm:  # On features of unit variance, random weights are noise that a short training never removes.
            nn.init.zeros_(self.head.weight)
        self._losses = [TaskLoss(task, loss, label_smoothing) for task in self.tasks]
        self._metrics = {
            stage: [TaskMetrics(t, stage != "train") for t in self.tasks] for stage in ("train", "val", "test")
        }
        self._parts = nn.ModuleList([*self._losses, *(m for stage in self._metrics.values() for m in stage)])
        self.train()

    def train(self, mode: bool = True) -> "MultitaskModule":
        """A frozen backbone stays in eval mode, or BatchNorm would go on learning."""
        super().train(mode)
        self.encoder.train(mode and not self.frozen)
        return self

    def on_train_start(self) -> None:
        self.train()  # `fit` leaves the mode as it finds it.

    def setup(self, stage: str) -> None:
        datamodule = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "fit" and hasattr(datamodule, "training_targets"):
            for loss, targets in zip(self._losses, datamodule.training_targets().T, strict=True):
                loss.adapt(targets)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """Return each task's probabilities or values, for uint8 tiles shaped (n, size, size, 3)."""
        return {
            task.name: answer for task, answer in zip(self.tasks, self._answers(self._outputs(images)), strict=True)
        }

    def _outputs(self, images: Tensor) -> Sequence[Tensor]:
        features = images if images.ndim == 2 else self.encoder(images)
        with torch.autocast(self.device.type, enabled=False):
            features = features.to(self.head.weight.dtype)
            outputs = self.head(self.dropout(features if self.norm is None else self.norm(features)))
        return outputs.float().split([task.outputs for task in self.tasks], dim=1)

    def _answers(self, outputs: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(self._losses, outputs, strict=True)
        return [part.softmax(1) if loss.task.classes else part * loss.sd + loss.mean for loss, part in pairs]

    def _step(self, batch: Batch, stage: str) -> Tensor:
        """Return the mean loss of labelled tiles, over tasks.

        It divides by the training set's share of labelled tiles, not the batch's, so that it adds up exactly over
        ranks and accumulated batches.
        """
        outputs = self._outputs(batch.images)
        answers = self._answers([part.detach() for part in outputs])
        means = []
        for index, (loss, metrics) in enumerate(zip(self._losses, self._metrics[stage], strict=True)):
            losses = loss(outputs[index], batch.targets[:, index])
            metrics.update(answers[index], batch.targets[:, index], losses.detach(), batch.valid)
            means.append((losses * batch.weights).mean() / loss.labelled_share)
        return torch.stack(means).mean()

    def training_step(self, batch: Batch, batch_idx: int) -> Tensor:
        return self._step(batch, "train")

    def validation_step(self, batch: Batch, batch_idx: int) -> None:
        self._step(batch, "val")

    def test_step(self, batch: Batch, batch_idx: int) -> None:
        self._step(batch, "test")

    def predict_step(self, batch: Batch, batch_idx: int) -> dict[str, Tensor]:
        """Return each task's answers, and the store's `rows` that they belong to."""
        return {name: values[batch.valid] for name, values in (self(batch.images) | {"rows": batch.rows}).items()}

    def on_train_epoch_end(self) -> None:
        self._log_scores("train")

    def on_validation_epoch_end(self) -> None:
        self._log_scores("val")

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def _log_scores(self, stage: str) -> None:
        by_task = {task.name: m.finish() for task, m in zip(self.tasks, self._metrics[stage], strict=True)}
        logged = {f"{stage}_{task}_{name}": v for task, scores in by_task.items() for name, v in scores.items()}
        if losses := [scores["loss"] for scores in by_task.values() if scores]:
            logged[f"{stage}_loss"] = sum(losses) / len(losses)
            self.require_finite(logged[f"{stage}_loss"])
        self.log_dict(logged, sync_dist=True, reduce_fx="max")  # Ranks hold equal values, which a mean could round.

    def require_finite(self, loss: float) -> None:
        if not math.isfinite(loss):
            raise ZooError(
                f"The loss became {loss} in epoch {self.current_epoch + 1}. Lower --model.lr, or try "
                "--trainer.precision 32-true, in a new run folder."
            )

    def configure_callbacks(self) -> list[Callback]:
        if self.patience is None:
            return []
        return [EarlyStopping("val_loss", patience=self.patience, check_on_train_epoch_end=False)]

    def configure_optimizers(self) -> Any:
        learning = [parameter for parameter in self.parameters() if parameter.requires_grad]
        # Lightning cannot clip gradients for a fused optimiser, which unscales them itself. Fused SGD leaves its
        # momentum uninitialised when fp16 overflows at the first step.
        fused = self.device.type in ("cpu", "cuda") and not self.trainer.gradient_clip_val and self._optimiser != "sgd"
        settings: dict[str, Any] = {"lr": self._lr, "weight_decay": self._weight_decay, "fused": fused}
        if self._optimiser == "sgd":
            optimiser: torch.optim.Optimizer = torch.optim.SGD(learning, momentum=0.9, **settings)
        else:
            optimiser = (torch.optim.Adam if self._optimiser == "adam" else torch.optim.AdamW)(learning, **settings)
        if self._schedule == "constant":
            return optimiser
        self.trainer.fit_loop.setup_data()  # With only `max_steps`, Lightning has not yet counted the batches.
        total = self.trainer.estimated_stepping_batches
        per_epoch = math.ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)

        def factor(step: int) -> float:
            # A function of the step alone, so a run that is given more epochs goes on along the longer curve.
            if self._schedule == "exponential":
                return self._decay ** (step / per_epoch)
            warm_up = max(1, round(WARM_UP_SHARE * total))
            if step < warm_up:
                return (step + 1) / warm_up
            return (1 + math.cos(math.pi * (step + 1 - warm_up) / (total + 1 - warm_up))) / 2

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimiser, factor)
        return {"optimizer": optimiser, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["target_scales"] = [[loss.mean, loss.sd] for loss in self._losses]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for loss, (mean, sd) in zip(self._losses, checkpoint["target_scales"], strict=True):
            loss.mean, loss.sd = mean, sd

    def _output_scales(self) -> tuple[np.ndarray, np.ndarray]:
        counts = [task.outputs for task in self.tasks]
        means, sds = np.repeat([[loss.mean, loss.sd] for loss in self._losses], counts, axis=0).T
        return means, sds

    def head_arrays(self) -> dict[str, np.ndarray]:
        """Return the heads as one linear map from raw features, with all scaling folded in."""
        weight, bias = (arrays(self.head)[name].astype(np.float64) for name in ("weight", "bias"))
        if self.norm is not None:
            statistics = arrays(self.norm)
            weight = weight / np.sqrt(statistics["running_var"] + self.norm.eps)
            bias = bias - weight @ statistics["running_mean"]
        means, sds = self._output_scales()
        return {"weight": (weight * sds[:, None]).astype(np.float32), "bias": (bias * sds + means).astype(np.float32)}

    def start_from(self, model: StoredModel) -> None:
        """Take a model's encoder (its first, in an ensemble) and its outputs for the classes that match by name.

        Regression heads start afresh, since they work in the new training set's units; so do all with `head_norm`.
        """
        if weights := model.part("encoders.0"):
            load_arrays(self.encoder.backbone, weights)
            self.has_starting_weights = False
        if self.norm is not None:
            return
        known = [column for task in model.config.tasks for column in task.columns]
        wanted = [column if task.classes else None for task in self.tasks for column in task.columns]
        head = model.part("heads.0")
        with torch.no_grad():
            for index, column in enumerate(wanted):
                if column in known:
                    self.head.weight[index] = torch.tensor(head["weight"][known.index(column)])
                    self.head.bias[index] = float(head["bias"][known.index(column)])
