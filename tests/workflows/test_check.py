import shutil

import numpy as np
import pandas as pd
import pytest
from scipy.stats.contingency import association as cramers_v

import zoo
from zoo.cli.main import main
from zoo.synthetic.cohort import make_cohort
from zoo.synthetic.patients import make_patients
from zoo.synthetic.writer import write_slide
from zoo.workflows.check_labels import association

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def check(tmp_path):
    def checked(frame, recipe=None):
        pd.DataFrame(frame).to_csv(tmp_path / "cohort.csv", index=False)
        if recipe:
            (tmp_path / "recipe.yaml").write_text(recipe)
        return zoo.check(tmp_path / "cohort.csv", recipe=tmp_path / "recipe.yaml" if recipe else None)

    return checked


def only(messages, *words):
    (message,) = [message for message in messages if all(word in message for word in words)]
    return message


def two_slides_each(patients=20):
    return pd.DataFrame({"slide": [f"s{n}" for n in range(2 * patients)], "patient": np.arange(2 * patients) // 2})


def test_a_sound_table_of_labels_alone_is_counted_and_passes(check, tmp_path, capsys):
    table = make_patients(40).rename(columns={"patient": "Case ID"})
    checked = check(table)
    assert (checked.counts, checked.problems, checked.warnings) == ({"rows": 40, "patients": 40, "sites": 2}, [], [])
    assert main(["check", str(tmp_path / "cohort.csv")]) == 0
    assert "benign: 6; malignant: 34" in capsys.readouterr().out


def test_every_fault_of_the_slides_is_listed_at_once(tmp_path, capsys):
    good = tmp_path / pd.read_csv(make_cohort(tmp_path, patients=1, as_slides=True, slide_px=(256, 256)))["path"][0]
    shutil.copy(good, tmp_path / "copy.svs")
    (tmp_path / "cut.svs").write_bytes(good.read_bytes()[:3000])
    for shade, (name, mpp) in enumerate({"unscaled": None, "stated": None, "coarse": 29}.items()):
        write_slide(tmp_path / f"{name}.svs", np.full((64, 64, 3), 50 * shade, np.uint8), mpp=mpp)
    (tmp_path / "far.json").write_text('{"type": "Polygon", "coordinates": [[[900, 900], [999, 900], [999, 999]]]}')
    rows = [f"{good},1", "copy.svs,2", "cut.svs,3", "unscaled.svs,4", "stated.svs,5,0.5,far.json", "coarse.svs,6"]
    table = tmp_path / "faulty.csv"
    table.write_text("\n".join(["path,patient,mpp,annotations", *rows, "gone.svs,7,,gone.xml"]))
    problems = zoo.check(table).problems
    expected = [
        ("Duplicate slides", good.stem, "copy"),
        ("cut.svs", "truncated"),
        ("1 slide with no usable pixel size", "unscaled.svs"),
        ("coarse.svs", "too coarse"),
        ("far.json", "outside"),
        ("1 slide missing", "gone.svs"),
        ("gone.xml", "does not exist"),
    ]
    assert sorted(only(problems, *words) for words in expected) == sorted(problems)
    assert main(["check", str(table)]) == 1
    assert "7 problems" in capsys.readouterr().out


def test_slides_are_opened_though_the_table_has_a_column_called_name(check):
    checked = check({"Name": ["first", "second"], "path": ["a.svs", "b.ndpi"], "patient": [1, 2]})
    assert "2 slides missing" in checked.problems[0]


def test_ids_that_would_leak_are_problems(check):
    problems = check(
        {"slide": list("aabcde"), "patient": ["p1", "p2", "p3", "P3", None, "p4"]}
        | {"split": ["train", "train", "train", "test", "test", "test"]}
    ).problems
    assert "a (p1, p2)" in only(problems, "More than one patient")
    assert "(d)" in only(problems, "No patient")
    assert "1 slide: a" in only(problems, "Duplicate rows")
    assert "p3" in only(problems, "two sides")


def test_a_conflict_counts_only_at_the_labels_own_level(check):
    table = two_slides_each()
    table["tissue"] = ["tumour", "margin"] * 20
    table["type"] = ["glial", "GLIAL"] * 10 + ["other"] * 19 + ["glial"]
    table["mgmt"] = ["yes", "unknown"] * 10 + ["no", None] * 10
    (problem,) = check(table).problems
    assert "of type within 1 patient: 19 (type: other or glial)" in problem
    assert check(table, "tasks: {type: {level: slide}}").problems == []
    assert "within 20 patients" in only(check(table, "tasks: {tissue: {level: patient}}").problems, "Conflicting")


def test_tiles_of_one_patient_may_have_many_classes_but_a_tile_has_one(check):
    table = pd.DataFrame({"name": range(18), "patient": np.arange(18) // 6, "label": list("abc") * 6})
    assert check(table).problems == []
    assert "0 (label: a or b)" in only(check(pd.concat([table, table[:1].assign(label="b")])).problems, "Conflicting")


def test_a_class_is_rare_by_its_patients_and_not_its_rows(check):
    (problem,) = check(two_slides_each().assign(grade=[2] * 4 + [4] * 36)).problems
    assert "fewer than 3 patients: grade (2: 2)" in problem


def test_a_label_that_follows_the_site_is_named(check):
    table = {"patient": range(40), "site": ["A"] * 20 + ["B"] * 20, "sex": ["f", "m"] * 20}
    (warning,) = check(table | {"idh": ["mutant"] * 18 + ["wildtype"] * 21 + ["mutant"]}).warnings
    assert "mutant in 18 of 20 patients at A, and 1 of 20 elsewhere" in warning
    assert "sex" not in warning


def test_association_is_cramers_v_in_large_tables_and_ignores_many_tiny_sites():
    large, tiny = np.array([[900, 100, 50], [300, 700, 60]]), np.random.default_rng(0).multinomial(2, [0.5] * 2, 60)
    assert association(large) == pytest.approx(cramers_v(large), abs=0.002)
    assert (cramers_v(tiny) > 0.6, association(tiny)) == (True, 0)


def test_a_recipe_has_each_of_its_own_tasks_checked_and_no_other_column(check):
    table = make_patients(40).assign(rare=["x"] + ["y"] * 39)
    table.loc[table["idh"].first_valid_index(), "idh"] = "pending"
    checked = check(table, "tasks: {idh: {classes: [wildtype, mutant]}, mgmt: , atrx: , tert: {optional: true}}")
    assert [only(checked.problems, "pending"), only(checked.problems, "column named mgmt")] == checked.problems
    assert checked.warnings == []
    assert "too few patients for 50 folds" in check(table, "tasks: {atrx: }\nsplit: {folds: 50}").problems[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "patients"),
    [("tcga_2021_who_labels.csv", 656), ("ipd_ki67.csv", 326), ("dlbcl_morph.csv", 209), ("gbm_cbioportal.tsv", 145)],
)
def test_published_tables_pass_with_their_patients_counted(real_data, table, patients):
    checked = zoo.check(real_data / "tables" / table)
    assert (checked.counts["patients"], checked.problems) == (patients, [])
