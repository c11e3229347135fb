"""What each year of the BraTS-Path challenge asks for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import PurePath

from zoo.errors import ZooError, listing

PREDICTIONS = "predictions.csv"
ID, PREDICTION, TARGET = "SubjectID", "Prediction", "Target"


@dataclass(frozen=True)
class Edition:
    """`classes` are in the order of their integers; the integer after the last is the penalty for a missing row.

    `pattern` is searched for in the ids of the validation phase. With `sharded`, patches come in tar shards and an id
    is a key; otherwise it is a file name. With `macro`, recall and F1 are means over classes instead of over patches.
    The order of `unconfirmed` classes is not from the organisers.
    """

    year: str
    classes: tuple[str, ...]
    pattern: str
    example_id: str
    sharded: bool = False
    macro: bool = False
    unconfirmed: tuple[str, ...] = ()

    @property
    def labels(self) -> int:
        """How many labels the scorer knows: the classes and the penalty."""
        return len(self.classes) + 1

    def subject_id(self, file_name: str) -> str:
        name = PurePath(file_name)
        return name.stem if self.sharded else name.name

    def integers(self, classes: Sequence[str], owner: str) -> list[int]:
        """Return the edition's integer for each class, by name in any letter case."""
        names = [name.strip().upper() for name in classes]
        if unknown := [given for given, name in zip(classes, names, strict=True) if name not in self.classes]:
            raise ZooError(
                f"{owner} has classes that BraTS-Path {self.year} lacks: {listing(unknown)}. "
                f"The edition's classes are {', '.join(self.classes)}. Train on those, or name another edition."
            )
        return [self.classes.index(name) for name in names]


_SIX = ("CT", "PN", "MP", "NC", "IC", "WM")
_ADDED = ("LI", "DM", "PL")
_TEN = ("CT", "DM", "IC", "LI", "MP", "NC", "PL", "PN", "WM", "NOTA")
EDITIONS = {
    "2024": Edition("2024", _SIX, r"BraTSPath_Val.*png$", "BraTSPath_Val_0000000.png"),
    "2025": Edition("2025", _SIX + _ADDED, r"BraTSPath_Val.*jpg$", "BraTSPath_Val_0000000.jpg", unconfirmed=_ADDED),
    "2026": Edition("2026", _TEN, r"val_\w+", "val_0123456789abcdef", sharded=True, macro=True),
}


def find_edition(year: str | int, order: str | Sequence[str] | None = None) -> Edition:
    """Return an edition. `order` lists its unconfirmed classes, or all its classes, in the order of their integers."""
    if (edition := EDITIONS.get(str(year).strip())) is None:
        raise ZooError(f"There is no BraTS-Path edition {year}. Choose from: {', '.join(EDITIONS)}.")
    if order is None:
        return edition
    if not edition.unconfirmed:
        raise ZooError(f"The organisers fixed the order of the {edition.year} classes. Leave out --order.")
    names = tuple(name.upper() for name in (order.replace(",", " ").split() if isinstance(order, str) else order))
    fixed = edition.classes[: -len(edition.unconfirmed)]
    last = names[len(fixed) :] if names[: len(fixed)] == fixed else names
    if sorted(last) != sorted(edition.unconfirmed):
        raise ZooError(f"--order takes {', '.join(edition.unconfirmed)}, each once, not {listing(names)}.")
    return replace(edition, classes=fixed + last, unconfirmed=())
