"""Time one tool from slide to table, in a process and an environment of its own. `slides.py` starts it.

Each peer finds tissue and cuts tiles its own way, with its own defaults, and gets every speed-up of the network that
it can take: bf16 where the CPU has it, channels-last memory, batches of 8, and the better of two loader settings.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

BATCH = 8
CLASSES = 8
CORES = len(os.sched_getaffinity(0))
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Job = dict[str, Any]  # case, slide, model, size_px, mpp, overlap, input_px
Predict = Callable[[Job, int], int]  # A job and a count of loader workers, to a count of tiles.


def has_bf16() -> bool:
    return bool(re.search("avx512_bf16|amx_bf16", Path("/proc/cpuinfo").read_text()))


def network() -> Any:
    """Return ResNet-18, taking and giving float32, after one batch so that its working memory counts as the model's."""
    import torch
    import torchvision

    half = torch.bfloat16 if has_bf16() else torch.float32

    class Tuned(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.resnet = torchvision.models.resnet18(num_classes=CLASSES).to(half, memory_format=torch.channels_last)

        def forward(self, images: Any) -> Any:
            return self.resnet(images.to(half, memory_format=torch.channels_last)).float()

    module = Tuned().eval()
    with torch.inference_mode():
        module(torch.zeros(BATCH, 3, 224, 224))
    return module


def lazyslide(_: Job) -> Predict:
    import lazyslide as zs
    import torch
    from torchvision.transforms import v2
    from wsidata import open_wsi

    module = network()

    def predict(job: Job, _: int) -> int:  # fastslide has threads of its own, and hangs in a forked loader worker.
        resize = [v2.Resize(job["input_px"])] if job["input_px"] != job["size_px"] else []
        transform = v2.Compose([v2.ToImage(), *resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
        slide = open_wsi(job["slide"], store=None, reader="fastslide")
        zs.pp.find_tissues(slide)
        zs.pp.tile_tissues(slide, job["size_px"], mpp=job["mpp"], stride_px=_stride(job))
        options = {"batch_size": BATCH, "num_workers": 0, "pbar": False, "device": "cpu"}
        return len(zs.tl.feature_extraction(slide, module, transform=transform, return_features=True, **options))

    return predict


def wsinfer(_: Job) -> Predict:
    import importlib

    from wsinfer.modellib.models import LocalModelTorchScript
    from wsinfer.patchlib import segment_and_patch_one_slide
    from wsinfer_zoo.client import ModelConfiguration, TransformConfigurationItem

    inference: Any = importlib.import_module("wsinfer.modellib.run_inference")
    module = network()
    inference.get_pretrained_torch_module = lambda model: module  # It would load the network again on each call.

    def predict(job: Job, workers: int) -> int:
        steps = [("Resize", {"size": job["input_px"]}), ("ToTensor", None), ("Normalize", {"mean": MEAN, "std": STD})]
        transform = [TransformConfigurationItem(*step) for step in steps]
        names = [str(number) for number in range(CLASSES)]
        config = ModelConfiguration("resnet18", CLASSES, names, job["size_px"], job["mpp"], transform)
        with tempfile.TemporaryDirectory() as scratch:
            slide, out = Path(scratch, "slides", Path(job["slide"]).name), Path(scratch, "out")
            slide.parent.mkdir()
            slide.symlink_to(job["slide"])
            segment_and_patch_one_slide(slide, out, job["size_px"], job["mpp"], overlap=job["overlap"])
            inference.run_inference(slide.parent, out, LocalModelTorchScript(config, ""), BATCH, workers)
            return len((out / "model-outputs-csv" / f"{slide.stem}.csv").read_text().splitlines()) - 1

    return predict


def tiatoolbox(_: Job) -> Predict:
    import cv2
    import numpy as np
    import zarr
    from tiatoolbox.models import IOPatchPredictorConfig, PatchPredictor
    from tiatoolbox.models.architecture.vanilla import CNNModel

    class Model(CNNModel):
        def forward(self, images: Any) -> Any:
            return self.feat_extract(images).softmax(-1)

    model = Model("resnet18", CLASSES)
    model.feat_extract = network()
    mean, scale = 255 * np.float32(MEAN), 1 / (255 * np.float32(STD))

    def predict(job: Job, workers: int) -> int:
        model.preproc_func = lambda tile: (cv2.resize(tile, (job["input_px"],) * 2) - mean) * scale
        config = IOPatchPredictorConfig(
            input_resolutions=[{"units": "mpp", "resolution": job["mpp"]}],
            patch_input_shape=(job["size_px"],) * 2,
            stride_shape=(_stride(job),) * 2,
        )
        engine = PatchPredictor(model, batch_size=BATCH, num_workers=workers, verbose=False)
        with tempfile.TemporaryDirectory() as scratch:
            options = {"save_dir": Path(scratch, "out"), "output_type": "zarr", "return_probabilities": True}
            written = engine.run([Path(job["slide"])], ioconfig=config, patch_mode=False, **options)
            return zarr.open(str(*written.values()), mode="r")["probabilities"].shape[0]

    return predict


def zoo(job: Job) -> Predict:
    """Give the default path. With no slide, run the network alone on that many tiles that are already in memory."""
    import numpy as np

    from zoo import load
    from zoo.parallel import ordered_map

    model = load(job["model"], device="cpu")
    batch = np.random.default_rng(0).integers(0, 256, (model.job_tiles, job["input_px"], job["input_px"], 3), np.uint8)

    def predict(job: Job, _: int) -> int:
        if job["slide"]:
            return len(model.predict_slide(job["slide"]))
        batches = [batch] * max(model.threads, job["tiles"] // len(batch) // model.threads * model.threads)
        return sum(len(outputs.scores) for outputs in ordered_map(model.run, batches, model.threads))

    predict(job | {"slide": None, "tiles": 0}, 0)
    return predict


def _stride(job: Job) -> int:
    return round(job["size_px"] * (1 - job["overlap"]))


def _memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main(tool: str, jobs: list[Job], repeats: int, out: Path) -> None:
    """A first call, which ends the cold start, then each job's fastest call. Memory is this process's alone."""
    predict = {"zoo": zoo, "lazyslide": lazyslide, "wsinfer": wsinfer, "tiatoolbox": tiatoolbox}[tool](jobs[0])
    model_mb = _memory_mb("VmRSS")

    def timed(job: Job, workers: int) -> tuple[float, int]:
        start = time.perf_counter()
        tiles = predict(job, workers)
        return time.perf_counter() - start, tiles

    Path("/proc/self/clear_refs").write_text("5")  # Forgets this process's peak so far.
    predict(jobs[0], 0)
    results: dict[str, Any] = {"first_table_at": time.time()}
    for job in jobs:
        # A tool with no use for workers gets as many tries.
        seconds, tiles = min(timed(job, workers) for workers in (0, CORES) for _ in range(repeats))
        peak_mb = _memory_mb("VmHWM")
        results[job["case"]] = {"seconds": seconds, "tiles": tiles, "peak_mb": peak_mb, "extra_mb": peak_mb - model_mb}
        if tool == "zoo":
            seconds, tiles = min(timed(job | {"slide": None, "tiles": tiles}, 0) for _ in range(2 * repeats))
            results[job["case"]]["network_rate"] = tiles / seconds
        Path("/proc/self/clear_refs").write_text("5")
    out.write_text(json.dumps(results))


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]), int(sys.argv[3]), Path(sys.argv[4]))
