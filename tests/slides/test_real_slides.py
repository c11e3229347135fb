import numpy as np
import openslide
import pytest

from zoo import images
from zoo.slides.reader import open_slide
from zoo.slides.tiling import plan_tiles
from zoo.slides.tissue import find_tissue
from zoo.spec import TileSpec

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("name", "most", "mean_reduced"), [("cmu-1-small-region.svs", 0, 0.4), ("tcga-cr-7395-01a-01-ts1.svs", 1, 1.5)]
)
def test_direct_decoding_matches_openslide_on_real_aperio_slides(real_data, name, most, mean_reduced):
    path = real_data / "slides" / name
    with open_slide(path, 0.5) as slide:
        assert slide.pyramid.direct_page(0)
        expected = np.asarray(openslide.OpenSlide(path).read_region((0, 0), 0, slide.size))[..., :3]
        largest = np.abs(slide.read(0, 0, *slide.size).astype(np.int16) - expected).max()
        means = []
        for factor in (2, 4, 8):
            reduced = np.empty((2048 // factor, 2048 // factor, 3), np.uint8)
            slide.cut(slide.scale(0, factor), 0, 0, reduced)
            means.append(np.abs(reduced.astype(int) - images.resize(expected[:2048, :2048], len(reduced))).mean())
    assert largest <= most
    assert max(means) <= mean_reduced


def kept(path, mpp):
    with open_slide(path, mpp) as slide:
        plan = plan_tiles(slide, TileSpec(min(64, *slide.size), mpp))
        return [corner for block in plan.blocks for corner in plan.read(block)[0].tolist()]


@pytest.mark.parametrize("mpp", [0.5, 2, 8])
@pytest.mark.parametrize("name", ["no-tissue.jpg", "no-tissue-red-pen.jpg", "almost-white-ihc.jpg"])
def test_real_glass_and_pen_give_no_tiles(real_data, name, mpp):
    assert kept(real_data / "tissue" / name, mpp) == []


def test_real_pen_is_masked_and_the_tissue_beside_it_is_kept(real_data):
    for name, mpp, pen, tissue in [
        ("tcga-green-pen.jpg", 3, [(400, 100), (250, 350), (280, 560)], [(100, 200), (600, 300), (500, 560)]),
        ("wsi-blue-pen.jpg", 40, [(160, 68)], [(60, 85), (100, 20)]),
        ("diagnostic-slide-thumb-rgb.jpg", 20, [(230, 340), (250, 495)], [(150, 400), (170, 170)]),
    ]:
        with open_slide(real_data / "tissue" / name, mpp) as slide:
            found = find_tissue(slide)
        step = found.downsample[0]
        assert [found.mask[int(y / step), int(x / step)] for x, y in pen + tissue] == [False] * len(pen) + [True] * len(
            tissue
        )


def test_real_regions_that_are_all_tissue_keep_every_tile(real_data):
    for path in real_data.glob("glioma/*.jpg"):
        assert len(kept(path, 0.5)) == 16 * 16
    for name in ("22_2", "34_3", "6_2"):
        with open_slide(real_data / "ihc" / f"{name}.jpg", 0.25) as slide:
            assert find_tissue(slide).mask.mean() > 0.95
