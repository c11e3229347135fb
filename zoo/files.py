"""Writing that is safe against a kill, a second command and other people's files."""

import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from zoo.errors import ZooError, listing

PathLike = str | os.PathLike[str]

DRAFT = ".zoo-draft-"
DRAFTS = f"{DRAFT}*"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a hidden sibling to write, as a file or a folder, and rename it to `path` if the block succeeds.

    The sibling keeps the suffix, since many writers choose their format by it.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f"{DRAFT}{uuid.uuid4().hex[:12]}{path.suffix}")
    old = draft.with_name(f"{draft.name}.old")
    try:
        yield draft
        if draft.is_dir() and path.is_dir():
            path.rename(old)  # A rename cannot replace a folder that holds files.
        draft.replace(path)
    finally:
        remove(draft)
        remove(old)


def file_name(text: str, marks: str = "") -> str:
    """Return a name that any file system takes, keeping `marks`. If that changes it, a digest keeps it unique."""
    safe = re.sub(rf"[^\w\-+ {re.escape(marks)}]", "_", text).encode()[:100].decode(errors="ignore").strip(". ")
    return safe if safe == text else f"{safe}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:8]}"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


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
    marker = folder / f".zoo-{command.replace(' ', '-')}"
    if not marker.exists() and (taken := sorted(p.name for pattern in outputs for p in folder.glob(pattern))):
        raise ZooError(f"{folder} holds {listing(taken, 5)}, which zoo {command} did not make. Name another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".zoo-lock", blocking=False)
    try:
        lock.acquire()
    except Timeout as error:
        raise ZooError(f"Another zoo command is writing to {folder}. Wait for it, or name another folder.") from error
    try:
        marker.touch()
        ours = [path for pattern in outputs for path in folder.glob(pattern) if path.is_dir()]
        for draft in [*folder.glob(DRAFTS), *(draft for path in ours for draft in path.rglob(DRAFTS))]:
            remove(draft)  # Left by a killed command.
        yield folder
    finally:
        lock.release()


def cache_folder(name: str) -> Path:
    """Return the user's cache folder for one kind of thing. It is made on the first write."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "glioma-zoo" / name


def shipped(name: str) -> Path:
    """Return a top-level data folder of the project: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).parent
    return package / "shipped" / name if (package / "shipped").is_dir() else package.parent / name
