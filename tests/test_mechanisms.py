"""Each mechanism of the papers learns a planted signal, and scores at chance once the labels are shuffled.

About 50 patients are tested, so an AUROC by chance has an SD near 0.08, and a correlation one near 0.14.
"""

import numpy as np
import pandas as pd
import pytest
import shapely

import zoo
from tests.made_cohorts import LEARNING, cohort_store, patients_of, saved, shuffled, value
from zoo.evaluation.wording import estimate_text
from zoo.slides.annotations import covered, read_annotations
from zoo.synthetic.cohort import make_cohort

PATIENTS = 140
planted_or_shuffled = pytest.mark.parametrize("planted", [True, False], ids=["planted", "shuffled"])


@pytest.fixture(autouse=True)
def no_reports(monkeypatch):
    """Drawing takes longer than the training, and test_recipes.py covers it."""
    monkeypatch.setattr("zoo.workflows.outcome.write_report", lambda *args, **kwargs: None)


def made(factory, **options):
    return cohort_store(factory.mktemp("cohort"), **{"patients": PATIENTS, "tiles_per_patient": 3} | options)


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return made(tmp_path_factory, signals=("idh", "codeletion"))


def train(recipe, store, folder, planted=True, patients=None, init=None, **overrides):
    patients = patients_of(store) if patients is None else patients
    folder.mkdir(exist_ok=True)
    table = saved(patients if planted else shuffled(patients), folder)
    return zoo.train(recipe, store, folder / "run", table=table, init=init, overrides=LEARNING | overrides)


def shown(run, task, metric):
    """Return a score, having printed it for docs/papers.md."""
    scores = run.metrics["tasks"][task]["levels"]["patient"]
    print(f"{task}, {scores['count']} patients: {metric} {estimate_text(scores['metrics'][metric])}")
    return value(run, task, metric)


def check_auroc(run, task, planted):
    auroc = shown(run, task, "auroc")
    assert auroc > 0.8 if planted else auroc == pytest.approx(0.5, abs=0.22)


@planted_or_shuffled
def test_crops_with_a_vote(planted, store, tmp_path):
    changes = {"tile.size_px": 64, "tile.crops": 4, "data.batch_size": 8, "data.tiles_per_epoch": 480}
    run = train("oligodendroglioma-resnet50v2", store, tmp_path, planted, **changes)
    check_auroc(run, "oligodendroglioma", planted)
    tiles = pd.read_csv(run.folder / "predictions/tiles.csv")
    majority = tiles.groupby("patient")["oligodendroglioma"].agg(lambda answers: answers.mode()[0])
    patients = pd.read_csv(run.folder / "predictions/patients.csv", index_col="patient")
    assert patients["oligodendroglioma"].to_dict() == majority.to_dict()


@planted_or_shuffled
def test_derived_labels(planted, store, tmp_path):
    check_auroc(train("charm-who2021", store, tmp_path, planted), "who2021", planted)


@planted_or_shuffled
def test_several_heads_where_no_patient_has_every_label(planted, store, tmp_path):
    patients = patients_of(store)
    even = patients.index % 2 == 0
    patients = patients.assign(idh=patients["idh"].where(even), codeletion=patients["codeletion"].where(~even))
    tasks = {"idh": {"classes": ["wildtype", "mutant"]}, "codeletion": {"classes": ["intact", "codeleted"]}}
    changes = {"tasks": tasks, "split.ratios": [0.45, 0.05, 0.5]}
    run = train("charm-multitask", store, tmp_path, planted, patients, **changes)
    aurocs = [shown(run, task, "auroc") for task in tasks]
    assert min(aurocs) > 0.8 if planted else np.mean(aurocs) == pytest.approx(0.5, abs=0.25)
    assert pd.read_csv(run.folder / "predictions/tiles.csv")[list(tasks)].notna().all(axis=None)


@pytest.fixture(scope="module")
def burden_store(tmp_path_factory):
    return made(tmp_path_factory, signals=("tmb",))


@planted_or_shuffled
def test_the_second_stage(planted, burden_store, tmp_path):
    run = train("charm-tmb", burden_store, tmp_path, planted)
    gain = run.metrics["second_stage"]["metrics"]["spearman"]
    assert gain["value"] == pytest.approx(shown(run, "tmb", "spearman") - shown(run, "tmb_without_images", "spearman"))
    if planted:
        assert value(run, "tmb") > 0.5
        assert gain["low"] > 0
    else:
        assert value(run, "tmb") == pytest.approx(0, abs=0.4)


def test_fine_tuning_on_an_external_cohort(store, tmp_path, tmp_path_factory):
    whole = {"where": {}}
    first = train("charm-idh-low-grade", store, tmp_path / "first", **whole)
    external = made(tmp_path_factory, signals=("idh",), seed=1)
    direct = zoo.evaluate(first.model, external, tmp_path / "direct", precision="fp32")
    check_auroc(direct, "idh", True)

    brief = whole | {"data.tiles_per_epoch": 32, "model.lr": 1e-4}  # Two steps.
    tuned, fresh, null = (
        train("charm-idh-low-grade", external, tmp_path / name, name != "null", init=init, **brief)
        for name, init in (("tuned", first.model), ("fresh", None), ("null", first.model))
    )
    check_auroc(tuned, "idh", True)
    assert shown(fresh, "idh", "auroc") < value(tuned, "idh") - 0.05
    check_auroc(null, "idh", False)


@pytest.fixture(scope="module")
def sparse_store(tmp_path_factory):
    """One tile in twelve carries the signal."""
    return made(tmp_path_factory, signals=("idh",), tiles_per_patient=12, signal_share=1 / 12)


SPARSE = {"where": {}, "data.tiles_per_epoch": 2400}


def test_attention_finds_what_the_median_misses_and_draws_where(sparse_store, tmp_path):
    median, run = (
        train("charm-idh-low-grade", sparse_store, tmp_path / pooling, pooling=pooling, **SPARSE)
        for pooling in ("median", "attention")
    )
    check_auroc(run, "idh", True)
    assert shown(median, "idh", "auroc") < value(run, "idh") - 0.15

    tiles = pd.read_csv(run.folder / "predictions/tiles.csv").query("`truth.idh` == 'mutant'")
    cohort = pd.read_csv(sparse_store.parent / "cohort/cohort.csv")
    carriers = cohort.loc[cohort["signal"] == "present", "name"]
    attended = tiles.loc[tiles.groupby("patient")["attention.idh"].idxmax(), "name"]
    assert attended.isin(carriers).mean() > 0.8

    again = zoo.evaluate(run.model, sparse_store, tmp_path / "again", precision="fp32")
    expected, found = (
        pd.read_csv(f / "patients.csv", index_col="patient") for f in (run.folder / "predictions", again.folder)
    )
    assert found["idh.mutant"].to_dict() == pytest.approx(expected["idh.mutant"].to_dict(), abs=1e-4)

    table = make_cohort(tmp_path / "slide", patients=1, as_slides=True, signals=("idh",), signal_share=0.1, seed=2)
    predicted = zoo.predict(run.model, table, tmp_path / "predicted", precision="fp32")
    slide = pd.read_csv(table)["slide"][0]
    assert (predicted.folder / f"heatmaps/{slide}.idh+attention.png").is_file()
    tiles, lesion = predicted.predictions.tiles, covered(read_annotations(table.parent / f"outlines/{slide}.geojson"))
    inside = shapely.contains_xy(lesion, *(tiles[axis] + tiles["width"] / 2 for axis in "xy"))
    assert tiles["attention.idh"][inside].median() > tiles["attention.idh"][~inside].median() + 1


def test_attention_scores_shuffled_labels_at_chance(sparse_store, tmp_path):
    check_auroc(
        train("charm-idh-low-grade", sparse_store, tmp_path, False, pooling="attention", **SPARSE), "idh", False
    )
