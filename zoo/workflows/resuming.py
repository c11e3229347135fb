"""Whether the run that a folder holds is the one now asked for, and so may be resumed."""

from pathlib import Path
from typing import Any

import pandas as pd

from zoo.errors import ZooError, listing
from zoo.recipe import as_plain
from zoo.spec.recipe import Recipe
from zoo.training.plan import MANIFEST, Plan, Settings, read_settings
from zoo.training.trainer import DEFAULT_EPOCHS

# These do not change what is learnt. The epoch limit may only grow.
MAY_CHANGE = {"name", "description", "credit", "logger", "checkpoint_every_s", "data.workers"} | {
    f"trainer.{key}"
    for key in (
        "max_epochs",
        "devices",
        "num_nodes",
        "accelerator",
        "logger",
        "log_every_n_steps",
        "enable_progress_bar",
    )
}


def earlier_run(folder: Path) -> Settings | None:
    """A start that learnt nothing, or Lightning's smoke test, may be replaced."""
    learnt = ("model", "folds/*/finished.json", "folds/*/checkpoints/[!.]*.ckpt")
    if not (folder / MANIFEST).exists() or not any(any(folder.glob(pattern)) for pattern in learnt):
        return None
    earlier = read_settings(folder)
    return None if earlier.recipe.trainer.get("fast_dev_run") else earlier


def require_same_settings(folder: Path, earlier: Settings, recipe: Recipe, identity: dict[str, Any]) -> None:
    before, now = _flat(as_plain(earlier.recipe)), _flat(as_plain(recipe))
    changed = [
        f"{key} was {before.get(key, 'unset')}"
        for key in sorted(before.keys() | now.keys())
        if before.get(key) != now.get(key) and key not in MAY_CHANGE and not key.startswith("trainer.logger.")
    ]
    if (limit := before.get("trainer.max_epochs", DEFAULT_EPOCHS)) > now.get("trainer.max_epochs", DEFAULT_EPOCHS):
        changed.append(f"trainer.max_epochs was {limit}, and may only grow")
    if earlier.store_fingerprint != identity["store_fingerprint"]:
        changed.append("the store held other tiles")
    if earlier.init_checksum != identity["init_checksum"]:
        changed.append("--init was different")
    if changed:
        raise ZooError(f"{folder} holds another run: {listing(changed, 5)}. Undo the change, or name a new --out.")


def require_same_labels(earlier: Plan, frame: pd.DataFrame) -> None:
    if not _as_text(earlier.frame.drop(columns="group", errors="ignore")).equals(_as_text(frame)):
        raise ZooError(f"{earlier.folder} holds a run with other labels or ids. Give the same --table, or a new --out.")


def _as_text(frame: pd.DataFrame) -> pd.DataFrame:
    return frame.astype("str").sort_index(axis=1).reset_index()


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
