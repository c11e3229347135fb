import json

import numpy as np
import pytest
from skimage.color import combine_stains, rgb2lab

from zoo.errors import ZooError
from zoo.images import decode
from zoo.slides.stains import H_DAB, HE, deconvolve, estimate, fit_reference, normalise

pytestmark = pytest.mark.filterwarnings("error")
both_methods = pytest.mark.parametrize("method", ["macenko", "reinhard"])

OTHER_LAB = np.array([[0.56, 0.76, 0.33], [0.16, 0.94, 0.30]])


def amounts(seed=0):
    """Pixels of haematoxylin alone, of eosin alone, and of both."""
    rng = np.random.default_rng(seed)
    return rng.uniform(0.4, 1.1, (64, 64, 2)) * rng.choice([[1, 0], [0, 1], [1, 1]], (64, 64))


def stained(amount, stains=HE):
    return np.rint(255 * np.exp(-amount @ stains)).astype(np.uint8)


def difference(a, b):
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize("stains", [HE, H_DAB])
def test_deconvolution_recovers_what_scikit_image_mixed(stains):
    three = np.dstack([amounts(), np.zeros((64, 64))]) / -np.log(1e-6)  # Its unit of density.
    pixels = np.rint(255 * combine_stains(three, np.vstack([stains, np.cross(*stains)]))).astype(np.uint8)
    assert deconvolve(pixels, stains) == pytest.approx(amounts(), abs=0.03)


def test_macenko_finds_the_stains_that_were_used():
    assert np.array(estimate(stained(amounts(), OTHER_LAB), "macenko")["stains"]) == pytest.approx(OTHER_LAB, abs=0.02)


def test_macenko_brings_another_labs_staining_of_a_section_to_the_reference():
    ours, theirs = stained(amounts()), stained(amounts() * (1.3, 0.8), OTHER_LAB)
    reference = json.loads(json.dumps(fit_reference([stained(amounts(seed)) for seed in (1, 2, 3)], "macenko")))
    assert difference(theirs, ours) > 15
    assert difference(normalise(theirs, reference), ours) < 3
    assert difference(normalise(ours, reference), ours) < 1.5


def test_reinhard_gives_a_tile_the_references_mean_and_spread_in_lab():
    ours, theirs = stained(amounts()), stained(amounts(1) * (1.3, 0.8), OTHER_LAB)
    result = rgb2lab(normalise(theirs, json.loads(json.dumps(fit_reference([ours], "reinhard")))))
    for moment in (np.mean, np.std):
        assert moment(result, axis=(0, 1)) == pytest.approx(moment(rgb2lab(ours), axis=(0, 1)), abs=1)


@both_methods
def test_glass_and_faint_tiles_come_back_unharmed(method):
    reference = fit_reference([stained(amounts() * 1.5)], method)
    glass = np.random.default_rng(0).normal(225, 1.5, (64, 64, 3)).astype(np.uint8)
    speck = glass.copy()
    speck[:6, :6] = stained(amounts())[:6, :6]
    for tile in (glass, speck, stained(amounts() * 0.06), glass * 0, glass | 255, glass[:1, :1]):
        assert np.array_equal(normalise(tile, reference), tile)
    slide = estimate(stained(amounts()), method)
    assert difference(normalise(glass, reference, slide), glass) < 0.1
    with pytest.raises(ZooError, match="enough H&E stain"):
        fit_reference([glass], method)


def test_macenko_invents_no_nuclei_in_eosin_alone():
    eosin = stained(amounts() * (0, 1))
    assert np.array_equal(normalise(eosin, fit_reference([stained(amounts())], "macenko")), eosin)


@both_methods
def test_pooled_statistics_keep_a_slides_dark_tile_darker(method):
    tiles, reference = [stained(amounts() * 1.3), stained(amounts() * 0.8)], fit_reference([stained(amounts())], method)
    pooled = [normalise(tile, reference, estimate(tiles, method)) for tile in tiles]
    assert difference(*pooled) > 3 * difference(*(normalise(t, reference) for t in tiles))


@pytest.mark.slow
@both_methods
def test_real_patients_grow_alike_and_real_glass_stays(real_data, method):
    tiles = [decode(path.read_bytes()) for path in sorted((real_data / "gbmatch/tiles").iterdir())[::18]]
    reference = fit_reference(tiles, method)

    def spread(images):
        return np.std([np.median(image[::8, ::8], axis=(0, 1)) for image in images], axis=0).mean()

    assert spread(normalise(tile, reference) for tile in tiles) < 0.8 * spread(tiles)
    for name in ("no-tissue.jpg", "almost-white-ihc.jpg"):
        glass = decode((real_data / "tissue" / name).read_bytes())
        assert np.array_equal(normalise(glass, reference), glass)
