import json
import shutil
import subprocess
import sys

import pandas as pd
import pytest

import zoo
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.ihc.model import RegionModel
from zoo.images import encode
from zoo.predictions.table import read_predictions
from zoo.slides.reader import open_slide
from zoo.synthetic.ihc import Staining, make_ihc_cohort, make_ihc_slide

QUICK = {"autoencoder.steps": 30, "autoencoder.batch_size": 16, "regions_per_slide": 15}


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    return make_ihc_cohort(tmp_path_factory.mktemp("cohort"), patients=8, size_um=700)


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    out = tmp_path_factory.mktemp("run")
    settings = [f"--{key}={value}" for key, value in QUICK.items()]
    assert main(["ihc", "fit", str(cohort), "--out", str(out), "--split.folds", "2", *settings]) == 0
    return out


def test_each_patient_is_held_out_once_and_their_regions_are_called_well(run):
    rows = read_predictions(run / "predictions").tiles
    assert rows.groupby("patient")["fold"].nunique().tolist() == [1] * 8
    regions = rows.dropna(subset="truth.staining")
    assert (regions["staining"] == regions["truth.staining"]).mean() > 0.93
    assert regions.groupby(["slide", "truth.staining"]).size().max() == 15
    assert "Synthetic data" in (run / "report.html").read_text(encoding="utf-8")


def test_held_out_patients_are_called_and_scored_at_their_own_folds_thresholds(run):
    metrics, patients = (
        json.loads((run / "metrics.json").read_text()),
        pd.read_csv(run / "predictions" / "patients.csv"),
    )
    for marker in ("cd10", "bcl6", "mum1"):
        cuts = [metrics["fold_thresholds"][fold][marker] for fold in patients["fold"]]
        positive = 100 * patients[f"{marker}.positive"] >= cuts
        assert positive.tolist() == patients[marker].eq("positive").tolist()
        accuracy = metrics["tasks"][marker]["levels"]["patient"]["metrics"]["accuracy"]["value"]
        assert accuracy == (positive == patients[f"truth.{marker}"].eq("positive")).mean()


def test_the_bundle_names_no_patient_or_path_and_holds_no_pickle(run, cohort):
    files = {path.name: path.read_bytes() for path in (run / "model").iterdir()}
    assert set(files) == {"config.json", "README.md", "model.safetensors", "classifier.safetensors"}
    assert not any(text.encode() in data for text in ("S0-00", cohort.parent.name) for data in files.values())


def test_slides_go_to_subtypes_by_the_fitted_thresholds_without_lightning(run, cohort, tmp_path):
    code = "import sys, zoo; zoo.ihc.score(*sys.argv[1:3], model=sys.argv[3]); assert 'lightning' not in sys.modules"
    subprocess.run([sys.executable, "-c", code, cohort, tmp_path / "scores", run], check=True)
    slides = pd.read_csv(tmp_path / "scores" / "slides.csv")
    assert set(slides["method"]) == {"fitted region classifier"}
    assert (slides["percent_positive"] - pd.read_csv(cohort)["true_percent"]).abs().mean() < 3
    result = zoo.ihc.hans(tmp_path / "scores", tmp_path / "hans.csv")
    assert result.thresholds == json.loads((run / "metrics.json").read_text())["thresholds"]
    assert (result.agreement["agreeing"], result.marks.synthetic) == (8, True)


def test_a_fitted_model_leaves_negative_slides_negative(run, tmp_path):
    for number, counterstain in enumerate((0.25, 1.8)):
        make_ihc_slide(tmp_path / f"{number}.svs", 0, size_um=700, mpp=2, staining=Staining(counterstain=counterstain))
    slides = zoo.ihc.score(sorted(tmp_path.glob("*.svs")), tmp_path / "out", model=run / "model").slides
    assert slides["percent_positive"].max() < 3


def test_nothing_about_held_out_patients_reaches_the_model(cohort, tmp_path):
    folder = shutil.copytree(cohort.parent, tmp_path / "cohort")
    table = pd.read_csv(cohort).iloc[:18]
    held_out = table.index >= 12
    table = table.assign(split=["test" if flag else "train" for flag in held_out])
    table.to_csv(folder / "cohort.csv", index=False)
    first = zoo.ihc.fit(folder / "cohort.csv", tmp_path / "a", overrides=QUICK)
    table.loc[held_out, "call"] = table["call"].map({"positive": "negative", "negative": "positive"})
    table.to_csv(folder / "cohort.csv", index=False)
    for seed, path in enumerate(table["path"][held_out]):
        make_ihc_slide(folder / path, 0.5, size_um=400, mpp=2, staining=Staining(dab=0.3), seed=seed)
    second = zoo.ihc.fit(folder / "cohort.csv", tmp_path / "b", overrides=QUICK)
    assert first.thresholds == second.thresholds != {}
    for name in ("model.safetensors", "classifier.safetensors"):
        assert (tmp_path / "a" / "model" / name).read_bytes() == (tmp_path / "b" / "model" / name).read_bytes()
    assert first.metrics["tasks"] != second.metrics["tasks"]


def test_images_with_masks_need_no_table_and_the_reference_is_kept(tmp_path):
    for seed in range(2):
        make_ihc_slide(tmp_path / "a.svs", 0.5, size_um=700, mpp=2, seed=seed)
        with open_slide(tmp_path / "a.svs") as slide:
            pixels = slide.thumbnail()
        red, blue = pixels[..., 0].astype(int), pixels[..., 2].astype(int)
        mask = pixels * 0
        mask[..., 0], mask[..., 2] = 255 * (red > blue + 10), 255 * (blue > red + 40)
        (tmp_path / f"{seed}.png").write_bytes(encode(pixels, ".png"))
        (tmp_path / f"{seed}.mask.png").write_bytes(encode(mask, ".png"))
    make_ihc_slide(tmp_path / "dark.svs", 0.2, size_um=500, mpp=2, staining=Staining(counterstain=1.2))
    images, settings = [tmp_path / "0.png", tmp_path / "1.png"], QUICK | {"split.folds": 2}
    fitted = zoo.ihc.fit(images, tmp_path / "run", mpp=2, reference=tmp_path / "dark.svs", overrides=settings)
    assert fitted.metrics["tasks"]["staining"]["levels"]["tile"]["metrics"]["auroc"]["value"] > 0.95
    assert (fitted.thresholds, fitted.metrics["marks"]["split_by"]) == ({}, "slide")
    assert RegionModel.load(tmp_path / "run").settings.reference == pytest.approx(1.2, abs=0.15)


def test_a_model_that_loses_to_fitting_nothing_says_so_wherever_it_is_used(cohort, run, tmp_path):
    table = pd.read_csv(cohort).iloc[:6].drop(columns=["call", "subtype"])
    table[["path", "annotations"]] = f"{cohort.parent}/" + table[["path", "annotations"]]
    table.to_csv(tmp_path / "t.csv", index=False)
    wrecked = QUICK | {"split.folds": 2, "regions_per_slide": 40, "regularisation": 1e30}
    assert "did worse than DAB" in zoo.ihc.fit(tmp_path / "t.csv", tmp_path / "run", overrides=wrecked).summary()
    for model, warned in ((tmp_path / "run", True), (run, False)):
        zoo.ihc.score(table["path"][0], tmp_path / "out", model=model)
        assert ("did worse than DAB" in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")) == warned


def test_the_same_command_keeps_a_finished_run_and_another_is_refused(run, cohort):
    before = (run / "model" / "config.json").stat().st_mtime_ns
    zoo.ihc.fit(cohort, run, overrides=QUICK | {"split.folds": 2})
    with pytest.raises(ZooError, match="other slides, labels or settings"):
        zoo.ihc.fit(cohort, run, overrides=QUICK | {"split.folds": 3})
    assert (run / "model" / "config.json").stat().st_mtime_ns == before


def test_a_cohort_with_nothing_to_learn_from_is_refused(cohort, tmp_path):
    with pytest.raises(ZooError, match="no outlines or masks"):
        zoo.ihc.fit(cohort.parent, tmp_path / "run")
    for seed in range(2):
        make_ihc_slide(tmp_path / f"{seed}.svs", 0, size_um=300, mpp=2, seed=seed)
    (tmp_path / "t.csv").write_text("path,annotations\n0.svs,0.geojson\n1.svs,1.geojson\n")
    with pytest.raises(ZooError, match="no region of the slides is marked positive"):
        zoo.ihc.fit(tmp_path / "t.csv", tmp_path / "run", overrides={"split.folds": 2})
