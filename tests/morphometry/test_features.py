import cv2
import numpy as np
import pytest
from scipy import stats
from skimage.feature import graycomatrix, graycoprops

from zoo.morphometry.names import SUB_VISUAL, VISUAL
from zoo.morphometry.texture import co_occurrence, count_levels, haralick, sub_visual_features
from zoo.morphometry.visual import measure_nuclei, visual_features


def test_there_are_as_many_features_as_in_the_paper():
    assert (len(VISUAL), len(SUB_VISUAL)) == (24, 171)


def test_an_ellipse_has_its_own_geometry_in_microns_and_a_cut_nucleus_has_none():
    y, x = np.indices((100, 100))
    labels = (((x - 50) / 20) ** 2 + ((y - 50) / 10) ** 2 <= 1).astype(np.int32)  # Half axes of 10 and 5 µm.
    labels[:6, 45:56] = 2
    whole, cut = measure_nuclei(labels, np.full(labels.shape, 0.8), np.full(labels.shape, 0.3)).to_dict("records")
    expected = {"area_um2": 157.1, "perimeter_um": 48.44, "long_axis_um": 20, "short_axis_um": 10, "solidity": 1}
    expected |= {"eccentricity": 0.866, "circularity": 0.841, "haematoxylin": 0.8, "eosin": 0.3, "neighbour_um": 23.75}
    assert {name: whole[name] for name in expected} == pytest.approx(expected, rel=0.05)
    assert np.isnan(cut["area_um2"])


def test_a_lattice_has_its_known_cellularity_spacing_and_clusters():
    labels = np.zeros((120, 120), np.int32)
    for number, (row, column) in enumerate(np.ndindex(5, 5), 1):
        cv2.rectangle(labels, (8 + 24 * column, 8 + 24 * row, 8, 8), number, -1)
    stain = np.where(labels > 0, 1.0, 0.2)
    found = visual_features(measure_nuclei(labels, stain, stain), 60 * 60, 0.2)
    assert found.keys() == VISUAL.keys()
    expected = {"nuclei_per_mm2": 1e6 / 144, "neighbour_distance_um_mean": 12, "nuclear_area_share": 1 / 9}
    expected |= {"clustered_share": 21 / 25, "nucleus_contrast": 0.8}  # A corner has only two near neighbours.
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_texture_agrees_with_scikit_image():
    plane = cv2.blur(np.random.default_rng(0).integers(0, 256, (50, 70), np.uint8), (3, 3))
    theirs = graycomatrix(plane >> 3, [4], np.arange(4) * np.pi / 4, 32, symmetric=True).sum(3, keepdims=True)
    counts = co_occurrence(plane, np.ones(plane.shape, bool), 4)
    assert np.array_equal(counts, theirs[..., 0, 0])
    ours = haralick(counts)
    for name in ("contrast", "correlation", "homogeneity", "variance"):
        assert ours[name] == pytest.approx(graycoprops(theirs, name).item())
    assert ours["energy"] == pytest.approx(graycoprops(theirs, "ASM").item())
    assert ours["entropy"] == pytest.approx(graycoprops(theirs, "entropy").item() / np.log(2))
    assert ours["sum_variance"] == pytest.approx(4 * ours["variance"] - ours["contrast"])


def test_intensity_describes_the_tissue_alone():
    pixels = np.random.default_rng(0).gamma(4, 15, (40, 60, 3)).clip(0, 255).astype(np.uint8)
    tissue, stain = np.indices((40, 60))[1] < 30, np.full((40, 60), 0.6, np.float32)
    pixels[~tissue] = 255
    found, red = sub_visual_features(*count_levels(pixels, stain, stain, tissue)), pixels[tissue][:, 0].astype(float)
    assert found.keys() == SUB_VISUAL.keys()
    ours = [found[f"red_{name}"] for name in ("mean", "sd", "skewness", "kurtosis")]
    assert ours == pytest.approx([red.mean(), red.std(), stats.skew(red), stats.kurtosis(red)])
    assert found["haematoxylin_median"] == pytest.approx(0.6)
