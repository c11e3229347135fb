from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from benchmarks.nuclei import f1_at_half
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.images import encode
from zoo.morphometry import features, regions
from zoo.morphometry.names import IMAGE_FEATURES
from zoo.slides.pyramid import ImagePyramid
from zoo.slides.reader import Slide, open_slide
from zoo.synthetic.nuclei import draw_nuclei
from zoo.synthetic.writer import write_slide


def region(path, mpp=0.5, size=(240, 200), **look):
    pixels, labels = draw_nuclei(size, mpp, **look)
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode(pixels, ".png"))
    return labels


def test_an_image_is_one_case_with_labels_at_its_own_size(tmp_path):
    truth = region(tmp_path / "a.1.png", 0.25, (501, 403), per_mm2=3000, radius_um=4)
    assert (
        main(["grade", "features", str(tmp_path / "a.1.png"), "--out", str(tmp_path), "--mpp", ".25", "--masks"]) == 0
    )
    labels = cv2.imread(str(tmp_path / "a.1.labels.png"), cv2.IMREAD_UNCHANGED)
    assert labels.dtype == np.uint16
    assert f1_at_half(labels, truth) > 0.9
    assert cv2.imread(str(tmp_path / "a.1.overlay.jpg")).shape == (403, 501, 3)
    (row,) = pd.read_csv(tmp_path / "features.csv").to_dict("records")
    assert np.isfinite([row[name] for name in IMAGE_FEATURES]).all()
    assert row["nuclei_per_mm2"] == pytest.approx(3000, rel=0.15)
    assert row["nucleus_area_um2_mean"] == pytest.approx(np.pi * 4**2, rel=0.2)
    assert features(tmp_path, tmp_path / "again", mpp=0.25).table["slide"].tolist() == ["a.1"]


def test_scans_at_20x_and_40x_give_the_same_features(tmp_path):
    pixels, _ = draw_nuclei((768, 768), 0.25)
    write_slide(tmp_path / "40x.svs", pixels, mpp=0.25)
    write_slide(tmp_path / "20x.svs", cv2.resize(pixels, (384, 384), interpolation=cv2.INTER_AREA), mpp=0.5)
    table = features(tmp_path, tmp_path / "out").table
    names = ["nuclei_per_mm2", "nucleus_area_um2_mean", "nucleus_circularity_mean", "grey_texture_contrast_2um"]
    assert table[names].iloc[0].tolist() == pytest.approx(table[names].iloc[1].tolist(), rel=0.06)


def test_the_densest_tiles_are_found_without_segmenting_the_rest(tmp_path, monkeypatch):
    densities = np.random.default_rng(0).permutation(np.geomspace(400, 7000, 16)).reshape(4, 4)
    rows = [np.hstack([draw_nuclei((256, 256), per_mm2=each)[0] for each in row]) for row in densities]
    path = write_slide(tmp_path / "s.svs", np.vstack(rows), downsamples=(1, 4))
    with open_slide(path) as slide:
        tiles = regions.cut_tiles(slide, 128)
        coarse, full = [regions.coarse_count(t) for t in tiles], [regions.segmented(t).count for t in tiles]
    assert spearmanr(coarse, full).statistic > 0.95
    seen, segmented = [], regions.segmented
    monkeypatch.setattr(regions, "segmented", lambda tile: seen.append(tile) or segmented(tile))
    features(path, tmp_path / "out", tile_um=128)
    found = pd.read_csv(tmp_path / "out" / "regions.csv")
    assert densities[found.y // 256, found.x // 256].tolist() == sorted(densities.ravel())[::-1][:5]
    assert len(seen) == 8


@given(st.integers(1, 300), st.integers(1, 300), st.integers(50, 200))
def test_tiles_cover_all_tissue_once(width, height, tile_um):
    slide = Slide(Path("a.png"), ImagePyramid(np.full((height, width, 3), (220, 150, 200), np.uint8)), 1.0)
    covered = np.zeros((height + 200, width + 200), int)
    for x, y, w, h in (tile.box for tile in regions.cut_tiles(slide, tile_um)):
        covered[y : y + h, x : x + w] += 1
    assert covered[:height, :width].all()
    assert covered.sum() == width * height


def test_a_patients_regions_are_the_densest_of_all_their_files(tmp_path):
    for name, per_mm2 in (("a", 1000), ("b", 4000), ("c", 2000)):
        region(tmp_path / f"{name}.png", per_mm2=per_mm2)
    (tmp_path / "t.csv").write_text("Patient ID,path,mpp\n007,a.png,0.5\n007,b.png,0.5\n008,c.png,0.5\n")
    table = features(tmp_path / "t.csv", tmp_path / "out", regions=1).table
    assert table["patient"].tolist() == ["007", "008"]
    assert table["nuclei_per_mm2"].tolist() == pytest.approx([4000, 2000], rel=0.2)


def test_a_broken_or_blank_file_keeps_its_row_and_a_rerun_measures_only_what_changed(tmp_path, monkeypatch):
    region(tmp_path / "in" / "a.png")
    (tmp_path / "in" / "b.png").write_bytes(b"cut short")
    (tmp_path / "in" / "c.png").write_bytes(encode(np.full((99, 99, 3), 245, np.uint8), ".png"))
    first = features(tmp_path / "in", tmp_path / "out", mpp=0.5)
    assert first.table["status"].tolist() == ["ok", "failed", "too few nuclei"]
    assert list(first.failed) == ["b"]
    region(tmp_path / "in" / "b.png")
    seen, segmented = [], regions.segmented
    monkeypatch.setattr(regions, "segmented", lambda tile: seen.append(tile.slide.name) or segmented(tile))
    second = features(tmp_path / "in", tmp_path / "out", mpp=0.5)
    assert seen == ["b"]
    assert second.table["nuclei"].tolist() == [first.table["nuclei"][0]] * 2 + [0]


@pytest.mark.parametrize(("mpp", "message"), [(None, "--mpp"), (2.0, "too coarse")])
def test_an_unknown_or_coarse_pixel_size_is_refused(mpp, message, tmp_path):
    region(tmp_path / "a.png")
    with pytest.raises(ZooError, match=message):
        features(tmp_path / "a.png", tmp_path / "out", mpp=mpp)


def test_a_users_own_labels_are_never_overwritten(tmp_path):
    region(tmp_path / "a.png")
    (tmp_path / "a.labels.png").write_bytes(b"mine")
    features(tmp_path / "a.png", tmp_path, mpp=0.5)
    with pytest.raises(ZooError, match="did not make"):
        features(tmp_path / "a.png", tmp_path, mpp=0.5, masks=True)
    assert (tmp_path / "a.labels.png").read_bytes() == b"mine"


def test_only_tissue_inside_the_tables_annotations_is_measured(tmp_path):
    halves = [draw_nuclei((256, 384), per_mm2=density)[0] for density in (1500, 6000)]
    write_slide(tmp_path / "s.svs", np.hstack(halves))
    (tmp_path / "t.csv").write_text("path,annotations\ns.svs,s.geojson\n")
    for left, half in zip((0, 256), halves, strict=True):  # The same folder: new outlines must be measured anew.
        (tmp_path / "s.geojson").write_text(shapely.to_geojson(shapely.box(left, 0, left + 256, 384)))
        table = features(tmp_path / "t.csv", tmp_path / "out").table
        alone = features(write_slide(tmp_path / f"{left}.svs", half), tmp_path / "alone").table
        assert table["nuclei_per_mm2"].item() == pytest.approx(alone["nuclei_per_mm2"].item(), rel=0.1)
