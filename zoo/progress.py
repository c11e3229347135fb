"""Progress and notices, on standard error. Commands show them; a loaded model's methods run `quiet`."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

LOG_EVERY_S = 20
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
_in_bar: ContextVar[bool] = ContextVar("in_bar", default=False)


@contextmanager
def _setting(flag: ContextVar[bool], value: bool) -> Iterator[None]:
    before = flag.get()
    flag.set(value)
    try:
        yield
    finally:
        flag.set(before)


@contextmanager
def quiet(on: bool = True) -> Iterator[None]:
    """Silence `say` and progress bars in this thread."""
    with _setting(_quiet, on):
        yield


def is_quiet() -> bool:
    return _quiet.get()


def say(message: str) -> None:
    if not _quiet.get():
        print(message, file=sys.stderr, flush=True)


@contextmanager
def progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar by a count. A log file gets a line now and then instead."""
    if _quiet.get() or _in_bar.get() or not sys.stderr.isatty():
        yield (lambda count: None) if _in_bar.get() else _log_lines(description, total)
        return
    from rich import progress as bars
    from rich.console import Console

    title = bars.TextColumn("{task.description}", markup=False)
    columns = (title, bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn())
    with _setting(_in_bar, True), bars.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda count: bar.advance(task, count)


def _log_lines(description: str, total: int | None) -> Callable[[int], None]:
    done, last_s = 0, time.monotonic()

    def advance(count: int) -> None:
        nonlocal done, last_s
        done += count
        if time.monotonic() - last_s >= LOG_EVERY_S:
            last_s = time.monotonic()
            say(f"{description}: {done:,}" + (f" of {total:,}" if total else ""))

    return advance


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    with progress(description, len(items) if total is None and isinstance(items, Sized) else total) as advance:
        for item in items:
            yield item
            advance(1)
