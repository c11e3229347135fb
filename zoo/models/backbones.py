"""From a backbone's name to a plain timm architecture, its normalisation and its starting weights."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import nn

from zoo.errors import ZooError, suggestion
from zoo.files import read_json
from zoo.models.config import Architecture, Normalisation
from zoo.models.hub import HUB_PREFIX, fetch, split_name
from zoo.models.imports import hiding

with hiding("wandb"):  # timm imports it for its own training script, and prediction should not pay for that.
    import timm
    from timm.layers import SwiGLUPacked

_SWIGLU = {"mlp_layer": "swiglu_packed", "act_layer": "silu"}
_GIANT = {"img_size": 224, "init_values": 1e-5}
_H_OPTIMUS = Normalisation((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517))
_NON_COMMERCIAL = "cc-by-nc-nd-4.0"

# From the authors' READMEs: their Hub configs alone do not build these networks.
FOUNDATION: dict[str, tuple[Architecture, Normalisation]] = {
    "MahmoodLab/uni": (
        Architecture("vit_large_patch16_224", {"init_values": 1e-5, "dynamic_img_size": True}, licence=_NON_COMMERCIAL),
        Normalisation(),
    ),
    "MahmoodLab/UNI2-h": (
        Architecture(
            "vit_giant_patch14_224",
            {"depth": 24, "num_heads": 24, "init_values": 1e-5, "embed_dim": 1536, "mlp_ratio": 5.33334}
            | {"no_embed_class": True, "reg_tokens": 8}
            | _SWIGLU,
            licence=_NON_COMMERCIAL,
        ),
        Normalisation(),
    ),
    "paige-ai/Virchow2": (
        Architecture(
            "vit_huge_patch14_224",
            {"init_values": 1e-5, "reg_tokens": 4, "mlp_ratio": 5.3375, "global_pool": ""} | _SWIGLU,
            embedding="token_and_mean",
            licence=_NON_COMMERCIAL,
        ),
        Normalisation(),
    ),
    "bioptimus/H-optimus-0": (Architecture("vit_giant_patch14_reg4_dinov2", _GIANT, licence="apache-2.0"), _H_OPTIMUS),
    "bioptimus/H-optimus-1": (
        Architecture("vit_giant_patch14_reg4_dinov2", _GIANT, licence=_NON_COMMERCIAL),
        _H_OPTIMUS,
    ),
    "prov-gigapath/prov-gigapath": (
        Architecture(
            "vit_giant_patch14_dinov2",
            _GIANT | {"patch_size": 16, "embed_dim": 1536, "depth": 40, "num_heads": 24, "mlp_ratio": 5.33334},
            licence="apache-2.0",
        ),
        Normalisation(),
    ),
}


def describe(
    name: str, *, pretrained: bool, input_px: int, arguments: Mapping[str, Any] | None = None
) -> tuple[Architecture, Normalisation]:
    """Resolve a timm or `hf-hub:` name. Starting weights are downloaded here, and their revision is pinned."""
    repository, revision = split_name(name)
    foundation = {key.lower(): value for key, value in FOUNDATION.items()}
    if not name.startswith(HUB_PREFIX):
        config = _timm_config(name)
        architecture, normalisation = _from_config(name.partition(".")[0], config)
        repository = config.get("hf_hub_id", "")
    elif repository.lower() in foundation:
        architecture, normalisation = foundation[repository.lower()]
        config = _timm_config(architecture.name)
    else:
        stored = read_json(fetch(repository, ["config.json"], revision))
        if "architecture" not in stored:
            raise ZooError(f"{name} is not a timm model: its config.json names no architecture.")
        config = stored.get("pretrained_cfg", stored)
        architecture, normalisation = _from_config(stored["architecture"], config)
        architecture = replace(architecture, arguments=stored.get("model_args", {}))
    sized = {"img_size": input_px} if config.get("fixed_input_size") else {}
    architecture = replace(architecture, arguments={**architecture.arguments, **sized, **(arguments or {})})
    if not pretrained:
        return replace(architecture, licence=None), normalisation
    if not repository:
        raise ZooError(f"{name} has no published weights. Name another backbone, or set --model.pretrained false.")
    commit = _weights(repository, revision).parent.name
    return replace(architecture, repository=repository, revision=commit), normalisation


def _timm_config(name: str) -> dict[str, Any]:
    plain = name.partition(".")[0]
    if not timm.is_model(plain):
        raise ZooError(f"timm has no backbone named {plain}. {suggestion(plain, timm.list_models())}")
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        tags = timm.list_pretrained(f"{plain}.*")
        raise ZooError(f"timm has no weights named {name}. {suggestion(name, tags)}") from error
    return config.to_dict(remove_null=True) if config else {}


def _from_config(name: str, config: Mapping[str, Any]) -> tuple[Architecture, Normalisation]:
    statistics = {key: tuple(config[key]) for key in ("mean", "std") if key in config}
    return Architecture(name, licence=config.get("license")), Normalisation(**statistics)


def starting_weights(architecture: Architecture) -> Path | None:
    return _weights(architecture.repository, architecture.revision) if architecture.repository else None


def _weights(repository: str, revision: str | None) -> Path:
    """A .bin is a pickle, and a stranger's bundle may name any repository, so only the known encoders' are taken.

    Several are published in no other form. timm reads them with torch's weights-only loader.
    """
    known = repository.lower() in map(str.lower, FOUNDATION)
    return fetch(repository, ["model.safetensors", *["pytorch_model.bin"] * known], revision)


def build_backbone(architecture: Architecture, weights: Path | None = None) -> nn.Module:
    """Build a backbone with no classifier.

    The architecture may come from a stranger's bundle, so this calls timm's constructor itself: `create_model` takes
    names and arguments that open files and go online.
    """
    if not timm.is_model(architecture.name) or ":" in architecture.name:
        raise ZooError(f"timm {timm.__version__} has no architecture {architecture.name}. Upgrade timm.")
    arguments = dict(architecture.arguments)
    if refused := [key for key in arguments if key.startswith(("pretrained", "checkpoint", "cache"))]:
        raise ZooError(f"A backbone's arguments may not name weights, as {refused[0]} does.")
    if arguments.get("mlp_layer") == "swiglu_packed":
        arguments["mlp_layer"] = SwiGLUPacked
    if weights:
        arguments["pretrained_cfg_overlay"] = {"file": str(weights), "custom_load": False}
    try:
        return timm.model_entrypoint(architecture.name)(pretrained=bool(weights), num_classes=0, **arguments)
    except TypeError as error:
        raise ZooError(f"{architecture.name} does not take the arguments {architecture.arguments}: {error}") from error
