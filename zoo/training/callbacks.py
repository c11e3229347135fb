"""What makes a run repeatable, resumable and visible."""

import math
import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Callback, Checkpoint
from torchmetrics import Metric

from zoo.files import replacing
from zoo.progress import progress, say

# Looking at the loss, or agreeing on the time, makes every GPU wait.
LOOK_EVERY = 10


class Reseed(Callback):
    """Seeds dropout by position, so that it does not depend on where a run was resumed."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        position = [self.seed, trainer.current_epoch, batch_idx, trainer.global_rank]
        seed = int(np.random.SeedSequence(position).generate_state(1)[0])
        torch.default_generator.manual_seed(seed)
        if pl_module.device.type == "cuda":
            torch.cuda.manual_seed(seed)


class EpochProgress(Callback):
    def __init__(self, name: str) -> None:
        self.name, self._bar = name, ExitStack()
        self._advance: Callable[[int], None] | None = None

    def on_train_batch_end(self, trainer: Trainer, _: LightningModule, outputs: Any, batch: Any, index: int) -> None:
        if not trainer.is_global_zero:
            return
        if self._advance is None:  # Lightning starts no epoch when it resumes within one.
            title = f"{self.name}, epoch {trainer.current_epoch + 1}"
            self._advance = self._bar.enter_context(progress(title, int(trainer.num_training_batches)))
            self._advance(index)
        self._advance(1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar.close()
        self._advance = None

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._bar.close()


def _learnt(state: dict[str, torch.Tensor], module: Any) -> dict[str, torch.Tensor]:
    """Leave out a frozen encoder, which can be gigabytes and is built again from the same weights."""
    return {name: tensor for name, tensor in state.items() if not (module.frozen and name.startswith("encoder."))}


def _metrics(module: LightningModule) -> list[Metric]:
    return [part for part in module.modules() if isinstance(part, Metric)]


class Resume(Checkpoint):
    """Keeps the history, the best weights, and two checkpoints that depend on neither improvement nor the logger.

    `epoch.ckpt` is the last whole epoch. `step-<world size>.ckpt` is newer, and suits only that many devices.
    """

    def __init__(self, folder: Path, name: str, every_s: float) -> None:
        self.folder, self.name, self.every_s = folder, name, every_s
        self.history: list[dict[str, float]] = []
        self.best: dict[str, Any] = {"loss": math.inf}
        self._saved_s = time.monotonic()

    def latest(self, world_size: int) -> Path | None:
        for path in filter(Path.exists, (self.folder / f"step-{world_size}.ckpt", self.folder / "epoch.ckpt")):
            if zipfile.is_zipfile(path):
                return path
            say(f"{path} is cut short, as after a power cut, so training goes on from before it.")
        return None

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "best": self.best}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self.best = state_dict["history"], state_dict["best"]

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"] = _learnt(checkpoint["state_dict"], pl_module)
        # The epoch's running sums, or its training scores would cover only the steps after a resume.
        own = [{name: getattr(metric, name).cpu() for name in metric.metric_state} for metric in _metrics(pl_module)]
        by_rank = [own] * trainer.world_size
        if trainer.world_size > 1:
            torch.distributed.all_gather_object(by_rank, own)
        checkpoint["running_sums"] = by_rank

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if len(by_rank := checkpoint["running_sums"]) == trainer.world_size:  # Else it is of a whole epoch.
            for metric, sums in zip(_metrics(pl_module), by_rank[trainer.global_rank], strict=True):
                for name, value in sums.items():
                    setattr(metric, name, value.to(metric.device))

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        steps, within_step = divmod(index + 1, trainer.accumulate_grad_batches)
        validates_next = (index + 1) % (trainer.val_check_batch or math.inf) == 0  # A resume would skip that.
        if within_step or validates_next or trainer.is_last_batch or (self.every_s and steps % LOOK_EVERY):
            return
        module.require_finite(float(outputs["loss"]))
        if trainer.strategy.broadcast(time.monotonic() - self._saved_s >= self.every_s):
            self._save(trainer, f"step-{trainer.world_size}.ckpt")

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        loss = float(trainer.callback_metrics.get("val_loss", math.inf))
        if module.patience is not None and not trainer.sanity_checking and loss < self.best["loss"]:
            weights = {name: t.detach().cpu().clone() for name, t in _learnt(module.state_dict(), module).items()}
            self.best = {"loss": loss, "epoch": trainer.current_epoch + 1, "weights": weights}

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        scores = {name: float(value) for name, value in trainer.callback_metrics.items()}
        self.history.append({"epoch": trainer.current_epoch + 1, **scores})
        if trainer.is_global_zero:
            shown = (f"{name} {value:.3f}" for name, value in sorted(scores.items()) if name.count("_") == 1)
            say(f"{self.name}, epoch {trainer.current_epoch + 1} of {trainer.max_epochs}: {', '.join(shown)}")
        # A stop is not saved with a checkpoint. After a kill, the last epoch is trained again and stops again.
        if not trainer.should_stop:
            self._save(trainer, "epoch.ckpt")

    def _save(self, trainer: Trainer, name: str) -> None:
        if not trainer.is_global_zero:
            trainer.save_checkpoint(self.folder / name, weights_only=False)  # Takes part, but only rank 0 writes.
            return
        with replacing(self.folder / name) as draft:
            trainer.save_checkpoint(draft, weights_only=False)
            for older in self.folder.glob("step-*.ckpt"):
                if older.name != name:
                    older.unlink()
        self._saved_s = time.monotonic()
