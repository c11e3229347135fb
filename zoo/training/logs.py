"""Where a fold's curves go."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lightning.pytorch import loggers


@contextmanager
def run_logger(kind: str, folder: Path, run: str, name: str) -> Iterator[loggers.Logger]:
    """Yield a logger of one fold's own. With no W&B key it logs offline, as a prompt would kill an unattended job."""
    if kind == "csv":
        yield loggers.CSVLogger(folder, name="logs")
        return
    import wandb
    from wandb.sdk.lib import wbauth

    keyed = os.environ.get("WANDB_API_KEY") or wbauth.read_netrc_auth(host=wandb.setup().settings.base_url)
    mode = os.environ.get("WANDB_MODE", "online" if keyed else "offline")
    project = os.environ.get("WANDB_PROJECT", "glioma-zoo")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield loggers.WandbLogger(f"{run} {name}", folder, project=project, group=run, mode=mode)
    finally:
        wandb.finish()
