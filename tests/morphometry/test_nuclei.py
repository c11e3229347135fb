import cv2
import numpy as np
import pytest

from benchmarks.nuclei import TUNING_SITES, f1_at_half
from zoo.images import decode
from zoo.morphometry.nuclei import segment
from zoo.synthetic.nuclei import draw_nuclei


def test_f1_counts_only_overlaps_above_a_half():
    truth = np.array([[1, 1, 1, 1, 0, 2, 2, 2, 2, 0, 3]])
    found = np.array([[7, 7, 7, 0, 0, 4, 4, 0, 0, 0, 0]])
    assert f1_at_half(found, truth) == pytest.approx(2 * 1 / (2 + 3))


@pytest.mark.parametrize(("mpp", "per_mm2"), [(0.25, 6000), (0.5, 400), (0.5, 6000), (1.0, 2500)])
def test_drawn_nuclei_are_found_at_any_magnification_and_cellularity(mpp, per_mm2):
    pixels, truth = draw_nuclei((round(200 / mpp), round(150 / mpp)), mpp, per_mm2=per_mm2)
    labels = segment(pixels, mpp)
    assert labels.shape == truth.shape
    assert f1_at_half(labels, truth) > 0.92


def test_two_touching_nuclei_are_split_and_a_vesicular_one_is_whole():
    pixels, _ = draw_nuclei((160, 100), per_mm2=0)
    for x in (40, 55, 110):
        cv2.circle(pixels, (x, 50), 8 if x < 100 else 11, (90, 50, 140), -1)
    cv2.circle(pixels, (110, 50), 8, (170, 130, 190), -1)
    cv2.circle(pixels, (110, 50), 2, (70, 40, 120), -1)
    labels = segment(pixels)
    assert labels.max() == 3
    assert sorted(labels[50, [40, 55, 110]]) == [1, 2, 3]
    assert (labels == labels[50, 110]).sum() == pytest.approx(np.pi * 11**2, rel=0.25)


def test_red_cells_bare_neuropil_and_glass_hold_no_nuclei():
    pixels, _ = draw_nuclei((200, 200), per_mm2=0)
    pixels[:, 140:] = 245
    cv2.circle(pixels, (60, 60), 7, (225, 70, 90), -1)
    assert segment(pixels).max() == 0


@pytest.mark.parametrize("shape", [(1, 1), (3, 90), (40, 40)])
@pytest.mark.parametrize("level", [0, 255])
def test_tiny_and_flat_images_give_empty_labels(shape, level):
    assert np.array_equal(segment(np.full((*shape, 3), level, np.uint8), 0.25), np.zeros(shape))


@pytest.mark.slow
def test_organs_that_no_setting_was_chosen_on_reach_the_target(real_data):
    paths = [path for path in (real_data / "nuclei").glob("*.jpg") if path.name.split("-")[1] not in TUNING_SITES]
    truths = [cv2.imread(str(path.with_suffix(".labels.png")), cv2.IMREAD_UNCHANGED) for path in paths]
    found = [segment(decode(path.read_bytes()), 0.25) for path in paths]
    assert np.mean(list(map(f1_at_half, found, truths))) >= 0.65
