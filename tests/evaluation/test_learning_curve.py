import numpy as np
import pytest

from zoo.errors import ZooError
from zoo.evaluation.learning_curve import fit_curve

PATIENTS = np.array([10.0, 20, 40, 80])


def test_a_planted_law_gives_back_its_parameters_and_the_patients_needed():
    curve = fit_curve(PATIENTS, (0.95 - PATIENTS**-0.5)[:, None], "auroc")
    assert (curve.limit[0], curve.gap[0], curve.rate[0]) == pytest.approx((0.95, 1, 0.5), rel=0.01)
    assert curve.needed(0.9)[0] == pytest.approx(400, rel=0.03)
    assert curve.needed(0.97)[0] == np.inf


def test_an_error_falls_towards_its_limit():
    curve = fit_curve(PATIENTS, (2 + 30 / PATIENTS)[:, None], "mae")
    assert curve.needed(2.1)[0] == pytest.approx(300, rel=0.05)
    assert curve.needed(1.9)[0] == np.inf


def test_a_fit_promises_neither_more_than_perfection_nor_gain_from_a_falling_curve():
    assert fit_curve(PATIENTS, np.array([[0.6], [0.7], [0.8], [0.9]]), "auroc").limit[0] == 1
    falling = fit_curve(PATIENTS, np.array([[0.8], [0.75], [0.7], [0.7]]), "auroc")
    assert (falling.gap[0], falling.needed(0.8)[0]) == (0, np.inf)
    assert fit_curve(np.array([7.0, 13, 31]), np.full((3, 1), 0.7), "auroc").gap[0] == 0


def test_two_sizes_are_too_few():
    with pytest.raises(ZooError, match="3 or more different numbers"):
        fit_curve(np.array([10.0, 10, 20]), np.ones((3, 1)), "auroc")
