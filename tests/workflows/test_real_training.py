"""Two processes on real tiles, from downloaded weights, cut down to a minute or so each."""

import subprocess
import sys

import pandas as pd
import pytest

import zoo
from tests import tiny
from zoo.evaluation.scores import headline, read_metrics

pytestmark = pytest.mark.slow


def command(*words):
    subprocess.run([sys.executable, "-m", "zoo", *map(str, words)], check=True)


def test_kather_is_packed_trained_on_two_processes_and_predicted(real_data, tmp_path):
    store, run, kather = tmp_path / "store", tmp_path / "run", real_data / "kather2016"
    short = {"trainer.devices": 2, "trainer.max_epochs": 1, "split.folds": 0, "final": "ensemble"}
    command("pack", kather / "tiles", "--table", kather / "tiles.csv", "--out", store)
    command("train", "kather2016-resnet18", "--data", store, "--out", run, *tiny.flags(short))
    command("predict", run / "model", store, "--out", tmp_path / "predictions")
    held_out, everything = (pd.read_csv(folder / "predictions/tiles.csv") for folder in (run, tmp_path))
    assert len(everything) == 4055
    assert (everything.set_index("name")["label"][held_out["name"]].to_numpy() == held_out["label"]).mean() > 0.99
    assert headline(read_metrics(run / "metrics.json"), "label", "accuracy")["value"] > 3 / 8


@pytest.mark.parametrize(
    ("module", "model"),
    [
        ("HierarchicalViT", {"backbone": "swin_tiny_patch4_window7_224.ms_in1k"}),
        ("ResNet50V2Transfer", {"pretrained": False}),
        ("EfficientNetClassifier", {"backbone": "efficientnet_b0.ra_in1k"}),
    ],
)
def test_each_other_module_trains_two_patient_heads_on_two_processes(module, model, real_data, tmp_path):
    data = real_data / "gbmatch"
    store = zoo.pack(data / "tiles", tmp_path / "store", table=data / "tiles.csv")
    (recipe := tmp_path / "two-heads.yaml").write_text("tasks: {subtype: , died_within_year: }")
    settings = {"module": module, "tile.input_px": 112, "data.batch_size": 16, "trainer.max_epochs": 1}
    settings |= {"trainer.devices": 2} | {f"model.{key}": value for key, value in model.items()}
    run = zoo.train(recipe, store, tmp_path / "run", table=data / "patients.csv", overrides=settings)
    print(run)
    tested = pd.read_csv(run.folder / "predictions/patients.csv").merge(
        pd.read_csv(data / "patients.csv"), on="patient"
    )
    counts = [run.metrics["tasks"][task]["levels"]["patient"]["count"] for task in ("subtype", "died_within_year")]
    assert counts == [tested["subtype_y"].count(), len(tested)]
    assert counts[0] / counts[1] == pytest.approx(189 / 276, abs=0.05)
