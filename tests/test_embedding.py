"""What an application that embeds a model can count on. Each probe has a fresh interpreter."""

import ast
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import zoo
from tests import tiny
from tests.made_slides import tissue
from zoo.cli.main import COMMANDS
from zoo.synthetic.writer import write_slide

HOST = """
import json, logging, os, random, signal, sys
from concurrent.futures import ThreadPoolExecutor
import cv2, numpy as np, torch

def state():
    return {
        "logging": [logging.root.level, len(logging.root.handlers), logging.root.manager.disable],
        "seeds": [hash(random.getstate()[1]), str(np.random.get_state()), hash(tuple(torch.get_rng_state().tolist()))],
        "threads": [torch.get_num_threads(), torch.get_num_interop_threads(), cv2.getNumThreads()],
        "thread variables": {name: value for name, value in os.environ.items() if "THREAD" in name},
        "torch": [torch.is_grad_enabled(), str(torch.get_default_dtype()), torch.backends.cudnn.benchmark],
        "signals": [str(signal.getsignal(number)) for number in (signal.SIGINT, signal.SIGTERM)],
    }

torch.set_num_threads(1), cv2.setNumThreads(3)
before, gaps = state(), {}
import zoo
batches = list(np.random.default_rng(0).integers(0, 256, (6, 3, 64, 64, 3), dtype=np.uint8))
for precision in ("auto", "fp32"):
    model = zoo.load("model", precision=precision)
    with ThreadPoolExecutor(6) as pool:  # They race for the first call, which builds the network.
        together = np.array(list(pool.map(model.embed, batches)))
    alone = np.array([model.embed(batch) for batch in batches])
    gaps[precision] = float(np.abs(together - alone).max() / np.abs(alone[0] - alone[1]).max())
    tiles = len(model.predict_slide("case.svs"))
with torch.no_grad():
    small = batches[0][:, :32, :32].copy()
    plain = model.module(torch.from_numpy(small))[0][:, 1].tolist()
found = {"before": before, "after": state(), "gaps": gaps, "tiles": tiles, "modules": list(sys.modules)}
json.dump(found | {"plain": plain, "table": model.predict(small)["label.tumour"].tolist()}, open("found.json", "w"))
"""
CALLS = """
import contextlib, io, json, sys
from zoo.cli.main import main
for words in json.loads(sys.argv[1]):
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()) as printed:
        main(words)
    assert printed.getvalue(), words
print(json.dumps(list(sys.modules)))
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    tiny.model().save(folder / "model")
    write_slide(folder / "case.svs", tissue(256, 256), (256, 256), 0.5)
    cache = {"XDG_CACHE_HOME": str(folder / "cache")}
    done = subprocess.run(
        [sys.executable, "-c", HOST], cwd=folder, env=os.environ | cache, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "found.json").read_text()) | {"printed": done.stdout + done.stderr}


def test_predicting_imports_no_training_library(host):
    assert host["tiles"] == 16
    assert not {"lightning", "pytorch_lightning", "wandb", "albumentations", "torchmetrics"} & set(host["modules"])


def test_predicting_leaves_the_hosts_logging_seeds_and_threads_alone(host):
    assert host["after"] == host["before"]


def test_predicting_prints_nothing(host):
    assert host["printed"] == ""


def test_threads_that_share_a_model_get_the_answers_that_one_gets(host):
    assert host["gaps"] == pytest.approx({"auto": 0, "fp32": 0}, abs=1e-3)


def test_the_plain_module_gives_the_tables_probabilities(host):
    assert host["plain"] == pytest.approx(host["table"], abs=1e-5)


def imported_by(*calls):
    done = subprocess.run([sys.executable, "-c", CALLS, json.dumps(calls)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return set(json.loads(done.stdout))


def test_no_commands_help_imports_anything_heavy():
    modules = imported_by(["--help"], *([command, "--help"] for command in COMMANDS))
    assert not {"numpy", "pandas", "torch", "pydantic", "cv2", "rich", "huggingface_hub"} & modules


def test_listing_needs_no_torch_and_no_hub():
    assert not {"torch", "timm", "huggingface_hub", "cv2"} & imported_by(["list"])


def test_a_type_checker_sees_the_names_that_a_program_gets():
    tree = ast.parse(Path(zoo.__file__).read_text("utf-8"))
    imports = next(node for node in tree.body if isinstance(node, ast.If)).body
    declared = {alias.name: node.module for node in imports for alias in node.names}
    assert declared == {name: f"zoo.{home}" for name, home in zoo._HOMES.items()} | dict.fromkeys(zoo._PACKAGES, "zoo")
    assert set(declared) == set(zoo.__all__) <= set(dir(zoo))
    assert Path(zoo.__file__).with_name("py.typed").is_file()
