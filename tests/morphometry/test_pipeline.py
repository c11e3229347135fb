import json

import numpy as np
import pandas as pd
import pytest

from zoo import morphometry
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.evaluation.scores import headline
from zoo.morphometry.names import IMAGE_FEATURES
from zoo.predictions.table import read_predictions
from zoo.synthetic.nuclei import make_graded_cohort

QUICK = {"split.repeats": 2, "trees": 10, "inner_folds": 2, "workers": 1}
SVM = QUICK | {"models": ["svm"]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("grading")
    table = str(make_graded_cohort(root, patients=24, size=(256, 256)))
    assert main(["grade", "features", str(root / "slides"), "--out", str(root / "features")]) == 0
    flags = [f"--{key}={value}" for key, value in QUICK.items()]
    assert main(["grade", "fit", str(root / "features"), "--table", table, "--out", str(root / "run"), *flags]) == 0
    return root


def ki67_table(path, extra=""):
    rows = [f"p{grade}-{n},{grade},{10 * grade - 18 + n / 2},{grade}" for grade in (2, 3, 4) for n in range(8)]
    path.write_text("\n".join(["patient,grade,ki67,years_lived", *rows, extra]))
    return path


def test_slides_become_a_scored_grader_that_says_it_is_synthetic(run):
    metrics = json.loads((run / "run" / "metrics.json").read_text())
    assert headline(metrics, "grade", "accuracy")["value"] > 0.8
    assert list(metrics["models"]) == ["forest", "boosting", "svm", "network"]
    assert {name: each["features"] for name, each in metrics["families"].items()} == {
        "visual": 11,
        "sub_visual": 15,
        "ki67": 1,
    }
    held_out = read_predictions(run / "run" / "predictions").tiles
    assert held_out.groupby("repeat")["patient"].nunique().tolist() == [6, 6]
    assert "Synthetic data" in (run / "run" / "report.html").read_text()
    for name in ("config.json", "README.md"):
        text = (run / "run" / "model" / name).read_text()
        assert "synthetic" in text
        assert "synthetic-0-" not in text
        assert str(run) not in text


def test_new_slides_get_grades_reasons_and_pictures(run, tmp_path):
    table = make_graded_cohort(tmp_path, patients=3, size=(256, 256), seed=1)
    assert main(["grade", "predict", str(run / "run"), str(table), "--out", str(tmp_path / "out")]) == 0
    grades = pd.read_csv(tmp_path / "out" / "grades.csv")
    assert grades["grade"].tolist() == grades["truth.grade"].tolist() == [2, 3, 4]
    assert grades[["grade.2", "grade.3", "grade.4"]].sum(axis=1).tolist() == pytest.approx([1, 1, 1])
    assert pd.read_csv(tmp_path / "out" / "explanations.csv").groupby("name").size().tolist() == [27] * 3
    page = (tmp_path / "out" / grades["page"][0]).read_text()
    assert page.count("data:image/jpeg") == 2
    assert "Synthetic data" in page


def test_predicting_refuses_absent_ki67_and_features_measured_another_way(run, tmp_path):
    with pytest.raises(ZooError, match="no Ki-67 column"):
        morphometry.predict(run / "run", run / "features", tmp_path / "out")
    other = morphometry.features(run / "slides" / "synthetic-0-000-A.svs", tmp_path / "other", tile_um=64).folder
    with pytest.raises(ZooError, match="--tile-um 1280"):
        morphometry.predict(run / "run", other, tmp_path / "out", table=run / "cohort.csv")


def test_a_table_alone_is_fitted_on_ki67_and_on_no_other_column(tmp_path):
    table = ki67_table(tmp_path / "t.csv", "pilocytic,I,2,9\nunstained,3,,1")
    fitted = morphometry.fit(table, tmp_path / "run", overrides=SVM)
    assert list(fitted.metrics["final"]["features"]) == ["ki67_percent"]
    assert len(fitted.metrics["marks"]["notes"]) == 2
    (tmp_path / "new.csv").write_text("patient,Ki-67\n=1+1,0.03\n<b>../x,0.24\nblank,\n")
    graded = morphometry.predict(fitted.folder / "model", tmp_path / "new.csv", tmp_path / "out")
    assert graded.table["grade"].fillna("-").tolist() == ["2", "4", "-"]
    assert graded.table["status"][2] == "no Ki-67"
    assert (graded.explanations["weight"] > 0).all()
    assert "'=1+1" in (tmp_path / "out" / "grades.csv").read_text()
    pages = list((tmp_path / "out" / "cases").iterdir())
    assert len(pages) == 2
    assert not any("<b>../x" in page.read_text() for page in [*pages, tmp_path / "out" / "report.html"])


def test_a_finished_run_is_kept_and_another_in_its_folder_is_refused(tmp_path):
    table = ki67_table(tmp_path / "t.csv")
    first = morphometry.fit(table, tmp_path / "run", overrides=SVM)
    written = (first.folder / "report.html").stat().st_mtime_ns
    morphometry.fit(table, tmp_path / "run", overrides=SVM | {"workers": 2})
    with pytest.raises(ZooError, match="another recipe or other cases"):
        morphometry.fit(table, tmp_path / "run", overrides=SVM | {"covariates": ["years_lived"]})
    assert (first.folder / "report.html").stat().st_mtime_ns == written


def test_one_scan_under_two_ids_stays_on_one_side(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(12, 24)), columns=list(IMAGE_FEATURES)[:24])
    pd.concat([frame] * 2).assign(patient=range(24), grade=[2, 4] * 12).to_csv(tmp_path / "t.csv", index=False)
    morphometry.fit(tmp_path / "t.csv", tmp_path / "run", overrides=SVM)
    held_out = read_predictions(tmp_path / "run" / "predictions").tiles
    assert set(held_out.groupby(["repeat", held_out["patient"].astype(int) % 12]).size()) == {2}


def test_too_few_patients_of_a_grade_are_named(tmp_path):
    with pytest.raises(ZooError, match="1 of grade 1"):
        morphometry.fit(ki67_table(tmp_path / "t.csv", "x,1,2,9"), tmp_path / "run", overrides={"grades": "[1, 2]"})


@pytest.mark.slow
def test_ki67_alone_grades_ipd_brain_as_the_baseline_does(real_data, tmp_path):
    metrics = morphometry.fit(real_data / "tables" / "ipd_ki67.csv", tmp_path).metrics
    assert headline(metrics, "grade", "accuracy")["value"] == pytest.approx(0.712, abs=0.02)


@pytest.mark.slow
def test_the_default_search_scores_noise_at_chance(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, len(IMAGE_FEATURES))), columns=list(IMAGE_FEATURES))
    frame = frame.assign(patient=range(300), grade=[2, 3, 4] * 100, ki67=rng.uniform(2, 60, 300))
    frame.to_csv(tmp_path / "noise.csv", index=False)
    metrics = morphometry.fit(tmp_path / "noise.csv", tmp_path / "run").metrics
    assert headline(metrics, "grade", "accuracy")["value"] == pytest.approx(1 / 3, abs=0.06)
