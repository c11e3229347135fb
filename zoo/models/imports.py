"""Importing a library without an optional one that it would bring along."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.abc import MetaPathFinder


@contextmanager
def hiding(module: str) -> Iterator[None]:
    """Make `module` look uninstalled to this thread, unless it is already imported. Other threads are the host's."""
    thread = threading.get_ident()

    class Hider(MetaPathFinder):
        def find_spec(self, name: str, *_: object, **__: object) -> None:
            if name == module and threading.get_ident() == thread:
                raise ModuleNotFoundError(name=name)

    hider = Hider()
    sys.meta_path = [hider, *sys.meta_path]  # A new list, since another thread may be walking the old one.
    try:
        yield
    finally:
        sys.meta_path = [finder for finder in sys.meta_path if finder is not hider]
