"""An encoder in OpenVINO's form, as it is or with 8-bit weights. From the cache, neither needs torch or NNCF."""

import hashlib
import importlib.util
import os
import subprocess
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import openvino

import zoo
from zoo.errors import ZooError
from zoo.files import cache_folder, crc_of, replacing
from zoo.progress import say

if TYPE_CHECKING:
    from zoo.models.network import WithTexture

FILE = "encoder.xml"
_tracing = threading.Lock()


class Unconvertible(Exception):
    """A sound network has a step that OpenVINO lacks."""


def converted(build: Callable[[], "WithTexture"], input_px: int, key: str | None, *, int8: bool = False) -> Any:
    """`key` identifies the encoder's weights; None keeps it out of the cache."""
    plain = partial(_cached, key and f"{key} {input_px}", partial(_traced, build, input_px))
    if not int8:
        return plain()
    # CPUs with bf16 also have VNNI. Older ones saturate on full 8-bit weights, so their first layer gets 7 bits.
    full_range = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")
    return _cached(key and f"{key} {input_px} int8 {full_range}", lambda: _quantised(plain(), full_range))


def _cached(key: str | None, make: Callable[[], Any]) -> Any:
    digest = hashlib.sha256(f"{key} {openvino.get_version()} {zoo.__version__}".encode()).hexdigest()
    folder = cache_folder("openvino") / digest[:32]
    if key and folder.is_dir():
        with suppress(OSError, RuntimeError):  # A damaged copy is made again.
            if (folder / _checksum(folder)).exists():
                return openvino.Core().read_model(folder / FILE)
    network = make()
    if key:
        with suppress(OSError, RuntimeError), replacing(folder) as draft:  # The cache may be read-only or full.
            draft.mkdir()
            openvino.save_model(network, draft / FILE, compress_to_fp16=False)
            (draft / _checksum(draft)).touch()
    return network


def _checksum(folder: Path) -> str:
    """Name the empty file that vouches for a copy. OpenVINO would run damaged weights without a word."""
    return f"{crc_of(folder / FILE):08x}{crc_of((folder / FILE).with_suffix('.bin')):08x}.crc"


def _traced(build: Callable[[], "WithTexture"], input_px: int) -> Any:
    import torch

    with _tracing, warnings.catch_warnings(action="ignore"), torch.no_grad():
        example = torch.zeros(2, input_px, input_px, 3, dtype=torch.uint8)
        traced = torch.jit.trace(build(), example, check_trace=False)
        try:
            return openvino.convert_model(traced, example_input=example, input=[-1, input_px, input_px, 3])
        except Exception as error:  # Its front end has several classes of error, with no base of their own.
            raise Unconvertible("OpenVINO cannot run this network.") from error


def _quantised(network: Any, full_range: bool) -> Any:
    """Run NNCF in a process of its own, as it prints, sets up logging and, without NNCF_CI, reports its use."""
    if importlib.util.find_spec("nncf") is None:
        raise ZooError("int8 needs nncf. In the project's folder, run: pip install '.[int8]'")
    say("Making the model's int8 form, once.")
    with tempfile.TemporaryDirectory() as scratch:
        plain, small = Path(scratch, FILE), Path(scratch, "int8.xml")
        openvino.save_model(network, plain, compress_to_fp16=False)
        command = [sys.executable, "-P", "-m", "zoo.inference.quantise", str(plain), str(small), str(int(full_range))]
        environment = os.environ | {"NNCF_CI": "1", "PYTHONPATH": os.pathsep.join(sys.path)}
        line = os.pipe()  # It closes however this process ends, and the child ends with it.
        with os.fdopen(line[0]) as theirs, os.fdopen(line[1], "w"):
            done = subprocess.run(command, env=environment, stdin=theirs, capture_output=True, text=True, check=False)
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
            raise ZooError(f"This model could not be made int8 ({cause}). Use the default precision.")
        return openvino.Core().read_model(small.read_bytes(), small.with_suffix(".bin").read_bytes())
