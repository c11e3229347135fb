import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge

from zoo.data.splits import make_split
from zoo.spec import SplitSpec, Task
from zoo.tabular.lime import Explainer, distribution
from zoo.tabular.model import TabularModel
from zoo.tabular.nested import CHOSEN, nested_search
from zoo.tabular.search import Search, eliminate

TASK = Task("t", ("a", "b"), "patient")


def noise(patients, features, seed=0):
    names = [f"f{number}" for number in range(features)]
    frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(patients, features)), columns=names)
    ids = {"patient": [f"p{number}" for number in range(patients)]}
    return frame.assign(**ids, **{TASK.truth: pd.Categorical(["a", "b"] * (patients // 2))}), names


def run(frame, names, keep=8, kinds=("svm",), workers=1, **split):
    search = Search(TASK, {"all": names}, {"all": keep}, kinds, folds=2, trees=16)
    return nested_search(frame, make_split(frame, [TASK], SplitSpec(validation=0, **split)), search, workers)


def accuracy(nested):
    return (nested.held_out[CHOSEN]["t"] == nested.held_out[CHOSEN][TASK.truth]).mean()


def test_elimination_keeps_the_planted_features():
    frame, names = noise(120, 60)
    frame.loc[1::2, ["f7", "f41"]] += 1.5
    assert eliminate(frame, names, 2, Search(TASK, {}, {}, (), trees=60)) == ["f7", "f41"]


def test_pure_noise_scores_at_chance_though_selecting_on_all_patients_would_not():
    nested, leaky = [], []
    for seed in range(4):
        frame, names = noise(48, 300, seed)
        nested.append(accuracy(run(frame, names, folds=3)))
        peeked = eliminate(frame, names, 8, Search(TASK, {}, {}, (), trees=60))
        leaky.append(accuracy(run(frame, peeked, folds=3)))
    assert np.mean(nested) == pytest.approx(0.5, abs=0.1)  # 192 calls: a standard error of 0.036.
    assert np.mean(leaky) > 0.68


def test_held_out_patients_have_no_say_in_what_is_chosen():
    frame, names = noise(40, 12)
    frame["split"] = ["train"] * 30 + ["test"] * 10
    kinds = ("forest", "boosting", "svm", "network")
    before = run(frame, names, 4, kinds)
    frame.loc[30:, TASK.truth] = frame.loc[30:, TASK.truth].to_numpy()[::-1]
    frame.loc[31:, names] *= 50
    after = run(frame, names, 4, kinds)
    assert (after.winners, after.selections) == (before.winners, before.selections)
    for name in (CHOSEN, *kinds):
        assert after.held_out[name]["t.b"][0] == before.held_out[name]["t.b"][0]


def test_two_workers_give_one_workers_result():
    frame, names = noise(24, 10)
    one, two = (run(frame, names, folds=2, workers=workers).held_out[CHOSEN] for workers in (1, 2))
    pd.testing.assert_frame_equal(one, two)


def test_lime_weights_a_linear_models_features_by_their_quartiles_effect():
    values = np.random.default_rng(0).uniform(size=(4000, 3))
    frame = pd.DataFrame(values, columns=list("xyz")).assign(**{"truth.v": values @ [2, -1, 0]})
    model = TabularModel.fit(Ridge(1e-6), frame, list("xyz"), Task("v"))
    weights = Explainer(model, distribution(values)).explain(np.array([0.9, 0.9, 0.1]), 0).weights
    assert weights["feature"].tolist() == ["x", "y", "z"]
    # A uniform feature averages 0.875 in its top quartile, and 0.375 in the others.
    assert weights["weight"].tolist() == pytest.approx([1, -0.5, 0], abs=0.05)
    assert weights["low"].iloc[0] == pytest.approx(0.75, abs=0.02)
