"""`zoo.load`."""

from typing import Any

from zoo.files import PathLike
from zoo.inference.engines import Precision
from zoo.inference.predictor import Predictor
from zoo.models.catalogue import locate
from zoo.models.stored import StoredModel
from zoo.progress import is_quiet, quiet


def load(
    model: PathLike,
    *,
    device: str = "auto",
    precision: Precision = "auto",
    tta: bool | None = None,
    progress: bool = False,
) -> Predictor:
    """Load a model by catalogue name, folder or `hf-hub:org/name@revision`, after verifying its checksums.

    `device` is auto (every local GPU, else the CPU), cpu or cuda:N. `precision` fp32 is the plain torch path;
    int8 is faster on CPUs, and checks itself against fp32. `progress` shows a download.
    """
    with quiet(not progress):
        folder = locate(model)
    return Predictor(StoredModel.open(folder), device=device, precision=precision, tta=tta, folder=folder)


def as_predictor(model: PathLike | Predictor, **options: Any) -> Predictor:
    """Let a command take a loaded model, as well as a name."""
    return model if isinstance(model, Predictor) else load(model, progress=not is_quiet(), **options)
