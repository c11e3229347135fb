"""Each recipe of the two deep-learning glioma papers, through the command line, and each paper's own backbone."""

import json
import re

import pandas as pd
import pytest
import torch

from tests import tiny
from tests.made_cohorts import cohort_store, patients_of
from zoo.cli.main import main
from zoo.data.store import TileStore
from zoo.files import shipped
from zoo.recipe import load_recipe, recipe_names
from zoo.spec import Task
from zoo.training.datamodule import DEVICE_VIEWS
from zoo.training.dataset import Batch
from zoo.training.papers import checked_module
from zoo.workflows.cards import cards

SMALL = {
    "model.backbone": "test_resnet",
    "model.pretrained": False,
    "split.repeats": 1,
    "trainer.max_epochs": 1,
    "data.tiles_per_epoch": 4,
    "data.batch_size": 4,
    "trainer.precision": 32,
    "trainer.accelerator": "cpu",
}
MARKERS = ["atrx", "tp53", "cic", "cdkn2ab", "codeletion", "egfr", "chr7_10"]
GLIOMAS, LOW_GRADE = "malignancy == 'malignant'", "grade in ['2', '3']"
# Each recipe's tasks, and the patients that it may use.
RECIPES = {
    "charm-malignancy": (["malignancy"], "patient == patient"),
    "charm-grade": (["grade"], GLIOMAS),
    "charm-idh-low-grade": (["idh"], LOW_GRADE),
    "charm-idh-high-grade": (["idh"], "grade == '4'"),
    "charm-who2021": (["who2021"], GLIOMAS),
    "charm-idh-mutant-subtype": (["idh_mutant_subtype"], "idh == 'mutant'"),
    "charm-biomarkers": (MARKERS, LOW_GRADE),
    "charm-tmb": (["tmb_group", "tmb", "tmb_without_images"], GLIOMAS),
    "charm-multitask": (
        ["malignancy", "grade", "idh", "who2021", "idh_mutant_subtype", *MARKERS, "tmb_group"],
        "patient == patient",
    ),
    "oligodendroglioma-resnet50v2": (["oligodendroglioma"], GLIOMAS),
    "grade-efficientnet": (["grade"], GLIOMAS),
}


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return cohort_store(tmp_path_factory.mktemp("cohort"), tiles_per_patient=1)


def train(recipe, store, out, **overrides):
    assert main(["train", recipe, "--data", str(store), "--out", str(out), *tiny.flags(SMALL | overrides)]) == 0


def test_every_charm_recipe_is_tested():
    assert {name for name in recipe_names() if name.startswith("charm")} <= set(RECIPES)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_runs_on_small_tiles_with_only_a_small_backbone_and_a_short_run(recipe, store, tmp_path):
    tasks, eligible = RECIPES[recipe]
    train(recipe, store, tmp_path)
    assert list(json.loads((tmp_path / "metrics.json").read_text())["tasks"]) == tasks
    sides = pd.read_parquet(tmp_path / "split.parquet").dropna(subset="repeat0.fold0")
    used = sides.loc[sides["repeat0.fold0"].isin(["train", "validation", "test"]), "patient"]
    assert set(used) == set(patients_of(store).query(eligible)["patient"])
    report, card = (tmp_path / "report.html").read_text(), (tmp_path / "model/README.md").read_text()
    assert "Synthetic" in report
    assert all(f"| {task} |" in card.replace("\\", "") for task in tasks)
    assert ("Contradictory answers" in report) == (recipe in ("charm-multitask", "charm-biomarkers"))
    assert ("What the images add" in report) == (recipe == "charm-tmb")


def test_another_backbone_gets_the_same_splits_and_so_a_paired_test(store, tmp_path, capsys):
    for backbone in ("test_resnet", "test_efficientnet"):
        changes = {"model.backbone": backbone, "split.repeats": 2, "tile.input_px": 32}
        train("charm-grade", store, tmp_path / backbone, **changes)
    runs = [str(tmp_path / backbone) for backbone in ("test_resnet", "test_efficientnet")]
    assert pd.read_parquet(f"{runs[0]}/split.parquet").equals(pd.read_parquet(f"{runs[1]}/split.parquet"))
    capsys.readouterr()
    assert main(["compare", *runs]) == 0
    assert re.search(r"\bp\b", capsys.readouterr().out)


def test_each_card_has_its_notes_and_says_that_there_are_no_weights(tmp_path):
    texts = cards(tmp_path, shipped("recipes"), tmp_path)
    for recipe in RECIPES:
        card = texts[tmp_path / f"{recipe}.md"]
        headings = re.findall(r"^## (.*)", card, re.MULTILINE)
        assert headings[-4:] == ["Data", "Departures from the paper", "Limits", "The paper's figures"]
        assert "No weights are trained" in card
        assert ("not paraffin" in card) == recipe.startswith("charm")


@pytest.mark.parametrize(
    ("recipe", "backbone", "width"),
    [
        ("charm-grade", None, 1024),
        ("charm-grade", "tf_efficientnet_b5.aa_in1k", 2048),
        ("oligodendroglioma-resnet50v2", None, 2048),
        ("grade-efficientnet", None, 1792),
        ("grade-efficientnet", "mnasnet_100.rmsp_in1k", 1280),
        ("grade-efficientnet", "densenet201.tv_in1k", 1920),
        pytest.param("oligodendroglioma-resnet50v2", "inception_v4.tf_in1k", 1536, marks=pytest.mark.slow),
        pytest.param("oligodendroglioma-resnet50v2", "legacy_xception.tf_in1k", 2048, marks=pytest.mark.slow),
    ],
)
def test_a_papers_backbone_takes_a_training_step_and_its_batch_fits_16_gb(recipe, backbone, width, store):
    recipe = load_recipe(recipe, {"model.pretrained": False} | ({"model.backbone": backbone} if backbone else {}))
    kind, arguments = checked_module(recipe.module, recipe.model)
    torch.manual_seed(0)
    module = kind([Task("grade", ("low", "high"))], **arguments | {"patience": None})
    assert module.encoder.width == width
    reader, size = TileStore.open(store).reader(), recipe.tile.input_px
    images = torch.stack([torch.tensor(reader.pixels(row)).tile(4, 4, 1)[:size, :size] for row in range(2)])
    batch = Batch(images, torch.ones(2, 1), torch.ones(2), torch.arange(2))
    watched = [next(module.encoder.parameters()), module.head.bias]
    before, kept = [parameter.detach().clone() for parameter in watched], {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        tiny.trainer(max_steps=1, limit_val_batches=0).fit(module, torch.utils.data.DataLoader([batch], None))

    moved = [not torch.equal(old, new) for old, new in zip(before, watched, strict=True)]
    assert moved == [recipe.module == "HierarchicalViT", True]
    assert all(parameter.isfinite().all() for parameter in watched)
    # In fp32: what backpropagation keeps of each tile, and the weights with their gradients and Adam's two moments.
    weights = {p.untyped_storage().data_ptr(): p.nbytes for p in module.parameters()}
    per_tile = sum(size for place, size in kept.items() if place not in weights) / 2
    assert (recipe.data.device_batch or DEVICE_VIEWS) * per_tile + 4 * sum(weights.values()) < 13e9
