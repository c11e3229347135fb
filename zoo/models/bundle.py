"""The bundle: a folder with `config.json`, the files that it vouches for, and a card. Nothing in it can run code."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.errors import ZooError
from zoo.files import PathLike, read_json, replacing, write_json

FORMAT_VERSION = 1
CONFIG = "config.json"
WEIGHTS = "model.safetensors"
CARD = "README.md"
FILE_NAME = re.compile(r"\w[\w.-]{0,100}\.safetensors", re.ASCII)
MAX_CONFIG_BYTES = 50_000_000


@dataclass(frozen=True)
class Bundle:
    """A verified bundle. `config` is what its kind of model stored; `checksum` covers that and every file."""

    folder: Path
    kind: str
    config: dict[str, Any]
    files: tuple[str, ...]
    checksum: str


def write_bundle(folder: Path, kind: str, config: Mapping[str, Any], files: Mapping[str, bytes]) -> Bundle:
    """Write a bundle whole, replacing any at `folder`. The card is written afterwards: users may edit it."""
    digests = {name: hashlib.sha256(data).hexdigest() for name, data in files.items()}
    stored = json.loads(json.dumps({"format_version": FORMAT_VERSION, "kind": kind, **config, "files": digests}))
    stored["checksum"] = _checksum(stored)
    with replacing(folder) as draft:
        write_json(draft / CONFIG, stored)
        for name, data in files.items():
            (draft / name).write_bytes(data)
    return _bundle(folder, stored)


def read_bundle(folder: PathLike, kind: str | None = None) -> Bundle:
    """Open a bundle, refusing one that is newer, truncated, altered or not of `kind`."""
    folder = Path(folder)
    stored = _read_config(folder)
    for name, digest in stored["files"].items():
        if not (folder / name).is_file():
            raise ZooError(f"{folder} lacks its file {name}. Copy or download the model again.")
        with (folder / name).open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != digest:
                raise ZooError(f"{folder / name} is truncated or altered: it fails its checksum. Copy it again.")
    if kind is not None and stored.get("kind") != kind:
        raise ZooError(f"{folder} holds a model of kind {stored.get('kind')}, and this command needs kind {kind}.")
    return _bundle(folder, stored)


def read_manifest(folder: Path) -> Bundle:
    """Verify the config alone, to learn what a bundle is and which files it needs."""
    return _bundle(folder, _read_config(folder))


def _read_config(folder: Path) -> dict[str, Any]:
    if not (folder / CONFIG).is_file():
        raise ZooError(f"{folder} is not a model: it has no {CONFIG}. Name a finished run, or a bundle's folder.")
    if (folder / CONFIG).stat().st_size > MAX_CONFIG_BYTES:
        raise ZooError(f"{folder / CONFIG} is past the limit of 50 MB for a model's config. Is it the right folder?")
    stored = read_json(folder / CONFIG)
    if not isinstance(stored, dict) or not isinstance(stored.get("format_version"), int):
        raise ZooError(f"{folder} is not a zoo model: its {CONFIG} has no format_version. Name a run's model/.")
    if stored["format_version"] > FORMAT_VERSION:
        raise ZooError(
            f"{folder} has bundle format {stored['format_version']}, newer than this release's {FORMAT_VERSION}. "
            "Upgrade glioma-zoo."
        )
    if stored.get("checksum") != _checksum(stored) or not isinstance(stored.get("files"), dict):
        raise ZooError(f"{folder / CONFIG} was altered: it fails its checksum. Copy or download the model again.")
    if strays := [name for name in stored["files"] if not FILE_NAME.fullmatch(name)]:
        raise ZooError(
            f"{folder / CONFIG} lists {strays[0]!r}, and a model holds only .safetensors files, beside its config. "
            "Ask its author for a sound copy."
        )
    return stored


def _checksum(stored: Mapping[str, Any]) -> str:
    covered = {key: value for key, value in stored.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(covered, sort_keys=True).encode()).hexdigest()


def _bundle(folder: Path, stored: Mapping[str, Any]) -> Bundle:
    config = {k: v for k, v in stored.items() if k not in ("format_version", "kind", "files", "checksum")}
    return Bundle(folder, str(stored.get("kind")), config, tuple(stored["files"]), stored["checksum"])
