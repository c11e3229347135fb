import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from zoo.data import splits
from zoo.data.splits import Split, make_split
from zoo.errors import ZooError
from zoo.spec import SplitSpec, Task

LABEL = [Task("label", tuple("abcdefgh"))]


def cohort(patients, labels=None, **columns):
    count = len(patients)
    frame = pd.DataFrame({"name": [f"t{n}" for n in range(count)], "patient": pd.array(list(patients), dtype="str")})
    labels = pd.Categorical(["a"] * count if labels is None else list(labels), LABEL[0].classes)
    frame = frame.assign(**{"hash": np.arange(count, dtype=np.uint64), "truth.label": labels} | columns)
    return frame.set_axis(frame.index * 2 + 5)  # As after a filter.


def people(count, tiles=1):
    return np.repeat([f"p{n}" for n in range(count)], tiles)


def held(frame, fold, column="patient"):
    return [set(frame.loc[rows, column].dropna()) for rows in (fold.train, fold.validation, fold.test)]


def apart(sides):
    return not any(a & b for a, b in itertools.combinations(sides, 2))


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.sampled_from("abcd"), min_size=1, max_size=3), min_size=6, max_size=14),
    st.sampled_from([0, 2, 3]),
    st.sampled_from(["groups", "tiles"]),
    st.integers(0, 99),
)
def test_any_cohort_gets_full_disjoint_sides_whatever_its_row_order(patients, folds, balance, seed):
    frame = cohort([f"p{n}" for n, tiles in enumerate(patients) for _ in tiles], itertools.chain(*patients))
    spec = SplitSpec(folds=folds, balance=balance, seed=seed)
    shuffled = frame.sample(frac=1, random_state=seed).reset_index(drop=True)
    split, again = make_split(frame, LABEL, spec), make_split(shuffled, LABEL, spec)
    for fold, other in zip(split.folds, again.folds, strict=True):
        assert all(held(frame, fold))
        assert apart(held(frame, fold))
        assert sorted([*fold.train, *fold.validation, *fold.test]) == list(frame.index)
        assert held(frame, fold, "name") == held(shuffled, other, "name")
    if folds:
        assert sorted(np.concatenate([fold.test for fold in split.folds])) == list(frame.index)


@pytest.mark.parametrize("spec", [{"folds": 2}, {"folds": 4}, {"folds": 8}, {}, {"folds": 4, "balance": "tiles"}])
def test_a_class_in_two_samples_of_eight_is_in_every_training_set(spec):
    labels = ["a", "b", "c"] * 6 + ["a", "b", "h"] * 2
    frame = cohort(people(8, 3), labels)
    for fold in make_split(frame, LABEL, SplitSpec(repeats=4, **spec)).folds:
        assert held(frame, fold, "truth.label")[0] == set("abch")


@settings(max_examples=15, phases=[Phase.generate])
@given(st.lists(st.sets(st.sampled_from("abcd"), min_size=1), min_size=5, max_size=6), st.integers(0, 99))
def test_no_other_pair_of_folds_would_train_on_more_classes(patients, seed):
    frame = cohort(
        [f"p{n}" for n, tiles in enumerate(patients) for _ in tiles], itertools.chain(*map(sorted, patients))
    )

    def most_classes(side):  # With one of its patients set aside for validation.
        return max(len(set().union(*(patients[n] for n in side - {aside}))) for aside in side)

    everyone = set(range(len(patients)))
    halves = (set(half) for size in (2, 3) for half in itertools.combinations(everyone, size))
    folds = make_split(frame, LABEL, SplitSpec(folds=2, seed=seed)).folds
    trained = sum(len(held(frame, fold, "truth.label")[0]) for fold in folds)
    assert trained == max(most_classes(half) + most_classes(everyone - half) for half in halves)


def test_every_task_is_stratified_though_labels_are_missing():
    rng = np.random.default_rng(0)
    idh = pd.Categorical(rng.choice(["yes", "no", None], 300, p=[0.1, 0.55, 0.35]))
    frame = cohort(people(300), rng.choice(list("abc"), 300), **{"truth.idh": idh, "truth.age": rng.normal(size=300)})
    split = make_split(frame, [*LABEL, Task("idh", ("no", "yes")), Task("age")], SplitSpec(folds=5))
    frame["old"] = frame["truth.age"] > frame["truth.age"].median()
    for column in ("truth.label", "truth.idh", "old"):
        counts = pd.DataFrame([frame.loc[fold.test, column].value_counts() for fold in split.folds])
        assert (counts.max() - counts.min()).max() <= 2


def test_ratios_count_patients_or_with_the_knapsack_tiles_of_each_class():
    sizes = np.random.default_rng(0).lognormal(4, 1, 60).astype(int) + 1
    frame = cohort(people(60, sizes), np.repeat(list("aab" * 20), sizes))
    (fold,) = make_split(frame, LABEL, SplitSpec(ratios=(7, 1, 2))).folds
    assert [len(side) for side in held(frame, fold)] == [42, 6, 12]
    (fold,) = make_split(frame, LABEL, SplitSpec(ratios=(7, 1, 2), balance="tiles")).folds
    for name in "ab":
        tiles = np.array(
            [(frame["truth.label"][rows] == name).sum() for rows in (fold.train, fold.validation, fold.test)]
        )
        assert tiles / tiles.sum() == pytest.approx([0.7, 0.1, 0.2], abs=0.01)


def test_repeats_test_different_patients_even_where_one_split_is_best():
    frame = cohort(people(8, 12), np.random.default_rng(0).choice(list("abcdef"), 96))
    assert len({frozenset(fold.test) for fold in make_split(frame, LABEL, SplitSpec(repeats=5)).folds}) == 5


@pytest.mark.parametrize("spec", [SplitSpec(folds=3, validation=0), SplitSpec(ratios=(0.75, 0, 0.25))])
def test_validation_can_be_done_without(spec):
    for fold in make_split(cohort(people(12), "ab" * 6), LABEL, spec).folds:
        assert (len(fold.validation), len(fold.train) + len(fold.test)) == (0, 12)


@pytest.mark.parametrize("by", ["patient", "tile"])
def test_identical_images_stay_together_and_take_their_patients_along(by):
    frame = cohort(people(12, 2), hash=np.array([0, 1, 1, 2, 2, 3, *range(10, 27), 10], np.uint64))
    split = make_split(frame, LABEL, SplitSpec(by=by, folds=3, repeats=5))
    for fold in split.folds:
        assert apart(held(frame, fold, "hash"))
        assert len(fold.train) + len(fold.validation) + len(fold.test) == 24
        assert by == "tile" or any({"p0", "p1", "p2"} <= side for side in held(frame, fold))


@pytest.mark.parametrize("flagged", [True, False])
def test_a_white_tile_under_every_patient_merges_no_one_and_is_only_trained_on(flagged):
    white = np.arange(30) % 3 == 0
    frame = cohort(people(10, 3), hash=np.where(white, 0, np.arange(30)).astype(np.uint64), blank=white & flagged)
    split = make_split(frame, LABEL, SplitSpec(folds=5))
    for fold in split.folds:
        assert len(held(frame, fold)[2]) == 2
        assert [0 in side for side in held(frame, fold, "hash")] == [True, False, False]
    assert "blank or widely shared" in split.notes[0]


def test_blank_tiles_do_not_chain_patients_together():
    frame = cohort(people(6, 3), hash=np.array([(n, n + 1, 50 + n) for n in range(6)], np.uint64).ravel())
    assert len(make_split(frame.assign(blank=frame["hash"] < 50), LABEL, SplitSpec(folds=6)).folds) == 6


def test_a_tile_with_no_patient_follows_its_slide_or_is_left_out():
    frame = cohort([*people(6), None, None, "P0"], slide=[*"012345", "1", "9", "8"])
    split = make_split(frame, LABEL, SplitSpec(folds=3))
    for fold in split.folds:
        names = held(frame, fold, "name")
        assert any({"t1", "t6"} <= side for side in names)
        assert any({"t0", "t8"} <= side for side in names)
        assert not any("t7" in side for side in names)
    assert "no patient" in split.notes[0]


def test_slides_numbered_within_each_patient_merge_no_one():
    assert len(make_split(cohort(people(6, 2), slide=list("12" * 6)), LABEL, SplitSpec(folds=6)).folds) == 6


def test_unlabelled_rows_are_on_no_side_but_still_tie_patients():
    frame = cohort(
        [*people(6), "p0", None], [*"ababab", None, None], hash=np.array([0, 1, 2, 3, 4, 5, 1, 7], np.uint64)
    )
    split = make_split(frame, LABEL, SplitSpec(folds=5))
    assert {"t0", "t1"} in [held(frame, fold, "name")[2] for fold in split.folds]
    assert sum(len(fold.test) for fold in split.folds) == 6


def test_with_no_ids_it_stops_unless_told_how_to_split():
    frame = cohort([None] * 40, "ab" * 20)
    with pytest.raises(ZooError, match=r"no patient or slide ids.*--split\.by inferred.*--split\.by tile"):
        make_split(frame, LABEL, SplitSpec())
    assert make_split(frame.assign(slide=people(8, 5)), LABEL, SplitSpec()).by == "slide"
    grouped = frame.assign(group=people(8, 5))
    split = make_split(grouped, LABEL, SplitSpec(by="inferred"))
    assert split.by == "group"
    assert apart(held(grouped, split.folds[0], "group"))


def test_a_large_split_by_tile_is_stratified_and_ignores_row_order():
    frame = cohort([None] * 20_000, ["a"] * 15_000 + ["b"] * 4997 + ["c"] * 3)
    (fold,) = make_split(frame, LABEL, SplitSpec(by="tile")).folds
    assert frame["truth.label"][fold.test].value_counts()[:3].tolist() == pytest.approx([2250, 750, 1], abs=3)
    assert held(frame, fold, "truth.label") == [set("abc")] * 3
    assert set(make_split(frame[::-1], LABEL, SplitSpec(by="tile")).folds[0].test) == set(fold.test)


@pytest.mark.parametrize("folds", [0, 2])
def test_a_test_site_is_unseen_even_through_a_patient_who_moved(folds):
    frame = cohort([*people(12), "p0"], "ab" * 6 + "a", site=[*"x" * 6, *"y" * 7])
    split = make_split(frame, LABEL, SplitSpec(by="site", folds=folds))
    assert (split.by, len(split.folds)) == ("site", folds or 1)
    for fold in split.folds:
        train, validation, test = held(frame, fold, "site")
        assert train == validation != test
        assert apart(held(frame, fold))


def test_the_tables_split_is_followed_and_its_test_set_stays_whole():
    hashes = np.array([0, 1, 2, 3, 4, 5, 6, 0], np.uint64)
    frame = cohort(["p0", *people(7)], split=["Train"] * 4 + ["val", None, "TEST", "test"], hash=hashes)
    split = make_split(frame, LABEL, SplitSpec(folds=5))
    assert (split.given, split.by) == (True, "patient")
    assert [held(frame, fold) for fold in split.folds] == [[{"p1", "p2"}, {"p3"}, {"p5", "p6"}]]
    assert not make_split(frame, LABEL, SplitSpec(given=False)).given


@pytest.mark.parametrize(
    ("sides", "tests"), [(["train", "val"], [1]), (["train", "test"], [1]), (["0", "1.0"], [0, 1])]
)
def test_a_given_split_never_stops_early_on_what_it_scores(sides, tests):
    frame = cohort(people(8), split=sides * 4)
    for fold, first in zip(make_split(frame, LABEL, SplitSpec()).folds, tests, strict=True):
        assert list(fold.test) == list(frame.index[first::2])
        assert (len(fold.train), len(fold.validation)) == (3, 1)


@pytest.mark.parametrize(
    ("frame", "spec", "cause"),
    [
        (cohort("aabc", split=["train", "test", "train", "test"]), {}, "patient a on two sides"),
        (cohort("abc", split=["train", "tset", "test"]), {}, "holds test, train, tset"),
        (cohort("aab"), {}, "too few patients: 2"),
        (cohort("abc"), {"folds": 4}, "too few patients for 4 folds"),
        (cohort(["a", "b", "c", *[None] * 4]), {}, "4 of 7 labelled rows have no patient"),
        (cohort("abc"), {"by": "site"}, "no site ids"),
        (cohort("abc", [None] * 3), {}, "no labelled rows"),
    ],
)
def test_a_split_that_cannot_be_honest_is_refused(frame, spec, cause):
    with pytest.raises(ZooError, match=cause):
        make_split(frame, LABEL, SplitSpec(**spec))


@pytest.mark.parametrize("spec", [{"folds": 1}, {"ratios": (0, 1, 1)}, {"validation": 1}, {"repeats": 0}, {"seed": -1}])
def test_impossible_settings_are_refused(spec):
    with pytest.raises(ZooError):
        SplitSpec(**spec)


def test_a_saved_split_loads_onto_its_own_cohort_only(tmp_path, monkeypatch):
    frame, path = cohort([*people(9, 2), None]), tmp_path / "split.parquet"
    split = make_split(frame, LABEL, SplitSpec(folds=3, repeats=2))
    split.save(path)
    shuffled = frame[::-1].reset_index(drop=True)
    loaded = Split.load(path, shuffled)
    assert (loaded.by, loaded.notes) == (split.by, split.notes)
    assert [(f.repeat, f.fold, held(shuffled, f, "name")) for f in loaded.folds] == [
        (f.repeat, f.fold, held(frame, f, "name")) for f in split.folds
    ]
    with pytest.raises(ZooError, match="other tiles or patients"):
        Split.load(path, frame.assign(patient="someone"))
    monkeypatch.setattr(splits, "FORMAT", 0)
    with pytest.raises(ZooError, match="newer zoo"):
        Split.load(path, frame)
