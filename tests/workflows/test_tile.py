import json
import shutil

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.cli.main import main
from zoo.data.store import TileStore
from zoo.data.writer import StoreWriter
from zoo.errors import ZooError
from zoo.images import decode
from zoo.models.bundle import write_bundle
from zoo.slides.reader import open_slide
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.writer import write_slide
from zoo.workflows import tile as workflow

TILES = {"mpp": 0.5, "size": 64}


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    return make_cohort(tmp_path_factory.mktemp("drawn"), patients=3, as_slides=True, slide_px=(384, 320)).parent


@pytest.fixture
def table(drawn, tmp_path):
    return shutil.copytree(drawn, tmp_path / "cohort") / "cohort.csv"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "store"


def edited(table, change):
    change(pd.read_csv(table, dtype=str)).to_csv(table.with_name("edited.csv"), index=False)
    return table.with_name("edited.csv")


def test_stored_tiles_are_the_slides_own_pixels_and_carry_the_tables_labels(table, out):
    tiled = zoo.tile(table, out, overlap=0.5, **TILES)
    frame, reader, rows = tiled.store.labelled(), tiled.store.reader(), pd.read_csv(table).set_index("slide")
    for row, tile in frame[::17].iterrows():
        with open_slide(table.parent / rows["path"][tile["slide"]]) as slide:
            assert np.array_equal(reader.pixels(row), slide.read(tile["x"], tile["y"], 64, 64))
    for column in ("patient", "site", "malignancy"):
        assert frame[column].tolist() == rows[column][frame["slide"]].tolist()
    assert set(np.diff(np.unique(frame["x"]))) == {32}
    assert tiled.store.synthetic
    assert (decode(tiled.sheets[0].read_bytes()) @ [1, -1, 0] > 40).mean() > 0.2  # Mostly pink tiles.


def test_scans_at_two_scales_give_one_field_of_view(table, out):
    store = zoo.tile(edited(table, lambda rows: rows.assign(mpp=[0.25, 0.5, None])), out, **TILES).store
    assert store.labelled().groupby("slide")[["width", "mpp"]].max().to_numpy().tolist() == [
        [128, 0.5],
        *[[64, 0.5]] * 2,
    ]


def test_a_capped_slide_gives_the_same_tiles_whatever_else_is_listed(table, out, tmp_path):
    whole = zoo.tile(table, out, cap=5, **TILES).store.index
    alone = zoo.tile(edited(table, lambda rows: rows[2:]), tmp_path / "alone", cap=5, **TILES).store.index
    assert whole["slide"].value_counts().tolist() == [5, 5, 5]
    assert alone["name"].tolist() == whole["name"][10:].tolist()


def test_annotations_restrict_and_label_tiles_and_a_new_outline_redoes_its_slide(table, out):
    def outline(right):
        shape = {"type": "Polygon", "coordinates": [[[128, 128], [right, 128], [right, 192], [128, 192]]]}
        feature = {"type": "Feature", "geometry": shape, "properties": {"classification": {"name": "necrosis"}}}
        table.with_name("a.geojson").write_text(json.dumps(feature))
        tiled = zoo.tile(edited(table, lambda rows: rows[:2].assign(annotations=["a.geojson", None])), out, **TILES)
        first = tiled.store.index.query("slide == slide.iloc[0]")
        assert tiled.store.index["label"].count() == len(first)
        return tiled.reused, first[["x", "y", "label"]].to_numpy().tolist()

    assert outline(192) == (0, [[128, 128, "necrosis"]])
    assert outline(256) == (1, [[128, 128, "necrosis"], [192, 128, "necrosis"]])


def test_new_slides_are_added_and_old_ones_are_neither_redone_nor_lost(table, out, tmp_path):
    zoo.tile(edited(table, lambda rows: rows[1:]), out, **TILES)
    before = {path: path.stat().st_mtime_ns for path in out.glob("*.tar")}
    added = zoo.tile(edited(table, lambda rows: rows[:2]), out, **TILES)
    clean = zoo.tile(table, tmp_path / "clean", **TILES).store
    assert (added.reused, added.store.fingerprint) == (1, clean.fingerprint)
    assert added.store.labelled().equals(clean.labelled())
    assert before == {path: path.stat().st_mtime_ns for path in before}
    assert zoo.tile(edited(table, lambda rows: rows[:1]), out, prune=True, **TILES).store.index["slide"].nunique() == 1


def test_a_moved_and_relabelled_cohort_is_not_cut_again(table, out, tmp_path):
    zoo.tile(table, out, **TILES)
    moved = table.parent.rename(tmp_path / "moved") / table.name
    tiled = zoo.tile(edited(moved, lambda rows: rows.assign(idh="corrected")), out, **TILES)
    assert (tiled.reused, set(tiled.store.labelled()["idh"])) == (3, {"corrected"})


@pytest.mark.parametrize("change", [{"size": 32}, {"mpp": 1.0}, {"overlap": 0.5}, {"cap": 3}, {"encoding": "jpg"}])
def test_changed_settings_are_refused_and_the_store_stays(table, out, change):
    before = zoo.tile(table, out, **TILES).store.fingerprint
    with pytest.raises(ZooError, match=f"was tiled with {next(iter(change))}"):
        zoo.tile(table, out, **TILES | change)
    assert TileStore.open(out).fingerprint == before


def test_settings_that_gave_no_tiles_may_be_corrected(table, out):
    with pytest.raises(ZooError, match=r"(?s)No slide.*too coarse"):
        zoo.tile(table, out, mpp=0.1, size=64)
    assert zoo.tile(table, out, **TILES).failed == {}


def test_bad_slides_are_listed_and_the_rest_are_stored(table, out, capsys):
    write_slide(table.with_name("glass.svs"), np.full((256, 256, 3), 243, np.uint8))
    table.with_name("junk.svs").write_text("junk")
    with table.open("a") as file:
        file.write("glass,glass.svs,x\njunk,junk.svs,y\ngone,gone.svs,z\n")
    assert main(["tile", str(table), "--out", str(out), "--mpp", "0.5", "--size", "64"]) == 1
    message, store = capsys.readouterr().err, TileStore.open(out)
    assert (sorted(store.skipped), store.index["slide"].nunique()) == (["glass", "gone", "junk"], 3)
    assert all(f"{name}.svs" in message for name in store.skipped)


def test_a_slide_that_has_gone_keeps_its_earlier_tiles(table, out):
    before = zoo.tile(table, out, **TILES).store.fingerprint
    next(table.parent.glob("slides/*.svs")).unlink()
    tiled = zoo.tile(table, out, **TILES)
    assert (len(tiled.failed), tiled.store.fingerprint) == (1, before)


def test_a_slide_under_two_patients_is_refused_before_any_cutting(table, out):
    with pytest.raises(ZooError, match="more than one patient"):
        zoo.tile(edited(table, lambda rows: pd.concat([rows, rows[:1].assign(patient="other")])), out, **TILES)
    assert not out.exists()


def test_an_interrupted_store_is_refused_and_then_resumed(table, out, monkeypatch):
    def interrupt(*args, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(StoreWriter, "commit", interrupt)
        assert main(["tile", str(table), "--out", str(out), "--mpp", "0.5", "--size", "64"]) == 130
    with pytest.raises(ZooError, match="unfinished"):
        TileStore.open(out)
    monkeypatch.setattr(workflow, "cut_slide", interrupt)
    assert zoo.tile(table, out, **TILES).reused == 3


def test_like_takes_a_recipes_or_a_models_tiles_and_jpeg_only_where_they_shrink(table, tmp_path):
    (tmp_path / "recipe.yaml").write_text("tile: {size_px: 128, mpp: 0.5, input_px: 32}")
    write_bundle(tmp_path / "model", "network", {"tile": {"size_px": 48, "mpp": 1, "input_px": 12, "crops": 2}}, {})
    for like, expected in (("recipe.yaml", (128, 128, b"\xff")), ("model", (48, 96, b"\x89"))):
        store = zoo.tile(table, tmp_path / f"store-{like}", like=tmp_path / like).store
        assert (*store.index.loc[0, ["size_px", "width"]], store.reader().read(0)[:1]) == expected


def test_another_patients_slide_does_not_replace_a_stored_one_of_the_same_id(table, out):
    first, second = pd.read_csv(table)["path"][:2]

    def tiled(path, patient, **options):
        table.write_text(f"slide,path,patient\n1,{path},{patient}\n")
        return zoo.tile(table, out, **TILES, **options).store.index

    before = tiled(first, "A")
    with pytest.raises(ZooError, match="other patients' slides under the ids 1"):
        tiled(second, "B")
    assert TileStore.open(out).index.equals(before)
    assert set(tiled(first, "corrected")["patient"]) == {"corrected"}
    assert set(tiled(second, "B", prune=True)["hash"]).isdisjoint(before["hash"])


def test_files_of_one_name_in_two_folders_are_two_slides_with_their_own_labels(table, out):
    for site, path in zip("ab", pd.read_csv(table)["path"], strict=False):
        table.with_name(site).mkdir()
        shutil.copy(table.parent / path, table.with_name(site) / "1.svs")
    table.write_text("path,patient,grade\na/1.svs,A,2\nb/1.svs,B,4\n")
    frame = zoo.tile(table, out, **TILES).store.labelled(table)[["slide", "patient", "grade"]]
    assert frame.drop_duplicates().to_numpy().tolist() == [["a/1.svs", "A", "2"], ["b/1.svs", "B", "4"]]
