"""Noisy Networks for Exploration (Fortunato et al., 2018), with factorised Gaussian noise."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.compiler import kernels
from longrein.core.component import Context
from longrein.core.experience import Batch
from longrein.core.ranges import Positive
from longrein.core.traits import Trait
from longrein.core.tree import Tree
from longrein.exploration.base import Exploration
from longrein.networks.policy import Policy


class _NoisyLinear(nn.Linear):
    """A linear layer with a learned noise scale per weight. In evaluation mode it uses the mean weights."""

    noise: Tensor
    follows_the_policy = True  # It keeps the policy's mode, so it is also noisy while the policy acts.

    def __init__(self, inputs: int, outputs: int, sigma: float) -> None:
        super().__init__(inputs, outputs)
        self.weight_sigma = nn.Parameter(torch.full((outputs, inputs), sigma / inputs**0.5))
        self.bias_sigma = nn.Parameter(torch.full((outputs,), sigma / inputs**0.5))
        self.register_buffer("noise", torch.zeros(inputs + outputs), persistent=False)
        self._sigma = sigma / inputs**0.5

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if hasattr(self, "_sigma"):  # nn.Linear's constructor calls this before the noise scales exist.
            for spread in (self.weight_sigma, self.bias_sigma):
                nn.init.constant_(spread, self._sigma)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        incoming, outgoing = self.noise.split([self.in_features, self.out_features])
        weight = torch.addcmul(self.weight, self.weight_sigma, torch.outer(outgoing, incoming))
        return functional.linear(x, weight, torch.addcmul(self.bias, self.bias_sigma, outgoing))


class NoisyNet(Exploration):
    """Gives the policy's fully connected layers learned noise, drawn anew for each action and each update (Fortunato et
    al., 2018).

    Args:
        initial_sigma: The first size of the noise, which each layer divides by the square root of its number of inputs.

    Metrics:
        sigma: The mean size of the weights' learned noise.
    """

    needs = (Trait.OFF_POLICY, Trait.PLAIN_LAYERS)
    transient = ("_layers", "_kernels")

    def __init__(self, context: Context, *, initial_sigma: Positive = 0.5, **shared: Any) -> None:
        super().__init__(context, **shared)
        self.initial_sigma = initial_sigma
        self._kernels = kernels.best(context.device)
        self._layers: list[_NoisyLinear] = []

    def layer(self, inputs: int, outputs: int, hidden: bool) -> nn.Module:
        self._layers.append(_NoisyLinear(inputs, outputs, self.initial_sigma))
        return self._layers[-1]

    def act(self, policy: Policy, inputs: Tree, deterministic: bool = False) -> np.ndarray:
        if not deterministic:  # also in the random phase, so that no update sees noise from before a resume
            self._resample()
        return super().act(policy, inputs, deterministic)

    def explore(self, policy: Policy, inputs: Tree) -> np.ndarray:
        return policy.act(inputs)

    def greedy(self, policy: Policy, inputs: Tree) -> np.ndarray:
        with policy.evaluating():
            return policy.act(inputs)

    def update(self, policy: Policy, batch: Batch) -> None:
        self._resample()

    def state(self) -> dict[str, float]:
        spreads = [layer.weight_sigma.detach().flatten() for layer in self._layers if layer.weight.requires_grad]
        return {"sigma": float(torch.cat(spreads).abs().mean())}

    def _resample(self) -> None:
        buffers = [layer.noise for layer in self._layers]
        sizes = [len(buffer) for buffer in buffers]
        noise = self.noise(sum(sizes))
        self._kernels.copy(buffers, noise.abs().sqrt().copysign(noise).split(sizes))
