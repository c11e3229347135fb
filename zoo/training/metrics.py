"""Running scores by tile, for curves and early stopping. Every state is a sum, so device count changes nothing."""

import torch
from torch import Tensor, nn
from torchmetrics import SumMetric
from torchmetrics.classification import MulticlassAUROC, MulticlassConfusionMatrix

from zoo.spec import Task

MASKED = -1


def _sum() -> SumMetric:
    return SumMetric(nan_strategy="disable")  # A NaN must show, and looking for one would stall a GPU.


class TaskMetrics(nn.Module):
    """Means over classes are macro, and leave out classes with no tiles, which torchmetrics would score as zero."""

    def __init__(self, task: Task, ranked: bool) -> None:
        """`ranked` adds AUROC, which is too slow to update at every training step."""
        super().__init__()
        self.loss, self.labelled = _sum(), _sum()
        self.error = None if task.classes else _sum()
        shared = {"num_classes": task.outputs, "ignore_index": MASKED, "validate_args": False}
        self.confusion = MulticlassConfusionMatrix(**shared) if task.classes else None  # type: ignore[arg-type]
        self.auroc = None
        if task.classes and ranked:
            self.auroc = MulticlassAUROC(average=None, thresholds=200, **shared)  # type: ignore[arg-type]

    def update(self, answers: Tensor, targets: Tensor, losses: Tensor, valid: Tensor) -> None:
        """`answers` are probabilities or values: given logits, torchmetrics would guess which, batch by batch."""
        counted = valid & ~targets.isnan()
        self.loss.update(losses * counted)
        self.labelled.update(counted.float())
        if self.error is not None:
            self.error.update((answers[:, 0] - targets.nan_to_num()).abs() * counted)
        for metric in (self.confusion, self.auroc):
            if metric is not None:
                metric.update(answers, torch.where(counted, targets, MASKED).long())

    def finish(self) -> dict[str, float]:
        """Gather over ranks, reset, and return the scores that are defined."""
        scores: dict[str, Tensor] = {}
        if (labelled := self.labelled.compute()) > 0:
            scores["loss"] = self.loss.compute() / labelled
            if self.error is not None:
                scores["mae"] = self.error.compute() / labelled
            if self.confusion is not None:
                counts = self.confusion.compute()
                present = counts.sum(1) > 0
                scores["accuracy"] = counts.trace() / counts.sum()
                scores["balanced_accuracy"] = (counts.diag() / counts.sum(1))[present].mean()
                if self.auroc is not None and present.sum() > 1:
                    scores["auroc"] = self.auroc.compute()[present].mean()
        for metric in self.children():
            metric.reset()  # type: ignore[operator]
        return {name: float(value) for name, value in scores.items()}
