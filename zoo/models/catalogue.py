"""Finding a model by name."""

from pathlib import Path

from zoo.errors import ZooError
from zoo.files import PathLike


def locate(model: PathLike) -> Path:
    """Return the folder of a model's bundle."""
    if not Path(model).is_dir():
        raise ZooError(f"There is no model at {model}. Name a run's model/ folder.")
    return Path(model)
