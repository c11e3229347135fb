"""Two commands are given one output folder."""

from dataclasses import replace

import psutil
import pytest

from tests.faults import harness
from tests.faults.jobs import results
from zoo.errors import ZooError
from zoo.files import output_folder

PAIRS = [(name, name) for name in ("pack", "tile", "predict-slides", "publish", "embed")]
PAIRS += [("pack", "tile"), ("predict-tiles", "evaluate"), ("train", "evaluate"), ("evaluate", "train")]


@pytest.mark.parametrize(
    ("job", "second"),
    [("train", "train"), *(pytest.param(*pair, marks=pytest.mark.slow) for pair in PAIRS)],
    indirect=["job"],
)
def test_the_second_is_refused_and_the_first_is_none_the_worse(job, second, jobs):
    with job.start(harness.Fault(harness.freeze, len(job.clean.changes) // 2)) as first:
        process = psutil.Process(first.pid)
        first.wait_for(lambda: process.status() == psutil.STATUS_STOPPED)
        before = results(job.out)
        refused = replace(jobs[second], home=job.home).run()
        assert refused.status == 1
        assert f"Another zoo command is writing to {job.out}" in refused.last_line
        assert results(job.out) == before
        process.resume()
        assert first.end().status == 0
    assert results(job.out) == results(job.home / "clean")


@pytest.mark.parametrize("job", ["tile"], indirect=True)
def test_a_command_that_was_killed_early_has_no_claim_on_what_another_made_since(job, jobs):
    pack = replace(jobs["pack"], home=job.home)
    pack.run(harness.Fault(harness.kill, len(jobs["pack"].clean.changes) // 2))
    assert (job.out / ".zoo-pack").exists()
    job.assert_rerun_is_clean()
    assert "which zoo pack did not make" in pack.run().last_line
    assert job.is_finished()


@pytest.mark.parametrize("job", ["train"], indirect=True)
def test_an_unfinished_run_cannot_be_given_another_commands_scores(job, jobs):
    job.run(harness.Fault(harness.kill, len(job.clean.changes) // 2))
    assert "unfinished work of zoo train" in replace(jobs["evaluate"], home=job.home).run().last_line
    job.assert_rerun_is_clean()


def test_a_command_that_failed_has_no_claim_on_files_that_come_later(tmp_path):
    with pytest.raises(KeyboardInterrupt), output_folder(tmp_path, "predict", ["slides.csv"]):
        raise KeyboardInterrupt
    (tmp_path / "slides.csv").write_text("mine")
    with pytest.raises(ZooError, match="did not make"), output_folder(tmp_path, "predict", ["slides.csv"]):
        pass
