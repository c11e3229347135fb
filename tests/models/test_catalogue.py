import inspect
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import zoo
from tests import tiny
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.models import catalogue
from zoo.models.bundle import read_bundle
from zoo.recipe import recipe_names
from zoo.spec.recipe import BACKBONES

CHECKPOINTS = Path(__file__).resolve().parents[2] / "checkpoints"
RECIPES = {
    "resnet18.kather2016": "kather2016-resnet18",
    "efficientnet_b0.midog21": "midog21-efficientnet",
    "swin_tiny.kather2016": "kather2016-swin",
    "swin_tiny.gbmatch": "gbmatch-multitask",
}


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A catalogue of the test's own, and a working folder beside it."""
    folder = tmp_path / "checkpoints"
    tiny.model(licence="mit", provenance={"recipe": "resnet18"}).save(folder / "net.tissue")
    shutil.copytree(folder / "net.tissue", folder / "net.apart")
    (folder / "catalogue.yaml").write_text("net.tissue:\nnet.absent:\nnet.apart: {unpackaged: it is GPL}\n")
    monkeypatch.setattr(catalogue, "checkpoints", lambda: folder)
    monkeypatch.chdir(tmp_path)
    return folder


def test_the_listing_shows_trained_models_and_the_recipes_that_have_none(own):
    table = zoo.list_models().set_index("name")
    assert list(table.index) == ["net.tissue", "net.apart", *(name for name in recipe_names() if name != "resnet18")]
    size_mb = sum(path.stat().st_size for path in (own / "net.tissue").iterdir()) / 1e6
    assert table.loc["net.tissue"].to_dict() == {
        "status": "trained",
        "architecture": "test_resnet",
        "tasks": {"label": ("normal", "tumour")},
        "tile_px": 64,
        "mpp": 0.5,
        "licence": "mit",
        "size_mb": pytest.approx(size_mb, abs=0.05),
        "recipe": "resnet18",
    }
    entry = table.loc["brats-path-2024"]
    assert (entry["status"], entry["architecture"], entry["tile_px"]) == ("recipe only", "resnet18", 512)
    assert entry["tasks"] == {"label": ("CT", "PN", "MP", "NC", "IC", "WM")}


def test_zoo_list_prints_every_row_as_text_or_json(own, capsys):
    names = list(zoo.list_models()["name"])
    assert main(["list"]) == 0
    text = capsys.readouterr().out
    assert [line.split()[0] for line in text.split("\n\n")[0].splitlines()[1:] if line[0] != " "] == names
    assert "label: normal, tumour" in text
    assert main(["list", "--json"]) == 0
    assert [row["name"] for row in json.loads(capsys.readouterr().out)] == names


@pytest.mark.parametrize("module", BACKBONES)
def test_a_recipe_is_listed_with_the_backbone_that_its_module_builds(module):
    assert inspect.signature(getattr(zoo, module)).parameters["backbone"].default == BACKBONES[module]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("brats-path-2024", "no weights exist.*zoo train brats-path-2024 --data STORE"),
        ("dlbcl-hans", "no weights exist.*zoo ihc fit TABLE --recipe dlbcl-hans"),
        ("resnet18", "trained by it: net.tissue"),
        ("net.tisue", r"Did you mean net.tissue\?"),
        ("NET.TISSUE", r"Did you mean net.tissue\?"),
        ("net.apart", "it is GPL.*checkpoints/net.apart"),
        ("net.absent", "lacks the files"),
        ("lab/idh", "no folder lab/idh.*hf-hub:"),
        ("checkpoints/net.tissue/model.safetensors", "is a file"),
        ("", "no model or folder"),
    ],
)
def test_a_name_with_no_weights_says_what_to_do(own, name, message):
    with pytest.raises(ZooError, match=message):
        zoo.load(name)


def test_a_folder_never_stands_in_for_a_catalogue_model_unnoticed(own):
    Path("net.tissue").mkdir()  # Such as the output of an earlier prediction.
    assert zoo.load("net.tissue").folder == own / "net.tissue"
    other = tiny.model(seed=1).save(Path("net.tissue"))
    with pytest.raises(ZooError, match=r"Write \./net.tissue"):
        zoo.load("net.tissue")
    assert zoo.load("./net.tissue").checksum == other.checksum


def published(name):
    if not (CHECKPOINTS / name).is_dir():
        pytest.skip(f"{name} is not in checkpoints/")
    return CHECKPOINTS / name if catalogue.entries()[name].unpackaged else name


def test_every_bundle_in_checkpoints_is_in_the_catalogue():
    assert {path.name for path in CHECKPOINTS.iterdir() if path.is_dir()} <= set(catalogue.entries())


@pytest.mark.parametrize("name", RECIPES)
def test_each_published_model_loads_in_half_precision_and_names_its_recipe(name):
    model = zoo.load(published(name))
    assert catalogue.summarise(read_bundle(model.folder)).recipe == RECIPES[name]
    assert not model.marks.synthetic
    assert model.config.licence.lower().startswith("gpl") == (name == "swin_tiny.gbmatch")
    kernels = {array.dtype.name for array in model.stored.part("encoders").values() if array.ndim > 1}
    assert kernels == (set() if model.config.head_only else {"float16"})


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * n.startswith("swin")) for n in RECIPES])
def test_each_published_model_predicts(name):
    model = zoo.load(published(name), precision="fp32", tta=False)
    table = model.predict(tiny.noise(2, model.tile.size_px))
    for task in model.tasks:
        values = table[task.columns].to_numpy(float)
        assert not np.array_equal(values[0], values[1])
        assert not task.classes or values.sum(axis=1) == pytest.approx(1, abs=1e-5)


def test_the_packaged_models_weigh_35_mb_at_most():
    names = [published(name) for name, entry in catalogue.entries().items() if not (entry.unpackaged or entry.source)]
    assert sum(path.stat().st_size for name in names for path in (CHECKPOINTS / name).iterdir()) <= 35e6


def test_a_runs_folder_stands_for_its_model(tmp_path):
    saved = tiny.model().save(tmp_path / "run" / "model")
    assert zoo.load(tmp_path / "run").checksum == saved.checksum
