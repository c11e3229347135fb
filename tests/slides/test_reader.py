import tracemalloc

import numpy as np
import openslide
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from tests.made_slides import GLASS, centres, glass, positions, spoil, tissue, write_leica
from zoo.errors import ZooError
from zoo.slides import reader
from zoo.slides.formats import file_identity
from zoo.slides.reader import NoPixelSize, is_slide, open_slide
from zoo.synthetic.writer import write_slide

PIXELS = tissue(701, 903)


def difference(a, b):
    return np.abs(a.astype(int) - b)


@pytest.fixture(scope="module")
def lossless(tmp_path_factory):
    with open_slide(write_slide(tmp_path_factory.mktemp("slide") / "a.svs", PIXELS, codec="deflate")) as slide:
        yield slide


@given(st.integers(-300, 1000), st.integers(-300, 800), st.integers(1, 600), st.integers(1, 600))
def test_any_box_reads_as_the_source_with_white_outside(lossless, x, y, width, height):
    padded = np.pad(PIXELS, ((300, 700), (300, 700), (0, 0)), constant_values=255)
    assert np.array_equal(lossless.read(x, y, width, height), padded[y + 300 :, x + 300 :][:height, :width])


@pytest.mark.parametrize(("codec", "most"), [("jpeg", 0), ("jpeg-ycbcr", 0), ("jpeg2000", 1)])
def test_direct_decoding_matches_openslide_to_the_edges_without_calling_it(tmp_path, monkeypatch, codec, most):
    path = write_slide(tmp_path / "a.svs", PIXELS, codec=codec)
    expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, (903, 701)))[..., :3]
    with open_slide(path) as slide:
        assert slide.pyramid.direct_page(0)
        monkeypatch.delattr(openslide.OpenSlide, "read_region")
        assert difference(slide.read(0, 0, 903, 701), expected).max() <= most
    assert difference(expected, PIXELS).mean() < 5


@pytest.mark.parametrize("factor", [2, 4, 8])
@pytest.mark.parametrize(("codec", "most"), [("jpeg", 0.6), ("jpeg-ycbcr", 2.5), ("jpeg2000", 2.5)])
def test_reduced_decoding_is_close_to_block_averages(tmp_path, codec, most, factor):
    with open_slide(write_slide(tmp_path / "a.svs", PIXELS[:512, :512], codec=codec, downsamples=(1,))) as slide:
        side = 512 // factor
        averages = slide.read(0, 0, 512, 512).reshape(side, factor, side, factor, 3).mean(axis=(1, 3))
        assert difference(slide.read(0, 0, 512, 512, side), averages).mean() < most


def test_a_level_that_decodes_unlike_openslide_is_left_to_it(tmp_path, monkeypatch):
    path = write_slide(tmp_path / "a.svs", PIXELS)
    monkeypatch.setattr("zoo.slides.direct._ADOBE_RGB_MARKER", b"\xff\xee\x00\x0eAdobe\x00\x64\0\0\0\0\x01")  # YCbCr
    with open_slide(path) as slide:
        assert difference(slide.read(0, 0, 903, 701), PIXELS).mean() < 5
        assert slide.pyramid.direct_page(0) is None


@pytest.mark.parametrize("direct", [True, False])
def test_a_coarser_level_is_read_at_its_real_downsample(tmp_path, direct):
    path = write_slide(tmp_path / "a.svs", positions(1603, 1803), quality=95)
    with open_slide(path, direct=direct) as slide:
        scale = slide.scale_for(4)
        assert (scale.level, scale.factor) == (1, 1)
        assert scale.downsample == pytest.approx(4.007, abs=0.001)
        assert (slide.scale_for(3.5).level, slide.scale_for(8).level) == (0, 1)  # Never a coarser one, enlarged.
        assert centres([slide.read(1400, 1200, 256, 256, 64)])[0] == pytest.approx((1528, 1328), abs=4)


def test_a_slide_without_a_pixel_size_names_itself_and_takes_a_stated_one(tmp_path):
    path = write_slide(tmp_path / "case 7.svs", glass(300, 300), mpp=None)
    with pytest.raises(NoPixelSize, match=r"case 7\.svs states no pixel size.*--mpp"):
        open_slide(path)
    with open_slide(path, 0.25) as slide:
        assert slide.mpp == 0.25
    for nonsense in (0, -1, 250, float("inf")):
        with pytest.raises(ZooError, match="is outside"):
            open_slide(path, nonsense)


@pytest.mark.parametrize(("dpi", "cause"), [((72, 72), "352.8 microns"), ((50_800, 25_400), "0.5 by 1 microns")])
def test_a_nonsense_pixel_size_is_never_used(tmp_path, dpi, cause):
    tifffile.imwrite(tmp_path / "a.tif", glass(300, 300), tile=(256, 256), resolution=dpi, resolutionunit="INCH")
    with pytest.raises(NoPixelSize, match=cause):
        open_slide(tmp_path / "a.tif")


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_plain_region_needs_a_stated_pixel_size(tmp_path, suffix):
    path = tmp_path / f"région{suffix}"
    Image.fromarray(PIXELS).save(path, dpi=(72, 72), compress_level=1)
    assert not is_slide(path)
    with pytest.raises(NoPixelSize):
        open_slide(path)
    with open_slide(path, 0.5) as slide:
        assert np.array_equal(slide.read(400, 450, 503, 251), PIXELS[450:, 400:])
        averages = PIXELS[:696, :896].reshape(87, 8, 112, 8, 3).mean(axis=(1, 3))
        assert difference(slide.read(0, 0, 896, 696, (112, 87)), averages).max() <= 0.5


def test_unscanned_parts_are_white_and_bounds_do_not_move_the_frame(tmp_path):
    with open_slide(write_leica(tmp_path / "a.scn", PIXELS, (600, 400), (2000, 1500))) as slide:
        assert (slide.size, slide.bounds, slide.mpp) == ((2000, 1500), (600, 400, 903, 701), 0.5)
        corner = slide.read(500, 300, 200, 200)
    assert np.array_equal(corner[100:, 100:], PIXELS[:100, :100])
    assert (corner[:100] == 255).all()


def test_an_icc_profile_is_ignored(tmp_path):
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    red, blue = profile.index(b"rXYZ"), profile.index(b"bXYZ")
    profile[red], profile[blue] = profile[blue], profile[red]  # Applying it would swap red and blue.
    path = write_slide(tmp_path / "a.svs", PIXELS, codec="deflate", icc_profile=bytes(profile))
    assert openslide.OpenSlide(path).color_profile is not None
    with open_slide(path) as slide:
        assert np.array_equal(slide.read(0, 0, 903, 701), PIXELS)


def test_each_way_of_failing_to_open_has_its_own_message(tmp_path):
    whole = write_slide(tmp_path / "whole.svs", PIXELS).read_bytes()
    files = {
        "lone.mrxs": (b"\xff\xd8\xff\xe0", "lacks its data folder"),
        "other.isyntax": (b"<DataObject", "unsupported format"),
        "text.svs": (b"<html>404</html>", "unsupported format"),
        "empty.svs": (b"", "truncated"),
        "half.tif": (whole[: len(whole) // 2], "truncated"),
    } | {f"{end}.svs": (whole[:end], "truncated") for end in (6, 100, len(whole) // 2, -20)}
    for name, (content, cause) in files.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ZooError, match=f"{name}.*{cause}") as caught:
            open_slide(tmp_path / name)
        assert "mpp" not in str(caught.value).replace(str(tmp_path), "")
    with pytest.raises(ZooError, match="does not exist"):
        open_slide(tmp_path / "absent.svs")


def test_a_header_that_claims_huge_tiles_is_refused_before_they_are_allocated(tmp_path):
    path = write_slide(tmp_path / "a.svs", glass(200, 200), downsamples=(1,))
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in ("TileWidth", "TileLength"):
            tiff.pages[0].tags[tag].overwrite(16_384)
    with pytest.raises(ZooError, match="claims tiles of 16,384"):
        open_slide(path)


@pytest.mark.parametrize("direct", [True, False])
def test_reading_goes_on_after_a_corrupt_tile(tmp_path, direct):
    path = write_slide(tmp_path / "a.svs", PIXELS)
    spoil(path, 0, [5])
    with open_slide(path, direct=direct) as slide:
        with pytest.raises(ZooError, match="corrupt at x 256, y 256"):
            slide.read(200, 200, 100, 100)
        assert difference(slide.read(520, 0, 300, 700), PIXELS[:700, 520:820]).mean() < 5


def test_a_corrupt_thumbnail_level_is_made_up_from_a_finer_one(tmp_path):
    path = write_slide(tmp_path / "a.svs", tissue(512, 2048), downsamples=(1, 4))
    with open_slide(path) as slide:
        sound = slide.thumbnail(128)
    spoil(path, 1, [1])
    with open_slide(path) as slide:
        assert difference(slide.thumbnail(128), sound).mean() < 3


def test_the_thumbnail_of_a_one_level_slide_takes_bounded_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "_PIECE_PX", 256)
    monkeypatch.setattr(reader, "CACHE_BYTES", 2**20)
    monkeypatch.setattr("zoo.parallel.cores", lambda: 2)

    def render(x, y, width, height):
        return glass(height, width, 100) if (x, y) == (9216, 3072) else None

    with open_slide(write_slide(tmp_path / "a.svs", render, (16_384, 16_384), downsamples=(1,))) as slide:
        tracemalloc.start()
        thumbnail = slide.thumbnail(256)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    expected = glass(256, 256, GLASS)
    expected[48:64, 144:160] = 100
    assert difference(thumbnail, expected).max() <= 1
    assert peak < 4 * 2**20  # The level is 768 MB, and 12 MB even at an eighth of its scale.


def test_an_mrxs_slide_changes_identity_with_its_data_folder(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.mrxs").write_text("the same")
    (tmp_path / "a" / "Data0000.dat").write_text("first")
    before = file_identity(tmp_path / "a.mrxs")
    (tmp_path / "a" / "Data0000.dat").write_text("scanned again")
    assert file_identity(tmp_path / "a.mrxs") != before
