import json

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import zoo
from tests.made_cohorts import LEARNING, cohort_store, patients_of, saved
from zoo.errors import ZooError
from zoo.synthetic.cohort import make_cohort

BRIEF = LEARNING | {"data.tiles_per_epoch": 32}
MAPPED = {
    "columns.age.column": "Diagnosis Age",
    "columns.sex": {"column": "Gender", "values": {"1": "male", "2": "female"}, "unknown": ["9"]},
}


@pytest.fixture(scope="module", autouse=True)
def no_reports():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("zoo.workflows.outcome.write_report", lambda *args, **kwargs: None)
        yield


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return cohort_store(tmp_path_factory.mktemp("cohort"), tiles_per_patient=2, signals=("tmb",))


def as_exported(table):
    gender = table["sex"].map({"male": "1", "female": "2"})
    return table.assign(Gender=gender, **{"Diagnosis Age": table["age"].astype(str) + ",0"}).drop(
        columns=["age", "sex"]
    )


@pytest.fixture(scope="module")
def run(store, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    table = saved(as_exported(patients_of(store)), folder)
    return zoo.train("charm-tmb", store, folder / "run", table=table, overrides=BRIEF | MAPPED)


def answers(folder):
    return pd.read_csv(folder / "patients.csv", index_col="patient")


def test_the_bundle_repeats_the_held_out_answers_from_mapped_or_plain_columns(run, store, tmp_path):
    expected = answers(run.folder / "predictions")[["tmb", "tmb_without_images", "truth.tmb"]]
    assert expected["tmb"].nunique() == len(expected)
    table = saved(as_exported(patients_of(store)), tmp_path)
    evaluated = zoo.evaluate(run.model, store, tmp_path / "evaluated", table=table, precision="fp32")
    predicted = zoo.predict(run.model, store, tmp_path / "predicted", precision="fp32")
    for folder in (evaluated.folder, predicted.folder):
        pd.testing.assert_frame_equal(answers(folder).loc[expected.index, expected.columns], expected, atol=1e-2)
    assert "With the images, Spearman for tmb changes by" in str(evaluated)
    assert "synthetic-0" not in (run.model / "config.json").read_text()


def test_the_test_patients_labels_change_no_answer(run, store, tmp_path):
    sides = pd.read_parquet(run.folder / "split.parquet").groupby("patient")["repeat0.fold0"].first()
    patients = patients_of(store).dropna(subset="tmb")
    patients = patients.assign(split=patients["patient"].map(sides.astype(str)))
    tested = patients["split"] == "test"
    patients.loc[tested, "tmb"] = [str(100 + n) for n in range(tested.sum())]
    other = zoo.train("charm-tmb", store, tmp_path / "run", table=saved(patients, tmp_path), overrides=BRIEF)
    before, after = (answers(outcome.folder / "predictions") for outcome in (run, other))
    assert after["truth.tmb"].min() == 100
    for task in ("tmb", "tmb_without_images"):
        assert after[task].to_dict() == pytest.approx(before[task].to_dict())


def test_with_folds_a_class_is_fitted_on_the_other_folds_patients_alone(store, tmp_path):
    stage = {"task": "idh", "covariates": ["age"], "label": {"classes": ["wildtype", "mutant"]}}
    changes = {"second_stage": stage, "split.folds": 3}
    run = zoo.train("charm-tmb", store, tmp_path, overrides=BRIEF | changes)
    found = answers(run.folder / "predictions").join(patients_of(store).set_index("patient")["age"].astype(float))
    for fold, tested in found.groupby("fold"):
        others = found[found["fold"] != fold]
        by_age = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        by_age.fit(others[["age"]], others["truth.idh"] == "mutant")
        expected = by_age.predict_proba(tested[["age"]])[:, 1]
        assert tested["idh_without_images.mutant"].tolist() == pytest.approx(expected, abs=1e-3)
    assert json.loads((run.model / "config.json").read_text())["second_stage"]["covariates"] == {"age": []}


def test_slides_take_covariates_from_their_own_table_and_without_them_get_no_number(run, tmp_path, capsys):
    table = make_cohort(tmp_path / "slides", patients=1, as_slides=True, slide_px=(320, 256), seed=2)
    with_table = zoo.predict(run.model, table, tmp_path / "out", precision="fp32")
    assert answers(with_table.folder)["tmb"].notna().tolist() == [True]
    alone = zoo.predict(run.model, table.parent / "slides", tmp_path / "out", precision="fp32")
    assert [task.name for task in alone.predictions.tasks] == ["tmb_group"]
    assert "give a --table with patient, age" in capsys.readouterr().err


def test_an_unknown_category_is_refused_before_any_prediction(run, store, tmp_path):
    table = saved(patients_of(store).assign(sex="x"), tmp_path)
    with pytest.raises(ZooError, match=r"holds x, but the choices for sex are"):
        zoo.predict(run.model, store, tmp_path / "out", table=table, precision="fp32")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"split.ratios": [0.8, 0, 0.2]}, "would have 0 labelled patients"),
        ({"second_stage.covariates": ["weight"]}, "--columns.weight.column HEADING"),
        ({"second_stage.covariates": ["slide"]}, "1 to 12 categories"),
        ({"second_stage.task": "tmb_group"}, "both named tmb_group"),
        ({"tasks.tmb_group.level": "slide"}, "not labelled by patient"),
    ],
)
def test_a_stage_that_cannot_be_fitted_is_refused_before_training(changes, message, store, tmp_path):
    with pytest.raises(ZooError, match=message):
        zoo.train("charm-tmb", store, tmp_path, overrides=BRIEF | changes)
    assert not (tmp_path / "folds").exists()


def test_zoo_check_finds_a_missing_covariate(store, tmp_path):
    assert zoo.check(saved(patients_of(store), tmp_path), recipe="charm-tmb").problems == []
    (problem,) = zoo.check(saved(patients_of(store).drop(columns="age"), tmp_path), recipe="charm-tmb").problems
    assert "no values in a column named age" in problem
