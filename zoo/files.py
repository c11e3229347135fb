"""Writing that is safe against a kill, a full disk, a second command and other people's files."""

import errno
import hashlib
import json
import os
import re
import shutil
import uuid
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from zoo.errors import DiskFull, ZooError, causes, listing

PathLike = str | os.PathLike[str]

OWN = ".zoo-"
LOCK, DRAFT = f"{OWN}lock", f"{OWN}draft-"
DRAFTS = f"{DRAFT}*"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def writing_in(folder: Path) -> Iterator[None]:
    """Raise DiskFull for a write that finds no room. Of nested folders it names the outermost, which users know."""
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, OSError) and cause.errno in NO_ROOM:
                is_elsewhere = isinstance(cause, DiskFull) and not Path(cause.filename).is_relative_to(folder)
                place = cause.filename if is_elsewhere else folder
                raise DiskFull(cause.errno, os.strerror(cause.errno), place) from error
        raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, as a file or a folder, and rename it to `path` if the block succeeds.

    The sibling keeps the suffix, since many writers choose their format by it.
    """
    draft = path.with_name(f"{DRAFT}{uuid.uuid4().hex[:12]}{path.suffix}")
    old = draft.with_name(f"{draft.name}.old")
    with writing_in(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield draft
            if draft.is_dir() and path.is_dir():
                path.rename(old)  # A rename cannot replace a folder that holds files.
            draft.replace(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
            for leftover in filter(Path.exists, (draft, old)):
                remove(leftover)


def file_name(text: str, marks: str = "") -> str:
    """Return a name that any file system takes, keeping `marks`. If that changes it, a digest keeps it unique."""
    safe = re.sub(rf"[^\w\-+ {re.escape(marks)}]", "_", text).encode()[:100].decode(errors="ignore").strip(". ")
    return safe if safe == text else f"{safe}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def crc_of(path: Path) -> int:
    crc = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            crc = zlib.crc32(block, crc)
    return crc


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON: an undefined number must be passed as None."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ZooError(f"{path} is damaged ({error}). Restore it, or make it again.") from error


@contextmanager
def output_folder(folder: PathLike, command: str, outputs: Collection[str]) -> Iterator[Path]:
    """Hold `folder` for one command, which may then write and replace `outputs` (names or glob patterns) in it.

    Refuses where another command is running there, or where such files exist and this command did not make them.
    """
    folder = Path(folder)
    if folder.exists() and not folder.is_dir():
        raise ZooError(f"{folder} is a file. Name a folder for the output.")
    marker = folder / f"{OWN}{command.replace(' ', '-')}"
    if not (folder / LOCK).exists():  # A refusal should leave nothing in a stranger's folder.
        _require_ours(marker, command, outputs)
    with writing_in(folder), _locked(folder):
        _require_ours(marker, command, outputs)
        ours = [path for path in _present(folder, outputs) if path.is_dir()]
        for draft in [*folder.glob(DRAFTS), *(draft for path in ours for draft in path.rglob(DRAFTS))]:
            remove(draft)  # Left by a killed command.
        claimed = _claim(marker, outputs)
        try:
            yield folder
        finally:
            with suppress(OSError):  # Whatever gets one of the other names later will not be ours.
                _record(marker, [pattern for pattern in claimed if _present(folder, [pattern])])


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise ZooError(f"Another zoo command is writing to {folder}. Wait for it, or name another folder.") from error
    try:
        yield
    finally:
        lock.release()


def _present(folder: Path, outputs: Collection[str]) -> list[Path]:
    return sorted(path for pattern in outputs for path in folder.glob(pattern))


def _require_ours(marker: Path, command: str, outputs: Collection[str]) -> None:
    if taken := [path.name for path in _present(marker.parent, set(outputs) - set(_recorded(marker)))]:
        raise ZooError(
            f"{marker.parent} holds {listing(taken, 5)}, which zoo {command} did not make. Name another folder."
        )


def _recorded(marker: Path) -> list[str]:
    return marker.read_text(encoding="utf-8").splitlines() if marker.exists() else []


def _record(marker: Path, patterns: list[str]) -> None:
    if not patterns:
        remove(marker)
    elif patterns != _recorded(marker):
        write_text(marker, "".join(f"{pattern}\n" for pattern in patterns))


def _claim(marker: Path, outputs: Collection[str]) -> list[str]:
    """A command's marker lists its outputs, so that a name which two commands write has one owner at a time."""
    folder = marker.parent
    for other in set(folder.glob(f"{OWN}*")) - {marker, folder / LOCK}:
        theirs = _recorded(other)
        if set(theirs).isdisjoint(outputs):
            continue
        if _present(folder, theirs):
            command = other.name.removeprefix(OWN).replace("-", " ", 1)
            raise ZooError(f"{folder} holds unfinished work of zoo {command}. Finish that, or name another folder.")
        remove(other)
    _record(marker, claimed := sorted({*outputs, *_recorded(marker)}))
    return claimed


def cache_folder(name: str) -> Path:
    """Return the user's cache folder for one kind of thing. It is made on the first write."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "glioma-zoo" / name


def shipped(name: str) -> Path:
    """Return a top-level data folder of the project: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name
