import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import context, weights
from torch import distributions

from longrein.networks import MLP, Critics, Encoder, Optimizer, Target
from longrein.networks.distributions import Bounds, Categorical, Gaussian


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("compile", [False, True])
@pytest.mark.parametrize("limit", [None, 0.05])
def test_the_optimizer_equals_adamw(compile, limit):
    ours, inputs = MLP(3, [5], 2), torch.randn(6, 3)
    theirs = copy.deepcopy(ours)
    optimizer = Optimizer(context(compile=compile), ours.parameters(), 0.01, limit, weight_decay=0.1)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=0.1)
    for scale in (1, 30, 0.01, 1):
        optimizer.minimize(scale * ours(inputs).square().mean())
        reference.zero_grad()
        (scale * theirs(inputs).square().mean()).backward()
        torch.nn.utils.clip_grad_norm_(theirs.parameters(), limit or np.inf)
        reference.step()
    torch.testing.assert_close(weights(ours), weights(theirs))


def test_a_target_trails_its_network():
    online = MLP(1, [], 1)
    target, before = Target(online), weights(online)
    Optimizer(context(), online.parameters(), 1.0).minimize(-online(torch.ones(1)).sum())  # adds 1 to each weight
    target.follow(0.25)
    torch.testing.assert_close(weights(target), before + 0.25)


def test_batched_critics_are_independent_networks():
    critics, features, action = Critics(2, 3, [4], 2, "relu"), torch.randn(5, 2), torch.randn(5, 1)
    values = critics(features, action)
    torch.testing.assert_close(values[0], critics.first(features, action))
    assert not any(slope[1].any() for slope in torch.autograd.grad(values[0].sum(), list(critics.parameters())))


def test_several_choices_of_different_sizes():
    ours = Categorical(context(action=MultiDiscrete([2, 3])).spaces.actions)
    output, action = torch.randn(4, 5), torch.tensor([[0, 2], [1, 0], [1, 1], [0, 0]])
    parts = [distributions.Categorical(logits=logits) for logits in output.split([2, 3], 1)]
    expected = sum(part.log_prob(choice) for part, choice in zip(parts, action.T, strict=True))
    torch.testing.assert_close(ours.evaluate(output, action), (expected, sum(part.entropy() for part in parts)))
    samples = ours.sample(ours.describe(output[:1]).numpy().repeat(9000, 0), np.random.default_rng(0))
    assert np.bincount(samples[:, 1]) / 9000 == pytest.approx(parts[1].probs[0].numpy(), abs=0.02)
    assert samples[:, 0].max() == 1


def test_gaussian_and_squashing_agree_with_pytorch():
    actions, (mean, action) = context(action=Box(-1, 1, (2,))).spaces.actions, torch.randn(2, 4, 2)
    normal = distributions.Independent(distributions.Normal(mean, np.exp(-0.5)), 1)
    expected = (normal.log_prob(action), normal.entropy())
    torch.testing.assert_close(Gaussian(actions, -0.5).evaluate(mean, action), expected)
    torch.testing.assert_close(Bounds(actions).log_slope(mean), (1 - mean.tanh().square()).log(), atol=1e-4, rtol=0)


def test_normalisation_waits_until_it_is_published():
    encoder = Encoder(context().spaces, normalize=True)
    encoder.accumulate(np.array([[1.0], [5.0]]))
    assert encoder(torch.tensor([[5.0]])).item() == 5
    encoder.publish()
    assert encoder(torch.tensor([[5.0]])).item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("shape", "channels"), [((4, 84, 84), 4), ((84, 84, 3), 3), ((7, 7, 20), 20), ((2, 9, 9, 3), 6)]
)
def test_an_image_inside_a_dict_gets_convolutions(shape, channels):
    encoder = Encoder(context(Dict(a=Box(0, 255, shape, np.uint8), b=Discrete(3, start=1))).spaces)
    assert next(part for part in encoder.modules() if isinstance(part, torch.nn.Conv2d)).in_channels == channels
    features = encoder({"a": torch.zeros(1, *shape, dtype=torch.uint8), "b": torch.tensor([3])})
    assert features.shape == (1, encoder.size) and features[0, -3:].tolist() == [0, 0, 1]
