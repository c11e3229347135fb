import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pandas as pd
import pytest
import safetensors.numpy

import zoo
from zoo import brats
from zoo.brats import entrypoint
from zoo.errors import ZooError
from zoo.models.stored import StoredModel

CHECKOUT = Path(zoo.__file__).parent.parent
COMMIT = "c0ffee00" * 5


@pytest.fixture
def head_only(tmp_path, model, monkeypatch):
    """`model` as a head-only bundle, with its backbone in a Hub cache of the test's own."""
    whole = StoredModel.open(model)
    weights = tmp_path / "hub" / "models--lab--encoder" / "snapshots" / COMMIT / "model.safetensors"
    weights.parent.mkdir(parents=True)
    safetensors.numpy.save_file(whole.part("encoders.0"), weights)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    architecture = replace(whole.config.architecture, repository="lab/encoder", revision=COMMIT)
    whole.with_part("encoders", {}).with_config(architecture=architecture, head_only=True).save(tmp_path / "head")
    return tmp_path / "head"


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_the_context_holds_all_that_the_dockerfile_copies_and_nothing_private(tmp_path, head_only, model):
    (head_only / "patients.csv").write_text("private")
    context = brats.container(head_only, tmp_path / "image", edition=2026, also=[model, head_only])
    lines = [line.split() for line in (context / "Dockerfile").read_text().splitlines()]
    copied = {name for words in lines if words[0] == "COPY" for name in words[1:-1]}
    assert copied == {path.name for path in context.glob("[!.]*")} - {"Dockerfile", "README.md"}
    assert files(context / "models") == {f"{n}/{name}" for n in "123" for name in ("config.json", "model.safetensors")}
    assert files(context / "backbones") == files(tmp_path / "hub")
    pins = (context / "requirements.txt").read_text().split()
    assert f"pandas=={pd.__version__}" in pins
    assert not [pin for pin in pins if "+" in pin or pin.startswith("pytest")]
    assert tomllib.loads((context / "package" / "pyproject.toml").read_text())["project"]["dependencies"] == pins
    assert not [name for name in files(context) if str(tmp_path).encode() in (context / name).read_bytes()]


def test_the_entry_point_keeps_the_order_and_takes_mlcubes_arguments(tmp_path, downloads, make_model):
    model = make_model(["CT", "DM"], probabilities=[0.1, 0.9])
    context = brats.container(model, tmp_path / "image", edition=2025, order="LI,PL,DM")
    patches, out = downloads["2025"] / "validation", tmp_path / "output"
    words = ["infer", "--data_path", str(patches), "--parameters_file", "p.yaml", "--output_path", str(out)]
    assert entrypoint.main(context, words) == 0
    assert files(out) == {"predictions.csv"}
    assert brats.check(out / "predictions.csv", edition=2025, input=patches) == []
    assert set(pd.read_csv(out / "predictions.csv")["Prediction"]) == {8}


def test_an_unfit_model_or_a_folder_in_use_is_refused(tmp_path, model, make_model):
    with pytest.raises(ZooError, match="2025 lacks: NOTA"):
        brats.container(model, tmp_path, edition=2025, also=[make_model(["CT", "NOTA"], probabilities=[0.5, 0.5])])
    (tmp_path / "Dockerfile").write_text("mine")
    with pytest.raises(ZooError, match="did not make"):
        brats.container(model, tmp_path, edition=2025)
    assert files(tmp_path) == {"Dockerfile"}


def installed(source, folder):
    """Return a new environment's Python. It sees this one's libraries, but not the checkout: .pth files do not nest."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-deps", "--ignore-installed"]
    subprocess.run([*pip, source], check=True)
    where = subprocess.check_output([python, "-c", "import zoo; print(zoo.__file__)"], cwd=folder, text=True)
    assert Path(where.strip()).is_relative_to(folder)
    return python


@pytest.mark.slow
def test_a_context_from_an_installed_package_installs_and_runs_offline(tmp_path, downloads, model, head_only):
    context, words = tmp_path / "image", ["brats", "container", head_only, "--also", model, "--edition", "2026"]
    command = [installed(CHECKOUT, tmp_path / "user"), "-m", "zoo", *words, "--out", context]
    subprocess.run(command, check=True, cwd=tmp_path, env=os.environ | {"HF_HUB_CACHE": str(tmp_path / "hub")})
    assert files(context) == files(brats.container(head_only, tmp_path / "same", edition=2026, also=[model]))
    python = installed(context / "package", tmp_path / "clean")
    for gone in ("hub", "head", "user"):
        shutil.rmtree(tmp_path / gone)

    patches = tmp_path / "input"
    shutil.copytree(downloads["2026"] / "train", patches / "shards")
    for path in (*patches.rglob("*"), patches):
        path.chmod(0o555)
    before = files(patches), files(context)
    command = [python, context / "run.py", "--data_path", patches, "--output_path", tmp_path / "output"]
    subprocess.run(command, check=True, cwd=patches, env={"HOME": str(patches), "OMP_NUM_THREADS": "1"})
    assert (files(patches), files(context)) == before  # Root could write there all the same.
    expected = brats.submit(model, patches, tmp_path / "entry", edition=2026, phase="test")
    assert (tmp_path / "output" / "predictions.csv").read_text() == expected.read_text()
    assert pd.read_csv(expected)["Prediction"].nunique() > 2
