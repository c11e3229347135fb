import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics.pairwise import cosine_similarity as cosines

from zoo.evaluation import groups as module
from zoo.evaluation.groups import cosine_similarity, group_means, rank_tests


@pytest.fixture
def cohort(monkeypatch):
    """Thirty patients with looks of their own. Feature 0 follows IDH, 1 follows the tissue, and 19 is dead."""
    monkeypatch.setattr(module, "CHUNK_ROWS", 100)
    random = np.random.default_rng(0)
    patient = random.permutation(np.repeat(np.arange(30), np.arange(30) + 10))
    tissue = random.choice(["a", "b", "c"], len(patient))
    table = pd.DataFrame({"patient": patient, "idh": np.where(patient % 2, "wt", "mut"), "tissue": tissue})
    features = 1 + random.normal(size=(30, 20))[patient] + 0.1 * random.normal(size=(len(patient), 20))
    features[:, 0] += 3 * (patient % 2)
    features[:, 1] += 0.3 * (tissue == "a")
    features[:, 19] = 0
    return features, table, group_means(features, table, ["idh", "tissue"], "patient")


def test_similarity_weighs_every_patient_alike(cohort):
    features, table, groups = cohort
    centres = pd.DataFrame(features).groupby([table["tissue"], table["patient"]]).mean().groupby(level=0).mean()
    np.testing.assert_allclose(cosine_similarity(groups["tissue"]), cosines(centres))


def test_rank_sums_are_by_patient_and_corrected(cohort):
    features, table, groups = cohort
    tests = rank_tests(groups["idh"])
    means = pd.DataFrame(features).groupby(table["patient"]).mean().to_numpy()[:, :19]
    p = stats.mannwhitneyu(means[1::2], means[::2], method="asymptotic").pvalue
    assert tests.sort_values("feature")["p"].tolist() == pytest.approx(p)
    assert tests["q"][0] == pytest.approx(19 * p[0])
    # Tile by tile, most features would pass, through the patients' own looks.
    assert tests[tests["q"] < 0.05][["group", "feature", "in_group"]].to_numpy().tolist() == [["wt", 0, 15]]


def test_patients_with_tiles_on_both_sides_are_compared_with_themselves(cohort):
    best = rank_tests(cohort[2]["tissue"]).iloc[0]
    assert (best["test"], best["group"], best["feature"], best["effect"]) == ("signed rank", "a", 1, 1)


def test_two_patients_a_side_are_not_tested(cohort):
    features, table, _ = cohort
    few = (table["patient"] < 4).to_numpy()
    assert rank_tests(group_means(features[few], table[few], ["idh"], "patient")["idh"]).empty
