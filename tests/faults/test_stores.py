"""Stores that are damaged, moved, read-only or huge, and a loss that is NaN, through the command line."""

import os
import resource
import shutil

import pandas as pd
import pytest

from tests.faults import harness
from tests.faults.jobs import results, training
from tests.made_shards import noise, picture, write_tar
from zoo.cli.main import main
from zoo.data.store import TileStore
from zoo.workflows.pack import pack

TWO_RANKS = pytest.param(2, marks=pytest.mark.slow)
SEALS = {"train": "metrics.json", "predict": "predictions.json", "evaluate": "metrics.json", "embed": "embeddings.json"}


@pytest.fixture
def store(jobs, tmp_path):
    return TileStore.open(shutil.copytree(jobs.store, tmp_path / "store"))


def words(command, model, store, out):
    start = training(store, **{"data.workers": 0}) if command == "train" else [command, model, store, "--out"]
    return [*map(str, start), str(out), *["--precision", "fp32"] * (command != "train")]


def truncate(store, row):
    os.truncate(store.shards["tiles-000000.tar"], 50_000)
    return "tiles-000000.tar is truncated"


def change(store, row):
    with store.shards["tiles-000000.tar"].open("r+b") as shard:
        shard.seek(store.index["offset"][row] + 700)
        shard.write(bytes(50))
    return "tiles-000000.tar has changed since it was indexed"


def rot(store, row):
    """The time stamp stays, so only the tile's own checksum can tell."""
    path = store.shards["tiles-000000.tar"]
    before = path.stat()
    change(store, row)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    return f"{store.index['name'][row]} in {path} is corrupt"


@pytest.mark.parametrize("harm", [truncate, change, rot])
@pytest.mark.parametrize("command", SEALS)
def test_every_reader_names_the_damage_and_does_not_finish(command, harm, store, jobs, tmp_path, capsys):
    cause = harm(store, 5)
    assert main(words(command, jobs.model, store.folder, tmp_path / "out")) == 1
    assert cause in capsys.readouterr().err.splitlines()[-1]
    assert not (tmp_path / "out" / SEALS[command]).exists()


@pytest.mark.parametrize("devices", [1, TWO_RANKS])
def test_a_corrupt_training_tile_is_named_from_a_loader_worker_before_an_epoch_is_kept(devices, store, jobs, tmp_path):
    jobs["train"].clean  # noqa: B018
    split = pd.read_parquet(jobs["train"].home / "clean/split.parquet")
    cause = rot(store, split.loc[split["repeat0.fold0"] == "train", "row"].iloc[0])
    ended = harness.run([*training(store.folder, **{"trainer.devices": devices}), tmp_path / "run"], tmp_path)
    assert (ended.status, cause in ended.last_line) == (1, True), ended.output
    assert not list(tmp_path.rglob("epoch.ckpt"))


@pytest.mark.parametrize("devices", [1, TWO_RANKS])
def test_a_nan_loss_is_named_and_leaves_no_model(devices, jobs, tmp_path):
    wild = {"trainer.devices": devices, "model.lr": 1e30, "model.optimiser": "sgd"}
    ended = harness.run([*training(jobs.store, **wild), tmp_path], tmp_path)
    assert ended.status == 1
    assert ended.last_line.startswith("zoo train: The loss became nan in epoch 1.")
    assert not [*tmp_path.rglob("epoch.ckpt"), *tmp_path.rglob("*.safetensors")]


@pytest.mark.parametrize("job", ["train-no-workers"], indirect=True)
def test_a_checkpoint_cut_short_is_named_and_passed_over(job):
    job.run(harness.Fault(harness.kill, len(job.clean.changes) // 2))
    for checkpoint in (checkpoints := list(job.out.rglob("[!.]*.ckpt"))):
        os.truncate(checkpoint, 1000)
    assert f"{checkpoints[0]} is cut short" in job.run().output
    assert job.is_finished()


@pytest.mark.parametrize("command", SEALS)
def test_a_moved_store_and_model_give_the_same_result_and_are_never_written_to(command, store, jobs, tmp_path):
    assert main(words(command, jobs.model, store.folder, tmp_path / "before/out")) == 0
    disk = tmp_path / "other disk"
    for folder in (store.folder, jobs.model):
        shutil.copytree(folder, disk / folder.name, copy_function=shutil.copyfile)  # With new time stamps.
    shutil.rmtree(store.folder)
    stamps = harness.stamps(disk)
    assert main(words(command, disk / "model", disk / "store", tmp_path / "after/out")) == 0
    assert harness.stamps(disk) == stamps
    name_the_store = dict.fromkeys(("run.json", "labels.parquet"))
    before, after = (results(tmp_path / when / "out") | name_the_store for when in ("before", "after"))
    assert after == before


@pytest.mark.parametrize("job", ["train-no-workers"], indirect=True)
def test_a_run_resumes_after_it_and_its_store_have_moved(job, store, tmp_path):
    job.run(harness.Fault(harness.kill, len(job.clean.changes) // 2))
    run = shutil.move(job.out, tmp_path / "moved")
    assert main(words("train", None, store.folder, run)) == 0
    assert results(run / "model") == results(job.home / "clean/model")


def test_a_frozen_backbone_trains_the_same_where_no_cache_can_be_made(jobs, tmp_path, monkeypatch):
    frozen = [*map(str, training(jobs.store, **{"data.workers": 0, "model.freeze": True, "data.augment": []}))]
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert main([*frozen, str(tmp_path / "cached")]) == 0
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))  # Not even root can make a folder there.
    assert main([*frozen, str(tmp_path / "uncached")]) == 0
    assert results(tmp_path / "uncached/model") == results(tmp_path / "cached/model")


def usual_open_files():
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


@pytest.mark.slow
def test_5000_shards_train_with_workers_within_1024_open_files(tmp_path):
    for number in range(5000):
        about = f'{{"patient": "p{number % 50}", "label": "{"ab"[number % 2]}"}}'.encode()
        write_tar(tmp_path / f"shards/{number}.tar", {f"{number}.json": about, f"{number}.png": picture(noise(number))})
    store = pack(tmp_path / "shards", tmp_path / "store").store
    settings = {"data.workers": 2, "data.batch_size": 64, "trainer.max_epochs": 1, "checkpoint_every_s": 120}
    ended = harness.run([*training(store.folder, **settings), tmp_path / "run"], tmp_path, setup=usual_open_files)
    assert ended.status == 0, ended.output
    sides = pd.read_parquet(tmp_path / "run/split.parquet")["repeat0.fold0"]
    assert (len(store.shards), len(sides)) == (5000, 5000)
    assert len(pd.read_csv(tmp_path / "run/predictions/tiles.csv")) == (sides == "test").sum()
