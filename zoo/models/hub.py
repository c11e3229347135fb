"""Files from the Hugging Face Hub. What is cached is used as it is, with no call to check for a newer one."""

from collections.abc import Sequence
from pathlib import Path

from zoo.errors import ZooError

HUB_PREFIX = "hf-hub:"


def split_name(name: str) -> tuple[str, str | None]:
    """Read `hf-hub:org/name@revision` as a repository and a revision."""
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    return repository, revision or None


def fetch(repository: str, names: Sequence[str], revision: str | None = None) -> Path:
    """Return the first of `names` that a repository has. Its folder is named after the commit."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(repository, name, revision=revision), str):
                return Path(cached)
        for name in names:
            try:
                return Path(hf_hub_download(repository, name, revision=revision))
            except errors.RemoteEntryNotFoundError:
                continue
    except errors.GatedRepoError as error:
        raise ZooError(
            f"{repository} is gated. Ask for access at https://huggingface.co/{repository}, then run 'hf auth login' "
            "or set HF_TOKEN."
        ) from error
    except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError, errors.HFValidationError) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise ZooError(
            f"Could not download {repository} ({cause}). Check the name and the connection; for a gated or private "
            f"model, ask for access at https://huggingface.co/{repository} and run 'hf auth login'. Without a "
            "network, copy the Hugging Face cache (HF_HOME) from a machine that has it."
        ) from error
    raise ZooError(f"{repository} has no {' or '.join(names)}. Check the name.")
