import cv2
import numpy as np
import pytest

from tests.made_slides import glass, tissue, write_leica
from zoo import images
from zoo.slides.focus import MIN_SHARPNESS, sharpness
from zoo.slides.reader import open_slide
from zoo.slides.tissue import classify, find_tissue

MPP = 8
TISSUE = cv2.resize(tissue(800, 800), (200, 200), interpolation=cv2.INTER_AREA)


def faded(pixels, share, to=243):
    return cv2.convertScaleAbs(pixels, alpha=share, beta=to * (1 - share))


def pale_ihc():
    nuclei = np.random.default_rng(0).random((200, 200, 1))
    return (np.array([216, 215, 207]) - nuclei * [24, 14, 2]).astype(np.uint8)


@pytest.mark.parametrize(
    ("pixels", "colour"),
    [(TISSUE, 243), (faded(TISSUE, 0.15), 243), (TISSUE, (228, 220, 232)), (pale_ihc(), (220, 218, 210))],
    ids=["H&E", "faint", "lilac glass", "pale IHC on grey"],
)
def test_the_mask_is_the_tissue_and_no_more(pixels, colour):
    slide = glass(300, 400, colour)
    slide[:, :60] = 255  # A scanner's filler.
    slide[50:250, 150:350] = pixels
    mask, pen = classify(slide, MPP)
    assert mask[50:250, 150:350].mean() > 0.98
    assert mask.sum() <= 202**2
    assert not pen.any()


@pytest.mark.parametrize(
    "pixels", [TISSUE, faded(TISSUE, 0.2), pale_ihc(), (TISSUE * [0.4, 0.2, 0.45]).astype(np.uint8)]
)
def test_a_region_that_is_all_tissue_stays_all_tissue(pixels):
    assert classify(pixels, MPP)[0].mean() > 0.99


def test_noisy_glass_with_a_shadow_and_a_coverslip_edge_has_no_tissue():
    slide = glass(200, 300, (238, 235, 240)) + np.random.default_rng(0).normal(0, 1, (200, 300, 3))
    slide[:, 250:] -= np.linspace(0, 60, 50)[:, None]
    slide[100:108] -= 90
    assert classify(slide.astype(np.uint8), MPP)[0].mean() < 0.01


@pytest.mark.parametrize("ink", [(0.2, 0.6, 0.45), (0.2, 0.5, 0.9), (0.9, 0.12, 0.2), (0.2, 0.2, 0.2)])
def test_pen_is_rejected_on_glass_and_over_tissue(ink):
    slide = np.hstack([TISSUE, glass(200, 100)])
    slide[80:120] = slide[80:120] * ink
    mask, _ = classify(slide, MPP)
    assert mask[80:120].mean() < 0.05
    assert mask[:70, :200].all()


@pytest.mark.parametrize("shape", [(1, 1), (4, 1), (1, 5), (5, 1), (2, 300)])
def test_a_sliver_of_glass_has_no_tissue(shape):
    assert not classify(glass(*shape), MPP)[0].any()


def test_brown_stain_is_not_pen():
    slide = pale_ihc()
    slide[50:150, 50:150] = (62, 30, 14)
    assert classify(slide, MPP)[0].mean() > 0.99


def test_transparent_parts_do_not_pass_for_tissue(tmp_path):
    with open_slide(write_leica(tmp_path / "a.scn", tissue(500, 600), (1000, 400), (2000, 1500))) as slide:
        found = find_tissue(slide)
    rows, columns = np.nonzero(found.mask)
    box = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * (found.downsample * 2)
    assert box == pytest.approx([1000, 400, 1600, 900], abs=16)


@pytest.mark.parametrize("mpp", [0.25, 0.5])
def test_blur_is_judged_in_microns_whatever_the_contrast(mpp):
    sharp = cv2.resize(tissue(224, 224), None, fx=0.5 / mpp, fy=0.5 / mpp)

    def is_kept(pixels):
        return sharpness(images.decode(images.encode(pixels, quality=80)), mpp) >= MIN_SHARPNESS

    assert is_kept(sharp)
    assert is_kept(faded(sharp, 0.15))
    assert is_kept(cv2.GaussianBlur(sharp, (0, 0), 0.7 / mpp))
    assert not any(is_kept(cv2.GaussianBlur(sharp, (0, 0), sigma_um / mpp)) for sigma_um in (3, 6, 20))
