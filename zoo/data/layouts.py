"""What a folder of tiles or shards says by its layout: names, classes, a split, and the files that come with it."""

import os
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from zoo.data.cohort import SIDES
from zoo.data.join import repeats
from zoo.data.sources import expand, is_image, is_shard, walk
from zoo.data.store import is_store, is_unfinished_store
from zoo.data.tables import TEXT
from zoo.errors import ZooError, listing
from zoo.files import PathLike, read_json
from zoo.parallel import batched

BRATS_CLASSES = {"CT", "PN", "MP", "NC", "IC", "WM", "LI", "DM", "PL", "NOTA"}
# Pictures that zoo cannot decode. They are listed as tiles, so that they are named as unreadable and not passed over.
OTHER_IMAGES = (".bmp", ".gif", ".webp", ".jp2", ".jxl", ".heic", ".avif")
MAPPING_TABLE = re.compile(r"patient.*mapping.*\.(csv|tsv|xlsx)$", re.IGNORECASE)
MAX_CLASS_MAP_BYTES = 1_000_000
COMPANIONS = (".csv", ".tsv", ".xlsx", ".json", ".txt", ".md")


@dataclass
class Layout:
    """`images` has path, name, label and split. `ignored` counts the other files by suffix."""

    images: pd.DataFrame = field(default_factory=pd.DataFrame)
    shards: list[Path] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)
    ignored: Counter[str] = field(default_factory=Counter)


def survey(sources: Sequence[PathLike], class_level: int | None = None) -> Layout:
    """List the images and shards in folders, files and patterns, each once and in an order that no disk changes."""
    layout, frames = Layout(), []
    paths = [path for source in sources for path in expand(source)]
    # A link keeps its own name: in a download cache, what it points to has none.
    loose = [str(path.parent.resolve() / path.name) for path in paths if not path.is_dir()]
    roots = [(folder, walk(folder)) for folder in dict.fromkeys(path.resolve() for path in paths if path.is_dir())]
    if made := next((folder for folder, _ in roots if is_store(folder) or is_unfinished_store(folder)), None):
        raise ZooError(f"{made} is a tile store already. To pack its tiles again, name the files they came from.")
    if loose:
        roots.append((Path(os.path.commonpath([Path(file).parent for file in loose])), iter(loose)))
    for folder, files in roots:
        if len(images := _sorted_text(_images_among(files, layout), folder)):
            frames.append(_described(folder, images, class_level))
        layout.folders.append(folder)
    layout.shards = sorted(set(layout.shards))
    layout.folders = list(dict.fromkeys([*(shard.parent for shard in layout.shards), *layout.folders]))
    if frames:
        layout.images = _named(pd.concat(frames).drop_duplicates("path").reset_index(drop=True))
    elif not layout.shards:
        found = f" It holds {listing(layout.ignored)} files; cut slides with zoo tile." if layout.ignored else ""
        raise ZooError(f"There are no JPEG, PNG or TIFF tiles and no tar shards in {listing(sources)}.{found}")
    return layout


def class_map(shard: Path, folders: Sequence[Path]) -> dict[str, str]:
    """Return the class name for each `.cls` number, in order, from the `class_map.json` nearest to a shard."""
    above = [shard.parent, *(folder for folder in folders if folder in shard.parents)]
    near = (folder / "class_map.json" for folder in _with_downloads(above, SIDES))
    if (path := next(filter(Path.is_file, near), None)) is None:
        return {}
    if path.stat().st_size > MAX_CLASS_MAP_BYTES:
        raise ZooError(f"{path} is past the limit of 1 MB for a class map. Is it the right file?")
    stated = read_json(path)
    pairs = list(stated.items() if isinstance(stated, dict) else enumerate(stated) if isinstance(stated, list) else ())
    # Classes may be named by numbers too, as grades are. Then what is no JSON string is the class's number.
    if all(isinstance(value, int) for _, value in pairs) or not all(str(key).strip().isdecimal() for key, _ in pairs):
        pairs = pairs if isinstance(stated, list) else [(number, name) for name, number in pairs]
    names = {int(number): str(name).strip() for number, name in pairs if str(number).strip().isdecimal()}
    if not pairs or len(names) < len(pairs):
        raise ZooError(f'{path} should give each class a number of its own, as in {{"CT": 0, "DM": 1}}.')
    return {str(number): name for number, name in sorted(names.items())}


def mapping_tables(folders: Sequence[Path]) -> list[Path]:
    """Find BraTS-Path's table of each training patch's patient and slide."""
    training = [name for name, side in SIDES.items() if side == "train"]
    return _mappings_in(folders) or _mappings_in(_with_downloads(folders, training))


def _with_downloads(folders: Sequence[Path], sides: Collection[str]) -> list[Path]:
    """What lies beside a folder named `train` is about it. Beside any other, it may be about other data."""
    return list(dict.fromkeys([*folders, *(folder.parent for folder in folders if folder.name.lower() in sides)]))


def _mappings_in(folders: Sequence[Path]) -> list[Path]:
    # Hidden files, and Excel's lock files, start with . and ~.
    files = (path for folder in folders for path in folder.glob("[!.~]*") if MAPPING_TABLE.search(path.name))
    return sorted(files)


def _images_among(files: Iterator[str], layout: Layout) -> Iterator[str]:
    for file in files:
        if is_image(file) or file.lower().endswith(OTHER_IMAGES):
            yield file
        elif is_shard(file):
            layout.shards.append(Path(file))
        elif (suffix := Path(file).suffix.lower() or "suffixless") not in COMPANIONS:
            layout.ignored[suffix] += 1


def _sorted_text(paths: Iterator[str], source: Path) -> pd.Series:
    batches = [pd.Series([], dtype=TEXT)]
    for batch in batched(paths, 65_536):
        try:
            batches.append(pd.Series(batch, dtype=TEXT))
        except UnicodeEncodeError as error:
            raise ZooError(f"{source} holds a file whose name is not UTF-8: {error.object!a}. Rename it.") from error
    return pd.concat(batches).sort_values(ignore_index=True)


def _described(root: Path, paths: pd.Series, class_level: int | None) -> pd.DataFrame:
    relative = paths.str.slice(len(str(root).rstrip("/")) + 1)
    parents = pd.Categorical(relative.str.replace(r"/?[^/]*$", "", regex=True))
    trails = [tuple(filter(None, parent.split("/"))) for parent in parents.categories]
    labels = _classes(root, trails, class_level)
    sides = [next((SIDES[part.lower()] for part in trail if part.lower() in SIDES), None) for trail in trails]
    if len({side for side, label in zip(sides, labels, strict=True) if side and label}) < 2:
        sides = [None] * len(trails)  # A training folder beside an unlabelled one is no split.
    columns = {"label": labels, "split": sides}
    spread = {column: pd.array(values, dtype=TEXT).take(parents.codes) for column, values in columns.items()}
    return pd.DataFrame({"path": paths} | spread)


def _classes(root: Path, trails: list[tuple[str, ...]], level: int | None) -> list[str | None]:
    """Say which folder on the way to each tile is its class. Where that is not plain, ask."""
    if level is not None:
        if not 0 <= level <= max(map(len, trails)):
            raise ZooError(f"{root} has no tiles {level} folders down. Give a smaller --class-level.")
        return [trail[level - 1] if 0 < level <= len(trail) else None for trail in trails]
    deepest = max(trails, key=len)
    if len(deepest) > 1 and all(trail[-1] in BRATS_CLASSES for trail in trails if len(trail) == len(deepest)):
        return [trail[-1] if trail and trail[-1] in BRATS_CLASSES else None for trail in trails]
    rest = [tuple(part for part in trail if part.lower() not in SIDES) for trail in trails]
    while all(len(trail) > 1 for trail in rest if trail) and len({trail[0] for trail in rest if trail}) == 1:
        rest = [trail[1:] for trail in rest]  # A folder that only wraps the others.
    roots = {trail[:-1] for trail in rest if trail}
    held = {frozenset(trail[-1] for trail in rest if trail and trail[:-1] == top) for top in list(roots)[:2]}
    if roots <= {()} or (len(roots) == 2 and len(held) == 1 and len(held.pop()) > 1):
        return [trail[-1] if trail else None for trail in rest]
    choices = ", ".join(f"{number} for {part}" for number, part in enumerate(deepest, 1))
    raise ZooError(
        f"{root} has folders within folders, such as {'/'.join(deepest)}. "
        f"Say which is the class with --class-level: {choices}, or 0 for none."
    )


def _named(images: pd.DataFrame) -> pd.DataFrame:
    """Name tiles by their file name or, where two share one, by as many folders too as tell them all apart."""
    for depth in range(images["path"].str.count("/").max()):
        names = images["path"].str.replace(rf"^.*/((?:[^/]*/){{{depth}}}[^/]*)$", r"\1", regex=True)
        if not repeats(names).any():
            break
    return images.assign(name=names)
