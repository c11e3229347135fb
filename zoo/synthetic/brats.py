"""A synthetic BraTS-Path download, with each edition's folders, file names and integers."""

import hashlib
import io
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from zoo.files import PathLike, write_json, write_text
from zoo.images import encode
from zoo.synthetic.tiles import LOOKS
from zoo.synthetic.tissue import draw_tissue, mark_synthetic, stain_of

# Stated apart from zoo.brats, so that the tests compare two readings of the organisers' formats.
CLASSES = {
    "2024": ["CT", "PN", "MP", "NC", "IC", "WM"],
    "2025": ["CT", "PN", "MP", "NC", "IC", "WM", "LI", "DM", "PL"],
    "2026": ["CT", "DM", "IC", "LI", "MP", "NC", "PL", "PN", "WM", "NOTA"],
}
MAPPING = "BraTS-Path-2026-Train-Patch-Patient-Slide-Mapping.csv"
SHARDS = 3


@dataclass(frozen=True)
class Patch:
    pixels: np.ndarray
    label: str
    patient: str


def make_download(
    folder: PathLike, edition: str, *, patients: int = 10, per_class: int = 1, size_px: int = 64, seed: int = 0
) -> Path:
    """Write `lay_out`'s folders with drawn patches: `per_class` of each class from each patient, two more to validate.

    A class looks the same in every edition.
    """

    def patches(numbers: range) -> Iterator[Patch]:
        for number in numbers:
            rng = np.random.default_rng([seed, number])
            stain = stain_of(number % 2, rng)
            for label in CLASSES[edition] * per_class:
                pixels = draw_tissue(size_px, size_px, LOOKS[CLASSES["2026"].index(label)], stain, rng)
                yield Patch(pixels, label, f"synthetic-{seed}-{number + 1:03d}")

    folder = lay_out(folder, edition, list(patches(range(patients))), list(patches(range(patients, patients + 2))))
    for part in (folder, folder / "train"):
        mark_synthetic(part)
    return folder


def lay_out(folder: PathLike, edition: str, train: Sequence[Patch], validation: Sequence[Patch]) -> Path:
    """Write `train/` and `validation/` as the organisers do, and `truth.csv`, which they keep to themselves."""
    folder, rng = Path(folder), np.random.default_rng(0)
    train, validation = ([patches[at] for at in rng.permutation(len(patches))] for patches in (train, validation))
    ids = (_as_shards if edition == "2026" else _as_folders)(folder, edition, train, validation)
    truth = pd.DataFrame({"SubjectID": ids, "Target": [CLASSES[edition].index(patch.label) for patch in validation]})
    write_text(folder / "truth.csv", truth.to_csv(index=False))
    return folder


def write_shard(path: Path, members: Iterable[tuple[str, bytes]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as shard:
        for name, data in members:
            header = tarfile.TarInfo(name)
            header.size = len(data)
            shard.addfile(header, io.BytesIO(data))


def _as_folders(folder: Path, edition: str, train: Sequence[Patch], validation: Sequence[Patch]) -> list[str]:
    suffix, roots = (".png", [""]) if edition == "2024" else (".jpg", ["part-1", "part-2"])
    ids = [f"BraTSPath_Val_{number:07d}{suffix}" for number in range(len(validation))]
    paths = [
        folder / "train" / roots[number % len(roots)] / patch.label / f"BraTSPath_{patch.label}_{number:07d}{suffix}"
        for number, patch in enumerate(train)
    ]
    for path, patch in zip(paths + [folder / "validation" / name for name in ids], [*train, *validation], strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode(patch.pixels, suffix))
    return ids


def _as_shards(folder: Path, edition: str, train: Sequence[Patch], validation: Sequence[Patch]) -> list[str]:
    def keys(prefix: str, count: int) -> list[str]:
        return [f"{prefix}_{hashlib.sha256(f'{prefix}{at}'.encode()).hexdigest()[:16]}" for at in range(count)]

    integers = {name: number for number, name in enumerate(CLASSES[edition])}
    names, ids = keys("train", len(train)), keys("val", len(validation))
    for shard in range(SHARDS):
        members = (
            member
            for key, patch in zip(names[shard::SHARDS], train[shard::SHARDS], strict=True)
            for member in ((f"{key}.cls", b"%d\n" % integers[patch.label]), (f"{key}.jpg", encode(patch.pixels)))
        )
        write_shard(folder / "train" / f"shard-{shard:06d}.tar", members)
    write_json(folder / "train" / "class_map.json", integers)
    mapping = pd.DataFrame({"Name": names, "Patient": [patch.patient for patch in train]})
    write_text(folder / "train" / MAPPING, mapping.assign(Slide=mapping["Patient"] + "-A").to_csv(index=False))
    images = ((f"{key}.jpg", encode(patch.pixels)) for key, patch in zip(ids, validation, strict=True))
    write_shard(folder / "validation" / "val-shard-000000.tar", images)
    return ids
