"""Whether a network bundle's config and tensors fit together. Checksums prove only that it is whole."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from zoo.models.config import TEXTURE_WIDTH, Architecture, ModelConfig

Shape = tuple[int, ...]

# Well above any timm architecture's widths and depths. Sizes that multiply are bounded when the network is built.
MAX_ARGUMENT = 65_536
MAX_MEMBERS = 1000
STAIN_SHAPES: dict[str, dict[str, Shape]] = {
    "macenko": {"stains": (2, 3), "peaks": (2,)},
    "reinhard": {"mean": (3,), "spread": (3,)},
}


def faults(config: ModelConfig, tensors: Mapping[str, np.ndarray]) -> Iterator[str]:
    """Yield what is wrong, as clauses; take the first only. An encoder's tensors are checked when it is built."""
    yield from _architecture_faults(config.architecture)
    if not 1 <= config.members <= MAX_MEMBERS:
        yield f"it has {config.members} members, outside the limit of 1 to {MAX_MEMBERS:,}"
    if len({task.name for task in config.tasks}) < len(config.tasks):
        yield "two of its tasks have one name"
    if not all(_finite([each.mean, each.std], (2, 3)) and min(each.std) > 0 for each in config.normalisation):
        yield "its normalisation needs finite means, and standard deviations above 0"
    if not np.isfinite([config.tile.mpp or 1, *(task.temperature for task in config.tasks)]).all():
        yield "its pixel size or a temperature is infinite"
    if config.stain is not None:
        shapes = STAIN_SHAPES.get(str(config.stain.get("method")))
        if not shapes or not all(_finite(config.stain.get(key), shape) for key, shape in shapes.items()):
            yield "its stain reference is neither Macenko's nor Reinhard's"
    if (stage := config.second_stage) is not None and not (
        isinstance(stage.get("covariates"), dict) and isinstance(stage.get("stages"), list) and stage["stages"]
    ):
        yield "its second stage lacks its covariates or its models"
    for index in range(len(config.normalisation)):
        stored = any(name.startswith(f"encoders.{index}.") for name in tensors)
        if not stored and not (config.head_only and config.architecture.repository):
            yield "it holds no encoder weights, and names none to download"
    for name, shape in _expected_shapes(config, tensors).items():
        if name not in tensors:
            yield f"it lacks the tensor {name}"
        elif tensors[name].shape != shape or not tensors[name].size:
            yield f"its tensor {name} is shaped {tensors[name].shape}, which does not fit its tasks and other tensors"
        elif tensors[name].dtype.kind != "f" or not np.isfinite(tensors[name]).all():
            yield f"its tensor {name} does not hold finite floating-point numbers"


def _architecture_faults(architecture: Architecture) -> Iterator[str]:
    if architecture.repository and not re.fullmatch(r"[0-9a-f]{40}", architecture.revision or ""):
        yield f"it does not pin its backbone, {architecture.repository}, to a commit"
    for key, value in architecture.arguments.items():
        if not _plain(value):
            yield f"its architecture's argument {key} is not a word, a number up to {MAX_ARGUMENT:,} or a list of them"


def _plain(value: Any, depth: int = 2) -> bool:
    if isinstance(value, list):
        return depth > 0 and len(value) <= 256 and all(_plain(item, depth - 1) for item in value)
    if isinstance(value, str):
        return re.fullmatch(r"[\w-]{0,64}", value) is not None
    return value is None or (isinstance(value, int | float) and abs(value) <= MAX_ARGUMENT)


def _finite(value: Any, shape: Shape) -> bool:
    try:
        return np.shape(value) == shape and bool(np.isfinite(value).all())
    except (TypeError, ValueError):
        return False


def _expected_shapes(config: ModelConfig, tensors: Mapping[str, np.ndarray]) -> dict[str, Shape]:
    def size(name: str, axis: int) -> int:
        return tensors[name].shape[axis] if name in tensors and tensors[name].ndim == 2 else 0

    width, hidden = size("heads.0.weight", 1), size("heads.0.attend.weight", 1)
    layers = {"": (sum(task.outputs for task in config.tasks), width)}
    if "heads.0.attend.weight" in tensors:
        layers |= {"content.": (hidden, width), "gate.": (hidden, width), "attend.": (len(config.tasks), hidden)}
    shapes: dict[str, Shape] = {}
    for member in range(config.members):
        for layer, shape in layers.items():
            shapes |= {f"heads.{member}.{layer}weight": shape, f"heads.{member}.{layer}bias": shape[:1]}
    if any(name.startswith("familiar.") for name in tensors):
        used = min(size("familiar.whitening", 0), TEXTURE_WIDTH)
        shapes |= {"familiar.centre": (used,), "familiar.scale": (used,), "familiar.limit": (1,)}
        shapes["familiar.whitening"] = (used, used)
    return shapes
