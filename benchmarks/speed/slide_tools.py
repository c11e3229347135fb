"""The peers' side of the slide comparisons, each run in its own environment.

Each peer finds tissue and cuts tiles its own way, with its own defaults, and gets every speed-up of the network that
it can take: bf16 where the CPU has it, channels-last memory, batches of 8, and the better of two loader settings.
"""

import os
import re
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from pathlib import Path
from typing import Any

from benchmarks.speed.plain import MEAN, STD

BATCH = 8
CLASSES = 8
CORES = len(os.sched_getaffinity(0))

Job = dict[str, Any]  # slide, size_px, mpp, overlap, input_px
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


def lazyslide() -> Predict:
    import lazyslide as zs
    import torch
    from torchvision.transforms import v2

    module = network()

    def predict(job: Job, _: int) -> int:  # fastslide has threads of its own, and hangs in a forked loader worker.
        resize = [v2.Resize(job["input_px"])] if job["input_px"] != job["size_px"] else []
        transform = v2.Compose([v2.ToImage(), *resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
        slide = _tiled(job)
        options = {"batch_size": BATCH, "num_workers": 0, "pbar": False, "device": "cpu"}
        return len(zs.tl.feature_extraction(slide, module, transform=transform, return_features=True, **options))

    return predict


def wsinfer() -> Predict:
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


def tiatoolbox() -> Predict:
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


def _stride(job: Job) -> int:
    return round(job["size_px"] * (1 - job["overlap"]))


def _tiled(job: Job) -> Any:
    import lazyslide as zs
    from wsidata import open_wsi

    slide = open_wsi(job["slide"], store=None, reader="fastslide")
    zs.pp.find_tissues(slide)
    zs.pp.tile_tissues(slide, job["size_px"], mpp=job["mpp"], stride_px=_stride(job))
    return slide


def table(peer: str, first: str | None, path: str, tile: Job) -> Callable[[], int]:
    """Slide to table. After a `first` slide, calls alternate between no loader workers and one for each core."""
    predict = {"lazyslide": lazyslide, "wsinfer": wsinfer, "tiatoolbox": tiatoolbox}[peer]()
    if first:
        predict(tile | {"slide": first}, 0)
    workers = cycle((0, CORES))
    return lambda: predict(tile | {"slide": path}, next(workers))


def _images(peer: str, job: Job) -> tuple[int, Callable[[int], Any]]:
    """Return how many tiles a peer finds, and how to read each."""
    if peer == "lazyslide":
        dataset = _tiled(job).ds.tile_images()
        return len(dataset), lambda number: dataset[number]["image"]
    from tiatoolbox.tools.patchextraction import SlidingWindowPatchExtractor

    options = {"resolution": job["mpp"], "units": "mpp", "stride": _stride(job), "min_mask_ratio": 0.5}
    patches = SlidingWindowPatchExtractor(job["slide"], job["size_px"], "otsu", **options)
    return len(patches), patches.__getitem__


def tile_files(peer: str, first: str | None, path: str, tile: Job, suffix: str) -> Callable[[], int]:
    """A peer's tiles as files. We lend it a thread for each core, and zoo's own encoder."""
    from zoo.images import encode_tile

    def work(slide: str = path) -> int:
        count, read = _images(peer, tile | {"slide": slide})
        with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(CORES) as pool:

            def write(number: int) -> int:
                return Path(scratch, f"{number}{suffix}").write_bytes(encode_tile(read(number), suffix))

            return len(list(pool.map(write, range(count))))

    if first:
        work(first)
    return work
