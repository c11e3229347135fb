"""The commands of docs/brats.md, and the recipes that they name."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import matthews_corrcoef

from zoo import brats
from zoo.cli.main import main
from zoo.images import decode
from zoo.recipe import load_recipe
from zoo.synthetic.brats import CLASSES, Patch, lay_out

PAGE = (Path(__file__).parents[2] / "docs" / "brats.md").read_text()
TINY = "--model.backbone test_resnet --model.pretrained false --tile.input_px 32 --data.workers 0 --split.folds 2"
TINY += " --trainer.max_epochs 1 --trainer.precision 32"


def follow_the_page(edition, **extra):
    """Run an edition's commands in the current folder, each with any `extra` words for it. Return the run's metrics."""
    (block,) = [block for block in re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL) if f"--edition {edition}" in block]
    commands = [line.split()[1:] for line in block.splitlines()]
    assert len(commands) <= 4
    for words in commands:
        assert main([*words, *extra.get(words[words[0] == "brats"], "").split()]) == 0
    assert brats.check("entry/predictions.csv", edition=edition, input="validation") == []
    assert json.loads(Path("image/entry.json").read_text())["edition"] == edition
    return json.loads(Path("run/metrics.json").read_text())


@pytest.mark.parametrize("edition", CLASSES)
def test_the_page_leads_from_download_to_upload(tmp_path, downloads, monkeypatch, edition):
    monkeypatch.chdir(shutil.copytree(downloads[edition], tmp_path / "download"))
    metrics = follow_the_page(edition, train=TINY, submit="--precision fp32")
    held_out = pd.read_csv("run/predictions/tiles.csv")
    assert len(held_out) == held_out["name"].nunique() == 8 * len(CLASSES[edition])
    assert metrics["brats"]["accuracy"] == pytest.approx((held_out["label"] == held_out["truth.label"]).mean())
    assert metrics["brats"]["mcc"] == pytest.approx(matthews_corrcoef(held_out["truth.label"], held_out["label"]))
    report = Path("run/report.html").read_text()
    assert f"BraTS-Path {edition} metrics" in report
    assert metrics["marks"]["split_by"] == ("patient" if edition == "2026" else "group")
    assert ("inferred group" in report) == (edition != "2026")
    assert held_out.groupby(metrics["marks"]["split_by"])["fold"].nunique().max() == 1
    assert brats.score("entry/predictions.csv", "truth.csv", edition=edition)["missing"] == 0


@pytest.mark.parametrize("name", ["resnet18", "2026-foundation"])
def test_the_other_recipes_make_an_entry(tmp_path, downloads, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    edition = load_recipe(f"brats-path-{name}").edition
    assert main(["pack", str(downloads[edition] / "train"), "--out", "store"]) == 0
    assert main(["train", f"brats-path-{name}", "--data", "store", "--out", "run", *TINY.split()]) == 0
    file = brats.submit("run/model", downloads[edition] / "validation", "entry", edition=edition, precision="fp32")
    assert brats.score(file, downloads[edition] / "truth.csv", edition=edition)["missing"] == 0
    assert json.loads(Path("run/model/config.json").read_text())["members"] == 2


def test_the_paper_recipe_is_the_paper():
    recipe = load_recipe("brats-path-resnet18")
    assert list(recipe.tasks["label"].classes) == CLASSES["2024"]
    assert (recipe.tile.input_px, recipe.normalise, recipe.data.batch_size) == (512, "dataset", 64)
    assert recipe.model == {"loss": "weighted", "optimiser": "adam", "lr": 1e-4, "patience": 10}
    assert (recipe.trainer["max_epochs"], recipe.split.folds, recipe.final) == (300, 5, "ensemble")
    assert (recipe.data.augment, recipe.data.sampling, recipe.tta) == ((), "natural", False)


@pytest.mark.slow
@pytest.mark.parametrize("edition", CLASSES)
def test_the_page_works_on_real_tiles_in_each_layout(tmp_path, real_data, monkeypatch, edition):
    """Kather's tissues stand in under the edition's class names; past the eighth, mitosis crops do."""
    kather, mitoses = real_data / "kather2016", real_data / "mitoses"
    tables = (pd.read_csv(table) for table in (kather / "tiles.csv", mitoses / "midog21.csv"))
    patients = pd.concat(tables).set_index("name")["patient"]
    folders = [*sorted((kather / "tiles").iterdir()), *sorted((mitoses / "midog21").iterdir())]
    patches = [
        Patch(decode(path.read_bytes()), label, patients[path.name])
        for label, folder in zip(CLASSES[edition], folders, strict=False)
        for path in pd.Series(sorted(folder.glob("*.jpg"))).sample(75, random_state=0)
    ]
    monkeypatch.chdir(lay_out(tmp_path, edition, [p for at, p in enumerate(patches) if at % 5], patches[::5]))
    small = "--tile.input_px 64 --split.folds 2 --trainer.max_epochs 1 --data.batch_size 8 --tta false"
    metrics = follow_the_page(edition, train=small)
    chance = 1 / len(CLASSES[edition])
    assert metrics["brats"]["accuracy"] > 1.5 * chance
    assert brats.score("entry/predictions.csv", "truth.csv", edition=edition)["accuracy"] > 2 * chance
