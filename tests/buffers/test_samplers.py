import numpy as np
import pytest
import torch
from helpers import context, episode, filled

from longrein import LongreinError
from longrein.buffers import Episodes, Prioritized, Rollout, Segment
from longrein.buffers.prioritized import SumTree
from longrein.core.experience import Step


def prioritized(priorities, **options):
    buffer = filled(Prioritized(context(), capacity=8, epsilon=1e-12, **options), episode([0] * len(priorities)))
    buffer.reprioritize(buffer.sample()._replace(slot=torch.arange(len(priorities))), torch.tensor(priorities))
    return buffer


def test_the_priority_exponent_is_applied_once():
    buffer = filled(prioritized([16.0, 1.0], alpha=0.5), episode([0]))
    buffer.sample()
    assert buffer.tree.weights[:3] == pytest.approx([4, 1, 4])


def test_importance_weights_by_hand():
    batch = prioritized([1.0, 3.0], alpha=1, beta=1, batch_size=4).sample()
    assert batch.slot.tolist() == [0, 1, 1, 1]
    assert batch.weight.tolist() == pytest.approx([1, 1 / 3, 1 / 3, 1 / 3])


def test_beta_anneals():
    buffer = prioritized([1.0, 9.0], alpha=1, beta="linear(0.5, 1)", batch_size=10)
    assert buffer.sample().weight.min() == pytest.approx(1 / 3)
    buffer.context.clock.advance(buffer.context.clock.total)
    assert buffer.sample().weight.min() == pytest.approx(1 / 9)


@pytest.mark.parametrize("capacity", [1, 31, 33, 1025, 40_000])
def test_the_sum_tree_finds_what_a_cumulative_sum_does(capacity):
    rng, tree = np.random.default_rng(capacity), SumTree(capacity)
    for count in (1, 7, capacity):
        tree.set(rng.integers(capacity, size=count), rng.exponential(size=count))
        quantiles = np.append(rng.random(50), 0)
        expected = tree.weights.cumsum().searchsorted(quantiles * tree.weights.sum(), "right")
        assert tree.find(quantiles).tolist() == expected.tolist()
        assert tree.weights[tree.find(np.array([np.nextafter(1, 0)]))] > 0


def test_a_rollout_comes_once_with_a_row_for_each_env():
    buffer, batches = Rollout(context(num_envs=2), length=3), []
    for time in range(7):
        buffer.add(Step.join([episode([0], time, None), episode([0], 10 + time, None)])._replace(time=np.ones(2)))
        batches += [batch.observation[..., 0].tolist() for batch in buffer.batches()]
    assert batches == [[[0, 1, 2], [10, 11, 12]], [[3, 4, 5], [13, 14, 15]]]


def test_episodes_come_whole_and_padded():
    buffer = filled(Episodes(context(), episodes=2), episode([1, 2, 3]), episode([4]), episode([5], ending=None))
    (batch,) = buffer.batches()
    assert (batch.reward * batch.mask).tolist() == [[1, 2, 3, 0], [4, 0, 0, 0]]
    assert not list(buffer.batches())


def test_an_episode_too_long_for_the_buffer_is_an_error():
    with pytest.raises(LongreinError, match=r"buffer\.capacity"):
        filled(Episodes(context(), capacity=3), episode([0] * 4))


def test_segments_are_padded_at_the_front_and_hold_returns_to_go():
    buffer = filled(Segment(context(), length=3, capacity=10), episode([1, 2]), episode([10], 50))
    batch = buffer.segments(np.array([0, 1]), np.array([1, 0]))
    assert batch.mask.tolist() == [[False, True, True], [False, False, True]]
    assert batch.columns["return_to_go"][batch.mask].tolist() == [3, 2, 10]
    assert batch.columns["time"][batch.mask].tolist() == [0, 1, 0]
    assert batch.observation[batch.mask].flatten().tolist() == [0, 1, 50]


@pytest.mark.parametrize(("sampling", "share"), [("length", 0.1), ("uniform", 0.5)])
def test_how_often_a_short_episode_is_sampled(sampling, share):
    buffer = filled(Segment(context(), capacity=20, batch_size=4000, sampling=sampling), episode([7]), episode([0] * 9))
    assert (buffer.sample().reward[:, -1] == 7).float().mean() == pytest.approx(share, abs=0.03)


def test_an_episode_leaves_as_a_whole():
    buffer = filled(Segment(context(), capacity=6), episode([1] * 4), episode([2] * 2), episode([3], ending=None))
    assert buffer.stats() == {"size": 2, "episodes": 1, "mean_reward": 2, "mean_return": 4}
    assert buffer.sample().reward.unique().tolist() == [2]
