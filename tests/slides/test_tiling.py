from collections import Counter

import cv2
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

from tests.made_slides import centres, glass, positions, spoil, tissue
from zoo import images
from zoo.errors import ZooError
from zoo.parallel import ordered_map
from zoo.slides import grid, reader
from zoo.slides.direct import TiledPage
from zoo.slides.grid import Layout, tile_grid
from zoo.slides.reader import Scale, open_slide
from zoo.slides.tiling import plan_tiles
from zoo.slides.tissue import TissueMask
from zoo.spec import TileSpec
from zoo.synthetic.writer import write_slide

SMALL = TileSpec(64, 0.5)


def read_all(plan, out_px=None):
    corners, tiles = zip(*ordered_map(lambda block: plan.read(block, out_px), plan.blocks, 4), strict=True)
    return np.concatenate(corners), np.concatenate(tiles)


@pytest.fixture(scope="module")
def position_slide(tmp_path_factory):
    return write_slide(tmp_path_factory.mktemp("slide") / "a.svs", positions(1403, 1801), quality=95)


@pytest.fixture(scope="module")
def drawn():
    return tissue(1024, 1280)


@given(
    mpp=st.floats(0.1, 1),
    size_px=st.integers(48, 150),
    overlap=st.sampled_from([0, 0.25, 0.5]),
    out_px=st.sampled_from([None, 24, 32, 160]),
)
def test_each_tile_shows_the_place_and_the_microns_that_it_claims(position_slide, mpp, size_px, overlap, out_px):
    with open_slide(position_slide, mpp) as slide:
        plan = plan_tiles(slide, TileSpec(size_px, 0.5, overlap), cap=12, keep_blurred=True)
        corners, tiles = read_all(plan, out_px)
    assert tiles.shape[1:] == (out_px or size_px, out_px or size_px, 3)
    assert plan.side * mpp == pytest.approx(size_px * 0.5, rel=0.025)
    assert centres(tiles) == pytest.approx(corners + plan.side / 2, abs=7)  # Under half a grey level.
    half = tiles.shape[1] // 2
    across = centres(tiles[:, :, -half:])[:, 0] - centres(tiles[:, :, :half])[:, 0]
    assert across.mean() == pytest.approx(plan.side / 2, abs=0.03 * plan.side + 2)
    assert (corners + plan.side <= (1801, 1403)).all()


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 6))
def test_the_grid_is_every_position_that_is_half_tissue_once(seed, side, stride):
    mask = np.random.default_rng(seed).random((17, 23)) < 0.5
    found = TissueMask(mask, np.zeros_like(mask), glass(17, 23), (230, 170))
    corners = tile_grid(found, Layout(Scale(0, 2, 2.0, (115, 85)), side * 5, stride * 5))
    places = [(x, y) for y in range(0, 18 - side, stride) for x in range(0, 24 - side, stride)]
    assert corners.tolist() == [[10 * x, 10 * y] for x, y in places if mask[y : y + side, x : x + side].mean() >= 0.5]


def test_20x_and_40x_scans_give_the_same_tiles(tmp_path, drawn):
    halved = cv2.resize(drawn, (640, 512), interpolation=cv2.INTER_AREA)
    results = []
    for pixels, mpp in ((drawn, 0.25), (halved, 0.5)):
        with open_slide(write_slide(tmp_path / f"{mpp}.svs", pixels, mpp=mpp, quality=95)) as slide:
            results.append(read_all(plan_tiles(slide, SMALL)))
    (fine_corners, fine), (corners, coarse) = results
    assert len(corners) == 80
    assert np.array_equal(fine_corners, 2 * corners)
    assert cv2.absdiff(fine, coarse).mean() < 2


@pytest.mark.parametrize(
    ("codec", "mpp", "most"),
    [("jpeg", 0.25, 0.5), ("jpeg2000", 0.25, 1.2), ("deflate", 0.25, 0.01), ("jpeg", 0.23, 0.01)],
)
def test_tiles_read_for_the_network_match_the_resized_tiles_of_a_store(tmp_path, drawn, codec, mpp, most):
    with open_slide(write_slide(tmp_path / "a.svs", drawn, mpp=mpp, codec=codec)) as slide:
        plan = plan_tiles(slide, TileSpec(600, 0.25, overlap=0.5))
        (corners, full), (same_corners, reduced) = read_all(plan), read_all(plan, 140)
    assert np.array_equal(corners, same_corners)
    assert cv2.absdiff(reduced, np.stack([images.resize(tile, 140) for tile in full])).mean() < most


def count_decodes(monkeypatch):
    counts, decode = Counter(), TiledPage.decode
    monkeypatch.setattr(TiledPage, "decode", lambda page, *cell: counts.update([cell]) or decode(page, *cell))
    return counts


def test_each_stored_tile_is_decoded_once_and_reduced_however_tiles_overlap(tmp_path, monkeypatch, drawn):
    with open_slide(write_slide(tmp_path / "a.svs", drawn, mpp=0.25)) as slide:
        plan = plan_tiles(slide, TileSpec(256, 0.25, overlap=0.875))
        assert slide.pyramid.direct_page(0)
        counts = count_decodes(monkeypatch)
        assert len(read_all(plan, 64)[0]) == 25 * 33
    assert counts == {(column, row, 4): 1 for column in range(5) for row in range(4)}


def test_a_slide_wider_than_the_cache_is_decoded_about_once(tmp_path, monkeypatch, drawn):
    for module in (grid, reader):
        monkeypatch.setattr(module, "CACHE_BYTES", 6 * 2**20)  # 32 stored tiles; a row has 35.
    with open_slide(write_slide(tmp_path / "a.svs", np.tile(drawn[:512], (1, 7, 1)))) as slide:
        plan = plan_tiles(slide, TileSpec(128, 0.5, overlap=0.5))
        counts = count_decodes(monkeypatch)
        assert len(read_all(plan)[0]) == 7 * 139
    assert counts.total() <= 1.2 * 70


def test_glass_and_blur_are_left_out(tmp_path, drawn):
    pixels = glass(512, 768)
    pixels[128:384, 128:640] = drawn[:256, :512]
    pixels[128:384, 384:640] = cv2.GaussianBlur(drawn[:256, :256], (0, 0), 8)
    with open_slide(write_slide(tmp_path / "a.svs", pixels)) as slide:
        plan = plan_tiles(slide, TileSpec(128, 0.5))
        assert read_all(plan)[0].tolist() == [[128, 128], [256, 128], [128, 256], [256, 256]]
    assert plan.blurred == 4


def test_a_region_and_a_seeded_cap_restrict_the_tiles(position_slide):
    with open_slide(position_slide) as slide:
        inside = plan_tiles(slide, SMALL, within=shapely.box(110, 64, 300, 128)).corners
        assert inside.tolist() == [[128, 64], [192, 64], [256, 64]]
        first, again, other = (plan_tiles(slide, SMALL, cap=20, seed=seed).corners.tolist() for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(map(tuple, first))) == 20


@pytest.mark.parametrize("downsamples", [(1, 4), (1,)])
def test_corrupt_tiles_are_skipped_and_counted_and_too_many_fail_the_slide(tmp_path, drawn, downsamples):
    path, spec = write_slide(tmp_path / "a.svs", drawn, downsamples=downsamples), TileSpec(128, 0.5)
    spoil(path, 0, [6])
    with open_slide(path) as slide:
        plan = plan_tiles(slide, spec)
        corners = read_all(plan)[0]
    assert (len(corners), plan.corrupt) == (76, 4)
    assert not ((corners >= 256) & (corners < 512)).all(axis=1).any()
    spoil(path, 0, range(6, 10))
    with open_slide(path) as slide, pytest.raises(ZooError, match=r"a\.svs is corrupt.*of its 80 tissue tiles"):
        read_all(plan_tiles(slide, spec))


@pytest.mark.parametrize(
    ("mpp", "spec", "cause"),
    [(2, SMALL, "too coarse"), (0.5, TileSpec(2000, 0.5), "smaller than one tile"), (0.5, TileSpec(), "no pixel size")],
)
def test_a_slide_that_cannot_give_such_tiles_says_why(position_slide, mpp, spec, cause):
    with open_slide(position_slide, mpp) as slide, pytest.raises(ZooError, match=cause):
        plan_tiles(slide, spec)
