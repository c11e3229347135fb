from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from tests.made_predictions import IDH, TISSUE, TMB, made, table_of
from zoo.predictions.decide import decide
from zoo.predictions.pooling import pool

TYPE = replace(TISSUE, level="patient")


def one_patient(task, values, pooling, **columns):
    tiles = table_of(task, [None] * len(values), values, patient="p", **columns)
    return pool(tiles, [task], "patient", pooling).iloc[0]


def test_a_binary_task_is_decided_by_its_threshold():
    values = np.array([[0.8, 0.2], [0.7, 0.3], [np.nan, np.nan]])
    assert decide(replace(IDH, threshold=0.3), values).tolist() == ["wildtype", "mutant", None]


@pytest.mark.parametrize(
    ("pooling", "probability", "answer"),
    [("mean", 0.4, "wildtype"), ("median", 0.55, "mutant"), ("vote", 2 / 3, "mutant")],
)
def test_each_pooling_gives_its_own_answer(pooling, probability, answer):
    row = one_patient(IDH, [0.05, 0.55, 0.6], pooling)
    assert (row["idh.mutant"], row["idh"], row["tiles"]) == (pytest.approx(probability), answer, 3)


def test_attention_weighs_log_probabilities():
    row = one_patient(IDH, [0.9, 0.2], "attention", **{"attention.idh": [1000 + np.log(3), 1000]})
    odds = 9**0.75 * 0.25**0.25
    assert row["idh.mutant"] == pytest.approx(odds / (1 + odds))


def test_medians_of_many_classes_sum_to_one_even_when_all_are_zero():
    assert one_patient(TYPE, np.eye(3), "median")[TYPE.columns].tolist() == pytest.approx([1 / 3] * 3)
    row = one_patient(TYPE, [[0.6, 0.3, 0.1], [0.1, 0.6, 0.3], [0.4, 0.1, 0.5]], "median")
    assert row[TYPE.columns].tolist() == pytest.approx([0.4, 0.3, 0.3])


def test_a_vote_is_a_majority_whatever_the_threshold_and_a_tie_goes_to_the_median():
    assert one_patient(replace(IDH, threshold=0.2), [0.1, 0.1, 0.9], "vote")["idh"] == "wildtype"
    assert [one_patient(IDH, tie, "vote")["idh"] for tie in ([0.4, 0.9], [0.1, 0.6])] == ["mutant", "wildtype"]
    assert one_patient(TYPE, [[0.5, 0.4, 0.1], [0.0, 0.9, 0.1]], "vote")["tissue"] == "necrosis"


def test_out_of_fold_rows_keep_their_folds_threshold():
    tiles = table_of(IDH, ["mutant"] * 2, [0.4, 0.4], patient=["a", "b"], **{"threshold.idh": [0.3, 0.6]})
    assert pool(tiles, [IDH], "patient", "mean")["idh"].tolist() == ["mutant", "wildtype"]


def test_pooling_agrees_with_a_plain_group_by():
    tiles = made((IDH, TMB)).tiles.sample(frac=1, random_state=0)
    pooled = pool(tiles, [IDH, TMB], "slide", "median").set_index("slide").sort_index()
    expected = tiles.groupby("slide")[["idh.mutant", "tmb", "truth.tmb"]].median()
    np.testing.assert_allclose(pooled[expected.columns], expected)


def test_a_task_is_pooled_no_higher_than_its_level():
    tasks = [TISSUE, replace(IDH, level="slide")]
    tiles = made(tasks).tiles
    assert {"tissue", "idh"} & set(pool(tiles, tasks, "slide", "mean")) == {"idh"}
    assert {"tissue", "idh"} & set(pool(tiles, tasks, "patient", "mean")) == set()


def test_repeats_and_patients_slides_of_one_name_stay_apart():
    tiles = table_of(IDH, ["mutant"] * 4, [0.1, 0.2, 0.3, 0.4], slide="1", patient=list("abab"), repeat=[0, 0, 1, 1])
    assert pool(tiles, [IDH], "slide", "mean")["idh.mutant"].tolist() == [0.1, 0.2, 0.3, 0.4]


def test_flags_pool_as_a_share_and_labels_that_disagree_as_a_blank():
    tiles = table_of(IDH, ["mutant", "wildtype", "mutant", None], [0.5] * 4, patient=list("aabb"))
    pooled = pool(tiles.assign(unfamiliar=[True, False, False, False]), [IDH], "patient", "mean")
    assert pooled["unfamiliar"].tolist() == [0.5, 0]
    assert pd.isna(pooled["truth.idh"][0])
    assert pooled["truth.idh"][1] == "mutant"
