"""Finding the files that a table names, though it was written on Windows or a Mac."""

import os
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import pandas as pd

from zoo.data.tables import TEXT
from zoo.progress import say

DRIVE_OR_SHARE = re.compile(r"[A-Za-z]:/|//")


def resolved(folder: str, text: str) -> str:
    """Return a cell's path, counted from the table's folder. Windows' "Copy as path" adds quotation marks."""
    text = text.strip('"').replace("\\", "/").removeprefix("./")
    # Strings, since pathlib takes ten seconds over a million rows.
    return text if DRIVE_OR_SHARE.match(text) else os.path.join(folder, text)  # noqa: PTH118


def name_key(name: str) -> str:
    """Return a file's name as Windows and macOS compare it. A Mac also stores an accent apart from its letter."""
    return unicodedata.normalize("NFC", name).lower()


def on_disk(paths: pd.Series, table: Path) -> pd.Series:
    """Spell `resolved` paths as this disk does. One that fits no file, or several, is left as it is."""
    spelt = _speller()
    distinct = list(paths.dropna().unique())
    found = {path: spelt(path) for path in distinct}
    foreign = [path for path in distinct if DRIVE_OR_SHARE.match(path) and not found[path]]
    folder = table.absolute().parent
    # All lose the same start, so that D:/2019/a.svs and D:/2020/a.svs never become one file.
    shared = os.path.commonprefix([path.split("/")[:-1] for path in foreign])  # noqa: RUF071  (of lists)
    for depth in range(1, len(shared) + 1):
        moved = {path: spelt(f"{folder}/{path.split('/', depth)[depth]}") for path in foreign}
        if any(moved.values()):
            say(f"{table}: {'/'.join(shared[:depth])} is not on this machine, and is taken to be the table's folder.")
            found |= moved
            break
    return paths.map(lambda path: found[path] or path, na_action="ignore").astype(TEXT)


def located(cells: pd.Series, table: Path) -> pd.Series:
    """Return the files that a table's column names, where `read_cohort` has not resolved it."""
    folder = str(table.absolute().parent)
    return on_disk(cells.map(lambda text: resolved(folder, text), na_action="ignore"), table)


def _speller() -> Callable[[str], str | None]:
    """Return a function that finds a path in any spelling, and lists each folder at most once."""

    @cache
    def entries(folder: str) -> dict[str, str | None]:
        found: dict[str, str | None] = {}
        with suppress(OSError):
            for entry in Path(folder).iterdir():
                found[name_key(entry.name)] = None if name_key(entry.name) in found else str(entry)
        return found

    def spelt(path: str) -> str | None:
        if os.path.exists(path):  # noqa: PTH110  (unlike pathlib's, it takes a name of any length)
            return path
        parent, name = os.path.split(path)
        if not (name and os.path.isabs(path) and (folder := spelt(parent))):  # noqa: PTH117
            return None
        exact = os.path.join(folder, name)  # noqa: PTH118
        return exact if os.path.exists(exact) else entries(folder).get(name_key(name))  # noqa: PTH110

    return spelt
