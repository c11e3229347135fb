"""Files from the Hugging Face Hub. What is cached is used as it is, with no call to check for a newer one."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from zoo.errors import DiskFull, ZooError
from zoo.files import writing_in
from zoo.models.bundle import CONFIG, Bundle, read_bundle, read_manifest
from zoo.progress import is_quiet

HUB_PREFIX = "hf-hub:"
# The cache takes a revision as a path, so it may not climb out.
REVISION = re.compile(r"\w[\w.+-]*(/\w[\w.+-]*)*")


def split_name(name: str) -> tuple[str, str | None]:
    """Read `hf-hub:org/name@revision` as a repository and a revision."""
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    return repository, revision or None


def fetch(repository: str, names: Sequence[str], revision: str | None = None, *, afresh: bool = False) -> Path:
    """Return the first of `names` that a repository has. Its folder is named after the commit."""
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    if revision is not None and not REVISION.fullmatch(revision):
        raise ZooError(f"{revision!r} is no revision of {repository}. Name a commit, a branch or a tag.")
    try:
        for name in () if afresh else names:
            if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
                return Path(cached)
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError), writing_in(Path(constants.HF_HUB_CACHE)):
                options = {"revision": revision, "force_download": afresh, "tqdm_class": _progress_bar()}
                return Path(hf_hub_download(repository, name, **options))
    except DiskFull:
        raise
    except errors.GatedRepoError as error:
        raise ZooError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then run 'hf auth login' "
            "or set HF_TOKEN."
        ) from error
    except errors.RevisionNotFoundError as error:
        raise ZooError(f"{repository} has no revision {revision}. Name a commit, a branch or a tag.") from error
    except errors.HFValidationError as error:
        raise ZooError(f"{repository!r} is no Hub repository. Write {HUB_PREFIX}org/name@revision.") from error
    except hub_errors() as error:
        raise ZooError(
            f"Could not download {repository} ({cause_of(error)}). Check the name and the connection; for a gated or "
            f"private model, ask for access at https://huggingface.co/{repository} and run 'hf auth login'. Without a "
            "network, copy the Hugging Face cache (HF_HOME) from a machine that has it."
        ) from error
    raise ZooError(f"{repository} has no {' or '.join(names)}. Check the name.")


def fetch_bundle(name: str) -> Bundle:
    """Return the bundle at `hf-hub:org/name@revision`, verified. Only its config and the files it lists are fetched."""
    repository, revision = split_name(name)
    folder = fetch(repository, [CONFIG], revision).parent

    def complete(afresh: bool) -> None:
        for file in read_manifest(folder).files:
            fetch(repository, [file], folder.name, afresh=afresh)  # At the config's commit: a branch may move.

    with suppress(ZooError):
        return read_bundle(folder)
    try:
        read_manifest(folder)
    except ZooError:  # The fault may be the cached copy's.
        with suppress(ZooError):
            fetch(repository, [CONFIG], folder.name, afresh=True)
    complete(afresh=False)
    with suppress(ZooError):
        return read_bundle(folder)
    with suppress(ZooError):  # With no network, the failed checksum below is the better message.
        complete(afresh=True)
    return read_bundle(folder)


def hub_errors() -> tuple[type[Exception], ...]:
    """What the Hub's client raises for a refusal, a dead connection or a file that arrives short."""
    from huggingface_hub import errors

    return OSError, ValueError, RuntimeError, errors.HTTPError


def cause_of(error: BaseException) -> str:
    stated = getattr(error, "server_message", None) or str(error.__cause__ or error)
    return (stated.strip().splitlines() or [type(error).__name__])[0]


def _progress_bar() -> Any:
    """The client's own switch for its bars is global, and so the host's to set."""
    from huggingface_hub.utils import tqdm

    class Hidden(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **options | {"disable": True})

    return Hidden if is_quiet() else None
