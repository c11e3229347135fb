import itertools
import shlex

import pandas as pd
import pytest

from zoo.data.cohort import read_cohort
from zoo.data.join import join
from zoo.data.labels import resolve_labels, truth_for
from zoo.data.who import contradictions
from zoo.errors import ZooError
from zoo.recipe import load_recipe
from zoo.spec import ColumnSpec, LabelSpec, Task
from zoo.spec.recipe import Recipe

WHO = {name: LabelSpec(derive=name) for name in ("who2021", "idh_mutant_subtype")}


def frame(**columns):
    return pd.DataFrame(columns, dtype="str")


def truth(labelled, name):
    return labelled[f"truth.{name}"].astype("str").fillna("").tolist()


def test_classes_match_in_any_case_and_2_point_0_is_2():
    table = frame(kind=["Tumour", "tumour", "Tumour", "NA", None], grade=["10", "2.0", "2", "007", "2,0"])
    tasks, labelled = resolve_labels(table, {"kind": LabelSpec(), "grade": LabelSpec()})
    assert [task.classes for task in tasks] == [("NA", "Tumour"), ("2", "007", "10")]
    assert truth(labelled, "kind") == ["Tumour", "Tumour", "Tumour", "NA", ""]
    assert truth(labelled, "grade") == ["10", "2", "2", "007", "2"]


def test_a_recipe_maps_columns_filters_rows_and_keeps_their_index():
    table = frame(**{"WHO Grade": ["G2", "G4", "III", "G2", None], "Status": ["pos", "typo", "neg", "n.d.", "pos"]})
    spec = LabelSpec("status", {"pos": "mutant", "neg": "wildtype"}, ("N.D.",), classes=("wildtype", "mutant"))
    (task,), labelled = resolve_labels(table, {"idh": spec}, {"grade": ColumnSpec("who_grade")}, {"grade": ("2", "3")})
    assert task.classes == ("wildtype", "mutant")
    assert labelled.index.tolist() == [0, 2, 3]
    assert truth(labelled, "idh") == ["mutant", "wildtype", ""]


def test_usual_spellings_reach_a_tasks_own_map():
    spec = LabelSpec(values={"2": "low", "3": "low", "4": "high"}, classes=("low", "high"))
    _, labelled = resolve_labels(frame(grade=["G2", "III", "Grade 4", "4.0", "LOW"]), {"grade": spec})
    assert truth(labelled, "grade") == ["low", "low", "high", "high", "low"]


def test_a_label_is_missing_outside_its_tasks_where():
    table = frame(grade=["2", "4", "3"], atrx=["lost", "junk", "kept"])
    _, labelled = resolve_labels(table, {"atrx": LabelSpec(classes=("kept", "lost"), where={"grade": ("2", "3")})})
    assert truth(labelled, "atrx") == ["lost", "", "kept"]


def test_a_regression_takes_numbers_and_a_map_for_the_odd_cells():
    table = frame(Age=["61,5", ">89", "NA"])
    (task,), labelled = resolve_labels(
        table, {"age": LabelSpec(regression=True)}, {"age": ColumnSpec(values={">89": "90"})}
    )
    assert task.kind == "regression"
    assert labelled["truth.age"].fillna(-1).tolist() == [61.5, 90, -1]


def test_an_optional_task_is_left_out_and_a_required_one_is_named():
    table = frame(idh=["a", "b"], tp53=["a", "a"])
    optional = LabelSpec(optional=True)
    tasks, _ = resolve_labels(table, {"idh": optional, "atrx": optional, "tp53": optional})
    assert [task.name for task in tasks] == ["idh"]
    with pytest.raises(
        ZooError, match=r"(?s)no values in a column named idh1\. Did you mean idh\?.*--tasks\.idh1\.column"
    ):
        resolve_labels(table, {"idh1": LabelSpec()})


@pytest.mark.parametrize("route", ["yaml", "flags"])
def test_the_fix_that_an_unknown_value_prints_works(route, tmp_path):
    table = frame(atrx=["kept", "it's gone: 1.5", "[Not Available]", "no"])
    base = tmp_path / "base.yaml"
    base.write_text("tasks:\n  atrx:\n    classes: [kept, lost]\n    values: {no: kept}\n")
    with pytest.raises(ZooError, match="choices for atrx are kept, lost") as error:
        resolve_labels(table, load_recipe(base).tasks)
    fix = str(error.value).replace("CHOICE", "lost").split("In the recipe:\n")[1]
    lines, flags = fix.split("Or on the command line: ")
    if route == "yaml":
        (tmp_path / "mine.yaml").write_text(f"  extends: base.yaml\n{lines}")
        recipe = load_recipe(tmp_path / "mine.yaml")
    else:
        words = shlex.split(flags)
        recipe = load_recipe(base, {key[2:]: value for key, value in zip(words[::2], words[1::2], strict=True)})
    assert truth(resolve_labels(table, recipe.tasks)[1], "atrx") == ["kept", "lost", "", "kept"]


@pytest.mark.parametrize(
    ("patients", "slides", "labels", "level"),
    [
        ("aabbcc", "112233", "xxyyxx", "patient"),
        ("aabbcc", "112233", "xxyyxy", "tile"),
        ("aabcde", "112345", "xxyyxx", "tile"),  # With one tile a patient, constancy says nothing.
        ("aaaabb", "112233", "xxyyxx", "slide"),
    ],
)
def test_a_tiles_label_belongs_as_high_as_it_clearly_holds_constant(patients, slides, labels, level):
    tiles = frame(name=list("123456"), patient=list(patients), slide=list(slides), label=list(labels))
    assert resolve_labels(tiles, Recipe().tasks)[0][0].level == level


def test_a_label_from_a_patient_table_belongs_to_the_patient_even_with_one_tile_each():
    tiles = join(frame(name=["1", "2"], patient=["a", "b"]), frame(patient=["a", "b"], label=["x", "y"]))
    assert resolve_labels(tiles, Recipe().tasks)[0][0].level == "patient"


def test_a_recipe_can_say_which_column_is_the_patient():
    tiles = frame(name=list("1234"), MRN=list("aabb"), idh=["mutant", "mutant", "wildtype", "wildtype"])
    tasks, labelled = resolve_labels(tiles, {"idh": LabelSpec()}, {"patient": ColumnSpec("mrn")})
    assert (tasks, labelled["patient"].tolist()) == ((Task("idh", ("wildtype", "mutant"), "patient"),), list("aabb"))


def test_labels_that_conflict_at_their_level_are_refused():
    slides = frame(slide=list("123"), patient=list("aab"), idh=["mutant", "wildtype", "mutant"])
    assert resolve_labels(slides, {"idh": LabelSpec()})[0][0].level == "slide"
    with pytest.raises(ZooError, match=r"within a \(a has mutant, wildtype\)"):
        resolve_labels(slides, {"idh": LabelSpec(level="patient")})
    with pytest.raises(ZooError, match="within a"):
        truth_for(slides, [Task("idh", ("wildtype", "mutant"), "patient")])


def test_truth_follows_the_models_classes_by_name():
    tasks = [Task("label", ("tumour", "normal", "stroma")), Task("absent", ("a", "b"))]
    labelled = truth_for(frame(label=["Normal", "normal"]), tasks, {"label": LabelSpec(column="Their Heading")})
    assert labelled["truth.label"].cat.codes.tolist() == [1, 1]
    assert "truth.absent" not in labelled
    with pytest.raises(ZooError, match="holds fat, but the choices for label are tumour, normal, stroma"):
        truth_for(frame(label=["fat"]), tasks)


def diagnosis(idh, codeletion, cdkn2ab, grade):
    if idh == "WT":
        return "glioblastoma", ""
    if codeletion == "codel":
        return "oligodendroglioma", "oligodendroglioma"
    return "astrocytoma", "astrocytoma_grade_4" if grade == "G4" or cdkn2ab == "deleted" else "astrocytoma_low_grade"


def test_a_derived_label_is_missing_only_where_the_missing_marker_could_change_it():
    choices = {"idh": ["WT", "IDH-mutant"], "codeletion": ["codel", "non-codel"]}
    choices |= {"cdkn2ab": ["deleted", "intact"], "grade": ["G2", "G4"]}
    rows = list(itertools.product(*([*values, None] for values in choices.values())))
    _, labelled = resolve_labels(pd.DataFrame(rows, columns=list(choices), dtype="str"), WHO)
    for position, name in enumerate(WHO):
        expected = []
        for row in rows:
            worlds = itertools.product(*([v] if v else either for v, either in zip(row, choices.values(), strict=True)))
            answers = {diagnosis(*world)[position] for world in worlds}
            expected.append(answers.pop() if len(answers) == 1 else "")
        assert truth(labelled, name) == expected
    assert not contradictions(labelled.filter(like="truth.").rename(columns=lambda c: c[6:])).any()


def test_copy_numbers_are_never_guessed_at():
    table = frame(idh=["mutant"] * 2, codeletion=["no"] * 2, grade=["2"] * 2, cdkn2ab=["1", "0"])
    with pytest.raises(ZooError, match=r"(?s)choices for cdkn2ab are intact, deleted.*--columns\.cdkn2ab\.values"):
        resolve_labels(table, {"subtype": WHO["idh_mutant_subtype"]})


@pytest.mark.parametrize(
    ("answers", "flag"),
    [
        ({"idh": "wildtype", "codeletion": "codeleted"}, "1p/19q-codeleted yet IDH-wildtype"),
        ({"idh": "mutant", "who2021": "glioblastoma"}, "glioblastoma yet IDH-mutant"),
        ({"codeletion": "intact", "who2021": "oligodendroglioma"}, "oligodendroglioma yet not codeleted"),
        (
            {"cdkn2ab": "deleted", "idh_mutant_subtype": "astrocytoma_low_grade"},
            "low-grade astrocytoma yet CDKN2A/B deleted",
        ),
        ({"idh": "wildtype", "cdkn2ab": "deleted", "idh_mutant_subtype": "astrocytoma_low_grade"}, ""),
        ({"idh": None, "codeletion": "codeleted"}, ""),
    ],
)
def test_answers_that_cannot_both_hold_are_flagged(answers, flag):
    assert contradictions(pd.DataFrame([answers])).tolist() == [flag]


def documented(number, tmp_path, request):
    """Load one of the recipes on the labels page, so that the page is what is tested."""
    blocks = (request.config.rootpath / "docs" / "labels.md").read_text().split("```yaml\n")[1:]
    (tmp_path / "recipe.yaml").write_text([block.split("```")[0] for block in blocks if block.startswith("# ")][number])
    return load_recipe(tmp_path / "recipe.yaml")


@pytest.mark.slow
def test_derived_types_agree_with_tcgas_own_diagnoses(real_data, tmp_path, request):
    recipe = documented(0, tmp_path, request)
    tasks, slides = resolve_labels(
        read_cohort(real_data / "tables/tcga_2021_who_labels.csv"), recipe.tasks, recipe.columns
    )
    cases = slides.drop_duplicates("patient")
    assert (len(slides), len(cases), {task.level for task in tasks}) == (1322, 656, {"patient"})
    assert truth(cases, "who2021") == cases["WHO_CNS5_histology"].str.lower().tolist()
    theirs = (cases["WHO_CNS5_histology"] + " " + cases["WHO_CNS5_grade"]).map(
        {"Astrocytoma Grade 4": "astrocytoma_grade_4"}
        | dict.fromkeys(("Astrocytoma Grade 2", "Astrocytoma Grade 3"), "astrocytoma_low_grade")
        | dict.fromkeys(("Oligodendroglioma Grade 2", "Oligodendroglioma Grade 3"), "oligodendroglioma")
    )
    assert truth(cases, "idh_mutant_subtype") == theirs.fillna("").tolist()
    assert not contradictions(cases).any()


@pytest.mark.slow
def test_a_cbioportal_export_gives_its_labels_unedited(real_data, tmp_path, request):
    recipe = documented(1, tmp_path, request)
    path = real_data / "tables/gbm_cbioportal.tsv"
    _, cases = resolve_labels(read_cohort(path), recipe.tasks, recipe.columns)
    plain = pd.read_csv(path, sep="\t")
    assert cases["truth.tmb"].equals(plain["TMB (nonsynonymous)"])
    assert cases["sex"].value_counts().to_dict() == {"Male": 60, "Female": 40}
    assert cases["truth.who2021"].value_counts().to_dict() == {
        "glioblastoma": 110,
        "astrocytoma": 6,
        "oligodendroglioma": 0,
    }
