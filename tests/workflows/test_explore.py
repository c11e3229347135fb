import os
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from zoo.errors import ZooError
from zoo.predictions.embeddings import write_embeddings
from zoo.reports.exploration import mosaic
from zoo.workflows import explore as module
from zoo.workflows.explore import explore

PATIENT = np.arange(40) // 2


@pytest.fixture
def embedded(tmp_path):
    """Twenty patients; feature 3 is high in the odd ones."""
    features = np.random.default_rng(0).normal(size=(40, 16)) + 3
    features[:, 3] += 20 * (PATIENT % 2)
    frame = pd.DataFrame({"name": np.arange(40), "patient": [f"{patient:03}" for patient in PATIENT]})
    tiles = np.zeros((40, 8, 8, 3), np.uint8)
    write_embeddings(tmp_path / "embedded", [frame, (features, tiles)], checksum="abc", synthetic=True)
    rows = [f"{patient:03};{'<b>mutant' if patient % 2 else '=wildtype'};{40 + patient},5" for patient in range(20)]
    (tmp_path / "cohort.csv").write_text("\n".join(["Patient ID;IDH;Age", *rows]))
    return tmp_path / "embedded"


@pytest.fixture
def plain_map(monkeypatch):
    """UMAP takes seconds, so one test alone runs it."""
    monkeypatch.setattr(module, "project", lambda features: features[:, 2:4])


def test_the_map_keeps_unlike_tiles_apart_and_the_tests_find_the_planted_feature(embedded, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "zoo", "explore", embedded, "--out", out, "--table", tmp_path / "cohort.csv"]
    # So few tiles are mapped sooner than UMAP compiles.
    subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, check=True)
    points = pd.read_csv(out / "map.csv")[["umap_1", "umap_2"]].to_numpy()
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (PATIENT[nearest] % 2 == PATIENT % 2).all()
    tests = pd.read_csv(out / "tests.csv")
    assert tests[tests["q"] < 0.05][["column", "group", "feature"]].to_numpy().tolist() == [["IDH", "'=wildtype", 3]]
    page = (out / "explore.html").read_text()
    assert re.findall(r"<label[^>]*>([^<]*)", page) == ["IDH", "Age", "patient"]
    assert "Synthetic data" in page
    assert "<b>mutant" not in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))


def test_without_ids_nothing_is_tested(tmp_path, plain_map):
    frame = pd.DataFrame({"name": np.arange(20), "label": ["a", "b"] * 10})
    write_embeddings(tmp_path / "e", [frame, (np.random.default_rng(0).random((20, 4)), None)], checksum="abc")
    result = explore(tmp_path / "e", tmp_path / "out")
    assert result.tests.empty
    assert "nothing is tested" in result.page.read_text()


def test_a_large_set_is_sampled_for_the_map_and_tested_whole(embedded, tmp_path, plain_map, monkeypatch):
    np.savez(embedded / "thumbnails.npz", rows=[5, 35], pixels=np.zeros((2, 64, 64, 3), np.uint8))
    monkeypatch.setattr(module, "MOST_POINTS", 12)
    result = explore(embedded, tmp_path / "out", table=tmp_path / "cohort.csv", columns=["idh"])
    assert len(result.points) == 12
    assert {"5", "35"} < set(result.points["name"])
    assert result.points["umap_2"].tolist() == np.load(embedded / "embeddings.npy")[result.points.index, 3].tolist()
    assert set(result.tests["in_group"]) == {10}


def test_the_mosaic_puts_each_tile_where_the_map_does():
    shades = np.array([10, 20, 30, 40], np.uint8)[:, None, None, None] * np.ones((2, 2, 3), np.uint8)
    picture = mosaic(np.array([[0, 0], [9, 0], [0, 9], [0.1, 0.1]]), shades)[::2, ::2, 0]
    assert [picture[-1, 0], picture[-1, -1], picture[0, 0], picture[0, -1]] == [10, 20, 30, 255]


def test_a_misspelt_column_and_a_missing_extra_are_named(embedded, tmp_path, monkeypatch):
    with pytest.raises(ZooError, match="Did you mean Age"):
        explore(embedded, tmp_path / "out", table=tmp_path / "cohort.csv", columns=["Agee"])
    monkeypatch.setitem(sys.modules, "umap", None)
    with pytest.raises(ZooError, match=r"\[explore\]"):
        explore(embedded, tmp_path / "out")
