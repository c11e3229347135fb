import albumentations
import numpy as np
import pytest

from tests import tiny
from zoo.errors import ZooError
from zoo.parallel import ordered_map
from zoo.training.augment import D4, Augmenter

TILE = tiny.noise(1)[0]


def augmented(steps, seed):
    return Augmenter(steps, 32)([TILE], np.random.default_rng(seed))[0]


def test_all_four_flip_combinations_occur():
    seen = {augmented(["HorizontalFlip", "VerticalFlip"], seed).tobytes() for seed in range(30)}
    assert seen == {flipped.tobytes() for flipped in (TILE, TILE[::-1], TILE[:, ::-1], TILE[::-1, ::-1])}


def test_a_draw_depends_on_its_seed_alone():
    steps = ["D4", "StainJitter", {"OneOf": {"transforms": ["GaussNoise", "GaussianBlur"], "p": 1}}]
    used = Augmenter(steps, 32)
    used([TILE], np.random.default_rng(1))
    assert np.array_equal(used([TILE], np.random.default_rng(2))[0], augmented(steps, 2))
    assert not np.array_equal(augmented(steps, 1), augmented(steps, 2))


def test_threads_that_share_a_pipeline_draw_what_one_alone_does():
    shared = Augmenter(["D4", "StainJitter", "GaussNoise", "ElasticTransform"], 32)

    def draw(seed):
        return shared([TILE] * 3, np.random.default_rng(seed))

    assert np.array_equal(list(ordered_map(draw, range(100), 4)), list(map(draw, range(100))))


@pytest.mark.parametrize("element", ["e", "r90", "r180", "r270", "v", "hvt", "h", "t"])
def test_our_flips_and_turns_are_those_of_albumentations(element):
    assert np.array_equal(D4().apply(TILE[:40], element), albumentations.D4().apply(TILE[:40], element))


def test_stain_jitter_at_zero_strength_changes_nothing():
    assert np.array_equal(augmented([{"StainJitter": {"strength": 0}}], 0), TILE)


def test_stain_jitter_recolours_tissue_and_leaves_glass_bright():
    tile = np.array([[[255, 255, 255], [120, 60, 150]]], np.uint8)
    jitter = Augmenter([{"StainJitter": {"strength": 0.7}}], 32)
    results = np.array([jitter([tile], np.random.default_rng(seed))[0][0] for seed in range(50)])
    assert results[:, 0].min() >= 256 * np.exp(-0.07) - 2
    assert results[:, 1].std(axis=0).min() > 15


def test_a_crop_takes_the_networks_input_size():
    assert augmented([{"RandomResizedCrop": {"scale": [0.2, 1]}}], 0).shape == (32, 32, 3)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"GaussianBlur": {"sigma_limt": 1}}, "Did you mean sigma_limit"),
        ("HorizontalFlp", "Did you mean HorizontalFlip"),
        ({"HorizontalFlip": {"p": 3}}, "HorizontalFlip cannot take"),
        ("Normalize", "stay uint8"),
    ],
)
def test_a_mistake_is_an_error_and_not_a_warning(step, message):
    with pytest.raises(ZooError, match=message):
        Augmenter([step], 32)
