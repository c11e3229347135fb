import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.ihc.normalisation import StainProfile, find_glass, measure_profile, normalised_stains
from zoo.slides.stains import H_DAB, deconvolve

PURPLE = (0.55, 0.77, 0.33)


def stained(haematoxylin, dab, glass=(255, 255, 255), hue=H_DAB[0]):
    density = np.multiply.outer(haematoxylin, hue) + np.multiply.outer(dab, H_DAB[1])
    return (np.exp(-density) * glass).round().astype(np.uint8)


@given(st.integers(0, 2**32 - 1), st.floats(0.1, 2))
def test_normalising_adds_dab_to_no_pixel_of_any_image(seed, reference):
    rng = np.random.default_rng(seed)
    pixels = rng.integers(rng.integers(0, 220, 3), 256, (40, 40, 3)).astype(np.uint8)
    after = normalised_stains(pixels, measure_profile(pixels.reshape(-1, 3), find_glass(pixels)), reference)
    assert (after[..., 1] <= deconvolve(pixels, H_DAB)[..., 1].clip(0) + 1e-4).all()


@pytest.mark.parametrize(("strength", "glass"), [(0.35, (255, 255, 255)), (1.2, (225, 220, 210))])
def test_the_counterstain_is_matched_and_dab_keeps_its_amount(strength, glass):
    haematoxylin, dab = np.full((20, 20), strength), np.zeros((20, 20))
    dab[:5] = 0.9
    pixels = stained(haematoxylin, dab, glass)
    after = normalised_stains(pixels, measure_profile(pixels.reshape(-1, 3), glass), 0.7)
    assert after[..., 0] == pytest.approx(0.7, abs=0.04)
    assert after[..., 1] == pytest.approx(dab, abs=0.03)


def test_a_purple_counterstain_does_not_pass_for_dab():
    pixels = stained(np.full((20, 20), 1.4), 0, hue=PURPLE)
    assert deconvolve(pixels, H_DAB)[..., 1].min() > 0.15
    assert normalised_stains(pixels, measure_profile(pixels.reshape(-1, 3), (255,) * 3), 0.7)[..., 1].max() < 0.01


def test_black_dust_is_no_dab_but_a_dark_brown_nucleus_is():
    dust, nucleus = normalised_stains(np.array([[(25, 25, 25), (40, 18, 8)]], np.uint8), StainProfile(), 0.7)[0, :, 1]
    assert (dust, nucleus > 2) == (0, True)


def test_glass_is_neither_a_scanners_filler_nor_pale_dab():
    picture = np.full((40, 40, 3), 255, np.uint8)
    picture[:10] = (228, 226, 220)
    assert find_glass(picture) == (228, 226, 220)
    assert find_glass(stained(np.zeros((40, 40)), np.full((40, 40), 0.4))) == (255, 255, 255)
