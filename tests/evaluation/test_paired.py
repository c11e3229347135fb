from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.made_predictions import IDH, TISSUE, made, table_of
from zoo.evaluation.paired import Unpaired, holm, paired_difference
from zoo.evaluation.scores import headline, score
from zoo.predictions.table import Predictions


def right_on(right):
    tiles = table_of(IDH, ["mutant"] * len(right), right, patient=np.arange(len(right)))
    return Predictions(tiles, (IDH,))


def test_the_interval_follows_the_patients_on_whom_the_models_differ():
    patient = np.arange(400)
    found = paired_difference(right_on(patient < 200), right_on(patient < 220))["idh"]["metrics"]["accuracy"]
    assert (found["a"], found["b"], found["value"]) == pytest.approx((0.5, 0.55, 0.05))
    # Unpaired, it would be three times as wide, and hold zero.
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * np.sqrt(0.05 * 0.95 / 400), rel=0.1)
    assert found["p"] == 2 / 1001


@pytest.mark.parametrize("task", [IDH, TISSUE], ids=lambda task: task.kind)
def test_row_order_and_class_order_make_no_difference(task):
    a = made((task,))
    b = replace(a, tiles=a.tiles.sample(frac=1, random_state=0), tasks=(replace(task, classes=task.classes[::-1]),))
    found = paired_difference(a, b)[task.name]["metrics"]
    assert {(m["value"], m["low"], m["high"], m["p"]) for m in found.values()} == {(0, 0, 0, 1)}


def test_repeats_add_no_evidence_of_their_own():
    a, b = made(seed=1), made(seed=2, signal=2.5)
    once = paired_difference(a, b)["idh"]["metrics"]["auroc"]
    assert once["value"] == pytest.approx(headline(score(b), "idh")["value"] - headline(score(a), "idh")["value"])
    copies = [replace(p, tiles=pd.concat([p.tiles.assign(repeat=k) for k in range(5)])) for p in (a, b)]
    assert paired_difference(*copies)["idh"]["metrics"]["auroc"] == pytest.approx(once | {"sd": 0})


def test_other_patients_or_other_labels_are_not_paired():
    a = made()
    with pytest.raises(Unpaired, match="hold 20 and 19 patients, and share 19"):
        paired_difference(a, replace(a, tiles=a.tiles[6:]))
    with pytest.raises(Unpaired, match="labels of task idh differ for 10 of the 20"):
        paired_difference(a, replace(a, tiles=a.tiles.assign(**{"truth.idh": "mutant"})))


def test_holms_adjustment_matches_a_worked_example():
    assert holm([0.01, None, 0.04, 0.03]) == pytest.approx([0.03, None, 0.06, 0.06])
