import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.made_predictions import IDH, TISSUE, TMB, made, table_of
from zoo.errors import ZooError
from zoo.predictions.spreadsheet import read_csv, write_csv
from zoo.predictions.table import Predictions, read_predictions, write_predictions
from zoo.spec import Task


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_columns_come_in_the_documented_order(tmp_path):
    write_predictions(tmp_path, made((IDH, TMB)))
    header = "name,patient,slide,site,x,y,width,height,idh,idh.wildtype,idh.mutant,truth.idh,tmb,truth.tmb"
    assert (tmp_path / "tiles.csv").read_text().splitlines()[0] == header
    assert [len(rows_of(tmp_path / name)) - 1 for name in ("tiles.csv", "slides.csv", "patients.csv")] == [120, 40, 20]


@pytest.mark.parametrize("parquet", [False, True])
def test_ids_and_classes_that_look_like_numbers_or_blanks_survive(tmp_path, parquet):
    grade = Task("grade", ("2", "NA"), "patient", temperature=1.5, threshold=0.25)
    tiles = table_of(
        grade, ["NA", "2", None], [0.9, 0.1, 0.3], name=["1e3", "nan", "0.10"], patient=["007", "NA", None]
    )
    written = Predictions(tiles.assign(x=[0, None, 7]), (grade,), "median", "abc", made(synthetic=True).marks)
    write_predictions(tmp_path, written, parquet=parquet)
    read = read_predictions(tmp_path)
    assert read.tiles["name"].tolist() == ["1e3", "nan", "0.10"]
    assert read.tiles["patient"].tolist() == ["007", "NA", pd.NA]
    assert read.tiles["truth.grade"].tolist() == ["NA", "2", pd.NA]
    assert read.tiles["x"].tolist() == [0, pd.NA, 7]
    assert read.tiles["grade.NA"].tolist() == [0.9, 0.1, 0.3]
    assert (read.tasks, read.pooling, read.checksum, read.marks.synthetic) == ((grade,), "median", "abc", True)


def test_formulas_stay_text_and_numbers_are_never_escaped(tmp_path):
    task = Task("=task", ("@a", "-1"))
    names = ["=HYPERLINK(1,2)", "+A1", "-2+3", "-3.5"]
    tiles = table_of(task, ["@a", "-1", "@a", "-1"], [0.1, 0.9, 0.1, 0.9], name=names, x=[-5] * 4, tmb=[-0.5] * 4)
    write_predictions(tmp_path, Predictions(tiles, (task, TMB)))
    header, *rows = rows_of(tmp_path / "tiles.csv")
    cells = dict(zip(header, zip(*rows, strict=True), strict=True))
    assert cells["name"] == ("'=HYPERLINK(1,2)", "'+A1", "'-2+3", "-3.5")
    assert (cells["'=task"][:2], cells["x"][0], cells["tmb"][0]) == (("'@a", "-1"), "-5", "-0.5")
    read = read_predictions(tmp_path).tiles
    assert (read["name"].tolist(), read["=task"].tolist()) == (names, ["@a", "-1", "@a", "-1"])


@given(st.lists(st.text("=+-@'\", \t\r\n1aé", min_size=1, max_size=5), min_size=1, max_size=8))
@example(["'=a", "''-1", "'", "-", "\r"])
def test_any_text_reads_back_unchanged(tmp_path_factory, texts):
    path = tmp_path_factory.getbasetemp() / "texts.csv"
    write_csv(path, pd.DataFrame({"id": texts, "n": 1}))
    assert read_csv(path, ["id"])["id"].tolist() == texts


def test_no_tissue_leaves_a_header_and_the_slides_status(tmp_path):
    slides = pd.DataFrame({"slide": ["007"], "patient": ["p"], "site": [None], "status": ["no tissue"]})
    write_predictions(tmp_path, Predictions(pd.DataFrame(), (IDH,)), slides=slides)
    assert rows_of(tmp_path / "tiles.csv") == [
        ["name", "patient", "slide", "site", "x", "y", "width", "height", "idh", *IDH.columns]
    ]
    [row] = csv.DictReader((tmp_path / "slides.csv").read_text().splitlines())
    assert (row["slide"], row["tiles"], row["idh"], row["status"]) == ("007", "0", "", "no tissue")
    assert read_predictions(tmp_path).tiles.empty


def test_slides_without_tissue_join_those_with(tmp_path):
    slides = pd.DataFrame(
        {"slide": ["slide-0", "glass"], "patient": ["patient-0", "new"], "status": ["ok", "no tissue"]}
    )
    write_predictions(tmp_path, made(patients=1), slides=slides)
    written = pd.read_csv(tmp_path / "slides.csv", keep_default_na=False)
    assert written[["slide", "tiles", "status"]].to_numpy().tolist() == [
        ["slide-0", 3, "ok"],
        ["slide-1", 3, ""],
        ["glass", 0, "no tissue"],
    ]
    assert pd.read_csv(tmp_path / "patients.csv")["patient"].tolist() == ["patient-0", "new"]


def test_a_rewrite_leaves_no_file_of_the_earlier_table(tmp_path):
    write_predictions(tmp_path, made(), parquet=True)
    nameless = made((TISSUE,))
    write_predictions(tmp_path, replace(nameless, tiles=nameless.tiles.drop(columns=["patient", "slide"])))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["predictions.json", "tiles.csv"]


def test_extra_columns_pass_through_with_their_types(tmp_path):
    predictions = made(patients=2, tiles=1)
    extras = {"fold": [0, 1], "group": ["01", "02"], "unfamiliar": [True, False], "attention.idh": [-1.5, np.nan]}
    write_predictions(tmp_path, replace(predictions, tiles=predictions.tiles.assign(**extras)))
    pd.testing.assert_frame_equal(read_predictions(tmp_path).tiles[list(extras)], pd.DataFrame(extras))


def test_newer_cut_and_unfinished_tables_are_refused(tmp_path):
    write_predictions(tmp_path, made())
    tiles, manifest = tmp_path / "tiles.csv", tmp_path / "predictions.json"
    tiles.write_text("\n".join(tiles.read_text().splitlines()[:-1]))
    with pytest.raises(ZooError, match="should have 120 rows"):
        read_predictions(tmp_path)
    manifest.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ZooError, match="newer"):
        read_predictions(tmp_path)
    manifest.unlink()
    with pytest.raises(ZooError, match="no finished predictions"):
        read_predictions(tmp_path)


def test_a_task_cannot_take_the_name_of_an_id_column(tmp_path):
    with pytest.raises(ZooError, match="cannot be named site"):
        write_predictions(tmp_path, Predictions(pd.DataFrame(), (Task("site", ("a", "b")),)))
