"""A network bundle's `config.json`: everything needed to use the weights rightly."""

from dataclasses import dataclass, field
from typing import Any, Literal

from zoo.spec import Pooling, Spec, Task, TileSpec

KIND = "network"
# In prediction, this many numbers on a tile's texture follow its features.
TEXTURE_WIDTH = 512
Rgb = tuple[float, float, float]


@dataclass(frozen=True)
class Normalisation(Spec):
    """Per-channel mean and SD, of pixels scaled to 0..1."""

    mean: Rgb = (0.485, 0.456, 0.406)
    std: Rgb = (0.229, 0.224, 0.225)


@dataclass(frozen=True)
class Architecture(Spec):
    """A plain timm architecture, which builds offline, and the Hub `repository` of its starting weights, if any.

    `token_and_mean` joins a transformer's class token with the mean of its patch tokens.
    """

    name: str
    arguments: dict[str, Any] = field(default_factory=dict)
    embedding: Literal["pooled", "token_and_mean"] = "pooled"
    repository: str | None = None
    revision: str | None = None
    licence: str | None = None


@dataclass(frozen=True)
class ModelConfig(Spec):
    """An ensemble has `members` sets of heads, on one shared encoder or on one each; each encoder has a normalisation.

    A `head_only` bundle holds no encoder weights: they are the architecture's repository's, at its revision. `stain` is
    the reference that tiles are normalised to. Colours are used as stored, whatever ICC profile a file embeds.
    """

    architecture: Architecture
    tasks: tuple[Task, ...]
    tile: TileSpec
    normalisation: tuple[Normalisation, ...]
    licence: str
    members: int = 1
    head_only: bool = False
    stain: dict[str, Any] | None = None
    icc: Literal["ignore"] = "ignore"
    pooling: Pooling = "mean"
    tta: bool = False
    second_stage: dict[str, Any] | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    scores: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not self.tasks or len(self.normalisation) not in (1, self.members):
            raise ValueError("a model needs a task, and one normalisation or one for each member")
