"""A plain Lightning Trainer, with fast defaults and a recipe's `trainer` section on top."""

import ctypes
import inspect
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import callbacks, loggers, plugins, profilers, strategies
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from timm.layers import convert_sync_batchnorm

from zoo.errors import ZooError, suggestion
from zoo.training.failures import refused

DEFAULT_EPOCHS = 20


class SyncBatchNorm(plugins.TorchSyncBatchNorm):
    """Torch's own conversion drops the activation that timm fuses into EfficientNet's and ResNetV2's BatchNorm."""

    def apply(self, model: torch.nn.Module) -> torch.nn.Module:
        return convert_sync_batchnorm(model)

    def revert(self, model: torch.nn.Module) -> torch.nn.Module:
        return model  # The weights keep their names, and only they are used afterwards.


class DirectCheckpoints(plugins.TorchCheckpointIO):
    """Lightning's own goes by way of the temporary folder, which may be small, and where a kill leaves a copy."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        if "://" in str(path):  # A recipe's own ModelCheckpoint may name a bucket.
            return super().save_checkpoint(checkpoint, path, storage_options)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("wb") as file:
            torch.save(checkpoint, file)


def check_options(options: Mapping[str, Any]) -> None:
    accepted = inspect.signature(Trainer.__init__).parameters.keys() - {"self"}
    for key in options.keys() - accepted:
        raise ZooError(f"Unknown key trainer.{key}. {suggestion(key, accepted)}")
    if options.get("overfit_batches"):
        raise ZooError("trainer.overfit_batches replaces the sampler. Use --train_patients 2 for the same check.")
    if any(word in str(options.get("strategy")) for word in ("spawn", "fork", "notebook")):
        raise ZooError("zoo starts the processes itself, also from a notebook. Leave trainer.strategy unset.")
    epochs = options.get("max_epochs", DEFAULT_EPOCHS)
    if not isinstance(epochs, int) or epochs < 1:
        raise ZooError(f"trainer.max_epochs must be a whole number from 1 up, not {epochs}.")


def uses_gpus(options: Mapping[str, Any]) -> bool:
    return options.get("accelerator", "auto") != "cpu" and torch.cuda.is_available()


def device_count(options: Mapping[str, Any]) -> int:
    """Count the processes on this machine. By default that is one per GPU, or one on CPUs."""
    devices = options.get("devices", "auto")
    if devices in ("auto", -1):
        return torch.cuda.device_count() if uses_gpus(options) else 1
    count = len(devices) if isinstance(devices, list) else devices
    if not isinstance(count, int) or count < 1:
        raise ZooError(f"trainer.devices takes a count, a list of GPUs such as [0, 2], or auto, not {devices}.")
    if uses_gpus(options) and count > torch.cuda.device_count():
        raise ZooError(f"trainer.devices is {count}, but this machine has {torch.cuda.device_count()} GPUs.")
    return count


def prediction_device(options: Mapping[str, Any]) -> str:
    """Name the devices that a run trains on, as `zoo.load` takes them."""
    if not uses_gpus(options):
        return "cpu"
    listed = options["devices"] if isinstance(options.get("devices"), list) else range(device_count(options))
    return ",".join(f"cuda:{index}" for index in listed)


def fastest_precision(on_gpus: bool) -> str:
    """Emulated bf16 is slower than fp32, so it is used only where the hardware has it."""
    if on_gpus:
        return "bf16-mixed" if torch.cuda.is_bf16_supported(including_emulation=False) else "16-mixed"
    return "bf16-mixed" if torch.cpu.get_capabilities().get("avx512_bf16") else "32-true"


def keep_freed_memory() -> None:
    """glibc hands every large activation back to the kernel, and each step then faults the same pages in again."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        trim_threshold, mmap_max = -1, -4
        mallopt(trim_threshold, 2**31 - 1)
        mallopt(mmap_max, 0)


def make_trainer(
    options: Mapping[str, Any], own: Sequence[callbacks.Callback], logger: Any, cluster: ClusterEnvironment | None
) -> Trainer:
    on_gpus, given = uses_gpus(options), {key: _built(value) for key, value in options.items()}
    several = device_count(options) * given.get("num_nodes", 1) > 1
    defaults = {
        "accelerator": "cuda" if on_gpus else "cpu",
        "strategy": strategies.DDPStrategy(gradient_as_bucket_view=True) if several else "auto",
        "precision": fastest_precision(on_gpus),
        "benchmark": on_gpus and not given.get("deterministic"),
        "max_epochs": DEFAULT_EPOCHS,
        "logger": logger,
        "num_sanity_val_steps": 0,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    # So that statistics are the global batch's. Torch has none for CPUs.
    synchronised = [SyncBatchNorm()] if given.pop("sync_batchnorm", several) and on_gpus else []
    own_plugins = [cluster or LightningEnvironment(), DirectCheckpoints(), *synchronised]
    for key, ours in (("callbacks", own), ("plugins", own_plugins)):
        theirs = given.get(key) or []
        given[key] = [*ours, *(theirs if isinstance(theirs, list) else [theirs])]
    given.pop("enable_checkpointing", None)  # It governs Lightning's own checkpoints, which a run replaces.
    try:
        trainer = Trainer(**defaults | given)
    except (MisconfigurationException, TypeError, ValueError, AttributeError) as error:
        raise refused(error) from error
    # Lightning would answer SIGTERM with a broadcast that no other rank expects, and then exit with status 0.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    return trainer


def _built(value: Any) -> Any:
    """Build LightningCLI's `{class_path, init_args}`, for Lightning's own classes only: a recipe may not run code."""
    if isinstance(value, list):
        return [_built(item) for item in value]
    if not (isinstance(value, dict) and "class_path" in value):
        return value
    homes = (callbacks, loggers, plugins, profilers, strategies)
    known = {name: kind for home in homes for name, kind in vars(home).items() if isinstance(kind, type)}
    if (name := str(value["class_path"]).rpartition(".")[2]) not in known:
        raise ZooError(f"{value['class_path']} is not one of Lightning's classes. Use it in a Trainer of your own.")
    try:
        return known[name](**value.get("init_args", {}))
    except (MisconfigurationException, TypeError, ImportError) as error:
        raise ZooError(f"trainer: could not build {name}: {error}") from error


@contextmanager
def plain_output() -> Iterator[None]:
    """Hide Lightning's banners, and its advice on what is deliberate here."""
    logs = [logging.getLogger(f"lightning.{name}") for name in ("pytorch", "fabric")]
    levels = [log.level for log in logs]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.|torchmetrics\.")
        try:
            for log in logs:
                log.setLevel(logging.ERROR)
            yield
        finally:
            for log, level in zip(logs, levels, strict=True):
                log.setLevel(level)
