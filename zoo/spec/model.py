"""What a model answers, and what it looks at."""

from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from zoo.errors import ZooError

Level = Literal["tile", "slide", "patient"]
Pooling = Literal["median", "mean", "vote", "attention"]
LEVELS: tuple[Level, ...] = ("tile", "slide", "patient")


class Spec:
    """Base of the dataclasses that are read from recipes and bundles, where an unknown key is an error."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid"}


@dataclass(frozen=True)
class Task(Spec):
    """One head. With no classes it is a regression; with two, the second is the positive one.

    `level` is what the label belongs to, and the task is pooled and scored no higher. Logits are divided by
    `temperature`. A binary task predicts its positive class from a probability of `threshold` up.
    """

    name: str
    classes: tuple[str, ...] = ()
    level: Level = "tile"
    temperature: float = 1.0
    threshold: float = 0.5

    def __post_init__(self) -> None:
        if len(self.classes) == 1 or len(set(self.classes)) < len(self.classes):
            raise ZooError(f"Task {self.name} needs two or more distinct classes, and has {list(self.classes)}.")
        if not (self.temperature > 0 and 0 <= self.threshold <= 1):
            raise ZooError(f"Task {self.name} needs a temperature above 0 and a threshold from 0 to 1.")

    @property
    def kind(self) -> Literal["regression", "binary", "multiclass"]:
        return "regression" if not self.classes else "binary" if len(self.classes) == 2 else "multiclass"

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def columns(self) -> list[str]:
        """The prediction table's columns for this head's outputs: a probability per class, or the value."""
        return [f"{self.name}.{name}" for name in self.classes] or [self.name]

    @property
    def truth(self) -> str:
        """The column of known labels."""
        return f"truth.{self.name}"


@dataclass(frozen=True)
class TileSpec(Spec):
    """Tiles of `size_px` at `mpp` microns per pixel (None: unknown), shown to a network at `input_px`.

    With `crops` 0 the whole tile is resized. Otherwise the network sees that many crops at the tile's own scale, each
    at most `max_white` glass where such a crop can be found.
    """

    size_px: int = 224
    mpp: float | None = None
    overlap: float = 0.0
    input_px: int = 224
    crops: int = 0
    max_white: float = 0.5

    def __post_init__(self) -> None:
        if not (0 < self.size_px <= 8192 and 0 < self.input_px <= 4096 and 0 <= self.crops <= 256):
            raise ZooError("A tile takes a size of 1 to 8192 px, an input of 1 to 4096 px and 0 to 256 crops.")
        if not 0 <= self.overlap <= 0.95:
            raise ZooError(f"The overlap is a share of the tile, from 0 to 0.95, not {self.overlap}.")
        if self.mpp is not None and not self.mpp > 0:
            raise ZooError(f"Microns per pixel must be above 0, not {self.mpp}.")
        if self.crops and self.input_px > self.size_px:
            raise ZooError(f"Crops of {self.input_px} px do not fit in tiles of {self.size_px} px.")

    @property
    def size_um(self) -> float | None:
        return None if self.mpp is None else self.size_px * self.mpp

    @property
    def read_px(self) -> int:
        """The size at which the view needs a tile, and so the least that is worth decoding."""
        return self.size_px if self.crops else self.input_px
