import csv
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.data import tables
from zoo.data.cohort import cohort_column, read_cohort
from zoo.data.tables import find_column, numbers, read_table
from zoo.errors import ZooError
from zoo.predictions.spreadsheet import write_csv

CLEAN = "patient,grade,mpp\n007,2,1.824\nNA,,0.5\nJosé,4,0.25\n"
EXPECTED = {"patient": ["007", "NA", "José"], "grade": ["2", "", "4"], "mpp": ["1.824", "0.5", "0.25"]}


def cells(frame):
    return frame.fillna("").to_dict("list")


@pytest.fixture
def saved(tmp_path):
    def save(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Glioma cohort\nExported 1 May, by the lab\n\n" + CLEAN,
        "Glioma cohort,,\n,,\n" + CLEAN + ",,\n\n",
        "#Patient Identifier\tGrade\tScale\n#STRING\tSTRING\tNUMBER\n" + CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " ,\xa0"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN + "Total,6,2.574\nMean,3,0.858\n",
        CLEAN.replace("NA,", "patient,grade,mpp\nNA,"),
        CLEAN.replace("007", '"007"').replace(",2,", ', "2",'),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text):
    assert cells(read_table(saved(text))) == EXPECTED


def test_a_title_is_skipped_in_a_table_with_no_id_column(saved):
    assert cells(read_table(saved("Scores, 2024\na,b,c\n1,2,3\n4\n"))) == {
        "a": ["1", "4"],
        "b": ["2", ""],
        "c": ["3", ""],
    }


def test_a_workbook_reads_as_it_looks(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet()
    for row in (["Cohort"], [], ["patient", "grade", "mpp"], [7, 2.0, 1.824], ["NA", None, 0.5], ["José", 4, 0.25]):
        sheet.append(row)
    sheet["A4"].number_format = "000"
    book.save(tmp_path / "table.xlsx")
    assert cells(read_table(tmp_path / "table.xlsx")) == EXPECTED


@given(
    st.lists(st.lists(st.text('ab0,;\t"\n é', max_size=5).map(str.strip), min_size=2, max_size=2), max_size=6),
    st.sampled_from(",\t"),
)
def test_any_cell_survives_being_written_and_read(tmp_path_factory, rows, separator):
    rows = [[f"p{number}", *row] for number, row in enumerate(rows)]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([["patient", "one", "two"], *rows])
    path = tmp_path_factory.mktemp("table") / "table.csv"
    path.write_bytes(text.getvalue().encode())
    assert read_table(path).fillna("").to_numpy().tolist() == rows


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("", {}, "is empty"),
        (CLEAN, {"encoding": "latin-1"}, "CSV UTF-8"),
        (CLEAN.replace("é", "e"), {"encoding": "utf-16-le"}, "CSV UTF-8"),
        (CLEAN.replace("NA", '"NA'), {}, "quotation mark"),
        (CLEAN.replace(".", ","), {}, "more cells than the header"),
        ("patient,idh,idh\na,1,2\n", {}, "more than one column named idh"),
        (CLEAN, {"name": "table.xlsx"}, "not an xlsx"),
        (CLEAN, {"name": "table.xls"}, "Save it as xlsx"),
        ("a," * 30_000, {}, "limit of 20,000 columns"),
    ],
)
def test_a_bad_table_is_refused_with_its_name_and_the_cause(saved, text, options, cause):
    with pytest.raises(ZooError, match=rf"table\.(csv|xls).*{cause}"):
        read_table(saved(text, **options))


@pytest.mark.parametrize("heading", ["bcr_patient_barcode", "MRN"])
def test_a_value_that_reads_like_a_heading_is_not_taken_for_the_header(saved, heading):
    table = read_table(saved(f"{heading},group\na,control\nb,case\nc,case\n"))
    assert cells(table) == {heading: ["a", "b", "c"], "group": ["control", "case", "case"]}


def test_a_note_that_starts_like_a_header_is_skipped(saved):
    assert cells(read_table(saved("Name,Glioma study\nFile,cohort.xlsx\n" + CLEAN))) == EXPECTED


def test_text_that_zoo_guarded_against_spreadsheets_reads_back_as_it_was(tmp_path):
    names = ["=1+1", "@home", "++", "-ve", "'=quoted", "'tis", "-2", "-"]
    write_csv(tmp_path / "table.csv", pd.DataFrame({"patient": names, "=sum": "1"}))
    assert cells(read_table(tmp_path / "table.csv")) == {"patient": names, "=sum": ["1"] * 8}


def test_a_wide_table_keeps_each_cell_in_its_place_across_batches(saved, monkeypatch):
    monkeypatch.setattr(tables, "BATCH_CELLS", 1000)
    grid = np.arange(20 * 450).reshape(20, 450).astype(str).tolist()
    table = read_table(saved("\n".join(map(",".join, grid))))
    assert [list(table.columns), *table.to_numpy().tolist()] == grid


@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1.5", "-2", "1e3", None, "NA", "[Not Available]"], [1.5, -2, 1000, np.nan, np.nan, np.nan]),
        (["0,5", "1,824", "1.234,5"], [0.5, 1.824, 1234.5]),
        (["1,234.5", "1,824"], [1234.5, 1824]),
        (["16%", "7,5 %", "−3", "1 234"], [16, 7.5, -3, 1234]),
    ],
)
def test_numbers_are_read_as_they_are_written(texts, values):
    for column in (pd.Series(texts), pd.Series(texts, dtype="category")):
        np.testing.assert_array_equal(numbers(column, "table.csv"), values)


@pytest.mark.parametrize(("text", "cause"), [("1,824", "decimal comma or a thousands"), ("<5", "<5"), ("inf", "inf")])
def test_an_unclear_number_is_named(text, cause):
    with pytest.raises(ZooError, match=rf"table\.csv.*{cause}"):
        numbers(pd.Series(["1", text], name="ki67"), "table.csv")


def test_a_column_is_found_in_any_spelling_but_not_among_two():
    assert find_column(pd.DataFrame(columns=["WHO Grade"]), "who_grade") == "WHO Grade"
    with pytest.raises(ZooError, match="IDH, Idh"):
        find_column(pd.DataFrame(columns=["IDH", "Idh"]), "idh")


@pytest.mark.parametrize("heading", ["Patient", "Patient ID", "PATIENT_ID", "case_id"])
def test_a_cohort_has_its_known_columns_under_their_own_names(saved, tmp_path, heading):
    cohort = read_cohort(saved(f'{heading},Slide_ID,PATH,MPP,IDH status\np1,s1,scans\\a b.svs,"0,25",WT\n'))
    assert cells(cohort) == {
        "patient": ["p1"],
        "slide": ["s1"],
        "path": [str(tmp_path / "scans" / "a b.svs")],
        "mpp": ["0.25"],
        "IDH status": ["WT"],
    }
    assert cohort_column(cohort, heading) == "patient"
