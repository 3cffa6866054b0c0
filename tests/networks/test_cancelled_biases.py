"""A bias that a batch norm cancels has only rounding error for a gradient, so it is frozen."""

import copy

import pytest
import torch
from helpers import context, weights
from torch import nn

import longrein
from longrein.core.component import plain_layer
from longrein.exploration import NoisyNet
from longrein.networks import MLP, Network, Normalized, Optimizer, Residual


@pytest.mark.parametrize("noisy", [False, True])
@pytest.mark.parametrize("dropout", [0, 0.2])
@pytest.mark.parametrize("norm", ["none", "layer", "batch", "renorm"])
@pytest.mark.parametrize("network", [Network, Residual, Normalized])
def test_exactly_the_weights_without_a_true_gradient_are_frozen(network, norm, dropout, noisy):
    torch.manual_seed(0)
    layer = NoisyNet(context()).layer if noisy else plain_layer
    actor = network(context(), norm=norm, dropout=dropout).actor(3, (6, 5), 2, "tanh", layer).double()
    frozen = {name for name, weight in actor.named_parameters() if not weight.requires_grad}
    for name, buffer in actor.named_buffers():
        if name.endswith("noise"):
            buffer.normal_()
    actor.requires_grad_(True)
    (actor(torch.randn(16, 3).double()) * torch.randn(16, 2)).sum().backward()
    assert frozen == {name for name, weight in actor.named_parameters() if weight.grad.abs().max() < 1e-12}
    assert bool(frozen) == (norm in ("batch", "renorm") and not dropout)


def test_a_batch_norm_takes_each_step_of_a_sequence_for_a_sample():
    actor, steps = Network(context(), norm="batch").actor(3, (4,), 2, "tanh", plain_layer), torch.randn(5, 4, 3)
    torch.testing.assert_close(actor(steps), actor(steps.flatten(0, 1)).view(5, 4, 2))


def test_the_logged_spread_of_a_noisy_net_includes_layers_whose_bias_is_frozen(setting):
    run = longrein.build([*setting("dqn"), "exploration=noisy_net", "network.norm=batch"])
    spreads = [weight.flatten() for name, weight in run.agent.policy.named_parameters() if "weight_sigma" in name]
    assert run.exploration.state()["sigma"] == pytest.approx(torch.cat(spreads).mean().item())


def test_a_weight_that_was_always_frozen_costs_a_step_no_copy(monkeypatch):
    network = MLP(3, [4], 2)
    bias = network.layers[0].bias.requires_grad_(False)
    optimizer, before = Optimizer(context(), network.parameters(), 0.1), bias.clone()
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "clone", None)
        optimizer.minimize(network(torch.ones(3)).sum())
    assert torch.equal(bias, before) and optimizer.mean.any()


@pytest.mark.parametrize("decay", [0, 0.1])
def test_a_weight_that_is_frozen_at_first_and_again_later_moves_only_in_between(decay):
    ours = nn.Linear(3, 2)
    ours.bias.requires_grad_(False)
    theirs, inputs = copy.deepcopy(ours), torch.linspace(-1, 2, 12).view(4, 3)
    optimizer = Optimizer(context(), ours.parameters(), 0.01, weight_decay=decay)
    reference = torch.optim.AdamW(theirs.parameters(), 0.01, weight_decay=decay)
    optimizer.minimize(ours(inputs).square().mean())
    theirs(inputs).square().mean().backward()
    reference.step()
    torch.testing.assert_close(weights(ours), weights(theirs))

    ours.bias.requires_grad_(True)
    optimizer.minimize(ours(inputs).square().mean())
    moved = ours.bias.requires_grad_(False).clone()
    optimizer.minimize(ours(inputs).square().mean())
    assert torch.equal(ours.bias, moved) and not torch.equal(moved, theirs.bias)
