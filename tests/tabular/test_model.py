import dataclasses

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble, linear_model, neighbors, neural_network, svm
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from zoo.errors import ZooError
from zoo.models.bundle import read_bundle, write_bundle
from zoo.spec import Task
from zoo.tabular.model import TabularModel

FEATURES = list("abcd")
FOREST = ensemble.RandomForestClassifier(8, random_state=0)


def cases(classes=(), seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(5, 3, (90, 4)), columns=FEATURES, index=range(100, 190))
    signal = frame.a + rng.normal(0, 1, 90)
    frame["truth.t"] = pd.qcut(signal, len(classes), labels=classes) if classes else signal
    frame.loc[::7, "b"] = np.nan
    return Task("t", classes), frame


def fitted_both_ways(estimator, classes, folder):
    task, frame = cases(classes)
    TabularModel.fit(estimator, frame, FEATURES, task).save(folder)
    reference = make_pipeline(SimpleImputer(strategy="median"), StandardScaler(), estimator)
    reference.fit(frame[FEATURES], frame["truth.t"].cat.codes if classes else frame["truth.t"])
    unseen = cases(classes, seed=1)[1][FEATURES]
    return TabularModel.load(folder).predict(unseen[FEATURES[::-1]]), reference, unseen


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classes", [("no", "yes"), ("z", "10", "2")])
@pytest.mark.parametrize(
    "estimator",
    [
        FOREST,
        ensemble.GradientBoostingClassifier(n_estimators=8, random_state=0),
        neural_network.MLPClassifier((6, 5), solver="lbfgs", max_iter=10, random_state=0),
        linear_model.LogisticRegression(),
    ],
)
def test_a_saved_classifier_gives_scikit_learns_probabilities(estimator, classes, tmp_path):
    ours, reference, unseen = fitted_both_ways(estimator, classes, tmp_path / "model")
    assert list(ours) == ["t", *(f"t.{name}" for name in classes)]
    assert ours.index.equals(unseen.index)
    assert ours.iloc[:, 1:].to_numpy() == pytest.approx(reference.predict_proba(unseen), abs=2e-3)


@pytest.mark.parametrize("classes", [("no", "yes"), ("z", "10", "2"), tuple("pqrs")])
def test_a_saved_svm_makes_libsvms_calls(classes, tmp_path):
    ours, reference, unseen = fitted_both_ways(svm.SVC(), classes, tmp_path / "model")
    agreement = np.mean(ours.t.to_numpy() == np.array(classes)[reference.predict(unseen)])
    assert agreement >= (1 if len(classes) == 2 else 0.95)  # Coupling and voting part only near a three-way tie.


@pytest.mark.parametrize(
    "estimator", [svm.SVR(kernel="linear"), linear_model.Ridge(), ensemble.RandomForestRegressor(5, random_state=0)]
)
def test_a_saved_regressor_gives_scikit_learns_values(estimator, tmp_path):
    ours, reference, unseen = fitted_both_ways(estimator, (), tmp_path / "model")
    assert ours.t.to_numpy() == pytest.approx(reference.predict(unseen), abs=1e-6)


def test_a_class_absent_from_training_keeps_its_column_at_zero():
    task, frame = cases(("x", "y", "z"))
    predicted = TabularModel.fit(FOREST, frame[frame["truth.t"] != "y"], FEATURES, task).predict(frame)
    assert (predicted["t.y"] == 0).all()
    assert (predicted.t[frame["truth.t"] == "z"] == "z").mean() > 0.9


def test_no_rows_give_a_header_and_an_absent_feature_is_named():
    task, frame = cases(("x", "y"))
    model = TabularModel.fit(FOREST, frame, FEATURES, task)
    assert model.predict(frame[:0]).shape == (0, 3)
    with pytest.raises(ZooError, match="needs the features c"):
        model.predict(frame.drop(columns="c"))


def test_an_estimator_with_no_array_form_is_refused():
    task, frame = cases(("x", "y"))
    with pytest.raises(ZooError, match="cannot be saved"):
        TabularModel.fit(neighbors.KNeighborsClassifier(), frame, FEATURES, task)


def test_a_model_can_be_one_part_of_another_bundle(tmp_path):
    task, frame = cases(("x", "y"))
    model = TabularModel.fit(FOREST, frame, FEATURES, task)
    write_bundle(tmp_path / "m", "ihc", {"regions": model.config()}, model.files("regions.safetensors"))
    bundle = read_bundle(tmp_path / "m")
    loaded = TabularModel.from_bundle(bundle, bundle.config["regions"], "regions.safetensors")
    pd.testing.assert_frame_equal(loaded.predict(frame), model.predict(frame))


@pytest.mark.parametrize("damage", ["form", "loop", "index"])
def test_a_bundle_with_an_unknown_form_or_broken_trees_is_refused(damage, tmp_path):
    task, frame = cases(("x", "y"))
    model = TabularModel.fit(FOREST, frame, FEATURES, task)
    change = {
        "form": {"form": "collections.Counter"},
        "loop": {"arrays": model.arrays | {"children": model.arrays["children"] * 0}},
        "index": {"arrays": model.arrays | {"feature": model.arrays["feature"] + 99}},
    }
    dataclasses.replace(model, **change[damage]).save(tmp_path / "m")
    with pytest.raises(ZooError, match="no tabular model that this release can run"):
        TabularModel.load(tmp_path / "m")
