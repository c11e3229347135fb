"""The errors that users are meant to see."""

import difflib
import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType


class ZooError(ValueError):
    """A mistake the user can mend. The message names the file, the cause and the fix; the command line prints it."""


class DiskFull(OSError):
    """No room in `filename`, a folder. It is no ZooError, which a command may blame on one slide and go on."""

    def __str__(self) -> str:
        return (
            f"Cannot write in {self.filename}: the disk is full, or past a limit ({self.strerror}). "
            "Make room, and run the same command again."
        )


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it. torch.save, for one, hides any that stops it behind one of its own."""
    while error is not None:
        yield error
        error = error.__context__


def listing(names: Iterable[object], most: int = 10) -> str:
    """Join names for a message, counting those past `most`."""
    shown = [str(name) for name in names]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def suggestion(name: str, choices: Iterable[str]) -> str:
    """Return a sentence with the nearest choice to a misspelt name, or with the choices where none is near."""
    known = sorted(choices)
    nearest = difflib.get_close_matches(name, known, n=1)
    return f"Did you mean {nearest[0]}?" if nearest else f"Choose from: {listing(known, 40)}."


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a library that only one command needs, naming its extra where it is missing."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ZooError(f"This needs {error.name}. In the project's folder, run: pip install '.[{extra}]'") from error
