"""One of a training's several processes dies."""

import os
import signal

import psutil
import pytest

from tests.faults import harness
from tests.faults.jobs import training
from tests.launchers import slurm_tasks


def wait_for_a_step(job, command):
    """Wait until this command, and not an earlier one, is in the midst of an epoch."""

    def steps():
        return {(entry.name, entry.inode()) for entry in os.scandir(folder) if entry.name.startswith("step-")}

    folder = job.out / "folds/fold-0/checkpoints"
    command.wait_for(folder.exists)
    before = steps()
    command.wait_for(lambda: steps() - before)


def rank(command, number):
    children = psutil.Process(command.pid).children()
    return next(child for child in children if child.environ()["RANK"] == str(number))


@pytest.mark.parametrize("job", ["train"], indirect=True)
def test_a_killed_loader_worker_is_named_and_the_run_resumes(job):
    with job.start() as command:
        wait_for_a_step(job, command)
        psutil.Process(command.pid).children()[0].kill()
        ended = command.end()
    assert ended.status == 1
    assert ended.last_line.startswith("zoo train: A loader worker was killed. The same command resumes")
    assert not job.is_finished()
    job.assert_rerun_is_clean()


@pytest.mark.parametrize("job", ["train"], indirect=True)
def test_no_room_in_shared_memory_is_named_and_does_not_hang(job):
    with harness.Command([*job.words, job.out], job.out, setup=harness.starve_children) as command:
        ended = command.end(30)
    assert ended.status == 1
    assert "/dev/shm" in ended.last_line


STOPS = {
    "rank 1": (lambda command: rank(command, 1).kill(), 1, "Rank 1 ended with status -9. The same command resumes"),
    "rank 0": (lambda command: rank(command, 0).kill(), 1, "Rank 0 ended with status -9. The same command resumes"),
    "one rank's SIGTERM": (lambda command: rank(command, 1).terminate(), 1, "Rank 1 ended with status -15"),
    "a rank's loader": (lambda command: rank(command, 1).children()[0].kill(), 1, "A loader worker was killed"),
    "SIGTERM": (lambda command: os.killpg(command.pid, signal.SIGTERM), 143, "stopped by SIGTERM"),
    "Ctrl-C": (lambda command: os.killpg(command.pid, signal.SIGINT), 130, "interrupted"),
    "the command": (lambda command: os.kill(command.pid, signal.SIGKILL), -signal.SIGKILL, ""),
}


@pytest.mark.slow
@pytest.mark.parametrize("job", ["train-two-ranks"], indirect=True)
def test_two_ranks_stopped_in_every_way_in_turn_end_with_the_clean_result(job):
    for name, (stop, status, message) in STOPS.items():
        with job.start() as command:
            wait_for_a_step(job, command)
            stop(command)
            ended = command.end()
        assert (ended.status, message in ended.last_line) == (status, True), (name, ended.output)
        assert not job.is_finished()
    job.assert_rerun_is_clean()


@pytest.mark.parametrize("victim", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_under_srun_a_rank_whose_peer_is_killed_says_so_and_ends(jobs, victim, tmp_path):
    words = [*training(jobs.store, **{"trainer.max_epochs": 1000, "data.workers": 0}), tmp_path]
    first, second = slurm_tasks()
    with harness.Command(words, tmp_path, **first) as zero, harness.Command(words, tmp_path, **second) as one:
        zero.wait_for(lambda: any(tmp_path.glob("folds/*/checkpoints/epoch.ckpt")))
        killed, survivor = (one, zero) if victim else (zero, one)
        os.kill(killed.pid, signal.SIGKILL)
        ended = survivor.end()
    assert ended.status == 1
    assert "Another rank has stopped" in ended.last_line
    assert not (tmp_path / "metrics.json").exists()
