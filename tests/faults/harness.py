"""Runs `zoo` commands in processes of their own, and does them harm at a chosen point of their work.

Each is forked from a server that has imported the libraries. Its clock is its own changes to the output folder, so a
fault lands in the work however busy the machine is.
"""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import zoo.cli.main

COMMANDS = ("pack", "tile", "train", "predict", "embed", "evaluate", "export", "publish")
LIBRARIES = ("webdataset", "torch._dynamo", "matplotlib.figure", "openvino", "pytest", "psutil")
CHANGES = {"open", "os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree"}
PATIENCE_S = 180

forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload([*(f"zoo.workflows.{name}" for name in COMMANDS), *LIBRARIES])


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def terminate():
    """SLURM signals every process of a job."""
    os.killpg(0, signal.SIGTERM)


def interrupt():
    """As does a terminal, for Ctrl-C."""
    os.killpg(0, signal.SIGINT)


def freeze():
    os.kill(os.getpid(), signal.SIGSTOP)


def fill_disk():
    """Needs no root, and fails each library's own write, part of the way through a file."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))


def starve_children():
    """Shared memory is files too, so the same limit leaves a loader worker no room for a batch."""
    os.register_at_fork(after_in_child=fill_disk)


@dataclass(frozen=True)
class Fault:
    """`harm` is done just before change number `change`; or `delay_s` after the one before it, if that is sooner."""

    harm: object
    change: int
    delay_s: float | None = None


def moments(harm, changes, count, seed=0):
    """Draw faults between the first and last of a clean run's `changes`: half evenly in time, and half at changes."""
    rng = np.random.default_rng(seed)
    times = rng.uniform(changes[0], changes[-1], count // 2)
    following = np.searchsorted(changes, times).tolist()
    timed = [Fault(harm, change, at - changes[change - 1]) for at, change in zip(times, following, strict=True)]
    parts = np.array_split(np.arange(1, len(changes)), min(count - len(timed), len(changes) - 1))
    return timed + [Fault(harm, int(rng.choice(part))) for part in parts]


@dataclass(frozen=True)
class Ended:
    """`changes` holds the time of each change to the watched folder."""

    status: int
    output: str
    changes: list

    @property
    def last_line(self):
        assert "Traceback" not in self.output, self.output
        return self.output.splitlines()[-1]


def _command(words, watched, fault, setup, environment, output, changes):
    os.setsid()
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    multiprocessing.set_start_method(None, force=True)  # Loader workers start as they do from a shell.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    count, turn, harmed = 0, threading.RLock(), threading.Lock()

    def harm_once():
        if harmed.acquire(blocking=False):
            fault.harm()

    def on_event(event, arguments):
        nonlocal count
        if event not in CHANGES or not str(arguments[0]).startswith(watched):
            return
        if event == "open" and not arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        with turn:
            count += 1
            changes.send(time.monotonic())
            if fault and count == fault.change + 1:
                harm_once()
            elif fault and count == fault.change and fault.delay_s is not None:
                threading.Timer(fault.delay_s, harm_once).start()

    if setup:
        setup()
    sys.addaudithook(on_event)
    sys.exit(zoo.cli.main.main(words))


class Command:
    """A running `zoo` command, in a session of its own, by which all that it starts can be found."""

    def __init__(self, words, watched, fault=None, setup=None, **environment):
        (output, their_output), (changes, their_changes) = forks.Pipe(False), forks.Pipe(False)
        settings = ([str(word) for word in words], str(watched), fault, setup, os.environ | environment)
        self._process = forks.Process(target=_command, args=(*settings, their_output, their_changes))
        self._process.start()
        their_output.close()
        their_changes.close()
        self.pid, self._output, self._changes = self._process.pid, bytearray(), []
        self._readers = [threading.Thread(target=self._read, args=(pipe, pipe is output)) for pipe in (output, changes)]
        for reader in self._readers:
            reader.start()

    def _read(self, pipe, is_output):
        with pipe, suppress(EOFError):
            while is_output and (data := os.read(pipe.fileno(), 65536)):
                self._output += data
            while not is_output:
                self._changes.append(pipe.recv())

    def family(self):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.NoSuchProcess, ProcessLookupError):
                if os.getsid(process.pid) == self.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def wait_for(self, condition, seconds=PATIENCE_S):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, f"{self.family()} still run, having said:\n{self._output.decode()}"
            time.sleep(0.01)

    def end(self, seconds=PATIENCE_S):
        """Wait for the command, and fail if it hangs or any process outlives it for long."""
        self.wait_for(lambda: self._process.exitcode is not None, seconds)
        self.wait_for(lambda: not self.family(), 15)
        for reader in self._readers:
            reader.join()
        return Ended(self._process.exitcode, self._output.decode(), self._changes)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.family():
            with suppress(psutil.NoSuchProcess):
                process.kill()


def run(words, watched, fault=None, setup=None, **environment):
    with Command(words, watched, fault, setup, **environment) as command:
        return command.end()


def stamps(folder):
    """Any write, rename, new file or deletion in a folder changes this."""
    return {path: (path.stat().st_ctime_ns, path.stat().st_size) for path in [folder, *Path(folder).rglob("*")]}
