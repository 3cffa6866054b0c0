"""Several action-value networks, side by side."""

import contextlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from longrein.compiler.layers import Module, parameter
from longrein.networks.mlp import ACTIVATIONS, through
from longrein.networks.modes import evaluating


class _Stacked(nn.Module):
    """One layer of all critics, on `[critics, B, inputs]`.

    On `[B, inputs]` it applies only the first critic's layer, with no gradient for the weights. The weights are
    registered with `Critics`, not with this layer.
    """

    def __init__(self, weights: nn.ParameterList, biases: nn.ParameterList, index: int) -> None:
        super().__init__()
        self._lists, self._name, self._is_last = (weights, biases), str(index), index == len(weights) - 1

    @property
    def weight(self) -> nn.Parameter:
        return parameter(self._lists[0], self._name)

    @property
    def bias(self) -> nn.Parameter:
        return parameter(self._lists[1], self._name)

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.weight, self.bias
        if x.ndim == 2:
            return torch.addmm(bias.detach()[0], x, weight.detach()[0])
        if self._is_last:  # A product with so few columns is many times faster when it is transposed.
            return torch.baddbmm(bias.mT, weight.mT, x.mT).mT
        return torch.baddbmm(bias, x, weight)

    def reset_parameters(self) -> None:
        for tensor in (self.weight, self.bias):
            _start(tensor, self.weight.shape[1])


class Critics(Module):
    """`count` independent action-value networks, run as one batched product for each of `layers`."""

    layers: nn.ModuleList

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__()
        self.count = count
        self._activation = ACTIVATIONS[activation]
        sizes = list(pairwise([inputs, *hidden, outputs]))
        self.weights = nn.ParameterList(_start(torch.empty(count, rows, columns), rows) for rows, columns in sizes)
        self.biases = nn.ParameterList(_start(torch.empty(count, 1, columns), rows) for rows, columns in sizes)
        self.layers = nn.ModuleList(_Stacked(self.weights, self.biases, index) for index in range(len(sizes)))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """Every critic's output, `[critics, B, outputs]`."""
        return through(self.layers, self._activation, torch.cat([features, action], -1).expand(self.count, -1, -1))

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        """Return the first critic's output, `[B, outputs]`. Gradients reach the inputs, but not the weights."""
        return through(self.layers, self._activation, torch.cat([features, action], -1))


class Ensemble(nn.Module):
    """Critics of any architecture, which run one after another. It has the methods of `Critics`."""

    def __init__(self, members: Iterable[nn.Module]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.count = len(self.members)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        x = torch.cat([features, action], -1)
        return torch.stack([member(x) for member in self.members])

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        with evaluating(self):
            return self.members[0](torch.cat([features, action], -1))


def judged(critics: nn.Module, features: Tensor, action: Tensor) -> Tensor:
    """The critics' values for an actor's loss: without dropout, and leaving a batch norm's statistics alone."""
    with evaluating(critics) if isinstance(critics, Ensemble) else contextlib.nullcontext():
        return critics(features, action)


def _start(tensor: Tensor, fan_in: int) -> Tensor:
    """Draw initial weights in place, as `nn.Linear` does."""
    return nn.init.uniform_(tensor, -(fan_in**-0.5), fan_in**-0.5)
