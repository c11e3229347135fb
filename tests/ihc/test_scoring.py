import json
import shutil

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile

import zoo
from zoo.cli.main import main
from zoo.errors import ZooError
from zoo.ihc.inputs import list_slides
from zoo.ihc.outlines import Outlines
from zoo.images import decode, encode
from zoo.predictions.table import read_predictions
from zoo.slides.reader import open_slide
from zoo.synthetic.ihc import Staining, make_ihc_slide
from zoo.synthetic.writer import write_slide

BLUE, BROWN = (150, 170, 210), (130, 90, 60)


def outline(path, **boxes):
    features = [
        {"type": "Feature", "geometry": shapely.box(*box).__geo_interface__, "properties": {"classification": name}}
        for name, box in boxes.items()
    ]
    path.write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    return str(path)


def brown_corner(path, height=300, width=600):
    """An image at 2 microns per pixel, whose top left 150 by 300 px is positive."""
    pixels = np.full((height, width, 3), BLUE, np.uint8)
    pixels[:150, :300] = BROWN
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(encode(pixels, ".png"))
    return path


@pytest.mark.parametrize(("share", "mpp", "membranous"), [(0.15, 0.5, False), (0.5, 1, True), (1, 2, False)])
def test_the_planted_share_is_found_at_any_magnification(tmp_path, share, mpp, membranous):
    planted = make_ihc_slide(tmp_path / "a.svs", share, size_um=1000, mpp=mpp, staining=Staining(membranous=membranous))
    slide = zoo.ihc.score(tmp_path / "a.svs", tmp_path / "out").slides.iloc[0]
    assert slide["percent_positive"] == pytest.approx(100 * planted, abs=3)
    assert slide["regions"] == pytest.approx(np.pi * 460**2 / 60**2, rel=0.1)


@pytest.mark.parametrize(
    "staining",
    [
        Staining(counterstain=0.25, background_dab=0.1),
        Staining(counterstain=1.8, haematoxylin_hue=(0.55, 0.77, 0.33)),
        Staining(glass=(215, 208, 195), background_dab=0.2),
    ],
)
def test_a_negative_slide_stays_negative(tmp_path, staining):
    make_ihc_slide(tmp_path / "a.svs", 0, size_um=700, mpp=2, staining=staining)
    slide = zoo.ihc.score(tmp_path / "a.svs", tmp_path / "out").slides.iloc[0]
    assert (slide["positive_regions"], slide["regions"] > 70) == (0, True)


def test_blocks_cover_the_slide_once_and_regions_and_overlay_are_in_place(tmp_path, capsys):
    brown_corner(tmp_path / "in" / "P1_CD10.png", 300, 1500)
    assert main(["ihc", "score", str(tmp_path / "in"), "--mpp", "2", "--out", str(tmp_path / "out")]) == 0
    assert "Method: DAB optical density, with nothing fitted." in capsys.readouterr().out
    tiles = read_predictions(tmp_path / "out").tiles
    assert (tiles["width"] * tiles["height"]).sum() == pytest.approx(300 * 1500, rel=0.02)
    assert tiles["staining"].eq("positive").tolist() == ((tiles["x"] < 290) & (tiles["y"] < 140)).tolist()
    slide = pd.read_csv(tmp_path / "out" / "slides.csv").iloc[0]
    assert slide[["patient", "stain", "percent_positive", "method"]].tolist() == [
        "P1",
        "CD10",
        pytest.approx(10, abs=0.5),
        "DAB optical density",
    ]
    overlay = decode((tmp_path / "out" / "overlays" / "P1_CD10.overlay.jpg").read_bytes()).astype(int)
    assert overlay[:90, :190, 0].mean() > BROWN[0] + 10
    assert overlay[110:200, :, 0].mean() < BLUE[0] - 10


def test_outlines_confine_the_scoring_and_other_classes_are_left_out(tmp_path):
    for name in "ab":
        brown_corner(tmp_path / f"{name}.png")
    outline(tmp_path / "a.geojson", Tumor=(0, 0, 300, 300))
    outline(tmp_path / "b.geojson", Control=(0, 0, 300, 150))
    (tmp_path / "t.csv").write_text(
        "path,annotations,mpp,stain\na.png,a.geojson,2,\nb.png,b.geojson,2,\nc.png,,2,H&E\n"
    )
    slides = zoo.ihc.score(tmp_path / "t.csv", tmp_path / "out").slides
    assert slides[["percent_positive", "regions"]].to_numpy(float).ravel() == pytest.approx([50, 100, 0, 150], abs=1)


def test_masks_and_outlines_label_the_regions_that_they_mark(tmp_path):
    regions = np.repeat(np.arange(1, 5), 30)[None].repeat(30, axis=0)
    mask = np.zeros((15, 60, 3), np.uint8)  # At half scale.
    mask[:5, :30], mask[:2, :15], mask[:1, 15:30], mask[:1, 30:45] = (0, 0, 255), *[(255, 0, 0)] * 3
    (tmp_path / "m.png").write_bytes(encode(mask, ".png"))
    drawn = outline(tmp_path / "a.geojson", Negative=(0, 0, 100, 30), Positive=(30, 0, 60, 30))
    with open_slide(brown_corner(tmp_path / "a.png", 30, 120), 2) as slide:
        for outlines, expected in (
            (Outlines(slide, mask=str(tmp_path / "m.png")), [1, 0, -1, -1]),  # 40% red, 20% red, 7% marked, unmarked
            (Outlines(slide, drawn), [0, 1, 0, -1]),
        ):
            assert outlines.region_labels((0, 0, 120, 30), regions, 0.3).tolist() == expected
        with pytest.raises(ZooError, match="no red or blue"):
            Outlines(slide, mask=str(white(tmp_path)))


def white(folder):
    (folder / "white.png").write_bytes(encode(np.full((30, 120, 3), 255, np.uint8), ".png"))
    return folder / "white.png"


def test_a_slide_that_cannot_be_scored_says_why_and_costs_no_other(tmp_path):
    folder = brown_corner(tmp_path / "in" / "good.png").parent
    white(folder)
    (folder / "cut.png").write_bytes((folder / "good.png").read_bytes()[:300])
    (folder / "pink.png").write_bytes(encode(np.full((90, 90, 3), (230, 140, 200), np.uint8), ".png"))
    path = write_slide(folder / "rotten.svs", decode((folder / "good.png").read_bytes()), mpp=2, downsamples=(1,))
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as file:
        file.seek(tiff.pages[0].dataoffsets[0])
        file.write(bytes(200))
    assert main(["ihc", "score", str(folder), "--mpp", "2", "--out", str(tmp_path / "out")]) == 1
    slides = pd.read_csv(tmp_path / "out" / "slides.csv", index_col="slide")
    assert slides["percent_positive"].dropna().to_dict() == {"good": pytest.approx(25, abs=1)}
    for name, cause in {"white": "no tissue", "cut": "cut.png", "pink": "as H&E is", "rotten": "corrupt"}.items():
        assert cause in slides["status"][name]


def test_glass_alone_gives_a_table_with_no_percentage(tmp_path):
    slides = zoo.ihc.score(white(tmp_path), tmp_path / "out", mpp=2).slides
    assert slides["percent_positive"].isna().all()
    assert read_predictions(tmp_path / "out").tiles.empty


def test_a_failed_run_leaves_the_earlier_scores(tmp_path):
    zoo.ihc.score(brown_corner(tmp_path / "a.png"), tmp_path / "out", mpp=2)
    with pytest.raises(ZooError, match="too coarse"):
        zoo.ihc.score(tmp_path / "a.png", tmp_path / "out", mpp=20)
    assert len(read_predictions(tmp_path / "out").tiles) == pytest.approx(200, abs=2)
    assert (tmp_path / "out" / "overlays" / "a.overlay.jpg").is_file()


def test_slides_named_alike_in_patients_folders_stay_apart(tmp_path):
    shutil.copytree(brown_corner(tmp_path / "A" / "CD10.png").parent, tmp_path / "B")
    shutil.copy(tmp_path / "A" / "CD10.png", tmp_path / "A" / "CD10.mask.png")
    slides = list_slides(tmp_path)
    assert slides[["slide", "patient"]].to_numpy().tolist() == [["A_CD10", "A"], ["B_CD10", "B"]]
    assert slides["mask"].notna().tolist() == [True, False]


@pytest.mark.slow
def test_real_tiles_are_near_their_masks_share_of_positive_cells(real_data, tmp_path):
    slides = zoo.ihc.score(real_data / "ihc", tmp_path, mpp=0.25).slides.set_index("slide")
    shares = {}
    for name in slides.index:
        red, _, blue = (decode((real_data / "ihc" / f"{name}.mask.png").read_bytes()) > 127).sum(axis=(0, 1))
        shares[name] = 100 * red / (red + blue)
    assert slides["mean_dab_percent"].sort_values().index.tolist() == sorted(shares, key=shares.get)


def test_one_pixel_size_for_many_slides_does_not_rescale_those_that_state_their_own(tmp_path):
    for name, mpp in (("P1_CD10.svs", 0.25), ("p1_BCL6.svs", None)):
        write_slide(tmp_path / name, np.full((64, 64, 3), BLUE, np.uint8), mpp=mpp)
    slides = list_slides(tmp_path, 0.5)
    assert slides["mpp"].fillna(0).tolist() == [0, 0.5]
    assert slides["patient"].tolist() == ["P1", "P1"]


@pytest.mark.parametrize(("name", "inside"), [("Tumour area", True), ("Layer 1", True), ("Non-tumor", False)])
def test_an_outline_of_the_tumour_confines_the_scoring_however_it_is_spelt(tmp_path, name, inside):
    outline(tmp_path / "a.geojson", **{name: (0, 0, 32, 64)})
    with open_slide(write_slide(tmp_path / "a.svs", np.full((64, 64, 3), BLUE, np.uint8))) as slide:
        scored = Outlines(slide, str(tmp_path / "a.geojson")).scored((0, 0, 64, 64), (64, 64))
    assert (scored[30, 10], scored[30, 50]) == (inside, not inside)
