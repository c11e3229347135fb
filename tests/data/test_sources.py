import pickle

import pytest

from tests.made_shards import noise, picture, write_files, write_tar
from zoo.data.sources import expand, is_image, stream_shard, walk
from zoo.errors import ZooError

PNG = picture(noise(0))


def test_images_are_listed_through_links_and_without_droppings(tmp_path):
    root = write_files(tmp_path / "é t", ["b/2.PNG", "a/1.jpg", "a/._1.jpg", ".DS_Store", "__MACOSX/1.jpg", "a/n.txt"])
    (root / "c").symlink_to(write_files(tmp_path / "elsewhere", ["3.tif"]))
    (root / "a" / "loop").symlink_to(root)
    assert sorted(path.removeprefix(f"{root}/") for path in walk(root) if is_image(path)) == [
        "a/1.jpg",
        "b/2.PNG",
        "c/3.tif",
    ]


def test_patterns_expand_and_a_gap_in_a_range_is_named(tmp_path):
    write_files(tmp_path, {f"s-{number}.tar": b"" for number in ("08", "09", "10")})
    assert expand(tmp_path / "s-{08..10}.tar") == expand(tmp_path / "*.tar") == sorted(tmp_path.iterdir())
    with pytest.raises(ZooError, match=r"s-11\.tar"):
        expand(tmp_path / "s-{08..11}.tar")


def test_keys_keep_their_dots_and_any_length(tmp_path):
    keys = ["TCGA-02.6171b175_1", "TCGA-02.6171b175_2", "x" * 150]
    members = {f"{key}.{suffix}": data for key in keys for suffix, data in (("cls", b"3 \n"), ("png", PNG))}
    shard = write_tar(tmp_path / "a.tar", {"about.json": b"{}", "._x.png": b"junk"} | members)
    assert list(stream_shard(shard)) == [(key, PNG, {"cls": "3"}) for key in keys]


def test_a_path_is_only_a_path_and_a_pickle_is_never_loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pickle, "loads", lambda data: pytest.fail("unpickled"))
    write_tar(tmp_path / "pipe:touch ran #1?{a,b}.tar", {"a.png": PNG, "a.pyd": pickle.dumps(1)})
    (path,) = expand("pipe:touch ran #1?{a,b}.tar")
    assert list(stream_shard(path)) == [("a", PNG, {})]
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("length", [0, 100, 700, 1536, 1600, 3072])  # Also between members, where tarfile sees an end.
def test_a_shard_cut_anywhere_is_named(tmp_path, length):
    shard = write_tar(tmp_path / "cut.tar", {"a.png": bytes([1]) * 1000, "b.png": bytes([1]) * 1000})
    shard.write_bytes(shard.read_bytes()[:length])
    keys = []
    with pytest.raises(ZooError, match=r"cut\.tar is truncated"):
        keys.extend(key for key, _, _ in stream_shard(shard))
    assert keys == ["a", "b"][: length // 1536]  # Every whole image comes first.


def test_a_shard_whose_download_left_a_hole_is_named(tmp_path):
    shard = write_tar(tmp_path / "hole.tar", dict.fromkeys(("a.png", "b.png", "c.png"), bytes([1]) * 1000))
    data = shard.read_bytes()
    shard.write_bytes(data[:1536] + bytes(1536) + data[3072:])
    with pytest.raises(ZooError, match=r"hole\.tar is truncated or damaged"):
        list(stream_shard(shard))
