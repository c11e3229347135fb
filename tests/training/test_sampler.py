from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.training.sampler import BatchLayout, EvaluationSampler, TrainingSampler, balancing_weights

sizes = {"tiles": st.integers(1, 200), "batch": st.integers(1, 40), "world": st.integers(1, 5)}


def steps_of(tiles, layout, epoch=0, weights=None):
    """Return the real draws of each optimiser step, over all ranks."""
    ranks = [TrainingSampler(tiles, layout, rank, 7, tiles, weights) for rank in range(layout.world_size)]
    for sampler in ranks:
        sampler.set_epoch(epoch)
    draws, per_step = [list(sampler) for sampler in ranks], layout.device_batch * layout.accumulation
    assert {len(own) for own in draws} == {len(ranks[0])}
    return [
        sorted(draw for own in draws for draw in own[start : start + per_step] if draw[0] >= 0)
        for start in range(0, len(draws[0]), per_step)
    ]


@given(**sizes, limit=st.integers(1, 40))
def test_ranks_share_every_tile_once_in_the_same_steps_as_one_device(tiles, batch, world, limit):
    layout = BatchLayout(batch, world, limit)
    steps = steps_of(tiles, layout)
    assert sorted(tile for step in steps for tile, _ in step) == list(range(tiles))
    assert steps == steps_of(tiles, BatchLayout(batch))
    assert layout.device_batch <= limit


@given(**sizes, done=st.integers(0, 5))
def test_resuming_skips_exactly_the_trained_batches_of_that_epoch(tiles, batch, world, done):
    layout = BatchLayout(batch, world)
    whole, resumed = (TrainingSampler(tiles, layout, world - 1, 0, tiles) for _ in range(2))
    whole.set_epoch(3)
    resumed.resume(3, done)
    assert list(resumed) == list(whole)[done * layout.device_batch :]
    for sampler in (whole, resumed):
        sampler.set_epoch(4)
    assert list(resumed) == list(whole)


@given(tiles=sizes["tiles"], world=sizes["world"])
def test_evaluation_counts_each_tile_once_and_leaves_no_rank_empty(tiles, world):
    draws = [[tile for tile, _ in EvaluationSampler(tiles, world, rank)] for rank in range(world)]
    assert {len(own) for own in draws} == {-(-tiles // world)}
    assert sorted(tile for own in draws for tile in own if tile >= 0) == list(range(tiles))


def test_each_epoch_has_a_new_order_and_new_draw_seeds():
    first, second = ([draw for step in steps_of(50, BatchLayout(1), epoch) for draw in step] for epoch in (0, 1))
    assert [tile for tile, _ in first] != [tile for tile, _ in second]
    assert len({seed for _, seed in first + second}) == 100


def test_balanced_sampling_draws_a_rare_class_half_the_time():
    labels = np.repeat([0.0, 1.0], [900, 100])
    steps = steps_of(1000, BatchLayout(50), weights=balancing_weights(labels[:, None]))
    drawn = Counter(tile for step in steps for tile, _ in step)
    assert [drawn[tile] for tile in range(900, 1000)] == [5] * 100
    assert max(drawn[tile] for tile in range(900)) == 1


def test_a_tile_is_weighed_by_the_labels_that_it_has():
    targets = np.array([[0, np.nan], [0, 0], [0, 1], [1, np.nan]])
    assert balancing_weights(targets) == pytest.approx([2 / 3, (2 / 3 + 1) / 2, (2 / 3 + 1) / 2, 2])
