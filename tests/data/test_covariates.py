import numpy as np
import pandas as pd
import pytest

from zoo.data import covariates
from zoo.data.labels import resolve_labels
from zoo.errors import ZooError
from zoo.spec import LabelSpec

BURDEN = {"group": LabelSpec(column="tmb", cuts={"high": 2, "low": 0, "medium": 1})}


def test_covariates_are_read_as_people_type_them():
    table = pd.DataFrame({"AGE": ["41,5", "[Not Available]", "60"], "Sex": ["Male", "male", "unknown"]}, dtype="str")
    levels = covariates.find_levels(table, ["age", "sex"], {})
    encoded = covariates.encode(table, levels, {})
    np.testing.assert_array_equal(encoded, [[41.5, 1], [np.nan, 1], [60, np.nan]])
    assert covariates.levels_of(encoded) == levels == {"age": [], "sex": ["male"]}


def test_an_odd_cell_does_not_make_categories_of_a_number():
    table = pd.DataFrame({"age": ["41", "60", ">89"]}, dtype="str")
    with pytest.raises(ZooError, match="should hold numbers, and holds >89"):
        covariates.encode(table, covariates.find_levels(table, ["age"], {}), {})


def test_cuts_make_classes_that_start_at_their_value():
    (task,), labelled = resolve_labels(pd.DataFrame({"TMB": ["0", "0,99", "1", "2", "400", "NA"]}, dtype="str"), BURDEN)
    assert task.classes == ("low", "medium", "high")
    assert labelled["truth.group"].cat.codes.tolist() == [0, 0, 1, 2, 2, -1]


def test_a_value_below_the_cuts_and_cuts_that_coincide_are_refused():
    with pytest.raises(ZooError, match="holds -999, below the lowest cut"):
        resolve_labels(pd.DataFrame({"tmb": ["-999", "1", "3"]}, dtype="str"), BURDEN)
    with pytest.raises(ZooError, match="distinct lowest values"):
        LabelSpec(cuts={"low": 0, "high": 0})
