import pandas as pd
import pytest

from zoo.data import join as joining
from zoo.data.join import join
from zoo.data.labels import resolve_labels
from zoo.errors import ZooError
from zoo.spec import LabelSpec


def frame(**columns):
    return pd.DataFrame(columns, dtype="str")


def column(joined, name):
    return joined[name].astype("str").fillna("").tolist()


@pytest.mark.parametrize(
    "spelling", ["{}.jpg", "{}", "{}.PNG", "tumour/{}.jpg", "C:\\data\\tumour\\{}.jpg", "images/{}", "{}.JPG"]
)
def test_names_match_with_or_without_extension_and_folder(spelling):
    tiles = frame(name=["a.tif_1.jpg", "é.jpg"], label=["tumour"] * 2)
    table = frame(name=[spelling.format("e\u0301"), spelling.format("A.tif_1")], patient=["p2", "p1"])
    assert column(join(tiles, table), "patient") == ["p1", "p2"]


def test_a_name_in_another_class_folder_is_another_tile():
    tiles = frame(name=["normal/1.jpg", "tumour/1.jpg"], label=["normal", "tumour"])
    table = frame(name=["x/tumour/1", "stroma/1.jpg"], patient=["p1", "p2"])
    assert column(join(tiles, table), "patient") == ["", "p1"]


def test_the_class_folder_tells_apart_rows_of_one_file_name():
    table = frame(name=["normal/1.jpg", "tumour/1.jpg"], patient=["p1", "p2"])
    assert column(join(frame(name=["1.jpg"], label=["tumour"]), table), "patient") == ["p2"]


def test_a_name_that_fits_two_tiles_is_refused():
    with pytest.raises(ZooError, match=r"1\.jpg in the table pairs with normal/1\.jpg, tumour/1\.jpg"):
        join(frame(name=["normal/1.jpg", "tumour/1.jpg"]), frame(name=["1.jpg"], patient=["p1"]))


def test_the_table_wins_but_keeps_what_it_says_nothing_of(capsys):
    tiles = frame(name=["a", "b", "c"], patient=["p1", "p2", "p3"], label=["x", "x", "x"])
    joined = join(tiles, frame(name=["b", "a"], patient=[None, "p9"], Label=[None, "y"]))
    assert column(joined, "patient") == ["p9", "p2", "p3"]
    assert column(joined, "label") == ["y", "", "x"]
    assert "no row for 1 of 3 tiles: c" in capsys.readouterr().err


def test_long_tables_are_looked_up_in_parts(monkeypatch):
    monkeypatch.setattr(joining, "LOOKUP_ROWS", 2)
    joined = join(frame(name=list("ebadc")), frame(name=list("abcde"), patient=list("12345")))
    assert column(joined, "patient") == list("52143")


def test_ids_match_in_any_case_and_after_a_spreadsheet_dropped_their_zeros():
    tiles = frame(name=list("abcd"), patient=["007", "p1", "P1", "8"])
    joined = join(tiles, frame(patient=["7", "P1", "08", "8"], idh=["w", "x", "y", "z"]))
    assert column(joined, "idh") == ["w", "x", "x", "z"]


def test_a_slide_table_joins_by_its_paths_and_leaves_the_tiles_scale_alone():
    tiles = frame(name=["a"], slide=["TCGA-1.abc"]).assign(mpp=0.5, width=448)
    joined = join(tiles, frame(path=["/scans/TCGA-1.abc.svs"], patient=["p1"], mpp=["0.25"]))
    assert joined.loc[0, ["patient", "mpp"]].tolist() == ["p1", 0.5]


def test_a_table_of_other_slides_serves_by_patient_and_a_conflict_matters_once_it_is_used():
    tiles = frame(name=["a", "b"], slide=["frozen1", "frozen2"], patient=["p1", "p2"])
    table = frame(slide=["s1", "s2", "s3"], patient=["p1", "p1", "p2"], sex=[None, "f", "m"], stage=["1", "2", "1"])
    joined = join(tiles, table)
    assert column(joined, "slide") == ["frozen1", "frozen2"]
    assert column(resolve_labels(joined, {"sex": LabelSpec()})[1], "truth.sex") == ["f", "m"]
    with pytest.raises(ZooError, match="patient p1 is both 1 and 2"):
        resolve_labels(joined, {"stage": LabelSpec()})


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (frame(name=["a", "a"], patient=["p1", "p2"]), r"name a is listed under more than one patient \(p1, p2\)"),
        (frame(name=["z"], patient=["p1"]), "matches no tile. Its name values are like z, and theirs are like a"),
        (frame(patient=["p1"], idh=["WT"]), "they have none"),
        (frame(id=["a"], idh=["WT"]), "no column that says which tiles"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(table, cause):
    with pytest.raises(ZooError, match=cause):
        join(frame(name=["a"]), table)
