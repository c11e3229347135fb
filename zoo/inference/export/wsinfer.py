"""One task of a model as WSInfer loads it: TorchScript that gives logits, and a config."""

import io
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.errors import ZooError, listing, suggestion
from zoo.files import output_folder, remove, replacing, write_json
from zoo.inference.export.contract import description, trial_tiles, verify
from zoo.models.config import ModelConfig
from zoo.models.network import Network
from zoo.models.stored import StoredModel
from zoo.spec import Task

SCRIPT, SETTINGS = "torchscript_model.pt", "wsinfer.json"


class Resize(nn.Module):
    """`zoo.images.resize`, from images of 0 to 1 to grey levels. WSInfer cuts at the scan's scale, and blurs more.

    It rounds as OpenCV does: a bias of an eighth of a grey level can move a probability by 0.03.
    """

    def __init__(self, size_px: int) -> None:
        super().__init__()
        self.size_px = size_px

    def forward(self, images: Tensor) -> Tensor:
        side, factor = images.shape[-1], 8
        while factor > 1 and (side % factor != 0 or side // factor < self.size_px):
            factor = factor // 2
        levels = functional.avg_pool2d((255 * images).round(), factor)
        levels = (levels + 0.5).floor() if factor == 2 else levels.round()
        return self.bilinear(levels) if side // factor < 2 * self.size_px else self.area(levels)

    def bilinear(self, levels: Tensor) -> Tensor:
        """In fixed point, with weights out of 2048."""
        side, whole = levels.shape[-1], levels.to(torch.int32)
        centres = ((torch.arange(self.size_px, device=levels.device) + 0.5) * side / self.size_px - 0.5).clamp(min=0)
        first = centres.long()
        second, weight = (first + 1).clamp(max=side - 1), (2048 * (centres - first)).round().to(torch.int32)
        rows = (whole.index_select(3, first) * (2048 - weight) + whole.index_select(3, second) * weight) >> 4
        upper = (rows.index_select(2, first) * (2048 - weight[:, None])) >> 16
        lower = (rows.index_select(2, second) * weight[:, None]) >> 16
        return ((upper + lower + 2) >> 2).float()

    def area(self, levels: Tensor) -> Tensor:
        """Torch's own area filter counts whole pixels, where OpenCV's weighs each by how much of it is covered."""
        edges = torch.linspace(0, levels.shape[-1], self.size_px + 1, device=levels.device)[:, None]
        pixels = torch.arange(levels.shape[-1], device=levels.device)
        cover = (torch.minimum(edges[1:], pixels + 1) - torch.maximum(edges[:-1], pixels)).clamp(min=0)
        cover = cover / cover.sum(1, keepdim=True)
        return (cover @ levels @ cover.T).round()


class Logits(nn.Module):
    """Log-probabilities of one task, averaged over the flips and turns where the model was scored so."""

    def __init__(self, model: StoredModel, task: Task) -> None:
        super().__init__()
        self.network, self.index, self.tta = Network(model), model.config.tasks.index(task), model.config.tta

    def forward(self, images: Tensor) -> Tensor:
        tiles = images.permute(0, 2, 3, 1)
        sides = (tiles, tiles.flip(2)) if self.tta else ()
        views = [side.rot90(turns, (1, 2)) for side in sides for turns in range(4)] or [tiles]
        return torch.stack([self.network(view)[self.index].clamp(min=1e-37).log() for view in views]).mean(0)


def chosen_task(config: ModelConfig, name: str | None) -> Task:
    """Return the task to export, refusing what WSInfer would run wrongly."""
    tasks = {task.name: task for task in config.tasks}
    if name is None and len(tasks) > 1:
        raise ZooError(f"WSInfer runs one task, and this model has {listing(tasks)}. Choose one with --task.")
    if name is not None and name not in tasks:
        raise ZooError(f"The model has no task {name}. {suggestion(name, tasks)}")
    task = config.tasks[0] if name is None else tasks[name]
    reasons = {
        f"{task.name} is a regression, and WSInfer gives only probabilities": not task.classes,
        "it has no pixel size, by which WSInfer cuts its tiles": config.tile.mpp is None,
        "it sees crops of each tile, and WSInfer gives it whole tiles": config.tile.crops > 0,
    }
    if reason := next((reason for reason, holds in reasons.items() if holds), None):
        raise ZooError(f"This model cannot be written for WSInfer: {reason}. Export it as ONNX.")
    return task


def write_wsinfer(model: StoredModel, out: Path, task: Task) -> float:
    """Write the two files, and return the largest difference from the fp32 path on a few trial tiles."""
    tile, tiles = model.config.tile, trial_tiles(model.config.tile.input_px)
    images = torch.from_numpy(tiles).permute(0, 3, 1, 2) / 255
    with output_folder(out, "export", (SCRIPT, SETTINGS)) as folder:
        with replacing(folder / SCRIPT) as draft, warnings.catch_warnings(action="ignore"), torch.no_grad():
            traced = torch.jit.trace(Logits(model, task).eval(), 255 * images[:2], check_trace=False)
            _save(torch.jit.script(nn.Sequential(Resize(tile.input_px), traced).eval()), draft)
            answers = torch.jit.load(draft)(images).softmax(1).numpy()
            gap = verify(model, tiles, {task.name: answers}, tta=model.config.tta)
            remove(folder / SETTINGS)
        settings = {
            "spec_version": "1.0",
            "architecture": model.config.architecture.name,
            "num_classes": len(task.classes),
            "class_names": task.classes,
            "patch_size_pixels": tile.size_px,
            "spacing_um_px": tile.mpp,
            "transform": [{"name": "ToTensor"}],
        }
        stated: dict[str, Any] = description(model, attention=False) | {
            "views": "Resizing, normalisation and any flips and turns are inside."
        }
        stated["tasks"] = [each for each in stated["tasks"] if each["name"] == task.name]
        write_json(folder / SETTINGS, settings | {"glioma_zoo": stated})
    return gap


def _save(script: torch.jit.ScriptModule, path: Path) -> None:
    """Leave out the archive's debugging records, which hold this machine's paths."""
    whole = io.BytesIO()
    torch.jit.save(script, whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(path, "w") as archive:
        for member in source.namelist():
            if not member.endswith(".debug_pkl"):
                archive.writestr(zipfile.ZipInfo(member), source.read(member))
