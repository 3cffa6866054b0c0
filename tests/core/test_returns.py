import numpy as np
import pytest
import torch
from helpers import window

from longrein.core import returns
from longrein.core.heads import Heads
from longrein.core.moments import ReturnScale, RunningMoments


@pytest.mark.parametrize(("ending", "target"), [("truncated", 10), ("terminated", 1)])
def test_only_a_termination_stops_the_bootstrap(ending, target):
    batch, heads = window([1], **{ending: [0]}), Heads([0.9])
    step = returns.n_step(batch, heads)
    assert (step.reward + step.discount * 10).item() == pytest.approx(target)
    advantage = returns.advantages(batch, heads, torch.zeros(1, 1, 1), torch.full((1, 1, 1), 10.0), 0.95)
    assert advantage.item() == pytest.approx(target)


def test_each_signal_folds_a_window_with_its_own_gamma():
    step = returns.n_step(window([[1, 4], [2, 0], [4, 10]]), Heads([0.5, 0.1], [1, 1]))
    assert step.reward[0].tolist() == pytest.approx([3, 4.1])
    assert step.discount[0].tolist() == pytest.approx([0.125, 0.001])


def test_a_signal_that_is_not_episodic_runs_on_into_the_next_episode():
    batch, heads = window([[1, 1], [2, 2], [4, 4]], terminated=[1]), Heads([0.5, 0.25], [1, 1], [True, False])
    found = returns.advantages(batch, heads, torch.zeros(1, 3, 2), torch.tensor([[[0, 0], [0, 0], [8.0, 8]]]), 1.0)
    assert found[0].tolist() == [[2, 1.875], [2, 3.5], [8, 6]]


def test_generalised_advantages_by_hand():
    values, after = torch.tensor([[[1.0], [2.0]]]), torch.tensor([[[2.0], [4.0]]])
    assert returns.advantages(window([1, 3]), Heads([0.5]), values, after, 0.5).flatten().tolist() == [1.75, 3]


def test_padding_adds_nothing_to_an_advantage():
    batch = window([1, 2, 2, 2], truncated=[1, 2, 3], real=2)
    found = returns.advantages(batch, Heads([0.5]), torch.zeros(1, 4, 1), torch.zeros(1, 4, 1), 1.0)
    assert found.flatten().tolist() == [2, 2, 0, 0]
    assert returns.standardize(torch.tensor([1.0, 3, 99]), torch.tensor([1, 1, 0])).tolist() == [-1, 1, 0]


@pytest.mark.parametrize("length", [1, 2, 5, 16, 37])
def test_the_parallel_scan_equals_the_recursion(length):
    terms, decay = torch.from_numpy(np.random.default_rng(length).random((2, 3, length)))
    expected = terms.clone()
    for time in reversed(range(length - 1)):
        expected[:, time] += decay[:, time] * expected[:, time + 1]
    torch.testing.assert_close(returns.discounted_sum(terms, decay), expected)


def test_twin_critics_are_compared_on_the_weighted_sum():
    heads, values = Heads([0.9, 0.9], [1, 0.1]), torch.tensor([[[1.0, 20]], [[2.0, 0]]])
    assert heads.pessimistic(values).tolist() == [[2, 0]]  # not [1, 0], which neither critic believes


def test_every_head_is_read_at_the_one_best_action():
    heads, values = Heads([0.9, 0.9], [1, 0.5]), torch.tensor([[3.0, 0, 1, 6]])
    assert heads.per_action(values).tolist() == [[3, 4]]
    assert heads.at_action(values, torch.tensor([1])).tolist() == [[1, 6]]


def test_a_term_added_once_is_not_scaled_by_any_strength():
    heads = Heads([0.9, 0.9], [4, 0.5])
    assert heads.combine(3 * heads.once).item() == 3


def test_a_running_return_stays_within_its_env():
    scale, seen = ReturnScale(2, 0.5), []
    for _ in range(2):
        scale.add(np.array([1.0, 0.0]), np.zeros(2, bool))
        seen.append(scale.returns.tolist())
    assert seen == [[1, 0], [1.5, 0]]


def test_running_moments_equal_those_of_all_rows():
    rows, moments = np.random.default_rng(0).normal(1e4, 2, (50, 3)), RunningMoments((3,))
    for part in np.split(rows, [1, 8, 9]):
        moments.add(part)
    np.testing.assert_allclose([moments.mean, moments.variance], [rows.mean(0), rows.var(0)])


@pytest.mark.parametrize(("value", "count"), [(0.1, 3), (0.1, 6), (500.3, 4096)])
def test_constant_rows_have_no_variance(value, count):
    moments = RunningMoments()
    moments.add(np.full(count, value))
    assert (moments.mean, moments.variance) == (value, 0)
