import json
import os
import pickle
import resource
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.made_shards import noise, picture, write_files, write_tar
from zoo.data import shards
from zoo.data.store import TileStore, is_store
from zoo.data.writer import Tile, writing_store
from zoo.errors import ZooError
from zoo.workflows.pack import pack


@pytest.fixture
def store(tmp_path):
    return pack(write_files(tmp_path / "tiles", ["a/0.png", "a/1.png", "b/2.png"]), tmp_path / "store").store


def overwrite(path, offset, keep_time=False):
    before, data = path.stat(), bytearray(path.read_bytes())
    data[offset] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns + (not keep_time)))


def test_a_reader_works_pickled_and_from_threads(store):
    with ThreadPoolExecutor(3) as pool:
        tiles = list(pool.map(pickle.loads(pickle.dumps(store.reader())).pixels, [0, 1, 2] * 10))
    np.testing.assert_array_equal(tiles, [noise(0), noise(1), noise(2)] * 10)


@pytest.mark.parametrize("moved", ["both", "both/store"])
def test_shards_in_place_are_found_whether_or_not_they_move_with_the_store(tmp_path, moved):
    pack(write_tar(tmp_path / "both/shards/a.tar", {"x.png": picture(noise(0))}), tmp_path / "both/store")
    (tmp_path / moved).rename(tmp_path / "new")
    opened = TileStore.open(tmp_path / "both/store".replace(moved, "new"))
    np.testing.assert_array_equal(opened.reader().pixels(0), noise(0))


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: os.truncate(path, 2048), "is truncated"),
        (lambda path: os.truncate(path, 99_999), "has changed"),
        (lambda path: overwrite(path, 512), "has changed"),
    ],
)
def test_a_harmed_shard_is_named_on_opening(store, harm, cause):
    harm(store.folder / "tiles-000000.tar")
    with pytest.raises(ZooError, match=rf"tiles-000000\.tar {cause}"):
        TileStore.open(store.folder)


def test_a_shard_too_large_to_read_on_opening_is_checked_at_its_ends(store, monkeypatch):
    monkeypatch.setattr(shards, "WHOLE_CHECK_BYTES", 0)
    os.utime(store.folder / "tiles-000000.tar", (1, 1))
    assert len(TileStore.open(store.folder)) == 3
    overwrite(store.folder / "tiles-000000.tar", 512)
    with pytest.raises(ZooError, match="has changed"):
        TileStore.open(store.folder)


def test_a_bit_that_rots_unseen_is_caught_when_its_tile_is_read(store):
    overwrite(store.folder / "tiles-000000.tar", store.index["offset"][1] + 200, keep_time=True)
    with pytest.raises(ZooError, match=r"Tile 1\.png in .*tiles-000000\.tar is corrupt"):
        TileStore.open(store.folder).reader().read(1)


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [("store.json", '{"format": 2}', "newer zoo"), ("store.json", "[]", "damaged"), ("index.parquet", "", "damaged")],
)
def test_a_newer_or_damaged_store_is_refused(store, file, text, cause):
    (store.folder / file).write_text(text)
    with pytest.raises(ZooError, match=cause):
        TileStore.open(store.folder)


def test_finished_shards_outlive_an_interruption_that_leaves_no_store(tmp_path):
    def tiles(seed):
        yield Tile.of(picture(noise(seed)), f"tile{seed}", slide="s", x=seed)

    with writing_store(tmp_path, "tile", resumable=True) as writer:
        writer.write_shard("one", tiles(1), {"dropped": 4})
    assert not is_store(tmp_path)
    with pytest.raises(ZooError, match="unfinished"):
        TileStore.open(tmp_path)
    with writing_store(tmp_path, "tile", resumable=True) as writer:
        assert (writer.has("one"), writer.notes("one"), writer.has("two")) == (True, {"dropped": 4}, False)
        writer.write_shard("two", tiles(2))
        writer.write_shard("glass", [])
        assert writer.commit(["two", "glass", "one"]).index["x"].tolist() == [2, 1]
        assert all(map(writer.has, ["one", "two", "glass"]))
        assert list(writer.commit(["one"]).shards) == [path.name for path in tmp_path.glob("*.tar")]


@pytest.mark.parametrize("count", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_more_shards_than_open_files_are_no_trouble(tmp_path, count):
    for number in range(count):
        write_tar(tmp_path / f"shards/{number:04d}.tar", {"0.png": picture(noise(number, 2))})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 64, limits[1]))  # noqa: PTH208
    try:
        store = pack(tmp_path / "shards", tmp_path / "store").store
        tiles = list(map(store.reader().pixels, range(count)))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    np.testing.assert_array_equal(tiles, [noise(number, 2) for number in range(count)])
    assert store.index["name"][7] == "0007/0"
    assert json.loads((store.folder / "store.json").read_text())["format"] == 1
