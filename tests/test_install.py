"""The package as a user gets it: from a wheel and from git, in a clean environment outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from zoo.models.catalogue import entries
from zoo.recipe import recipe_names

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[1]
PACKAGED = {name for name, entry in entries().items() if not (entry.unpackaged or entry.source)}
TWO_LINES = """
import sys, zoo
table = zoo.load("resnet18.kather2016").predict_slide(sys.argv[1])
print(zoo.__file__, len(table), table["label"].nunique(), sep="\\n")
"""


def run(*words, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")} | variables
    done = subprocess.run(list(map(str, words)), cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def new_environment(folder):
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    folder = tmp_path_factory.mktemp("dist")
    tools = new_environment(folder / "tools")
    run(tools / "pip", "install", "build")
    run(tools / "python", "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")), next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def installed(dist, tmp_path_factory):
    """The wheel alone, with its dependencies resolved for real. That takes minutes and 7 GB, so the tests share it."""
    folder = tmp_path_factory.mktemp("clean") / "venv"
    run(new_environment(folder) / "pip", "install", dist[0])
    yield folder / "bin"
    shutil.rmtree(folder)


def test_the_wheel_and_the_sdist_hold_the_packaged_models_and_no_other(dist):
    with zipfile.ZipFile(dist[0]) as wheel, tarfile.open(dist[1]) as sdist:
        sizes, sources = {member.filename: member.file_size for member in wheel.infolist()}, sdist.getnames()
    wanted = {f"{name}/{file}" for name in PACKAGED for file in ("config.json", "model.safetensors", "README.md")}
    for names in (sizes, sources):
        assert {name.partition("/checkpoints/")[2] for name in names} - {""} == wanted | {"catalogue.yaml"}
    assert sum(size for name, size in sizes.items() if "/checkpoints/" in name) <= 35e6
    assert {"zoo/py.typed", *(f"zoo/shipped/recipes/{name}.yaml" for name in recipe_names())} <= set(sizes)
    assert {name.partition("/")[0] for name in sizes if ".dist-info/" not in name} == {"zoo"}


def check_first_use(programs, folder, real_data):
    """With no network, no account and nothing cached."""
    bare = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(folder / "hub"), "XDG_CACHE_HOME": str(folder / "cache")}
    rows = json.loads(run(programs / "zoo", "list", "--json", cwd=folder, **bare))
    assert {row["name"] for row in rows if row["status"] == "trained"} >= PACKAGED
    assert {row["recipe"] for row in rows} >= set(recipe_names())
    slide = real_data / "slides" / "cmu-1-small-region.svs"
    package, tiles, classes = run(programs / "python", "-c", TWO_LINES, slide, cwd=folder, **bare).splitlines()
    assert Path(package).is_relative_to(programs.parent)
    assert 50 < int(tiles) < 300  # The whole slide would hold about 290, and much of it is glass.
    assert int(classes) > 1
    run(programs / "zoo", "demo", "--out", "demo", cwd=folder, **bare)
    assert list((folder / "demo").rglob("report.html"))


def test_the_wheel_lists_predicts_and_runs_the_demo(real_data, installed, tmp_path):
    check_first_use(installed, tmp_path, real_data)


def test_an_install_from_git_lists_predicts_and_runs_the_demo(real_data, installed, tmp_path):
    run(installed / "pip", "uninstall", "--yes", "glioma-zoo")
    assert not (installed / "zoo").exists()
    run(installed / "pip", "install", f"git+{ROOT.as_uri()}")
    check_first_use(installed, tmp_path, real_data)
