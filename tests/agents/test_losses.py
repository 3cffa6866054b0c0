"""The shared losses, on numbers that can be checked by hand."""

import math

import pytest
import torch

from longrein.agents import losses
from longrein.core.heads import Heads


def test_the_policy_gradient_raises_the_log_probability_of_good_actions():
    log_prob = torch.tensor([-1.0, -2.0], requires_grad=True)
    losses.policy_gradient(log_prob, torch.tensor([3.0, -0.5])).sum().backward()
    assert log_prob.grad.tolist() == [-3, 0.5]


def test_the_clipped_surrogate_stops_paying_for_a_change_but_never_forgives_one():
    ratio, advantage = torch.tensor([2.0, 2.0, 0.5, 0.5, 1.125]), torch.tensor([1.0, -1, 1, -1, 2])
    loss, is_clipped = losses.clipped_surrogate(ratio, advantage, torch.tensor(0.25))
    assert loss.tolist() == [-1.25, 2, -0.5, 0.75, -2.25]
    assert is_clipped.tolist() == [True, True, True, True, False]


def test_squared_errors_of_one_signal():
    found = losses.squared_errors(torch.tensor([[1.0], [5.0]]), torch.tensor([[3.0], [2.0]]), Heads())
    assert found.tolist() == [[4], [9]]


def test_the_approximate_kl_is_the_true_one_on_average():
    old, new = torch.tensor([0.5, 0.5]), torch.tensor([0.2, 0.8])
    expected = 0.5 * math.log(0.5 / 0.2) + 0.5 * math.log(0.5 / 0.8)
    assert float(old @ losses.approximate_kl(new / old, (new / old).log())) == pytest.approx(expected)
