import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.ihc.superpixels import cut_patches, find_superpixels, region_areas, region_boxes


def test_regions_have_the_stated_size_and_follow_a_zones_edge():
    pixels = np.full((300, 300, 3), (150, 170, 210), np.uint8)
    brown = np.zeros((300, 300), bool)
    brown[:, :130] = True  # A plain grid would cut a third off each region along this edge.
    pixels[brown] = (130, 90, 60)
    regions = find_superpixels(pixels, np.ones((300, 300), bool))
    assert np.median(region_areas(regions)) == pytest.approx(30**2, rel=0.05)
    assert set(region_areas(regions, brown) / region_areas(regions)) == {0, 1}


@given(st.integers(1, 130), st.integers(1, 130), st.integers(0, 99))
def test_regions_lie_on_tissue_and_a_patch_shows_its_own_region_alone(height, width, seed):
    rng = np.random.default_rng(seed)
    tissue = np.add.outer(np.arange(height), np.arange(width)) > rng.integers(100)
    regions = find_superpixels(rng.integers(100, 200, (height, width, 3)).astype(np.uint8), tissue)
    assert not regions[~tissue].any()
    numbered = np.repeat(regions[..., None], 3, axis=2).astype(np.uint8)
    patches = cut_patches(numbered, regions, region_boxes(regions))
    assert [set(patch.ravel()) - {255} for patch in patches] == [{n + 1} for n in range(regions.max())]
