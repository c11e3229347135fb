"""The disk fills while a command writes."""

import errno

import pytest

from tests.faults import harness
from tests.faults.jobs import results
from zoo.errors import DiskFull
from zoo.files import DRAFTS, output_folder, replacing

WRITERS = ["pack", "pack-again", "pack-shards", "tile", "train-no-workers", "predict-slides", "predict-tiles", "embed"]
WRITERS += ["evaluate", "export-wsinfer", "publish", "publish-again", "brats-submit"]


@pytest.mark.parametrize(
    ("job", "count"),
    [
        ("train-no-workers", 2),
        ("tile", 2),
        *(pytest.param(name, 8, marks=pytest.mark.slow) for name in WRITERS),
        pytest.param("export-onnx", 1, marks=pytest.mark.slow),
    ],
    indirect=["job"],
)
def test_a_full_disk_is_named_in_one_line_and_a_rerun_gives_the_clean_result(job, count):
    stopped = 0
    # Publishing is mostly renames and removals, which need no room, so a sample would miss its few writes.
    step = 1 if job.words[0] == "publish" else -(-len(job.clean.changes) // count)
    for change in range(0, len(job.clean.changes), step):
        job.reset()
        ended = job.run(harness.Fault(harness.fill_disk, change))
        if ended.status == 0:  # Only renames were left to do.
            assert results(job.out) == results(job.home / "clean")
            continue
        stopped += 1
        assert ended.status == 1
        assert ended.last_line.startswith(f"zoo {job.words[0]}: Cannot write in {job.out}: the disk is full")
        assert job.is_finished() == bool(job.earlier)
        assert not list(job.out.rglob(DRAFTS))
        job.assert_rerun_is_clean()
    assert stopped >= count / 2


def test_another_full_disk_is_not_blamed_on_the_output_folder(tmp_path):
    with (
        pytest.raises(DiskFull, match=f"in {tmp_path / 'cache'}: .*No space left"),
        output_folder(tmp_path / "out", "train", []),
        replacing(tmp_path / "cache/features.npy"),
    ):
        raise OSError(errno.ENOSPC, "whatever the library says")


def test_a_folder_that_cannot_take_anothers_place_leaves_the_old_one(tmp_path, monkeypatch):
    def no_room(*_):
        raise OSError(errno.ENOSPC, "")

    (tmp_path / "model").mkdir()
    (tmp_path / "model/weights").write_text("old")
    monkeypatch.setattr(type(tmp_path), "replace", no_room)
    with pytest.raises(DiskFull), replacing(tmp_path / "model") as draft:
        draft.mkdir()
    assert [path.read_text() for path in tmp_path.glob("*/*")] == ["old"]
