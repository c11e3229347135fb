"""Finding a model by name."""

import os
from dataclasses import dataclass
from pathlib import Path

from zoo.errors import ZooError, listing, suggestion
from zoo.files import PathLike, shipped
from zoo.models.bundle import CONFIG, Bundle, read_manifest
from zoo.models.hub import HUB_PREFIX, fetch_bundle
from zoo.recipe import parse_yaml, read_settings, recipe_names, validated
from zoo.spec import Spec
from zoo.spec.recipe import RECIPE_COMMANDS

CATALOGUE = "catalogue.yaml"


@dataclass(frozen=True)
class Summary(Spec):
    """What a listing shows of a model. `tasks` maps each task to its classes, of which a regression has none."""

    architecture: str
    tasks: dict[str, tuple[str, ...]]
    licence: str
    size_mb: float | None = None
    tile_px: int | None = None
    mpp: float | None = None
    recipe: str = ""


@dataclass(frozen=True)
class Entry(Spec):
    """A bundle beside the catalogue, or one at a Hub `source`, whose `checksum` and `summary` are then stated here.

    `unpackaged` gives the reason why a bundle is in the repository alone, and so is loaded by its folder.
    """

    source: str = ""
    checksum: str = ""
    summary: Summary | None = None
    unpackaged: str = ""

    def __post_init__(self) -> None:
        if self.source and not (self.source.startswith(HUB_PREFIX) and self.checksum and self.summary):
            raise ValueError(f"a source starts with {HUB_PREFIX}, and needs a checksum and a summary")


def checkpoints() -> Path:
    return shipped("checkpoints")


def entries() -> dict[str, Entry]:
    path = checkpoints() / CATALOGUE
    stated = parse_yaml(path.read_bytes(), str(path)) if path.is_file() else {}
    found = validated(dict[str, Entry | None], stated or {}, str(path))
    return {name: entry or Entry() for name, entry in found.items()}


def summarise(bundle: Bundle) -> Summary:
    config = bundle.config
    architecture, tile = config.get("architecture") or bundle.kind, config.get("tile") or {}
    recipe = (config.get("provenance") or {}).get("recipe") or ""
    return Summary(
        architecture=architecture["name"] if isinstance(architecture, dict) else architecture,
        tasks={task["name"]: tuple(task.get("classes") or ()) for task in config.get("tasks") or ()},
        licence=config.get("licence") or "other",
        size_mb=round(sum((bundle.folder / name).stat().st_size for name in (CONFIG, *bundle.files)) / 1e6, 1),
        tile_px=tile.get("size_px"),
        mpp=tile.get("mpp"),
        recipe=recipe.get("name", "") if isinstance(recipe, dict) else recipe,
    )


def trained_models() -> dict[str, Summary]:
    """Return the entries whose weights this installation holds or can fetch. Reads no weights."""
    found = {}
    for name, entry in entries().items():
        if (checkpoints() / name / CONFIG).is_file():
            found[name] = summarise(read_manifest(checkpoints() / name))
        elif entry.summary:
            found[name] = entry.summary
    return found


def locate(model: PathLike) -> Path:
    """Return the folder of a bundle, given that folder or its run's, a catalogue name or `hf-hub:org/name@revision`."""
    name = os.fspath(model)
    if name.startswith(HUB_PREFIX):
        return fetch_bundle(name).folder
    entry, folder = entries().get(name), Path(name).expanduser()
    if name and folder.is_dir() and (entry is None or (folder / CONFIG).is_file()):
        if entry and isinstance(model, str) and _differs(folder, name, entry):
            raise ZooError(
                f"{name} is a model of the catalogue, and also a folder here that holds a different one. "
                f"Write ./{name} for the folder, or rename it."
            )
        return folder / "model" if (folder / "model" / CONFIG).is_file() and not (folder / CONFIG).exists() else folder
    if entry is None:
        raise ZooError(_not_a_model(name))
    if entry.unpackaged:
        raise ZooError(
            f"{name} is not in the package: {entry.unpackaged}. Load it by its folder in the project's repository, "
            f"checkpoints/{name}."
        )
    if entry.source:
        bundle = fetch_bundle(entry.source)
        if bundle.checksum != entry.checksum:
            raise ZooError(f"{entry.source} is not the model that the catalogue lists as {name}: its checksum differs.")
        return bundle.folder
    if not (checkpoints() / name / CONFIG).is_file():
        raise ZooError(f"This installation lacks the files of {name}. Install glioma-zoo again.")
    return checkpoints() / name


def _differs(folder: Path, name: str, entry: Entry) -> bool:
    if entry.unpackaged or not (entry.source or (checkpoints() / name / CONFIG).is_file()):
        return False
    return read_manifest(folder).checksum != (entry.checksum or read_manifest(checkpoints() / name).checksum)


def _not_a_model(name: str) -> str:
    if name in recipe_names():
        if trained := [model for model, summary in trained_models().items() if summary.recipe == name]:
            return f"{name} is a recipe. Name the model that was trained by it: {listing(trained)}."
        command = RECIPE_COMMANDS[read_settings(name).get("command") or "train"].format(name).replace("\n", " && ")
        return (
            f"{name} is a recipe only: no weights exist for it. Train them on your own labelled data, with "
            f"'{command}', and then load RUN/model."
        )
    if Path(name).is_file():
        return f"{name} is a file, and a model is a folder. Name the one that holds its {CONFIG}."
    if Path(name).name != name:
        return f"There is no folder {name}. Name a run's model/ folder, or a Hub model as {HUB_PREFIX}org/name."
    hint = suggestion(name.lower(), [*entries(), *recipe_names()])
    return f"There is no model or folder named {name}. {hint}"
