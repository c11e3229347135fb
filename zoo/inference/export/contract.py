"""What an exported model promises: the steps that stay outside its graph, and the same answers as the fp32 path."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

import zoo
from zoo.errors import ZooError
from zoo.inference.predictor import Predictor
from zoo.models.config import ModelConfig
from zoo.models.stored import StoredModel
from zoo.models.views import WHITE_FROM
from zoo.recipe import as_plain
from zoo.spec import TileSpec

PRODUCER = "glioma-zoo"
FORMAT_VERSION = 1
TOLERANCE = 1e-3

RESIZE = (
    "Resize each whole tile to input_px, with no crop. First average blocks of 8, 4 or 2 px, the largest that divides "
    "the tile and leaves input_px or more. Then use OpenCV's INTER_AREA if twice input_px or more remains, else "
    "INTER_LINEAR. Another filter changes the answers."
)
AVERAGE = (
    "Average a tile's views as log-probabilities (floored at log 1e-38), then take the softmax. Average a "
    "regression's values as they are."
)
POOLING = {
    "mean": "The mean of the tiles' outputs.",
    "median": "The median of each output over the tiles; with three classes or more, rescaled to sum to 1.",
    "vote": "Each class's share of the tiles' decisions; for a regression, the median.",
    "attention": (
        "Weigh the tiles by the softmax, over the slide or patient, of the output attention.<task>. Take the weighted "
        "mean of their log-probabilities, then the softmax; for a regression, the weighted mean."
    ),
}


def check_exportable(config: ModelConfig) -> None:
    if config.stain:
        raise ZooError(
            f"This model cannot be exported: it normalises stains ({config.stain['method']}) by an estimate from "
            "each slide, which a graph of single tiles cannot make. Use zoo.load, or train it with --stain null."
        )


def has_attention(model: StoredModel) -> bool:
    return "heads.0.attend.weight" in model.tensors


def description(model: StoredModel, *, attention: bool = True) -> dict[str, Any]:
    """Return all that a program with no zoo needs to use the graph rightly. It holds no id and no path."""
    config, tile = model.config, model.config.tile
    view = (
        f"Resize each tile to tile_px, and cut {tile.crops} random crops of input_px from it, preferring those with at "
        f"most {tile.max_white:.0%} glass (all channels at {WHITE_FROM} or more). Each is a view."
        if tile.crops
        else RESIZE
    )
    turned = " The model was scored on the eight flips and right-angle turns of each; each is a view." * config.tta
    pooling = "mean" if config.pooling == "attention" and not has_attention(model) else config.pooling
    return {
        "format_version": FORMAT_VERSION,
        "zoo_version": zoo.__version__,
        "checksum": model.checksum,
        "licence": config.licence,
        "backbone_licence": config.architecture.licence,
        "credit": config.provenance.get("credit", ""),
        "notice": "For research use only."
        + " Trained on synthetic data." * Predictor(model, device="cpu").marks.synthetic,
        "tasks": [as_plain(task) for task in config.tasks],
        "decision": "With two classes, the second from a probability of threshold up; else the most probable.",
        "tile_px": tile.size_px,
        "mpp": tile.mpp,
        "overlap": tile.overlap,
        "input_px": tile.input_px,
        "input_mpp": None if tile.size_um is None else tile.size_um / tile.read_px,
        "crops": tile.crops,
        "tta": config.tta,
        "views": view + turned + (f" {AVERAGE}" if tile.crops or config.tta else ""),
        "pooling": pooling,
        "pooling_rule": f"{POOLING[pooling]} A task is pooled no higher than its level.",
        "left_out": left_out(model, attention=attention),
    }


def left_out(model: StoredModel, *, attention: bool) -> list[str]:
    several_views = model.config.tta or model.config.tile.crops > 1
    parts = {
        "the flag for unfamiliar tiles": bool(model.part("familiar")),
        "the second stage, which needs each patient's covariates": model.config.second_stage is not None,
        "attention, by which the model pools its tiles": has_attention(model) and not attention,
        "attention on the mean of a tile's views, which the mean of each view's attention only comes near": (
            has_attention(model) and attention and several_views
        ),
    }
    return [part for part, present in parts.items() if present]


def trial_tiles(size_px: int) -> np.ndarray:
    """Three grainy tiles in stain-like colours: the graphs are traced with two, so this tries another batch size."""
    colours = np.array([[200, 120, 170], [120, 80, 160], [225, 200, 215]])[:, None, None]
    return (colours + np.random.default_rng(0).integers(-30, 30, (3, size_px, size_px, 3))).astype(np.uint8)


def verify(model: StoredModel, tiles: np.ndarray, outputs: Mapping[str, np.ndarray], *, tta: bool) -> float:
    """Return how far `outputs`, by task or `attention.<task>`, are from the fp32 path's for tiles of the input size."""
    side = model.config.tile.input_px
    whole = replace(model, config=replace(model.config, tile=TileSpec(side, input_px=side)))
    scores = Predictor(whole, device="cpu", precision="fp32", tta=tta).run(tiles).scores
    columns = {task.name: task.columns for task in model.config.tasks}
    gaps = []
    for name, values in outputs.items():
        wanted = scores[columns.get(name, [name])].to_numpy(float)
        gaps.append((np.abs(values - wanted) / np.abs(wanted).clip(1)).max())  # Relative, for a value past 1.
    if not (gap := float(np.max(gaps))) <= TOLERANCE:
        raise ZooError(
            f"The exported {model.config.architecture.name} differs from the model by {gap:.2g}, past the limit of "
            f"{TOLERANCE}, so it was not kept. Use zoo.load for this model."
        )
    return gap
