import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo.brats import groups as inferring
from zoo.brats.groups import cluster_tiles, infer_groups
from zoo.data.labels import resolve_labels
from zoo.data.splits import make_split
from zoo.errors import ZooError
from zoo.spec import LabelSpec, SplitSpec, Task
from zoo.synthetic.brats import make_download


def stained(slides, labels, seed=0):
    """Tiles whose tint is their slide's, and whose darkness is their class's plus some that varies within the tile."""
    rng = np.random.default_rng(seed)
    tints = rng.uniform(-25, 25, (max(slides) + 1, 1, 1, 3))
    tints -= tints.mean(axis=3, keepdims=True)
    tissue = np.kron(rng.normal(0, 20, (len(slides), 4, 4, 1)), np.ones((1, 16, 16, 1)))
    tissue = tissue + 130 + 8 * np.asarray(labels)[:, None, None, None] + rng.normal(0, 2, (len(slides), 64, 64, 1))
    return (tissue + tints[slides]).clip(0, 255).astype(np.uint8)


def clustered(tiles, labels, **spec):
    return cluster_tiles(tiles.__getitem__, len(tiles), [labels == k for k in np.unique(labels)], SplitSpec(**spec))


@pytest.mark.parametrize("sample", [4000, 200])
def test_a_slides_tiles_stay_together_across_classes_in_and_out_of_the_sample(monkeypatch, sample):
    monkeypatch.setattr(inferring, "SAMPLE", sample)
    slides, labels = np.arange(480) // 40, np.arange(480) % 2
    table = pd.crosstab(slides, clustered(stained(slides, labels), labels))
    assert table.max(axis=1).sum() / 480 > 0.9
    assert table.shape[1] >= 8


def test_the_number_of_groups_follows_the_number_of_slides():
    labels = np.arange(480) % 2
    few, many = (len(set(clustered(stained(np.arange(480) % slides, labels), labels))) for slides in (8, 24))
    assert few <= 10 < 16 <= many


def test_each_tile_is_read_once_and_the_seed_fixes_the_groups(monkeypatch):
    monkeypatch.setattr(inferring, "SAMPLE", 50)
    labels, read = np.arange(200) % 2, []
    tiles = stained(np.arange(200) // 20, labels)
    groups = cluster_tiles(lambda at: read.append(at) or tiles[at], 200, [labels == 0, labels == 1], SplitSpec())
    assert sorted(read) == list(range(200))
    assert (groups == clustered(tiles, labels)).all()


@settings(max_examples=15)
@given(st.lists(st.integers(3, 40), min_size=2, max_size=8), st.sampled_from([0, 2, 5]), st.integers(0, 99))
def test_every_class_is_in_every_training_fold_even_where_each_has_one_slide(sizes, folds, seed):
    labels = np.repeat(np.arange(len(sizes) + 1), [20, *sizes])
    task = Task("label", tuple(f"class {k}" for k in range(len(sizes) + 1)))
    groups = clustered(stained(labels, labels, seed), labels, folds=folds, seed=seed)
    frame = pd.DataFrame({task.truth: pd.Categorical.from_codes(labels, task.classes), "group": groups.astype(str)})
    for fold in make_split(frame, [task], SplitSpec("inferred", folds=folds, balance="tiles", seed=seed)).folds:
        assert set(labels[fold.train]) == set(labels)
        assert not set(groups[fold.train]) & set(groups[fold.test])


def test_copies_of_a_tile_share_a_group():
    labels = np.arange(60) % 2
    tiles = stained(np.arange(60) // 6, labels)
    groups = clustered(np.concatenate([tiles, tiles]), np.tile(labels, 2))
    assert (groups[:60] == groups[60:]).all()
    assert len(set(clustered(np.full((60, 16, 16, 3), 255, np.uint8), labels))) == 1


def test_too_few_tiles_are_refused():
    with pytest.raises(ZooError, match="at least 10 tiles"):
        clustered(np.zeros((9, 16, 16, 3), np.uint8), np.arange(9) % 2, folds=5)


def test_groups_are_those_of_the_frames_rows_in_the_store(tmp_path):
    store = zoo.pack(make_download(tmp_path, "2024", size_px=32) / "train", tmp_path / "store").store
    tasks, frame = resolve_labels(store.labelled(), {"label": LabelSpec()}, where={"label": ("WM", "PN", "NC")})
    groups = infer_groups(store, frame, tasks, SplitSpec())
    tiles = np.stack([store.reader().pixels(row) for row in frame.index])
    expected = clustered(tiles, frame["truth.label"].cat.codes.to_numpy())
    assert list(groups) == [f"group-{number + 1:03d}" for number in expected]
