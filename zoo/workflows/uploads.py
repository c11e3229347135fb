"""The only code that sends a model off this machine. Each function takes a bundle that `publish` has checked."""

import re
from pathlib import Path

from zoo.errors import ZooError
from zoo.files import cache_folder
from zoo.models.bundle import CARD, CONFIG, Bundle, read_manifest
from zoo.models.hub import HUB_PREFIX, cause_of, fetch, hub_errors

WANDB_PREFIX = "wandb:"


def to_hub(bundle: Bundle, target: str, public: bool) -> tuple[str, bool]:
    """Upload in one commit. Return the name that loads that commit, and whether the repository is private."""
    from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

    repository = target.removeprefix(HUB_PREFIX)
    if not re.fullmatch(r"[\w.-]+/[\w.-]+", repository):
        raise ZooError(f"{target} is no Hub repository. Write {HUB_PREFIX}org/name, with no revision.")
    api = HfApi()
    try:
        api.create_repo(repository, private=not public, exist_ok=True)
        info = api.model_info(repository)
        if not info.private and not public:  # Creating leaves an existing repository's visibility as it was.
            raise ZooError(f"{repository} is public, so nothing was uploaded. Add --public, or name a new repository.")
        present, names = {file.rfilename for file in info.siblings or ()}, (CONFIG, CARD, *bundle.files)
        earlier = _earlier_files(repository, info.sha) if present & (set(names) - {CARD}) else ()
        operations: list[CommitOperationAdd | CommitOperationDelete] = [
            *(CommitOperationAdd(name, bundle.folder / name) for name in names),
            *(CommitOperationDelete(name) for name in earlier if name in present and name not in names),
        ]
        message = f"Publish model {bundle.checksum[:12]}"
        commit = api.create_commit(repository, operations, commit_message=message, parent_commit=info.sha)
    except ZooError:
        raise
    except hub_errors() as error:
        raise ZooError(
            f"Could not upload to {repository} ({cause_of(error)}). Check the connection, and run 'hf auth login' or "
            "set HF_TOKEN, with a token that may write there."
        ) from error
    return f"{HUB_PREFIX}{repository}@{commit.oid}", bool(info.private)


def _earlier_files(repository: str, commit: str | None) -> tuple[str, ...]:
    try:
        return read_manifest(fetch(repository, [CONFIG], commit).parent).files
    except ZooError as error:
        raise ZooError(
            f"{repository} holds a model that could not be read as one of ours, so nothing was uploaded. "
            "Name a new repository."
        ) from error


def to_wandb(bundle: Bundle, target: str) -> tuple[str, str]:
    """Log a model artifact from a run of its own. Return its name, and a sentence on where it is."""
    import wandb

    if not (parts := re.fullmatch(r"(?:([\w.-]+)/)?([\w.-]+)/([\w.-]+)", target.removeprefix(WANDB_PREFIX), re.ASCII)):
        raise ZooError(f"{target} is no W&B artifact. Write {WANDB_PREFIX}project/name or entity/project/name.")
    entity, project, name = parts.groups()
    # A run would otherwise record the host, the user, the command line, the code and the console.
    settings = wandb.Settings(
        host="glioma-zoo", username="glioma-zoo", program="zoo", program_abspath="zoo", program_relpath="zoo",
        console="off", silent=True, save_code=False, disable_code=True, disable_git=True, x_save_requirements=False,
        x_disable_meta=True, x_disable_stats=True, x_disable_machine_info=True,
    )  # fmt: skip
    try:
        (folder := cache_folder("wandb")).mkdir(parents=True, exist_ok=True)
        with wandb.init(entity, project, folder, job_type="publish", reinit="create_new", settings=settings) as run:
            if run.disabled:
                raise ZooError("W&B is disabled here, so nothing was logged. Set WANDB_MODE to online or offline.")
            artifact = wandb.Artifact(name, "model", metadata={"checksum": bundle.checksum})
            for file in (CONFIG, CARD, *bundle.files):
                artifact.add_file(str(bundle.folder / file), file)
            run.log_artifact(artifact)
            if run.offline:
                sync = f"wandb sync {Path(run.dir).parent}"
                return f"{project}/{name}", f"W&B is offline, so nothing was uploaded. To send {name}, run: {sync}"
            logged = artifact.wait().qualified_name
            return logged, f"Uploaded the W&B artifact {logged}. Whoever can see its project can see it."
    except (wandb.Error, ValueError) as error:
        if isinstance(error, ZooError):
            raise
        raise ZooError(
            f"Could not log to W&B ({cause_of(error)}). Run 'wandb login', or set WANDB_MODE=offline."
        ) from error
