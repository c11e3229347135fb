import pytest
from PIL import Image

from tests.made_slides import glass
from zoo.data.cohort import read_cohort
from zoo.data.slide_inputs import slide_table, with_slide_names
from zoo.errors import ZooError
from zoo.spec import TileSpec
from zoo.synthetic.writer import write_slide

TILE = TileSpec(64, 0.5)


def image(path, side):
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(glass(side, side)).save(path)
    return path


def slide(path, mpp=0.5):
    return write_slide(path, glass(64, 64), mpp=mpp)


def test_a_plain_image_is_a_region_only_with_a_pixel_size_and_more_than_one_tile(tmp_path):
    inputs = [image(tmp_path / "tile.png", 64), image(tmp_path / "large.png", 128), tmp_path / "shard.tar"]
    for mpp, regions in ((None, []), (0.25, []), (0.5, ["large"]), (1.0, ["tile", "large"])):
        slides, others = slide_table(inputs, mpp=mpp, tile=TILE)
        assert slides["slide"].tolist() == regions
        assert others == [path for path in inputs if path.stem not in regions]


def test_a_folder_gives_its_slides_without_their_thumbnails_and_a_folder_of_tiles_stays_whole(tmp_path):
    for name in ("b.SVS", "deep/a.tif", "._b.SVS"):
        slide(tmp_path / "slides" / name)
    image(tmp_path / "slides/b thumbnail.png", 300)
    image(tmp_path / "tiles/1.tif", 64)
    slides, others = slide_table([tmp_path / "slides", tmp_path / "tiles"], mpp=0.5, tile=TILE)
    assert slides["slide"].tolist() == ["b", "a"]
    assert others == [tmp_path / "tiles"]


def test_a_table_as_input_gives_ids_pixel_sizes_and_annotations(tmp_path):
    slide(tmp_path / "scans/a.svs")
    image(tmp_path / "scans/r.png", 200)
    rows = [
        "Cohort 1",
        "Case ID;File;MPP;Annotations",
        r"007;scans\a.svs;;a.xml",
        "008;scans/r.png;0,25;",
        "9;gone.svs;;",
    ]
    (tmp_path / "cohort.csv").write_text("\n".join(rows))
    slides, others = slide_table([tmp_path / "cohort.csv"], tile=TILE)
    assert slides.drop(columns=["path", "site"]).astype(object).fillna("").to_numpy().tolist() == [
        ["a", "007", "", str(tmp_path / "a.xml")],
        ["r", "008", 0.25, ""],
        ["gone", "9", "", ""],
    ]
    assert others == []


def test_a_table_beside_the_inputs_is_matched_by_path_or_by_name(tmp_path):
    paths = [slide(tmp_path / name) for name in ("x/a.svs", "y/a.svs", "b.svs", "c.svs")]
    (tmp_path / "t.csv").write_text("slide,path,patient\nS1,y/a.svs,P1\nB.SVS,,P2\nc,,P3\n")
    slides, _ = slide_table(paths, tmp_path / "t.csv")
    assert slides["slide"].tolist() == ["a", "S1", "B.SVS", "c"]
    assert slides["patient"].fillna("").tolist() == ["", "P1", "P2", "P3"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,patient\na.svs,P1\na.svs,P2\n", "more than one patient"),
        ("path,slide\na.svs,S\nb.svs,S\n", "fits more than one file"),
        ("patient,grade\nP1,2\n", "no path column"),
    ],
)
def test_an_unclear_table_is_refused(tmp_path, text, cause):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(ZooError, match=cause):
        slide_table([tmp_path / "t.csv"])


def test_one_pixel_size_for_many_slides_fills_gaps_only(tmp_path, capsys):
    paths = [slide(tmp_path / "own.svs", 0.25), slide(tmp_path / "none.svs", None)]
    assert slide_table(paths, mpp=0.5)[0]["mpp"].fillna(0).tolist() == [0, 0.5]
    assert "own (0.25)" in capsys.readouterr().err
    assert slide_table(paths[:1], mpp=0.5)[0]["mpp"].tolist() == [0.5]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("slide,patient\nx/1.svs,P1\n2.svs,p1\n", ["x/1.svs", "2.svs"]),
        ("path,patient\nx/1.svs,P1\ny/1.svs,P1\n2.svs,p1\n", ["x/1.svs", "y/1.svs", "2"]),
        ("path,slide,patient\nx/1.svs,2,P1\n2.svs,,P1\n", ["2", "2.svs"]),
    ],
)
def test_tiling_and_prediction_find_the_same_slides_under_the_same_ids(tmp_path, text, names):
    for name in ("x/1.svs", "y/1.svs", "2.svs"):
        slide(tmp_path / "scans" / name)
    (table := tmp_path / "scans/t.csv").write_text(text)
    predicted, tiled = slide_table([table])[0], with_slide_names(read_cohort(table))
    assert predicted["slide"].tolist() == tiled["slide"].tolist() == names
    assert predicted["path"].tolist() == tiled["path"].tolist()
    assert set(predicted["patient"]) == {"P1"}


def test_a_file_named_007_finds_the_row_that_a_spreadsheet_saved_as_7(tmp_path):
    (tmp_path / "t.csv").write_text("slide,patient\n7,P1\n8,P2\n008,P3\n")
    slides, _ = slide_table([slide(tmp_path / "007.svs"), slide(tmp_path / "008.svs")], tmp_path / "t.csv")
    assert slides["patient"].tolist() == ["P1", "P3"]


@pytest.mark.parametrize("mpp", [0, -0.5, 250])
def test_an_impossible_pixel_size_does_not_turn_a_region_into_one_tile(tmp_path, mpp):
    with pytest.raises(ZooError, match="no scan's microns per pixel"):
        slide_table([image(tmp_path / "large.png", 128)], mpp=mpp, tile=TILE)


def test_a_slide_given_as_the_table_is_called_an_image(tmp_path):
    with pytest.raises(ZooError, match="is an image, not a table"):
        read_cohort(slide(tmp_path / "a.SVS"))
