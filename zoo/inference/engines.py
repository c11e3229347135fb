"""Ways to run an encoder: uint8 tiles (n, size, size, 3) in, float32 features and texture out. All are thread-safe."""

import itertools
import queue
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from zoo.errors import ZooError
from zoo.parallel import cores
from zoo.progress import say

if TYPE_CHECKING:
    from zoo.models.network import WithTexture

Precision = Literal["auto", "fp32", "int8"]
Engine = Callable[[np.ndarray], np.ndarray]

# Larger batches fall out of a core's cache; a GPU needs them to stay busy.
CPU_BATCH = 8
GPU_BATCH = 128
_first_call = threading.Lock()


def find_devices(device: str) -> list[str]:
    """`auto` is every local GPU, else the CPU. Several GPUs are named as `cuda:0,cuda:2`."""
    # Importing torch takes seconds, which a Linux machine with no GPU driver can be spared.
    no_driver = sys.platform == "linux" and not any(
        Path(p).exists() for p in ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd")
    )
    if device == "cpu" or (device == "auto" and no_driver):
        return ["cpu"]
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    if device == "auto" or (device == "cuda" and gpus):
        return gpus or ["cpu"]
    if not set(device.split(",")) <= set(gpus):
        raise ZooError(f"This machine has no device {device}. Choose from: {', '.join(['auto', 'cpu', *gpus])}.")
    return device.split(",")


def make_engine(
    build: Callable[[], "WithTexture"], input_px: int, devices: list[str], precision: Precision, key: str | None
) -> Engine:
    """`key` identifies the encoder's weights, for the cache of converted networks; None keeps it out of the cache."""
    if precision == "fp32" or devices != ["cpu"]:
        return TorchEngine(build, devices, mixed=precision == "auto")
    from zoo.inference.conversion import Unconvertible, converted

    try:
        return OpenVinoEngine(converted(build, input_px, key, int8=precision == "int8"))
    except Unconvertible as error:
        if precision == "int8":
            raise ZooError(f"{error} So it has no int8 form. Use the default precision.") from error
        say(f"{error} It runs in torch, which is slower.")
        return TorchEngine(build, devices, mixed=False)


def exact_engine(build: Callable[[], "WithTexture"], input_px: int, key: str | None) -> Engine:
    """fp32 on the CPU, to check int8 against. Through OpenVINO it is faster than torch, and spares importing it."""
    from zoo.inference.conversion import converted

    return OpenVinoEngine(converted(build, input_px, key), INFERENCE_PRECISION_HINT="f32")


class TorchEngine:
    """Plain torch, with a copy of the encoder on each device. Calls take the devices in turn."""

    def __init__(self, build: Callable[[], "WithTexture"], devices: list[str], mixed: bool) -> None:
        import torch

        self._copies = [(torch.device(device), build().to(device), threading.Lock()) for device in devices]
        self._turns = itertools.count()
        self._half = torch.bfloat16 if mixed and torch.cuda.is_bf16_supported(False) else torch.float16
        self._mixed = mixed

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        import torch

        device, encoder, busy = self._copies[next(self._turns) % len(self._copies)]
        batches = torch.from_numpy(tiles).split(GPU_BATCH if device.type == "cuda" else 4 * CPU_BATCH)
        with busy, torch.inference_mode(), torch.autocast(device.type, self._half, enabled=self._mixed):
            features = torch.cat([encoder(batch.to(device)) for batch in batches])
        return features.float().cpu().numpy()


class OpenVinoEngine:
    """One single-threaded stream per core, in bf16 where the CPU has it. A caller decodes while others compute."""

    def __init__(self, network: Any, **settings: Any) -> None:
        import openvino

        settings |= {"NUM_STREAMS": str(cores()), "INFERENCE_NUM_THREADS": cores(), "ENABLE_CPU_PINNING": False}
        self._compiled = openvino.Core().compile_model(network, "CPU", settings)
        self._idle: queue.SimpleQueue[Any] = queue.SimpleQueue()
        with _first_call:  # OpenVINO's bindings set up on a first call, and deadlock if two threads make it at once.
            self(np.zeros((1, *network.input().partial_shape.get_min_shape()[1:]), np.uint8))

    def __call__(self, tiles: np.ndarray) -> np.ndarray:
        try:
            request = self._idle.get_nowait()
        except queue.Empty:
            request = self._compiled.create_infer_request()
        batches = (tiles[start : start + CPU_BATCH] for start in range(0, len(tiles), CPU_BATCH))
        features = np.concatenate([request.infer([batch], share_inputs=True)[0] for batch in batches])
        self._idle.put(request)
        return features
