import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from tests.made_slides import Locator, glass, positions, write_leica
from zoo.errors import ZooError
from zoo.inference.slides import predict_slide
from zoo.predictions.table import Predictions, write_predictions
from zoo.reports.heatmap import MAP_CORNER, MAP_PX
from zoo.spec import TileSpec
from zoo.synthetic.writer import write_slide
from zoo.workflows.predict_slides import predict_slides, slide_table

PIXELS = positions(256, 384)  # 24 tiles


def run(model, inputs, out, **options):
    return predict_slides(model, slide_table(inputs, **options, tile=model.tile)[0], out)


def outline(path, left, top, right, bottom):
    ring = [[left, top], [right, top], [right, bottom], [left, bottom], [left, top]]
    path.write_text(json.dumps({"type": "Feature", "geometry": {"type": "Polygon", "coordinates": [ring]}}))
    return path


@pytest.mark.parametrize("offset", [(0, 0), (640, 320)], ids=["Aperio", "Leica, with bounds"])
def test_tiles_heatmap_and_geojson_land_where_the_pixels_say(tmp_path, offset):
    pixels, target = positions(768, 1024), (640, 128, 896, 320)
    if any(offset):
        path = write_leica(tmp_path / "a.scn", pixels, offset, (2000, 1500))
    else:
        path = write_slide(tmp_path / "a.svs", pixels, quality=95)
    tiles = run(Locator(target=target), [path], tmp_path / "out").tiles

    assert len(tiles) == 16 * 12
    assert tiles[["x", "y"]].to_numpy() + 32 - offset == pytest.approx(tiles[["seen_x", "seen_y"]].to_numpy(), abs=3)

    features = json.loads((tmp_path / "out/geojson/a.geojson").read_text())["features"]
    hits = [f["geometry"]["coordinates"][0] for f in features if f["properties"]["classification"]["name"] == "hit"]
    assert len(hits) == 12
    assert (*np.min(hits, axis=(0, 1)), *np.max(hits, axis=(0, 1))) == target  # QuPath counts from the bounds.

    left, top = MAP_CORNER
    page = np.asarray(Image.open(tmp_path / "out/heatmaps/a.spot.png").convert("RGB")).astype(int)
    picture = page[top : top + MAP_PX * 3 // 4, left : left + MAP_PX]
    redness = picture[..., 0] - picture[..., 2]
    rows, columns = np.nonzero(redness > (redness.max() + np.median(redness)) / 2)
    red_box = np.array([columns.min(), rows.min(), columns.max(), rows.max()]) * 1024 / MAP_PX
    assert red_box == pytest.approx(target, abs=16)


def test_qupath_annotations_are_shifted_by_the_bounds(tmp_path):
    path = write_leica(tmp_path / "a.scn", PIXELS, (640, 320), (1500, 900))
    tiles = predict_slide(Locator(), path, annotations=outline(tmp_path / "a.geojson", 64, 128, 192, 192)).tiles
    assert tiles[["x", "y"]].to_numpy().tolist() == [[704, 448], [768, 448]]
    with pytest.raises(ZooError, match="wholly outside"):
        predict_slide(Locator(), path, annotations=outline(tmp_path / "b.geojson", 5000, 5000, 6000, 6000))


def test_a_bad_slide_is_listed_and_an_empty_one_gets_no_class(tmp_path, capsys):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/bad.svs").write_text("not a slide")
    write_slide(tmp_path / "in/empty.svs", glass(256, 256))
    write_slide(tmp_path / "in/good.svs", PIXELS)
    results = run(Locator(), [tmp_path / "in"], tmp_path / "out")
    assert list(results.failed) == ["bad"]
    assert "unsupported format" in results.failed["bad"]
    assert "empty: no tissue" in capsys.readouterr().err

    write_predictions(tmp_path / "out", Predictions(results.tiles, Locator.tasks), slides=results.slides)
    slides = pd.read_csv(tmp_path / "out/slides.csv", index_col="slide")
    assert slides["status"].to_dict() == {"bad": "failed", "empty": "no tissue", "good": "ok"}
    assert slides["tiles"].to_dict() == {"bad": 0, "empty": 0, "good": 24}
    assert results.tiles["slide"].unique().tolist() == ["good"]


def test_a_rerun_skips_a_slide_until_anything_that_it_depends_on_changes(tmp_path):
    path, out, model = write_slide(tmp_path / "a.svs", PIXELS), tmp_path / "out", Locator()
    slides = slide_table([path])[0]

    def tiles_run(**tiling):
        model.seen = 0
        predict_slides(model, slides, out, **tiling)
        return model.seen

    first = predict_slides(model, slides, out)
    assert tiles_run() == 0
    pd.testing.assert_frame_equal(predict_slides(model, slides, out).tiles, first.tiles)
    slides["patient"] = "P1"
    assert set(predict_slides(model, slides, out).tiles["patient"]) == {"P1"}
    assert model.seen == 0

    model.fingerprint = "second"
    assert tiles_run() == 24
    os.utime(path, ns=(1, 1))
    assert tiles_run() == 24
    (out / "heatmaps/a.spot.png").unlink()
    assert tiles_run() == 24
    (out / ".slides/a.parquet").write_text("half a file")
    assert tiles_run() == 24
    assert tiles_run(cap=5) == 5
    slides["mpp"] = 0.25
    assert tiles_run() == 6
    slides["annotations"] = str(outline(tmp_path / "a.json", 0, 0, 128, 128))
    assert tiles_run() == 1
    outline(tmp_path / "a.json", 0, 0, 256.0, 128)
    assert (tiles_run(), tiles_run()) == (2, 0)


def test_a_slide_interrupted_while_writing_is_done_again(tmp_path, monkeypatch):
    path, model = write_slide(tmp_path / "a.svs", PIXELS), Locator()

    def full_disk(*args, **kwargs):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(pd.DataFrame, "to_parquet", full_disk)
        with pytest.raises(OSError, match="No space"):
            run(model, [path], tmp_path / "out")
    assert len(run(model, [path], tmp_path / "out").tiles) == 24
    assert model.seen == 48


def test_a_slide_that_now_fails_keeps_no_stale_heatmap(tmp_path):
    path = write_slide(tmp_path / "a.svs", PIXELS)
    run(Locator(), [path], tmp_path / "out")
    (tmp_path / "out/heatmaps/mine.png").write_text("the user's")
    path.write_bytes(path.read_bytes()[:5000])
    assert run(Locator(), [path], tmp_path / "out").failed
    assert [file.name for file in (tmp_path / "out").rglob("*") if file.is_file()] == ["mine.png"]


def test_slides_with_one_stem_never_overwrite_each_other(tmp_path):
    names = ["x/case.svs", "y/case.svs", "y/CASE.tif"]
    paths = [write_slide(tmp_path / name, PIXELS[:, : 128 * count]) for count, name in enumerate(names, 1)]
    together = run(Locator(), [*paths, paths[0]], tmp_path / "together")
    assert together.tiles["slide"].value_counts().to_dict() == {"x/case.svs": 8, "y/case.svs": 16, "CASE": 24}
    assert together.tiles["name"].is_unique
    for path in paths[:2]:
        run(Locator(), [path], tmp_path / "apart")
    for out, counts in (("together", [8, 16, 24]), ("apart", [8, 16])):
        files = list((tmp_path / out / "geojson").iterdir())
        assert sorted(len(json.loads(file.read_text())["features"]) for file in files) == counts


def test_a_slide_id_cannot_lead_out_of_the_folder(tmp_path):
    slides = slide_table([write_slide(tmp_path / "a.svs", PIXELS)])[0].assign(slide="../../é: 1")
    assert set(predict_slides(Locator(), slides, tmp_path / "out").tiles["slide"]) == {"../../é: 1"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.svs", "out"]
    assert len(list((tmp_path / "out/heatmaps").glob("*.png"))) == 1


def test_a_model_without_a_pixel_size_is_refused_once(tmp_path):
    with pytest.raises(ZooError, match=r"cannot be run on slides.*no pixel size"):
        run(replace(Locator(), tile=TileSpec(64)), [tmp_path / "a.svs"], tmp_path / "out")
