"""Real processes: our own launcher, torchrun, SLURM's variables and a user's Trainer."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import psutil
import pytest

import zoo
from tests import tiny
from zoo.models.stored import StoredModel

# No BatchNorm, whose statistics are each rank's own on CPUs. Seven tiles a step do not divide by two.
EXACT = tiny.FAST | {"model.backbone": "test_vit", "model.optimiser": "sgd", "model.lr": 0.02, "data.batch_size": 7}


def command(store, out, overrides):
    return ["train", "resnet18", "--data", str(store), "--out", str(out), *tiny.flags(overrides)]


def weights(run):
    return StoredModel.open(run / "folds/fold-0/network").tensors


def history(run):
    return pd.DataFrame(json.loads((run / "folds/fold-0/finished.json").read_text())["history"])


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


def wait_for(condition, seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def alive(processes):
    def running(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [process for process in processes if running(process)]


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
    job = {"SLURM_NTASKS": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}
    job |= {"SLURM_JOB_NAME": "zoo", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    tasks = [
        subprocess.Popen(
            [sys.executable, "-m", "zoo", *command(store, tmp_path, EXACT)],
            env=os.environ | job | {"SLURM_PROCID": rank, "SLURM_LOCALID": rank},
        )
        for rank in "01"
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]
    assert_same_run(tmp_path, alone)


@pytest.mark.parametrize(
    ("devices", "victim"), [(1, "command"), (2, "rank"), pytest.param(2, "command", marks=pytest.mark.slow)]
)
def test_a_run_killed_in_mid_epoch_leaves_no_process_and_resumes_to_the_same_weights(devices, victim, store, tmp_path):
    settings = tiny.FAST | {
        "trainer.devices": devices,
        "data.workers": 1,
        "model.dropout": 0.2,
        "checkpoint_every_s": 0,
    }
    settings |= {"data.tiles_per_epoch": 200}
    killed, saved = tmp_path / "killed", tmp_path / "killed/folds/fold-0/checkpoints"
    process = psutil.Popen([sys.executable, "-m", "zoo", *command(store, killed, settings)], stderr=subprocess.PIPE)
    wait_for(lambda: (saved / "epoch.ckpt").exists() and (saved / f"step-{devices}.ckpt").exists())
    family = process.children(recursive=True)
    (process if victim == "command" else process.children()[-1]).send_signal(signal.SIGKILL)
    message = process.communicate(timeout=60)[1].decode()
    wait_for(lambda: not alive(family), 30)
    assert process.returncode != 0
    assert (saved / f"step-{devices}.ckpt").exists()
    assert not (killed / "metrics.json").exists()
    assert victim == "command" or ("The same command resumes" in message and "Traceback" not in message)
    for folder in (killed, tmp_path / "whole"):
        zoo.train("resnet18", store, folder, overrides=settings)
    for name, array in weights(tmp_path / "whole").items():
        np.testing.assert_array_equal(weights(killed)[name], array)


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
