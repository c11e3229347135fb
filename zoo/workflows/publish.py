"""`zoo publish`: a bundle's own files, checked, to a folder, the Hugging Face Hub or W&B."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import yaml

from zoo.errors import ZooError
from zoo.files import DRAFT, PathLike, output_folder, remove, write_text, writing_in
from zoo.models.bundle import CARD, CONFIG, Bundle, read_bundle, read_manifest
from zoo.models.catalogue import Entry, locate, summarise
from zoo.models.config import KIND
from zoo.models.hub import HUB_PREFIX
from zoo.models.paths import local_paths
from zoo.recipe import as_plain
from zoo.reports.cards import bundle_card
from zoo.workflows.uploads import WANDB_PREFIX, to_hub, to_wandb

REMOTE_LOOKING = re.compile(r"[A-Za-z][\w+.-]+:|(www\.)?(huggingface\.co|hf\.co|wandb\.ai)/")
EXAMPLE = re.compile(r'zoo\.load\("[^"\n]*"\)(  # this folder)?')


@dataclass(frozen=True)
class Published:
    """`location` is a folder, a Hub name pinned to its commit, or an artifact. `entry` is YAML for the catalogue."""

    location: str
    checksum: str
    account: str
    entry: str = ""

    def __str__(self) -> str:
        advice = f"\nTo load it by name, add this to checkpoints/catalogue.yaml:\n\n{self.entry}" if self.entry else ""
        return self.account + advice.rstrip()


def publish(model: PathLike, to: PathLike, *, public: bool = False) -> Published:
    """Check a model, and write its config, weights and card, and nothing else that lies beside them.

    `to` is a folder, unless it is the text `hf-hub:org/name` or `wandb:[entity/]project/name`: nothing else leaves
    this machine. A Hub repository is private unless `public` is set.
    """
    target = os.fspath(to)
    prefix = next((p for p in (HUB_PREFIX, WANDB_PREFIX) if isinstance(to, str) and to.startswith(p)), None)
    if prefix is None and isinstance(to, str) and (not to or REMOTE_LOOKING.match(to)):
        raise ZooError(
            f"Cannot tell where {to!r} is. Name a folder (as ./NAME if it looks like an address), "
            f"{HUB_PREFIX}org/name for the Hugging Face Hub, or {WANDB_PREFIX}project/name for W&B."
        )
    if public and prefix != HUB_PREFIX:
        raise ZooError(f"--public is for the Hugging Face Hub, and {target} is not on it. Write {HUB_PREFIX}org/name.")
    source = read_bundle(locate(model))
    _check_usable(source)
    if prefix is None:
        folder = Path(target).expanduser()
        checksum, place = _to_folder(source, folder), folder.resolve()
        return Published(str(place), checksum, f"Wrote the folder {place}. Nothing was uploaded.")
    with _staged(source, Path(tempfile.gettempdir()), target if prefix == HUB_PREFIX else ".") as bundle:
        if prefix == WANDB_PREFIX:
            name, account = to_wandb(bundle, target)
            return Published(name, bundle.checksum, account)
        name, private = to_hub(bundle, target, public)
        stays = " It stays private, as it was: change that in its settings on the Hub." * (public and private)
        account = f"Uploaded {name}, a {'private' if private else 'PUBLIC'} repository.{stays}"
        return Published(name, bundle.checksum, account, _entry(name, bundle))


def _check_usable(bundle: Bundle) -> None:
    if bundle.kind != KIND:
        return
    from zoo.models.stored import StoredModel

    model = StoredModel.open(bundle.folder)
    if not model.config.head_only:  # That would need its backbone downloaded.
        from zoo.models.network import Network

        Network(model)


@contextmanager
def _staged(source: Bundle, within: Path, load_as: str) -> Iterator[Bundle]:
    """Copy first and check the copy, so that what goes out is what was checked."""
    with writing_in(within), tempfile.TemporaryDirectory(prefix=DRAFT, dir=within) as scratch:
        yield _checked_copy(source, Path(scratch), load_as)


def _checked_copy(source: Bundle, folder: Path, load_as: str) -> Bundle:
    for name in (CONFIG, *source.files):
        shutil.copyfile(source.folder / name, folder / name)
    bundle, own = read_bundle(folder), source.folder / CARD
    if path := next(local_paths(bundle.config), None):
        raise ZooError(
            f"{source.folder / CONFIG} holds the local path {path}. Take it out of the recipe or the table, and "
            "train again."
        )
    # No checksum vouches for the card, so a link in its place could send out any file.
    try:
        card = own.read_text(encoding="utf-8") if own.is_file() and not own.is_symlink() else bundle_card(bundle)
    except UnicodeDecodeError as error:
        raise ZooError(f"{own} is not UTF-8 text. Save it as UTF-8, or delete it to get a generated card.") from error
    if path := next(local_paths(card), None):
        raise ZooError(f"{own} holds the local path {path}. Take it out, or delete the file to get a generated card.")
    example = f"zoo.load({json.dumps(load_as)})" + "  # this folder" * (load_as == ".")
    write_text(folder / CARD, EXAMPLE.sub(lambda _: example, card, count=1))
    return bundle


def _to_folder(source: Bundle, to: Path) -> str:
    """Return the checksum. An earlier model there stays whole until all of this one is on the same disk."""
    with output_folder(to, "publish", (CONFIG, CARD, *source.files)) as folder, _staged(source, folder, ".") as bundle:
        earlier: tuple[str, ...] = ()
        with suppress(ZooError):
            earlier = read_manifest(folder).files
        for name in (*earlier, CONFIG):  # Only the config tells a rerun which files are left to remove.
            remove(folder / name)
        for name in (*bundle.files, CARD, CONFIG):  # The config comes last: with it, the folder is a model.
            (bundle.folder / name).replace(folder / name)
    return bundle.checksum


def _entry(source: str, bundle: Bundle) -> str:
    entry = as_plain(Entry(source, bundle.checksum, summarise(bundle)))
    name = source.partition("@")[0].rpartition("/")[2]
    stated = {key: value for key, value in entry.items() if value}
    return yaml.safe_dump({name: stated}, sort_keys=False, default_flow_style=None, allow_unicode=True, width=120)
