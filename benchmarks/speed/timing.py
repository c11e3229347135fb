"""Each side of a comparison runs in a process of its own, whose time and memory are taken from outside."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
LIMIT_S = 1800
# Thread limits and a ban on bytecode would slow one tool more than another.
_UNSET = ("_NUM_THREADS", "PYTHONDONTWRITEBYTECODE")


@dataclass(frozen=True)
class Side:
    """A command. With a `count` of its input, all of it is timed; otherwise it writes its own count and seconds."""

    words: tuple[str, ...]
    count: int | None = None


@dataclass(frozen=True)
class Row:
    work: str
    unit: str
    ours: Side
    against: str
    theirs: Side


@dataclass(frozen=True)
class Timing:
    count: int
    seconds: float
    peak_mb: float

    @property
    def rate(self) -> float:
        return self.count / self.seconds


class Failed(Exception):
    pass


def command(count: int, *words: object) -> Side:
    """A `zoo` command, from a cold process."""
    return Side((sys.executable, "-m", "zoo", *map(str, words)), count)


def warm(prepare: Callable[..., Any], *arguments: Any, calls: int = 1, python: object = sys.executable) -> Side:
    """The fastest of some calls of the work that `prepare(*arguments)` returns, without imports and loading."""
    stated = (prepare.__module__, prepare.__name__, json.dumps(arguments, default=str), calls)
    return Side(tuple(map(str, (python, "-m", "benchmarks.speed.child", *stated))))


def cold(count: int, prepare: Callable[..., Any], *arguments: Any, python: object = sys.executable) -> Side:
    """The same with its process: imports, loading and one call."""
    return Side(warm(prepare, *arguments, python=python).words, count)


def measure(side: Side, scratch: Path) -> Timing:
    result = scratch / "result.json"
    environment = {name: value for name, value in os.environ.items() if not name.endswith(_UNSET)}
    environment |= {"HF_HUB_OFFLINE": "1", "RESULT": str(result)}
    peaks, ended = [0.0], threading.Event()
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(side.words, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)

        def watch() -> None:
            before = 0.0
            while not ended.wait(min(0.25, 0.01 + (spent_s := time.perf_counter() - start) / 20)):
                with suppress(psutil.Error, OSError, IndexError):
                    own, held = _memory_mb(psutil.Process(process.pid))
                    # A sum that is read while workers start or end counts pages twice, so it must show twice.
                    peaks.append(max(own, min(held, before)))
                    before = held
                if spent_s > LIMIT_S:
                    process.kill()

        threading.Thread(target=watch, daemon=True).start()
        try:
            status, seconds = process.wait(), time.perf_counter() - start
        finally:
            ended.set()
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # No loader worker outlives its turn.
        if status:
            log.seek(0)
            raise Failed(f"{' '.join(side.words)} ended with {status}:\n{log.read()[-2000:]}")
    count, seconds = (side.count, seconds) if side.count else json.loads(result.read_text())
    return Timing(count, seconds, max(peaks))


def _memory_mb(process: psutil.Process) -> tuple[float, float]:
    """A process's own peak so far, and what it and its workers hold now, with shared pages counted once."""
    peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[0]) * 1024
    family = [*children, process] if (children := process.children(recursive=True)) else []
    return peak / 1e6, sum(member.memory_full_info().pss for member in family) / 1e6
