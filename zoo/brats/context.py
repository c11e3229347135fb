"""A Docker build context for the test phase. It holds this very package, the models and their backbones."""

import json
import re
import shutil
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

import zoo
from zoo.brats.editions import find_edition
from zoo.brats.entrypoint import FORMAT_VERSION, SETTINGS
from zoo.brats.panel import patch_task, warn_of_gaps
from zoo.errors import ZooError
from zoo.files import PathLike, output_folder, remove, replacing, write_json, write_text
from zoo.models.bundle import CARD, CONFIG, Bundle, read_bundle
from zoo.models.catalogue import locate
from zoo.models.config import KIND, Architecture, ModelConfig
from zoo.progress import say
from zoo.recipe import validated

PACKAGE = Path(zoo.__file__).parent
TEMPLATES = Path(__file__).parent / "templates"
OUTPUTS = ("Dockerfile", "README.md", "run.py", "requirements.txt", SETTINGS, "package", "models", "backbones")


def container(
    model: PathLike,
    out: PathLike,
    *,
    edition: str | int,
    also: Sequence[PathLike] = (),
    order: str | Sequence[str] | None = None,
    tta: bool | None = None,
) -> Path:
    """Write a build context to `out` and return it. Building needs a package index; running needs no network."""
    rules, names = find_edition(edition, order), [model, *also]
    if Path(out).resolve().is_relative_to(PACKAGE.resolve()):
        raise ZooError(f"{out} is inside the zoo package, which the context copies. Name another folder.")
    bundles = [read_bundle(locate(name), KIND) for name in names]
    configs = [validated(ModelConfig, bundle.config, str(bundle.folder / CONFIG)) for bundle in bundles]
    answered = [
        integer
        for name, config in zip(map(str, names), configs, strict=True)
        for integer in rules.integers(patch_task(config.tasks, name).classes, name)
    ]
    warn_of_gaps(rules, answered, any(config.provenance.get("marks", {}).get("synthetic") for config in configs))
    requirements = pinned_requirements()
    values = {
        "edition": rules.year,
        "python": f"{sys.version_info.major}.{sys.version_info.minor}",
        "version": zoo.__version__,
        "requirements": json.dumps(requirements),
    }

    def render(template: str, path: Path) -> None:
        write_text(path, (TEMPLATES / f"{template}.txt").read_text(encoding="utf-8").format_map(values))

    with output_folder(out, "brats container", OUTPUTS) as folder:
        remove(folder / "Dockerfile")  # Written last, so that a context that was cut short cannot be built.
        with replacing(folder / "models") as draft:
            for number, bundle in enumerate(bundles, 1):
                _copy_bundle(bundle, draft / str(number))
        with replacing(folder / "backbones") as draft:
            draft.mkdir()
            for config in configs:
                if config.head_only:
                    _copy_backbone(config.architecture, draft)
        with replacing(folder / "package") as draft:
            _copy_package(draft)
            render("pyproject", draft / "pyproject.toml")
        write_text(folder / "requirements.txt", "".join(f"{line}\n" for line in requirements))
        settings = {"edition": rules.year, "order": rules.classes if order else None, "tta": tta, "models": len(names)}
        write_json(folder / SETTINGS, {"format_version": FORMAT_VERSION, **settings})
        render("run", folder / "run.py")
        render("README", folder / "README.md")
        render("Dockerfile", folder / "Dockerfile")
    return folder


def pinned_requirements() -> list[str]:
    """Pin the package's dependencies as installed here, less any local tag such as torch's `+cpu`."""
    needs = [line for line in metadata.requires("glioma-zoo") or () if "extra ==" not in line]
    names = [re.split(r"[^\w.-]", line)[0] for line in needs]
    return [f"{name}=={metadata.version(name).partition('+')[0]}" for name in names]


def _copy_bundle(bundle: Bundle, folder: Path) -> None:
    """Copy what the bundle vouches for, and nothing else that lies beside it: the image leaves the building."""
    folder.mkdir(parents=True)
    for name in (CONFIG, *bundle.files, *([CARD] if (bundle.folder / CARD).is_file() else [])):
        shutil.copyfile(bundle.folder / name, folder / name)


def _copy_backbone(architecture: Architecture, cache: Path) -> None:
    """Lay the weights out as the Hub's cache does, where a head-only bundle looks for them. Bundles share one copy."""
    from huggingface_hub.file_download import repo_folder_name

    from zoo.models.backbones import starting_weights

    if (weights := starting_weights(architecture)) is None or architecture.repository is None:
        return
    repository = cache / repo_folder_name(repo_id=architecture.repository, repo_type="model")
    copy = repository / "snapshots" / weights.parent.name / weights.name
    if not copy.exists():
        copy.parent.mkdir(parents=True)
        shutil.copyfile(weights, copy)
        say(
            f"The context holds {architecture.repository}'s weights (licence: {architecture.licence or 'unknown'})."
            " Check that their terms let you hand them to the organisers, and keep the image private."
        )


def _copy_package(folder: Path) -> None:
    """The shipped recipes and models stay behind: the entry point uses neither."""
    unused = shutil.ignore_patterns("__pycache__", "shipped", ".*")
    shutil.copytree(PACKAGE, folder / "zoo", ignore=unused, copy_function=shutil.copyfile)
    for file in metadata.files("glioma-zoo") or ():
        if file.name == "LICENSE":
            write_text(folder / "LICENSE", file.read_text(encoding="utf-8"))
