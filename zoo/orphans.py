"""Ending a child process with its parent. It imports nothing slow, so that it can come first."""

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable


def stop_after(wait_for_parent: Callable[[], object]) -> None:
    """End this process as soon as its parent has gone, which after SIGKILL can tell it nothing."""

    def watch() -> None:
        wait_for_parent()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def follow_parent() -> None:
    """For a loader worker. Torch's own watch takes seconds, and misses a parent that is killed as the worker starts."""
    if parent := multiprocessing.parent_process():
        stop_after(parent.join)
        # Only the thread that hands batches over calls this, when the parent is stopped in the midst of taking one.
        sys.excepthook = lambda *_: None
