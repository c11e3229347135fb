"""A trained network as plain arrays, to and from a bundle. Needs no torch.

Tensors are named `encoders.<i>.<timm's name>` and `heads.<i>.<name>`. Other prefixes belong to what the model knows of
its training data: `seen` and `familiar`.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from zoo.errors import ZooError
from zoo.files import PathLike
from zoo.models.bundle import CONFIG, WEIGHTS, read_bundle, write_bundle
from zoo.models.config import KIND, ModelConfig
from zoo.models.soundness import faults
from zoo.predictions.table import check_task_names
from zoo.recipe import as_plain, validated

Arrays = Mapping[str, np.ndarray]


def prefixed(prefix: str, arrays: Arrays) -> dict[str, np.ndarray]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


@dataclass(frozen=True)
class StoredModel:
    """`checksum` is that of the bundle it was read from, and is lost on any change. `extras` are further files."""

    config: ModelConfig
    tensors: Arrays
    extras: Mapping[str, bytes] = field(default_factory=dict)
    checksum: str = ""

    @classmethod
    def open(cls, folder: PathLike) -> "StoredModel":
        bundle = read_bundle(folder, KIND)
        config = validated(ModelConfig, bundle.config, str(bundle.folder / CONFIG))
        check_task_names(config.tasks)
        if WEIGHTS not in bundle.files:
            raise ZooError(f"{bundle.folder / CONFIG} does not list {WEIGHTS}. Copy or download the model again.")
        try:
            tensors = safetensors.numpy.load_file(bundle.folder / WEIGHTS)
        except (safetensors.SafetensorError, TypeError, AttributeError) as error:  # NumPy lacks some dtypes.
            raise ZooError(f"{bundle.folder / WEIGHTS} cannot be read ({error}). Copy the model again.") from error
        if fault := next(faults(config, tensors), None):
            raise ZooError(f"{bundle.folder} cannot be used: {fault}. Ask its author for a sound copy.")
        extras = {name: (bundle.folder / name).read_bytes() for name in bundle.files if name != WEIGHTS}
        return cls(config, tensors, extras, bundle.checksum)

    def save(self, folder: Path) -> "StoredModel":
        weights = safetensors.numpy.save({k: np.require(v, requirements="C") for k, v in self.tensors.items()})
        bundle = write_bundle(folder, KIND, as_plain(self.config), {WEIGHTS: weights, **self.extras})
        return replace(self, checksum=bundle.checksum)

    def part(self, prefix: str) -> dict[str, np.ndarray]:
        return {k.removeprefix(f"{prefix}."): v for k, v in self.tensors.items() if k.startswith(f"{prefix}.")}

    def with_part(self, prefix: str, arrays: Arrays) -> "StoredModel":
        kept = {name: array for name, array in self.tensors.items() if not name.startswith(f"{prefix}.")}
        return replace(self, tensors=kept | prefixed(prefix, arrays), checksum="")

    def with_config(self, **changes: object) -> "StoredModel":
        return replace(self, config=replace(self.config, **changes), checksum="")  # type: ignore[arg-type]

    def encoder_key(self, index: int = 0) -> str:
        """Identify an encoder by all that affects its features, so that models on one backbone share caches."""
        digest = hashlib.sha256(repr((self.config.architecture, self.config.normalisation[index])).encode())
        for _, array in sorted(self.part(f"encoders.{index}").items()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()

    def halved(self) -> "StoredModel":
        """Store the encoders' kernels as float16. Vectors stay: they are tiny, and a variance can overflow."""
        kernels = {k: v.astype(np.float16) if v.ndim > 1 else v for k, v in self.part("encoders").items()}
        return self.with_part("encoders", kernels)


def ensemble(models: Sequence[StoredModel]) -> StoredModel:
    """Join single models of one recipe. Heads on the same frozen encoder share it, and so cost one pass."""
    first = models[0]
    if len(models) == 1:
        return first
    encoder = first.part("encoders.0")
    shared = all(
        model.config.normalisation == first.config.normalisation
        and all(np.array_equal(array, model.tensors[f"encoders.0.{name}"]) for name, array in encoder.items())
        for model in models
    )
    owners = models[:1] if shared else models
    tensors: dict[str, np.ndarray] = {}
    for kind, members in (("encoders", owners), ("heads", models)):
        for index, model in enumerate(members):
            tensors |= prefixed(f"{kind}.{index}", model.part(f"{kind}.0"))
    normalisation = tuple(model.config.normalisation[0] for model in owners)
    return StoredModel(replace(first.config, members=len(models), normalisation=normalisation), tensors)
