import shutil

import numpy as np
import pandas as pd
import pytest

import zoo
from tests import tiny
from zoo.data.store import TileStore
from zoo.errors import ZooError
from zoo.models.stored import StoredModel
from zoo.synthetic.tiles import make_tiles
from zoo.workflows.adapt import choose

QUICK = {key: tiny.FAST[key] for key in ("data.batch_size", "trainer.precision")} | {"data.tiles_per_epoch": 64}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    zoo.train("resnet18", tiny.tile_store(folder), folder / "run", overrides=tiny.FAST | {"trainer.max_epochs": 5})
    return folder


def test_a_candidate_that_is_worse_by_any_score_is_never_chosen():
    given = {"auroc": 0.8, "balanced": 0.6}
    assert choose({"unchanged": given, "head": {"auroc": 0.79, "balanced": 0.9}}) == "unchanged"
    assert choose({"unchanged": given, "head": given}) == "unchanged"
    assert choose({"unchanged": given, "head": given | {"auroc": 0.9}, "fine-tune": given | {"auroc": 0.85}}) == "head"


def test_a_new_class_is_learnt_and_known_patients_are_never_tested(home, tmp_path):
    tiles = make_tiles(tmp_path / "tiles", classes=("normal", "tumour", "extra"), tiles_per_patient=9, seed=1)
    (tiles / "tumour").rename(tiles / "Tumour")
    old = pd.read_parquet(home / "run/split.parquet").query("`repeat0.fold0` == 'train'").head(1000)
    for name in old["name"]:
        file = next((home / "tiles").glob(f"*/{name}"))
        shutil.copy(file, tiles / file.parent.name.replace("t", "T", 1) / name)
    pd.concat([pd.read_csv(tiles / "tiles.csv"), old[["name", "patient"]]]).to_csv(tiles / "tiles.csv", index=False)
    store = zoo.pack(tiles, tmp_path / "store", table=tiles / "tiles.csv")
    result = zoo.adapt(home / "run/model", store, tmp_path / "run", overrides=QUICK | {"model.lr": 3e-3})
    before, after = (pd.read_csv(tmp_path / f"run/{name}/tiles.csv") for name in ("predictions-before", "predictions"))
    assert zoo.load(result.model).tasks[0].classes == ("normal", "tumour", "extra")
    assert before["name"].tolist() == after["name"].tolist()
    assert not set(after["patient"]) & set(old["patient"])
    right = [(table["label"] == table["truth.label"]).mean() for table in (before, after)]
    gain = result.metrics["adaptation"]["difference"]["label"]["metrics"]["accuracy"]
    assert gain["value"] == pytest.approx(right[1] - right[0])
    assert right[1] > right[0]


def test_known_classes_keep_their_weights_in_a_wider_head(home):
    source = StoredModel.open(home / "run/model")
    module = tiny.module({"label": ("new", "tumour", "normal")})
    module.start_from(source)
    np.testing.assert_array_equal(module.head_arrays()["weight"][[2, 1]], source.tensors["heads.0.weight"])


def test_ruinous_training_leaves_the_model_no_worse_on_validation(home, tmp_path):
    store = tiny.tile_store(tmp_path, seed=2)
    result = zoo.adapt(
        home / "run/model", store, tmp_path / "run", overrides=QUICK | {"model.lr": 3, "trainer.max_epochs": 1}
    )
    scores, chosen = (result.metrics["adaptation"][key] for key in ("validation", "chosen"))
    assert list(scores) == ["unchanged", "batchnorm", "head", "fine-tune"]
    assert chosen != "fine-tune"
    assert all(scores[chosen][key] >= value for key, value in scores["unchanged"].items())


def test_with_no_labels_only_batchnorm_changes_and_no_score_is_claimed(home, tmp_path):
    store = zoo.pack(make_tiles(tmp_path / "tiles", seed=3), tmp_path / "store", class_level=0)
    result = zoo.adapt(home / "run/model", store, tmp_path / "run")
    before, after = (StoredModel.open(folder) for folder in (home / "run/model", result.model))
    changed = {
        name.rpartition(".")[2]
        for name, array in before.part("encoders").items()
        if not np.array_equal(array, after.part("encoders")[name])
    }
    assert changed == {"running_mean", "running_var", "num_batches_tracked"}
    assert "tasks" not in result.metrics
    assert not after.config.scores


def test_a_store_of_known_patients_alone_is_refused(home, tmp_path):
    index = TileStore.open(home / "store").index
    trained = sorted(set(index["patient"]) - set(pd.read_csv(home / "run/predictions/tiles.csv")["patient"]))
    with pytest.raises(ZooError, match="none is left to test on"):
        zoo.adapt(home / "run/model", home / "store", tmp_path, overrides={"where.patient": trained})
