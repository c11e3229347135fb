import json
import time

import numpy as np
import pytest
import webdataset
from PIL import Image

from tests.made_shards import noise, picture, write_files, write_tar
from zoo.cli.main import main
from zoo.data.labels import resolve_labels
from zoo.data.splits import make_split
from zoo.data.store import TileStore, is_store
from zoo.errors import ZooError
from zoo.spec import LabelSpec, SplitSpec
from zoo.workflows import pack as packing
from zoo.workflows.pack import pack

LABEL = {"label": LabelSpec()}


def column(store, name):
    return store.labelled()[name].astype("str").fillna("").tolist()


def test_the_command_packs_class_folders_and_keeps_the_table(tmp_path, capsys):
    tiles = write_files(tmp_path / "my tilés", ["tumour/a.png", "normal/b.png", "normal/._b.png", "scan.svs"])
    table = tmp_path / "cohort.csv"
    table.write_text("Name;Patient ID;Grade\na;007;4\nnormal\\b.png;NA;\n")
    assert main(["pack", str(tiles), "--table", str(table), "--out", str(tiles / "store")]) == 0
    printed = capsys.readouterr()
    assert "Packed 2 tiles of 2 patients" in printed.out
    assert "left out: 1 .svs" in printed.err
    table.write_text("patient,idh\n007,WT\n")
    frame = pack(tiles, tmp_path / "again").store.index
    assert frame["name"].tolist() == ["b.png", "a.png"]  # Not the store that now lies among them.
    frame = TileStore.open(tiles / "store").labelled(table)[["patient", "label", "Grade", "idh"]]
    assert frame.astype("str").fillna("").to_numpy().tolist() == [
        ["NA", "normal", "", ""],
        ["007", "tumour", "4", "WT"],
    ]


def test_every_kind_of_image_is_read_and_only_tiff_is_re_encoded(tmp_path):
    rgb, grey = noise(0), noise(1)[..., 0]
    palette = Image.fromarray(rgb).quantize(8)
    files = {
        "0.jpg": (picture(rgb, "JPEG"), None),
        "1.png": (picture(grey), np.dstack([grey] * 3)),
        "2.png": (picture(palette), np.asarray(palette.convert("RGB"))),
        "3.png": (picture(np.dstack([rgb, np.zeros_like(grey)])), np.full_like(rgb, 255)),
        "4.png": (picture(grey.astype(np.uint16) * 257), np.dstack([grey] * 3)),
        "5.tif": (picture(rgb, "TIFF"), rgb),
    }
    packed = pack(write_files(tmp_path / "in", {name: data for name, (data, _) in files.items()}), tmp_path / "out")
    reader = packed.store.reader()
    for row, (name, (data, pixels)) in enumerate(files.items()):
        assert (reader.read(row) == data) == (name != "5.tif")
        assert pixels is None or np.array_equal(reader.pixels(row), pixels)
    assert packed.duplicates["name"].tolist() == ["1.png", "4.png"]  # The same pixels in other bytes.
    assert "1.png, 4.png" in str(packed)
    assert packed.store.index["blank"].tolist() == [False, False, False, True, False, False]


def test_shards_are_plain_webdataset_whatever_the_names_and_the_same_every_time(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(packing, "SHARD_BYTES", 5000)
    names = ["a/TCGA-02.6171b175_1.png", "a/TCGA-02.6171b175_2.png", f"b/{'x' * 150}.png"]
    store = pack(write_files(tmp_path / "in", names), tmp_path / "out").store
    samples = list(webdataset.WebDataset([str(path) for path in store.shards.values()], shardshuffle=False))
    assert [(s["__key__"], s["png"], s["cls"]) for s in samples] == [
        (key, (tmp_path / "in" / name).read_bytes(), cls)
        for key, name, cls in zip(store.index["key"], names, (b"0", b"0", b"1"), strict=True)
    ]
    monkeypatch.setattr(time, "time", lambda: 1e9)
    again = pack(write_files(tmp_path / "elsewhere", names), tmp_path / "again").store
    assert len(store.shards) == 2
    assert [path.read_bytes() for path in again.shards.values()] == [
        path.read_bytes() for path in store.shards.values()
    ]
    assert again.fingerprint == store.fingerprint
    assert capsys.readouterr().out == ""
    write_files(tmp_path / "in", {names[0]: picture(noise(9))})
    assert pack(tmp_path / "in", tmp_path / "out").store.fingerprint != store.fingerprint


def test_every_unreadable_file_is_named_and_the_old_store_survives(tmp_path):
    tiles = write_files(tmp_path / "in", ["good.png"])
    before = pack(tiles, tmp_path / "out").store.fingerprint
    bad = {f"empty{n}.png": b"" for n in range(20)} | {"cut.jpg": picture(noise(0, 64), "JPEG")[:900]}
    bad |= {"cut.png": picture(noise(0))[:300], "other.bmp": picture(noise(0), "BMP")}
    write_files(tiles, bad)
    (tiles / "link.png").symlink_to("nowhere")
    for out in ("out", "new"):
        with pytest.raises(ZooError, match="--skip-unreadable") as error:
            pack(tiles, tmp_path / out)
        assert all(f"{tiles / name}: " in str(error.value) for name in [*bad, "link.png"])
    assert TileStore.open(tmp_path / "out").fingerprint == before
    assert not is_store(tmp_path / "new")
    assert not list((tmp_path / "new").rglob("*.tar"))
    store = pack(tiles, tmp_path / "new", skip_unreadable=True).store
    assert (len(store), set(store.skipped)) == (1, {str(tiles / name) for name in [*bad, "link.png"]})


@pytest.mark.parametrize(
    ("files", "level", "names", "labels"),
    [
        (["1.png", "2.png"], None, ["1.png", "2.png"], ["", ""]),
        (["a/1.png", "b/1.png"], None, ["a/1.png", "b/1.png"], ["a", "b"]),
        (["all/tiles/a/1.png", "all/tiles/b/2.png"], None, ["1.png", "2.png"], ["a", "b"]),
        (["train/CT/1.png", "Validation-Data/2.png"], None, ["2.png", "1.png"], ["", "CT"]),
        (["one/CT/1.png", "two/LI/2.png"], None, ["1.png", "2.png"], ["CT", "LI"]),
        (["x/a/1.png", "x/b/2.png", "y/a/3.png", "y/b/4.png"], None, [f"{n}.png" for n in "1234"], list("abab")),
        (["a/p1/1.png", "b/p2/2.png"], 1, ["1.png", "2.png"], ["a", "b"]),
        (["p1/1.png", "p2/2.png"], 0, ["1.png", "2.png"], ["", ""]),
    ],
)
def test_folders_give_names_and_classes(tmp_path, files, level, names, labels):
    store = pack(write_files(tmp_path / "in", files), tmp_path / "out", class_level=level).store
    assert (column(store, "name"), column(store, "label")) == (names, labels)
    assert "split" not in store.labelled()


def test_training_and_test_folders_stay_apart(tmp_path):
    store = pack(
        write_files(tmp_path / "in", ["test/a/1.png", "train/a/1.png", "train/b/1.png"]), tmp_path / "out"
    ).store
    assert (column(store, "label"), column(store, "split")) == (["a", "a", "b"], ["test", "train", "train"])


def test_two_roots_are_one_store_and_synthetic_if_either_is(tmp_path):
    roots = [write_files(tmp_path / root, ["CT/1.png"]) for root in ("one", "two")]
    assert not pack(roots, tmp_path / "out").store.synthetic
    (roots[1] / "SYNTHETIC.txt").touch()
    store = pack([*roots, roots[0]], tmp_path / "out").store
    assert (store.synthetic, column(store, "name")) == (True, ["one/CT/1.png", "two/CT/1.png"])


@pytest.fixture
def download(tmp_path):
    for shard in range(2):
        members = {}
        for number in range(shard, 6, 2):
            members[f"train_{number}.cls"] = b"%d \n" % (number // 3 * 2)
            members[f"train_{number}.jpg"] = picture(noise(number), "JPEG")
        write_tar(tmp_path / f"2026/shard-00000{shard}.tar", members)
    write_tar(tmp_path / "2026/val-shard-000000.tar", {"val_0.jpg": picture(noise(9), "JPEG")})
    mapping = "Name,Patient,Slide\n" + "".join(f"train_{n},p{n},s{n}\n" for n in range(6))
    files = {"class_map.json": json.dumps({"CT": 2, "DM": 1, "WM": 0}).encode()}
    files["BraTS-Path-2026-Train-Patch-Patient-Slide-Mapping.csv"] = mapping.encode()
    return write_files(tmp_path / "2026", files)


def test_brats_2026_is_indexed_where_it_lies(download, tmp_path):
    before = {path: path.read_bytes() for path in download.iterdir()}
    packed = pack(download, tmp_path / "store")
    store = packed.store
    assert "no patient, such as val_0" in str(packed)
    assert {path: path.read_bytes() for path in download.iterdir()} == before
    assert not list(store.folder.rglob("*.tar"))
    assert column(store, "patient") == ["p0", "p2", "p4", "p1", "p3", "p5", ""]
    assert column(store, "label") == ["WM", "WM", "CT", "WM", "CT", "CT", ""]
    assert store.reader().read(4) == picture(noise(3), "JPEG")
    tasks, frame = resolve_labels(store.labelled(), LABEL)
    assert (store.classes, tasks[0].classes) == (("WM", "DM", "CT"), ("WM", "CT"))
    assert len(make_split(frame, tasks, SplitSpec(folds=3)).folds) == 3


def test_some_of_the_shards_still_find_the_files_beside_them(download, tmp_path):
    assert column(pack(download / "shard-{000001..000001}.tar", tmp_path / "a").store, "slide") == ["s1", "s3", "s5"]
    assert column(pack(download / "val-shard-000000.tar", tmp_path / "b").store, "name") == ["val_0"]


def test_mending_one_shard_costs_no_work_on_the_others(download, tmp_path, monkeypatch):
    shard = download / "shard-000001.tar"
    whole = shard.read_bytes()
    shard.write_bytes(whole[:3000])
    with pytest.raises(ZooError, match=r"shard-000001\.tar is truncated"):
        pack(download, tmp_path / "store")
    assert not is_store(tmp_path / "store")
    shard.write_bytes(whole)
    clean, read, reader = pack(download, tmp_path / "clean").store, [], packing.read_samples
    monkeypatch.setattr(packing, "read_samples", lambda path: read.append(path.name) or reader(path))
    assert pack(download, tmp_path / "store").store.fingerprint == clean.fingerprint
    assert read == ["shard-000001.tar", "val-shard-000000.tar"]


def test_files_named_one_by_one_keep_their_classes_and_their_links_names(tmp_path):
    write_files(tmp_path, ["in/a/1.png", "blob"])
    (tmp_path / "in/b").mkdir()
    (tmp_path / "in/b/2.png").symlink_to(tmp_path / "blob")
    store = pack(tmp_path / "in/*/*.png", tmp_path / "out").store
    assert (column(store, "name"), column(store, "label")) == (["1.png", "2.png"], ["a", "b"])
    with pytest.raises(ZooError, match="a folder of its own"):
        pack(tmp_path / "in", tmp_path / "in")


def test_a_class_that_the_map_lacks_is_refused(download, tmp_path):
    (download / "class_map.json").write_text('{"WM": 0, "DM": 1}')
    with pytest.raises(ZooError, match=r"train_4 has class 2, and class_map\.json knows only WM, DM"):
        pack(download, tmp_path / "store")


def test_a_shards_json_gives_ids_and_its_bad_tiles_are_named(tmp_path):
    members = {"a.json": b'{"patient": 7, "x": 512, "label": "tumour"}', "a.png": picture(noise(0)), "b.png": b"junk"}
    store = pack(write_tar(tmp_path / "s.tar", members), tmp_path / "store", skip_unreadable=True).store
    assert store.index[["patient", "x", "label"]].to_numpy().tolist() == [["7", 512, "tumour"]]
    assert list(store.skipped) == [f"{tmp_path / 's.tar'}: b"]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (["a/p1/1.png", "b/p2/2.png"], "--class-level: 1 for a, 2 for p1"),
        (["case.svs"], "zoo tile"),
        (["s.tar.gz"], "Decompress"),
        (["1.png", "store.json"], "a tile store already"),
        (["1.png", "../out/index.parquet"], "did not make"),
    ],
)
def test_what_cannot_be_packed_is_refused_with_the_fix(tmp_path, files, cause):
    with pytest.raises(ZooError, match=cause):
        pack(write_files(tmp_path / "in", files), tmp_path / "out")
    assert not is_store(tmp_path / "out")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tiles", "table", "later", "task", "counts", "level"),
    [
        ("kather2016/tiles", "kather2016/tiles.csv", None, "label", (4055, 8), "tile"),
        ("gbmatch/tiles", "gbmatch/tiles.csv", "gbmatch/patients.csv", "subtype", (828, 276), "patient"),
        ("mitoses/midog21", "mitoses/midog21.csv", None, "label", (1721, 135), "tile"),
        ("mitoses/tupac16", "mitoses/tupac16.csv", None, "label", (1999, 67), "tile"),
    ],
)
def test_the_real_sets_pack_and_split(real_data, tmp_path, tiles, table, later, task, counts, level):
    store = pack(real_data / tiles, tmp_path, table=real_data / table).store
    tasks, frame = resolve_labels(store.labelled(later and real_data / later), {task: LabelSpec()})
    assert ((len(frame), frame["patient"].nunique()), tasks[0].level) == (counts, level)
    for fold in make_split(frame, tasks, SplitSpec(folds=4, repeats=3)).folds:
        assert set(frame[tasks[0].truth][fold.train]) == set(tasks[0].classes)
        assert not set(frame["patient"][fold.test]) & set(frame["patient"][[*fold.train, *fold.validation]])


def test_shards_with_no_class_map_are_told_where_it_goes(tmp_path):
    write_tar(tmp_path / "shards/0.tar", {"a.png": picture(noise(0)), "a.cls": b"0"})
    assert "class_map.json" in str(pack(tmp_path / "shards", tmp_path / "store"))
    (tmp_path / "shards/class_map.json").write_text('{"CT": 0}')
    assert "class_map.json" not in str(pack(tmp_path / "shards", tmp_path / "store"))
