"""Training a plan's networks, one job after another. Every rank runs this."""

import statistics
from dataclasses import asdict
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from lightning.pytorch.plugins.environments import ClusterEnvironment

from zoo.errors import ZooError
from zoo.files import write_json
from zoo.images import resize
from zoo.inference.engines import Precision
from zoo.inference.features import cached_features, write_features
from zoo.inference.predictor import Predictor
from zoo.inference.staining import spread
from zoo.models.config import Normalisation
from zoo.models.stored import StoredModel
from zoo.progress import say
from zoo.recipe import as_plain
from zoo.training import ranks
from zoo.training.bundling import stored_module
from zoo.training.callbacks import EpochProgress, Reseed, Resume
from zoo.training.datamodule import TileDataModule
from zoo.training.failures import explained
from zoo.training.logs import run_logger
from zoo.training.module import MultitaskModule
from zoo.training.papers import checked_module
from zoo.training.plan import FINAL, Job, Plan
from zoo.training.trainer import (
    DEFAULT_EPOCHS,
    device_count,
    keep_freed_memory,
    make_trainer,
    plain_output,
    prediction_device,
)

NORMALISATION_TILES = 2000


def build_module(plan: Plan, normalisation: Normalisation | None = None, **changes: Any) -> MultitaskModule:
    settings, init = plan.settings, plan.init()
    kind, arguments = checked_module(plan.recipe.module, plan.recipe.model)
    arguments |= {
        "input_px": settings.tile.input_px,
        "architecture": as_plain(settings.architecture),
        "normalisation": as_plain(normalisation or settings.normalisation),
        "pretrained": init.config.head_only if init else settings.architecture.repository is not None,
    }
    torch.manual_seed(plan.recipe.seed)
    module = kind(settings.tasks, **arguments | changes)
    if init:
        module.start_from(init)
    return module


def stored(plan: Plan, module: MultitaskModule) -> StoredModel:
    recipe, settings = plan.recipe, plan.settings
    model = stored_module(
        module, settings.tile, stain=settings.stain, licence=recipe.licence, pooling=recipe.pooling, tta=recipe.tta
    )
    return model.halved() if recipe.storage == "float16" else model


def run_predictor(plan: Plan, model: StoredModel) -> Predictor:
    """A run predicts on the kind of device that it trains on, and in plain fp32 if it trains in that."""
    options = plan.recipe.trainer
    precision: Precision = "fp32" if options.get("precision") in (32, "32-true") else "auto"
    return Predictor(model, device=prediction_device(options), precision=precision)


def frozen_features(plan: Plan) -> Path | None:
    """Return the cached features of the whole store, where every epoch and fold would compute the same ones."""
    recipe = plan.recipe
    if recipe.data.augment or recipe.normalise == "dataset" or not plan.settings.frozen:
        return None
    if (own := plan.folder / "folds" / "features.npy").exists():
        return own
    encoder = run_predictor(plan, stored(plan, build_module(plan)))
    try:
        return cached_features(encoder, plan.store)
    except OSError as error:  # On a cluster, home is often small or read-only.
        say(f"The cache cannot take the features ({error.strerror}), so they go in {own}.")
    write_features(encoder, plan.store, np.arange(len(plan.store)), own)
    return own


def dataset_normalisation(plan: Plan, rows: np.ndarray) -> Normalisation:
    """Measure the mean and SD of an even sample of the training tiles."""
    reader, size_px = plan.store.reader(), plan.settings.tile.read_px
    tiles = (resize(reader.pixels(int(row), size_px), size_px) for row in spread(rows, NORMALISATION_TILES))
    means, sds = np.array([cv2.meanStdDev(tile) for tile in tiles])[..., 0].transpose(1, 0, 2) / 255
    sd = np.sqrt((sds**2).mean(axis=0) + means.var(axis=0)).clip(1e-3)
    return Normalisation(tuple(means.mean(axis=0).round(6).tolist()), tuple(sd.round(6).tolist()))


def fit_on_all_devices(plan: Plan, features: Path | None, cluster: ClusterEnvironment | None = None) -> None:
    """Train what is left of a saved plan: in this process, unless it takes several and nothing has started them."""
    if not plan.unfinished():
        return
    if cluster is None and plan.recipe.trainer.get("num_nodes", 1) != 1:
        raise ZooError("Several nodes need a launcher. Start this command on each with torchrun or srun.")
    if cluster is None and (count := device_count(plan.recipe.trainer)) > 1:
        ranks.run_ranks(plan.folder, count)
    else:
        fit_unfinished(plan, features, cluster)


def fit_unfinished(plan: Plan, features: Path | None = None, cluster: ClusterEnvironment | None = None) -> None:
    keep_freed_memory()
    jobs, features = plan.unfinished(), features or frozen_features(plan)
    with plain_output(), explained():
        for job in jobs:
            fit(plan, job, features, cluster)


def fit(plan: Plan, job: Job, features: Path | None, cluster: ClusterEnvironment | None) -> None:
    recipe, settings = plan.recipe, plan.settings
    options = recipe.trainer | (ranks.shape(cluster) if cluster else {})
    limit = options.get("max_epochs", DEFAULT_EPOCHS)
    if job.name == FINAL:
        options["max_epochs"] = round(statistics.median(fold.outcome()["best_epoch"] for fold in plan.folds()))
    seed = int(np.random.SeedSequence([recipe.seed, job.number]).generate_state(1)[0])
    data = TileDataModule(
        plan.store, rows=job.rows, tile=settings.tile, seed=seed, stain=settings.stain, features=features,
        **asdict(recipe.data),
    )  # fmt: skip
    normalisation = dataset_normalisation(plan, job.rows.train) if recipe.normalise == "dataset" else None
    validates = bool(data.val_dataloader()) and options.get("limit_val_batches") != 0
    module = build_module(plan, normalisation, **({} if validates else {"patience": None}))
    module.strict_loading = not module.frozen
    resume = Resume(job.folder / "checkpoints", job.name, recipe.checkpoint_every_s)
    with run_logger(recipe.logger, job.folder, plan.folder.name, job.name) as logger:
        trainer = make_trainer(options, [Reseed(seed), EpochProgress(job.name), resume], logger, cluster)
        trainer.fit(module, datamodule=data, ckpt_path=resume.latest(trainer.world_size), weights_only=True)
    if trainer.is_global_zero:
        module.load_state_dict(resume.best.get("weights", {}), strict=False)
        stored(plan, module).save(job.folder / "network")
        best_epoch = resume.best.get("epoch", max(1, len(resume.history)))
        outcome = {"limit": limit, "stopped_early": trainer.should_stop, "best_epoch": best_epoch}
        write_json(job.marker, outcome | {"history": resume.history})
        if trainer.global_step < trainer.max_steps and not trainer.should_stop:
            say(f"Stopped after {trainer.global_step:,} steps by trainer.max_epochs, which is {trainer.max_epochs}.")
    trainer.strategy.barrier()
