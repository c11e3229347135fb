"""The torch networks, apart from their Lightning wrappers. All take uint8 RGB tiles shaped (n, height, width, 3)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.errors import ZooError
from zoo.models.backbones import build_backbone, starting_weights
from zoo.models.config import TEXTURE_WIDTH, Architecture, Normalisation
from zoo.models.scaffolding import Scaffolding
from zoo.models.stored import Arrays, StoredModel
from zoo.spec import Task


def arrays(module: nn.Module) -> dict[str, np.ndarray]:
    tensors = {name: t.float() if t.is_floating_point() else t for name, t in module.state_dict().items()}
    return {name: tensor.detach().cpu().contiguous().numpy().copy() for name, tensor in tensors.items()}


def load_arrays(module: nn.Module, weights: Arrays) -> None:
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
    except RuntimeError as error:
        raise ZooError(f"The weights do not fit the architecture: {' '.join(str(error).split())[:300]}") from error


class Encoder(nn.Module):
    """Tiles to features. Normalising here keeps pixels as bytes until they reach the device."""

    mean: Tensor
    scale: Tensor

    def __init__(self, architecture: Architecture, normalisation: Normalisation, weights: Arrays | None = None) -> None:
        """Start from `weights` if given, else from the architecture's repository, else at random."""
        super().__init__()
        self.backbone: Any = build_backbone(architecture, None if weights else starting_weights(architecture))
        if weights:
            load_arrays(self.backbone, weights)
        self.joins_tokens = architecture.embedding == "token_and_mean"
        # Some networks have a hidden layer after pooling, so `num_features` is not what comes out.
        width: Any = getattr(self.backbone, "head_hidden_size", self.backbone.num_features)
        self.width: int = 2 * width if self.joins_tokens else width
        self.register_buffer("mean", 255 * torch.tensor(normalisation.mean).view(3, 1, 1), persistent=False)
        self.register_buffer("scale", 1 / (255 * torch.tensor(normalisation.std).view(3, 1, 1)), persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, tiles: Tensor) -> Tensor:
        # The permuted view is already channels-last in memory.
        return self.from_normalised((tiles.permute(0, 3, 1, 2).to(self.mean.dtype) - self.mean) * self.scale)

    def from_normalised(self, images: Tensor) -> Tensor:
        if not self.joins_tokens:
            return self.backbone(images)
        tokens = self.backbone.forward_features(images)
        return torch.cat([tokens[:, 0], tokens[:, self.backbone.num_prefix_tokens :].mean(1)], dim=1)


class WithTexture(nn.Module):
    """An encoder's features, followed by the channel means of its stages before the last, cut or padded to one width.

    It takes over the encoder, and runs one call at a time.
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder, self._means = encoder, list[Tensor]()
        self._channels_last = getattr(encoder.backbone, "output_fmt", "NCHW") == "NHWC"
        modules, width = dict(encoder.backbone.named_modules()), 0
        for stage in list(getattr(encoder.backbone, "feature_info", ()))[:-1]:
            # The stem's full-size output is slow to average, so the next stage's input stands in for it.
            if width < TEXTURE_WIDTH and stage["reduction"] >= 4 and stage["module"] in modules:
                if not width:
                    modules[stage["module"]].register_forward_pre_hook(lambda _, inputs: self._keep(inputs[0]))
                modules[stage["module"]].register_forward_hook(lambda _, __, output: self._keep(output))
                width += stage["num_chs"]

    def _keep(self, maps: Any) -> None:
        if isinstance(maps, Tensor) and maps.ndim in (3, 4):
            self._means.append(maps.mean(1 if maps.ndim == 3 else (1, 2) if self._channels_last else (2, 3)))

    def forward(self, tiles: Tensor) -> Tensor:
        features = self.encoder(tiles)
        means, self._means = self._means or [features], []
        padded = nn.functional.pad(torch.cat(means, dim=1), (0, TEXTURE_WIDTH))
        return torch.cat([features, padded[:, :TEXTURE_WIDTH]], dim=1)


def stored_encoder(model: StoredModel, index: int = 0) -> Encoder:
    """Build a bundle's encoder and try it on a tile, so that a config that does not fit fails here, with a reason."""
    config, weights = model.config, model.part(f"encoders.{index}")
    fetched = None if weights else starting_weights(config.architecture)
    if not weights and not (config.head_only and fetched):
        raise ZooError("The model holds no encoder weights, and names none to download. Copy the model again.")
    supplied = fetched.stat().st_size // 2 if fetched else sum(array.size for array in weights.values())
    unusable = f"The model's {config.architecture.name} cannot be used"
    try:
        with Scaffolding(supplied):
            encoder = Encoder(config.architecture, config.normalisation[index], weights).eval()
        with torch.no_grad():
            features = encoder(torch.full((1, config.tile.input_px, config.tile.input_px, 3), 128, dtype=torch.uint8))
    except ZooError:
        raise
    except Exception as error:  # timm checks its arguments in every way, and often not at all.
        cause = " ".join(f"{type(error).__name__}: {error}".split())[:300]
        raise ZooError(f"{unusable} as its config describes it ({cause}). Ask its author for a sound copy.") from error
    if features.shape != (1, model.tensors["heads.0.weight"].shape[1]) or not features.isfinite().all():
        raise ZooError(f"{unusable}: its features are NaN, or do not fit its heads. Ask its author for a sound copy.")
    return encoder


class Network(nn.Module):
    """A whole model, for export and for other pipelines: tiles of the input size to one tensor per task.

    Each is (n, classes) calibrated probabilities, or (n, 1) values. Views, stain normalisation and pooling are outside.
    """

    def __init__(self, model: StoredModel) -> None:
        super().__init__()
        self.tasks: Sequence[Task] = model.config.tasks
        self.encoders = nn.ModuleList(stored_encoder(model, i) for i in range(len(model.config.normalisation)))
        self.heads = nn.ModuleList()
        for member in range(model.config.members):
            weights = model.part(f"heads.{member}")
            head = nn.utils.skip_init(nn.Linear, *weights["weight"].shape[::-1])
            load_arrays(head, {name: weights[name] for name in ("weight", "bias")})
            self.heads.append(head)
        self.eval()

    def forward(self, tiles: Tensor) -> tuple[Tensor, ...]:
        return self.from_features([encoder(tiles) for encoder in self.encoders])

    def from_features(self, features: Sequence[Tensor]) -> tuple[Tensor, ...]:
        outputs = torch.stack([head(features[i % len(features)]) for i, head in enumerate(self.heads)])
        answers = []
        for task, part in zip(self.tasks, outputs.split([task.outputs for task in self.tasks], dim=2), strict=True):
            if task.classes:
                answers.append((part.log_softmax(2).logsumexp(0) / task.temperature).softmax(1))
            else:
                answers.append(part.mean(0))
        return tuple(answers)
