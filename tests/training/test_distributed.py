"""Real processes: our own launcher, torchrun, SLURM's variables and a user's Trainer."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import zoo
from tests import tiny
from tests.launchers import free_port, slurm_tasks
from zoo.models.stored import StoredModel

# No BatchNorm, whose statistics are each rank's own on CPUs. Seven tiles a step do not divide by two.
EXACT = tiny.FAST | {"model.backbone": "test_vit", "model.optimiser": "sgd", "model.lr": 0.02, "data.batch_size": 7}


def command(store, out, overrides):
    return ["train", "resnet18", "--data", str(store), "--out", str(out), *tiny.flags(overrides)]


def weights(run):
    return StoredModel.open(run / "folds/fold-0/network").tensors


def history(run):
    return pd.DataFrame(json.loads((run / "folds/fold-0/finished.json").read_text())["history"])


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def alone(store, tmp_path_factory):
    return zoo.train("resnet18", store, tmp_path_factory.mktemp("alone"), overrides=EXACT).folder


def assert_same_run(run, alone):
    for name, array in weights(alone).items():
        np.testing.assert_allclose(weights(run)[name], array, atol=1e-4)
    pd.testing.assert_frame_equal(history(run), history(alone), atol=1e-4, check_like=True)
    ours, theirs = (pd.read_csv(folder / "predictions/tiles.csv") for folder in (run, alone))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-2)
    assert ours["name"].is_unique


def test_two_processes_learn_and_score_what_one_does(store, alone, tmp_path):
    zoo.train("resnet18", store, tmp_path, overrides=EXACT | {"trainer.devices": 2})
    assert_same_run(tmp_path, alone)


def test_two_torchrun_nodes_on_loopback_do_too(store, alone, tmp_path):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nnodes", "2", "--nproc-per-node", "1"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else None
    nodes = [
        subprocess.Popen([*launch, "--node-rank", node, "-m", "zoo", *command(store, tmp_path, EXACT)], env=environment)
        for node in "01"
    ]
    assert [node.wait(300) for node in nodes] == [0, 0]
    assert_same_run(tmp_path, alone)


def test_two_slurm_tasks_do_too(store, alone, tmp_path):
    words = [sys.executable, "-m", "zoo", *command(store, tmp_path, EXACT)]
    tasks = [subprocess.Popen(words, env=os.environ | task) for task in slurm_tasks()]
    assert [task.wait(300) for task in tasks] == [0, 0]
    assert_same_run(tmp_path, alone)


USER_SCRIPT = """
import json, sys, lightning, zoo

class Spy(lightning.Callback):
    rows = []
    def on_train_batch_start(self, trainer, module, batch, index):
        self.rows.append(batch.rows[batch.valid].tolist())

data = zoo.TileDataModule(sys.argv[1], batch_size=10)
model = zoo.ResNet18PatchClassifier(data.tasks, "test_resnet", pretrained=False, input_px=32)
trainer = lightning.Trainer(accelerator="cpu", devices=2, strategy="ddp", max_epochs=1, callbacks=Spy(), logger=False)
trainer.fit(model, data)
json.dump(Spy.rows, open(f"{trainer.global_rank}.json", "w"))
trainer.strategy.barrier()
"""


def test_a_users_own_ddp_trainer_sees_every_tile_once_in_equal_steps(store, tmp_path):
    (tmp_path / "script.py").write_text(USER_SCRIPT)
    subprocess.run([sys.executable, "script.py", store], cwd=tmp_path, check=True, timeout=300)
    wait_for(lambda: (tmp_path / "1.json").stat().st_size)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1))
    assert len(first) == len(second) == 7
    assert sorted(row for step in first + second for row in step) == sorted(zoo.TileDataModule(store).rows.train)


@pytest.mark.gpu
def test_every_gpu_trains_in_mixed_precision_and_predicts_as_the_cpu_does(store, tmp_path):
    overrides = {key: value for key, value in tiny.FAST.items() if not key.startswith("trainer.")}
    run = zoo.train("resnet18", store, tmp_path, overrides=overrides)
    assert run.metrics["tasks"]["label"]["levels"]["tile"]["metrics"]["auroc"]["value"] > 0.9
    fast, plain = (zoo.load(run.model, **options) for options in ({}, {"device": "cpu", "precision": "fp32"}))
    tiles = tiny.noise(300)
    assert fast.predict(tiles)["label.tumour"].tolist() == pytest.approx(plain.predict(tiles)["label.tumour"], abs=0.05)
