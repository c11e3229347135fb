"""Tiles and tar shards, written without zoo."""

import io
import tarfile

import numpy as np
from PIL import Image


def noise(seed, size_px=16):
    return np.random.default_rng(seed).integers(256, size=(size_px, size_px, 3), dtype=np.uint8)


def picture(pixels, kind="PNG"):
    data = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(data, kind)
    return data.getvalue()


def write_files(folder, files):
    """Write each name's bytes; a list of names gets a different picture for each."""
    for name, data in (
        files if isinstance(files, dict) else {n: picture(noise(i)) for i, n in enumerate(files)}
    ).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return path
