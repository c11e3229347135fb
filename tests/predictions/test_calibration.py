from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax
from sklearn.metrics import balanced_accuracy_score, roc_curve

from tests.made_predictions import IDH, TISSUE, TMB, made, table_of
from zoo.predictions.calibration import TEMPERATURES, calibrate, recalibrated
from zoo.predictions.pooling import pool


@pytest.mark.parametrize("temperature", [0.5, 3])
def test_the_planted_temperature_is_found_and_undone(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 3))
    truth = np.array(TISSUE.classes)[(logits + random.gumbel(size=logits.shape)).argmax(axis=1)]
    tiles = table_of(TISSUE, truth, softmax(logits * temperature, axis=1))
    fitted = calibrate(TISSUE, tiles, "mean")
    assert fitted.temperature == pytest.approx(temperature, rel=0.06)
    np.testing.assert_allclose(recalibrated(tiles, fitted)[TISSUE.columns], softmax(logits, axis=1), atol=0.03)
    assert tiles[TISSUE.columns].to_numpy().tolist() == softmax(logits * temperature, axis=1).tolist()


@pytest.mark.parametrize("pooling", ["mean", "median", "vote"])
def test_the_threshold_maximises_balanced_accuracy_over_patients(pooling):
    tiles = made(patients=60, tiles=5).tiles
    tiles = table_of(IDH, tiles["truth.idh"], tiles["idh.mutant"] ** 3, patient=tiles["patient"])
    fitted = calibrate(IDH, tiles, pooling)
    tiles = recalibrated(tiles, fitted)
    scores = tiles.groupby("patient", sort=False)["idh.mutant"].agg("mean" if pooling == "mean" else "median")
    patients = pool(tiles, [IDH], "patient", pooling)
    false, true, _ = roc_curve(patients["truth.idh"] == "mutant", scores)
    best = (1 + (true - false).max()) / 2
    assert balanced_accuracy_score(patients["truth.idh"], patients["idh"]) == pytest.approx(best)
    assert fitted.threshold < 0.45


@pytest.mark.parametrize("truth", [[], ["mutant"] * 30, ["mutant", "wildtype"] * 2, [None] * 30])
def test_too_few_patients_or_one_class_change_nothing(truth):
    patients = np.repeat(np.arange(len(truth)), 20)
    tiles = table_of(IDH, np.repeat(truth, 20), np.linspace(0.9, 0.99, len(patients)), patient=patients)
    assert calibrate(IDH, tiles, "mean") == IDH


def test_a_faultless_small_set_is_not_made_certain():
    task = replace(IDH, level="tile")
    tiles = table_of(task, ["wildtype", "mutant"] * 6, [0.2, 0.8] * 6)
    assert recalibrated(tiles, calibrate(task, tiles, "mean"))["idh.mutant"].max() == pytest.approx(13 / 14, abs=1e-3)


def test_certain_wrong_answers_stop_at_the_bound():
    task = replace(IDH, level="tile")
    fitted = calibrate(task, table_of(task, ["wildtype", "mutant"] * 6, [1, 0] * 6), "mean")
    assert fitted.temperature == pytest.approx(TEMPERATURES[1], rel=0.01)


def test_regression_is_left_alone():
    tiles = made((TMB,)).tiles
    assert recalibrated(tiles, calibrate(TMB, tiles, "mean")).equals(tiles)
