"""A command that is stopped at any moment leaves no process and no false result, and a rerun gives the clean one."""

import os
import shutil
import signal
import weakref
from functools import partial
from itertools import groupby

import pytest

from tests.faults import harness
from tests.loopback_hub import Handler, serving, use_hub

KILLED = ["pack", "pack-again", "tile", "train", "predict-slides", "predict-tiles", "publish", "publish-again"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("job", "kills"),
    [
        ("pack-again", 4),
        ("publish-again", 4),
        *(slow(name, 20) for name in KILLED),
        *(
            slow(name, 6)
            for name in ("pack-shards", "train-longer", "embed", "evaluate", "export-wsinfer", "brats-submit")
        ),
    ],
    indirect=["job"],
)
def test_a_kill_leaves_nothing_false_and_a_rerun_gives_the_clean_result(job, kills):
    faults = harness.moments(harness.kill, job.clean.changes, kills)
    assert len(faults) == kills
    for fault in faults:
        job.reset()
        ended = job.run(fault)
        assert ended.status == -signal.SIGKILL, fault
        assert ended.changes, "The work had not begun."
        job.is_finished()
        job.assert_rerun_is_clean()


@pytest.mark.parametrize(
    ("harm", "status", "message"),
    [(harness.terminate, 143, "stopped by SIGTERM."), (harness.interrupt, 130, "interrupted.")],
)
@pytest.mark.parametrize(
    ("job", "count"),
    [("train", 2), *(slow(name, 4) for name in ("pack", "tile", "train", "predict-slides", "publish-again"))],
    indirect=["job"],
)
def test_sigterm_and_ctrl_c_end_a_command_with_one_line_and_a_status(job, count, harm, status, message):
    for fault in harness.moments(harm, job.clean.changes, count):
        job.reset()
        ended = job.run(fault)
        assert (ended.status, ended.last_line) == (status, f"zoo {job.words[0]}: {message}"), fault
        job.is_finished()
        job.assert_rerun_is_clean()


def terminate_in_a_finaliser():
    weakref.finalize(set(), signal.raise_signal, signal.SIGTERM)


@pytest.mark.parametrize("job", ["train-no-workers"], indirect=True)
def test_a_signal_that_python_drops_still_stops_the_command(job):
    ended = job.run(harness.Fault(terminate_in_a_finaliser, len(job.clean.changes) // 4))
    assert (ended.status, ended.last_line) == (143, "zoo train: stopped by SIGTERM.")


@pytest.mark.slow
@pytest.mark.parametrize("job", ["pack-again"], indirect=True)
def test_a_store_is_whole_or_refused_at_every_step_of_being_replaced(job):
    finished = []
    for change in range(len(job.clean.changes) // 2, len(job.clean.changes)):
        job.reset()
        job.run(harness.Fault(harness.terminate, change))
        finished.append(job.is_finished())
    assert [state for state, _ in groupby(finished)] == [True, False, True]


@pytest.mark.slow
def test_an_upload_killed_at_any_request_leaves_the_earlier_model_or_the_whole_new_one(jobs, tmp_path, monkeypatch):
    with serving(tmp_path / "cache") as hub:
        setup, routed, last = partial(use_hub, hub.url, tmp_path / "cache"), Handler.routed, None

        def upload(model):
            nonlocal command
            hub.requests.clear()
            words = ["publish", model, "--to", "hf-hub:lab/net"]
            with harness.Command(words, tmp_path / "unwatched", setup=setup, TMPDIR=str(tmp_path)) as command:
                return command.end().status

        def killing(handler, *arguments):
            if len(hub.requests) == last:
                os.kill(command.pid, signal.SIGKILL)
            return routed(handler, *arguments)

        command = None
        monkeypatch.setattr(Handler, "routed", killing)
        assert upload(jobs["publish"].words[1]) == 0
        repository = hub.repositories["lab/net"]
        before, earlier = repository.head, repository.files

        def from_the_start():
            repository.head = before
            shutil.rmtree(tmp_path / "cache", ignore_errors=True)
            return upload(jobs.model)

        assert from_the_start() == 0
        clean, requests = repository.files, len(hub.requests)
        assert clean != earlier
        for number in range(1, requests + 1):
            last = number
            assert from_the_start() == -signal.SIGKILL
            assert repository.files in (earlier, clean)
            last = None
            assert (upload(jobs.model), repository.files) == (0, clean)
