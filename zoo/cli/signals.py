"""Ctrl-C and SIGTERM both stop a command by an exception, so that it cleans up."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

AGAIN_AFTER_S = 0.05


class Terminated(KeyboardInterrupt):
    """SIGTERM, which schedulers send."""


def _terminate(*_: object) -> None:
    # The loader's workers may get the signal too, and torch would raise their deaths in the midst of cleaning up.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    raise Terminated


@contextmanager
def stoppable() -> Iterator[None]:
    pid, report = os.getpid(), sys.unraisablehook

    def on_dropped(dropped: Any) -> None:
        """Python drops an exception that is raised in a finaliser or during a fork, and the command would go on."""
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            report(dropped)
        elif os.getpid() == pid:
            number = signal.SIGTERM if dropped.exc_type is Terminated else signal.SIGINT
            threading.Timer(AGAIN_AFTER_S, os.kill, (pid, number)).start()

    before, sys.unraisablehook = signal.signal(signal.SIGTERM, _terminate), on_dropped
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
        sys.unraisablehook = report
