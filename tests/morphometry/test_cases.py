import numpy as np
import pytest

from zoo.errors import ZooError
from zoo.morphometry.cases import read_cases
from zoo.spec import ColumnSpec


def read(tmp_path, text, table=None, columns=None, **options):
    (tmp_path / "a.csv").write_text(text)
    if table:
        (tmp_path / "b.csv").write_text(table)
    return read_cases(tmp_path / "a.csv", table and tmp_path / "b.csv", columns or {}, **options).frame


def ki67(tmp_path, heading, cells, unit=None):
    rows = "".join(f"p{number};{cell}\n" for number, cell in enumerate(cells.split("|")))
    return read(tmp_path, f"patient;{heading}\n{rows}", ki67_unit=unit)["ki67_percent"].tolist()


@pytest.mark.parametrize(
    ("heading", "cells", "unit", "expected"),
    [
        ("Ki-67", "5|20|1", None, [5, 20, 1]),
        ("KI67 index", "5%|20 %|0,5%", None, [5, 20, 0.5]),
        ("MIB-1 LI", "0.05|0,2|1", None, [5, 20, 100]),
        ("ki67", "5%|20|NA|", None, [5, 20, np.nan, np.nan]),
        ("ki67(in %)", "0.5|20", None, [0.5, 20]),
        ("ki67", "0.5|20", "percent", [0.5, 20]),
        ("ki67", "0.5|20%", "fraction", [50, 20]),
    ],
)
def test_ki67_is_read_as_percent(heading, cells, unit, expected, tmp_path):
    assert ki67(tmp_path, heading, cells, unit) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    ("heading", "cells", "message"),
    [
        ("ki67", "0.05|20", "ambiguous"),
        ("ki67", "0.5|20%", "ambiguous"),
        ("ki67", "1|0", "ambiguous"),
        ("ki67", "0.5", "ambiguous"),
        ("Ki-67 (%)", "0.05|0.2", "ambiguous"),
        ("ki67", "5|120", "outside 0 to 100"),
        ("ki67", "5|10-15", "10-15"),
    ],
)
def test_unclear_ki67_is_refused(heading, cells, message, tmp_path):
    with pytest.raises(ZooError, match=message):
        ki67(tmp_path, heading, cells)


def test_grades_are_read_in_any_spelling(tmp_path):
    cells = ["II", "2", "2.0", "g3", "Grade III", "CNS WHO grade 4", "iv", "unknown"]
    frame = read(tmp_path, "patient,WHO Grade\n" + "".join(f"p{n},{cell}\n" for n, cell in enumerate(cells)))
    assert frame["truth.grade"].fillna("-").tolist() == list("2223344-")


def test_a_strange_grade_is_refused_until_it_is_mapped(tmp_path):
    text = "patient,dx\na,II\nb,GBM\n"
    with pytest.raises(ZooError, match="holds GBM"):
        read(tmp_path, text, columns={"grade": ColumnSpec("dx")})
    assert read(tmp_path, text, columns={"grade": ColumnSpec("dx", {"GBM": "4"})})["truth.grade"].tolist() == ["2", "4"]


def test_a_patients_slides_become_one_row_and_must_agree_on_the_grade(tmp_path):
    measured = "slide,nuclei_per_mm2\ns1,1000\ns2,3000\ns3,500\n"
    cohort = "patient,path,grade,ki67\nA,x/s1.svs,II,4\na,x/s2.svs,2,6\nB,x/s3.svs,IV,30\n"
    frame = read(tmp_path, measured, cohort)[["name", "truth.grade", "nuclei_per_mm2", "ki67_percent"]]
    assert frame.to_numpy().tolist() == [["A", "2", 2000, 5], ["B", "4", 500, 30]]
    with pytest.raises(ZooError, match="more than one grade to A"):
        read(tmp_path, measured, cohort.replace(",2,6", ",3,6"))


def test_files_named_after_patients_join_a_table_of_patients(tmp_path):
    frame = read(tmp_path, "slide,nuclei_per_mm2\nb,1\na,2\n", "patient,grade\na,2\nb,4\n")
    assert frame[["patient", "truth.grade"]].to_numpy().tolist() == [["b", "4"], ["a", "2"]]


def test_patients_join_a_table_of_slides(tmp_path):
    frame = read(tmp_path, "patient,nuclei_per_mm2\na,2\n", "patient,slide,grade,ki67\na,s1,II,4\na,s2,2,8\n")
    assert frame[["truth.grade", "ki67_percent"]].to_numpy().tolist() == [["2", 6]]
