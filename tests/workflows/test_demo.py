from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import zoo
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.evaluation.scores import headline
from zoo.images import decode
from zoo.reports.heatmap import MAP_CORNER, MAP_PX
from zoo.slides.annotations import covered, read_annotations


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("a demo")


@pytest.fixture(scope="module")
def done(out):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"tried to reach {host}"))
        return zoo.demo(out)


def test_both_signals_are_learnt_for_unseen_patients_and_marked_as_synthetic(done):
    for outcome in (done.trained, done.evaluated):
        assert min(headline(outcome.metrics, task)["value"] for task in ("malignancy", "idh")) > 0.95
        assert "Synthetic data" in (outcome.folder / "report.html").read_text(encoding="utf-8")


def test_the_heatmap_is_red_on_the_planted_lesion_and_blue_beside_it(done, out):
    lesion = covered(read_annotations(next(out.glob("new-slide/outlines/*"))))
    centres = pd.read_csv(out / "predictions/tiles.csv")[["x", "y"]].to_numpy() + 32
    x, y = (centres * MAP_PX / 2048 + MAP_CORNER).astype(int).T
    is_red = decode(done.heatmap.read_bytes())[y, x] @ [1, 0, -1] > 0
    clear = shapely.distance(lesion.boundary, shapely.points(centres)) > 96
    assert np.mean((is_red == shapely.contains_xy(lesion, centres))[clear]) > 0.95


def test_slides_and_their_stored_tiles_get_the_same_labels(done, out, tmp_path):
    slides = sorted(out.glob("new-cohort/slides/*.svs"))[:6]
    direct = zoo.predict(out / "run/model", slides, tmp_path).predictions.tiles.set_index("name")
    stored = pd.read_csv(out / "evaluation/tiles.csv").set_index("name").loc[direct.index]
    assert len(direct) > 200
    assert min((direct[task].astype(str) == stored[task]).mean() for task in ("malignancy", "idh")) >= 0.99


def test_it_runs_again_and_ends_by_naming_the_heatmap_and_the_report(done, out, capsys):
    assert main(["demo", "--out", str(out)]) == 0
    named = [Path(line.split(": ", 1)[1]) for line in capsys.readouterr().out.splitlines()[-2:]]
    assert named == [done.heatmap, out / "run/report.html"]
    assert all(path.is_file() for path in named)


def test_it_never_writes_over_someone_elses_run(tmp_path):
    (tmp_path / "run").mkdir()
    with pytest.raises(ZooError, match="did not make"):
        zoo.demo(tmp_path)
