"""What must show wherever a score does."""

from dataclasses import dataclass
from typing import Literal

from zoo.spec import Spec

SPLITS = {
    "patient": "split by patient",
    "slide": "split by slide",
    "site": "split by site",
    "group": "split by inferred group",
    "tile": "split by tile",
}
SPLIT_CAUTIONS = {
    "group": "Split by inferred groups of similar tiles, for want of ids: one source may lie on both sides, "
    "so scores may be too high.",
    "tile": "Split by tile: tiles of one source lie on both sides, so scores may be far too high.",
}


@dataclass(frozen=True)
class Marks(Spec):
    """Where scores come from. `data` names the data, never by a path; each of `notes` is shown as a caution."""

    synthetic: bool = False
    split_by: Literal["patient", "slide", "site", "group", "tile"] | None = None
    data: str = ""
    notes: tuple[str, ...] = ()

    @property
    def cautions(self) -> list[str]:
        """Sentences that a reader must see before trusting a score."""
        synthetic = "Synthetic data: these results say nothing about real tissue." if self.synthetic else None
        return [line for line in (synthetic, SPLIT_CAUTIONS.get(self.split_by or ""), *self.notes) if line]

    @property
    def source(self) -> str:
        """The data and its split, as a phrase."""
        data = f"{self.data} (synthetic)" if self.data and self.synthetic else self.data or "synthetic" * self.synthetic
        return ", ".join(part for part in (data, SPLITS.get(self.split_by or "")) if part)
