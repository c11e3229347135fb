"""The papers' losses, per tile, with class counts from the whole training set rather than from a batch."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from zoo.spec import Task

LossName = Literal["cross_entropy", "weighted", "class_balanced_focal"]

# CHARM's settings for the class-balanced focal loss of Cui et al. (2019).
FOCAL_BETA = 0.9999
FOCAL_GAMMA = 1.0


def class_weights(counts: np.ndarray, loss: LossName) -> np.ndarray:
    """Weigh classes so that the mean weight over training tiles is 1. A class that training lacks weighs 1."""
    present = counts > 0
    weights = np.ones(len(counts))
    if loss != "cross_entropy" and present.any():
        seen = counts[present]
        raw = 1 / seen if loss == "weighted" else 1 / (1 - FOCAL_BETA**seen)
        weights[present] = raw * seen.sum() / (raw * seen).sum()
    return weights


class TaskLoss(nn.Module):
    """One task's loss. A regression head works in training SDs from the training mean, whatever the label's units."""

    weights: Tensor

    def __init__(self, task: Task, name: LossName, label_smoothing: float) -> None:
        super().__init__()
        self.task, self.name, self.label_smoothing = task, name, label_smoothing
        self.register_buffer("weights", torch.ones(task.outputs), persistent=False)
        self.labelled_share, self.mean, self.sd = 1.0, 0.0, 1.0

    def adapt(self, targets: np.ndarray) -> None:
        """Take class counts, or the mean and SD, from the training tiles' targets."""
        known = targets[~np.isnan(targets)]
        if not len(known):
            return
        self.labelled_share = len(known) / len(targets)
        if self.task.classes:
            counts = np.bincount(known.astype(int), minlength=self.task.outputs)
            self.weights.copy_(torch.from_numpy(class_weights(counts, self.name)))
        else:
            self.mean, self.sd = float(known.mean()), float(known.std()) or 1.0

    def forward(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Missing labels give 0 by multiplication, which keeps the head in the graph, as DDP requires."""
        known, filled = ~targets.isnan(), targets.nan_to_num()
        if not self.task.classes:
            return known * nn.functional.huber_loss(outputs[:, 0], (filled - self.mean) / self.sd, reduction="none")
        labels = filled.long()
        loss = nn.functional.cross_entropy(outputs, labels, reduction="none", label_smoothing=self.label_smoothing)
        if self.name == "class_balanced_focal":
            loss = loss * (1 - outputs.softmax(1).gather(1, labels[:, None])[:, 0]) ** FOCAL_GAMMA
        return known * self.weights[labels] * loss
