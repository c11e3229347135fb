import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, spearmanr
from sklearn import metrics as sk

from tests.made_predictions import IDH, TISSUE, TMB, made, table_of
from zoo.errors import ZooError
from zoo.evaluation.cases import cases_by_level
from zoo.evaluation.metrics import auroc
from zoo.evaluation.resampling import interval, resample
from zoo.evaluation.scores import headline, score, without_ids
from zoo.evaluation.wording import summary
from zoo.predictions.table import Predictions


def reference(task, truth, answer, values, weights=None):
    """Every metric, from scikit-learn and SciPy."""
    if weights is not None:
        truth, answer, values = (np.repeat(array, weights.astype(int), axis=0) for array in (truth, answer, values))
    if not task.classes:
        return {"spearman": spearmanr(truth, answer).statistic, "mae": sk.mean_absolute_error(truth, answer)}
    counted = [1] if task.kind == "binary" else range(task.outputs)
    precision, recall, f1, _ = sk.precision_recall_fscore_support(truth, answer, labels=counted, average="macro")
    return {
        "accuracy": sk.accuracy_score(truth, answer),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, answer),
        "precision": precision,
        "recall": recall,
        "specificity": np.mean([sk.recall_score(truth != k, answer != k) for k in counted]),
        "f1": f1,
        "auroc": np.mean([sk.roc_auc_score(truth == k, values[:, k]) for k in counted]),
        "mcc": sk.matthews_corrcoef(truth, answer),
        "kappa": sk.cohen_kappa_score(truth, answer),
    }


def values_of(scores):
    return {name: estimate["value"] for name, estimate in scores["metrics"].items()}


def scored(task, *arguments, pooling="mean", **columns):
    metrics = score(Predictions(table_of(task, *arguments, **columns), (task,), pooling))
    json.dumps(metrics, allow_nan=False)
    return metrics["tasks"][task.name]


@pytest.mark.parametrize("task", [IDH, replace(TISSUE, level="patient"), TMB], ids=lambda task: task.kind)
def test_every_metric_agrees_with_scikit_learn_at_every_level(task):
    predictions = made((task,), patients=31)
    levels = score(predictions)["tasks"][task.name]["levels"]
    tiles = predictions.tiles.assign(
        truth=predictions.tiles[task.truth].cat.codes if task.classes else lambda t: t[task.truth]
    )
    for level, column in {"tile": "name", "slide": "slide", "patient": "patient"}.items():
        pooled = tiles.groupby(column)[[*task.columns, "truth"]].mean()
        values = pooled[task.columns].to_numpy()
        expected = reference(task, pooled["truth"], values.argmax(axis=1) if task.classes else values[:, 0], values)
        assert values_of(levels[level]) == pytest.approx(expected)
        assert (levels[level]["count"], levels[level]["sources"]) == (len(pooled), {"patient": 31})


@pytest.mark.parametrize(("tiles", "tolerance"), [(4, 1e-9), (120, 2e-3)], ids=["exact", "binned"])
@pytest.mark.parametrize("task", [IDH, TISSUE, TMB], ids=lambda task: task.kind)
def test_a_resample_scores_as_its_patients_tiles_copied_out_would(task, tiles, tolerance):
    predictions = made((task,), tiles=tiles)
    predictions.tiles[task.columns] = predictions.tiles[task.columns].round(3)
    cases = cases_by_level(predictions, task)["tile"]
    resamples = resample(cases.source, 2)
    draws = cases.by_repeat(resamples)
    for r in (1, 2):
        expected = reference(task, cases.truth, cases.answer, cases.values, resamples.weights[r, resamples.block])
        assert {name: draws[name][0, r] for name in expected} == pytest.approx(expected, abs=tolerance)


def test_majority_vote_reproduces_the_papers_table_7():
    truth = ["mutant"] * 16 + ["wildtype"] * 203
    called = np.repeat([1, 0, 1, 0], [15, 1, 39, 164])
    votes = np.stack([called, called, 1 - called], axis=1).ravel()
    results = scored(IDH, np.repeat(truth, 3), votes, pooling="vote", patient=np.repeat(np.arange(219), 3))
    assert results["levels"]["patient"]["confusion"] == [[164, 39], [1, 15]]
    assert values_of(results["levels"]["patient"])["balanced_accuracy"] == pytest.approx(0.8727, abs=5e-5)


@pytest.mark.parametrize(("column", "count"), [("patient", 100), ("slide", 100), ("group", 100), ("tile", 5000)])
def test_the_interval_is_as_wide_as_the_independent_sources_allow(column, count):
    source = np.arange(5000) // 50
    ids = {} if column == "tile" else {column: source}
    scores = scored(TISSUE, ["tumour"] * 5000, np.eye(3)[(source < 30).astype(int)], **ids)["levels"]["tile"]
    accuracy = scores["metrics"]["accuracy"]
    assert scores["sources"] == {column: count}
    assert accuracy["high"] - accuracy["low"] == pytest.approx(2 * 1.96 * np.sqrt(0.7 * 0.3 / count), rel=0.1)


def test_intervals_cover_the_true_auroc_though_a_patients_tiles_are_alike():
    random, patient, covered = np.random.default_rng(0), np.arange(600) // 10, []
    positive, resamples = patient % 2 == 1, resample(patient, 400)
    for _ in range(200):
        scores = positive + 0.8 * random.normal(size=60)[patient] + 0.6 * random.normal(size=600)
        low, high = interval(auroc(positive, scores, resamples))
        covered.append(low <= norm.cdf(1 / np.sqrt(2)) <= high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.04)


def test_a_faultless_test_set_claims_no_certainty():
    text = summary(score(made(signal=100)))
    assert "1.000 (no spread)" in text
    assert "new data may well score lower" in text


def test_rows_without_a_patient_fall_back_on_their_slide_and_are_counted():
    results = scored(IDH, ["mutant"] * 4, [0.9] * 4, patient=["a", "a", None, None], slide=["1", "2", "3", "4"])
    assert results["levels"]["tile"]["sources"] == {"patient": 1, "slide": 2}
    assert "2 labelled tiles have no patient id" in " ".join(results["cautions"])


def test_one_patient_gives_no_interval():
    metrics = score(made((TISSUE,), patients=1, tiles=60))
    estimate = headline(metrics, "tissue")
    assert (estimate["low"], estimate["high"]) == (None, None)
    assert "60 tiles; no interval from 1 patient" in summary(metrics)


def test_an_absent_class_is_undefined_and_not_averaged_as_zero():
    scores = scored(TISSUE, ["tumour"] * 2 + ["necrosis"] * 2, np.eye(3)[[0, 0, 1, 2]])["levels"]["tile"]
    absent = scores["classes"]["normal"]
    assert [absent["support"], *(absent[key]["value"] for key in ("precision", "recall", "f1", "auroc"))] == [
        0,
        *[None] * 4,
    ]
    assert values_of(scores)["recall"] == values_of(scores)["balanced_accuracy"] == 0.75
    assert values_of(scores)["f1"] == pytest.approx((1 + 2 / 3) / 2)


def test_one_predicted_class_earns_nothing_and_one_true_class_proves_nothing():
    stubborn = scored(TISSUE, list(TISSUE.classes), np.eye(3)[[0, 0, 0]])["levels"]["tile"]
    assert stubborn["classes"]["normal"]["precision"]["value"] is None
    assert [values_of(stubborn)[key] for key in ("precision", "mcc", "auroc")] == pytest.approx([1 / 9, 0, 0.5])
    alike = values_of(scored(IDH, ["mutant"] * 3, [0.9] * 3)["levels"]["tile"])
    assert [name for name, value in alike.items() if value is not None] == ["accuracy", "precision", "recall", "f1"]
    assert values_of(scored(TMB, [1.0, 2.0], [3.0, 3.0])["levels"]["tile"]) == {"spearman": None, "mae": 1.5}


def test_repeats_give_a_mean_and_sd_and_no_narrower_an_interval_for_being_copies():
    runs = [made(seed=seed) for seed in range(3)]
    each = [headline(score(run), "idh") for run in runs]

    def repeated(parts):
        tiles = pd.concat([part.tiles.assign(repeat=k) for k, part in enumerate(parts)])
        return score(replace(runs[0], tiles=tiles))

    together, values = repeated(runs), [estimate["value"] for estimate in each]
    assert headline(together, "idh")["value"] == pytest.approx(np.mean(values))
    assert headline(together, "idh")["sd"] == pytest.approx(np.std(values, ddof=1))
    assert [level["count"] for level in together["tasks"]["idh"]["levels"].values()] == [120, 40, 20]
    assert headline(repeated([runs[0]] * 3), "idh") == pytest.approx(each[0] | {"sd": 0})


def test_folds_are_pooled_and_sites_and_patients_are_scored_apart():
    predictions = made((TISSUE,), patients=6, tiles=20)
    tiles = predictions.tiles.assign(fold=np.arange(120) // 40)
    metrics = score(replace(predictions, tiles=tiles))
    right = tiles["tissue"] == tiles["truth.tissue"]
    assert (metrics["folds"], headline(metrics, "tissue", "accuracy")["value"]) == (3, pytest.approx(right.mean()))
    for key, column in {"by_site": "site", "by_source": "patient", "by_fold": "fold"}.items():
        found = {name: values_of(scores)["accuracy"] for name, scores in metrics["tasks"]["tissue"][key].items()}
        assert found == pytest.approx(right.groupby(tiles[column].astype(str)).mean().to_dict())
    assert list(metrics["tasks"]["tissue"]["levels"]) == ["tile"]
    assert "patient-0" not in json.dumps(without_ids(metrics))


def test_reliability_sets_stated_against_observed():
    truth = ["mutant"] * 5 + ["wildtype"] * 15 + ["mutant"] * 12 + ["wildtype"] * 8
    scores = scored(IDH, truth, [0.25] * 20 + [0.9] * 20)["levels"]["tile"]
    assert scores["reliability"]["observed"] == pytest.approx([0.25, 0.6])
    assert scores["calibration_error"] == pytest.approx(0.15)


def test_missing_labels_are_skipped_and_missing_predictions_are_counted():
    results = scored(IDH, ["mutant", None, "wildtype", "mutant"], [0.9, 0.9, 0.1, np.nan], patient=list("abcd"))
    assert results["levels"]["patient"]["count"] == 2
    assert "1 labelled row with no prediction" in " ".join(results["cautions"])
    assert not any("different labels" in caution for caution in results["cautions"])
    assert score(Predictions(table_of(IDH, [None], [0.9]), (IDH,)))["tasks"] == {}


def test_an_unknown_label_is_an_error_that_lists_the_classes():
    with pytest.raises(ZooError, match="holds Mutant, and the classes are wildtype, mutant"):
        scored(IDH, ["Mutant"], [0.9])


def test_the_summary_carries_the_marks_and_never_calls_groups_patients():
    predictions = made((TISSUE,), synthetic=True, split_by="group", data="demo")
    tiles = predictions.tiles.rename(columns={"patient": "group"}).drop(columns="slide")
    text = summary(score(replace(predictions, tiles=tiles)))
    assert "demo (synthetic), split by inferred group" in text
    assert "resample 20 inferred groups" in text
    assert "patient" not in text
    assert "scores may be far too high" in summary(score(made(split_by="tile")))
