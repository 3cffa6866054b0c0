"""Fully connected networks."""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.core.component import LayerFactory, plain_layer

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu_,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


class MLP(nn.Module):
    """With `output_gain`, weights start orthogonal, as is usual for policy gradients."""

    def __init__(
        self,
        inputs: int,
        hidden: Sequence[int],
        outputs: int,
        activation: str = "relu",
        layer: LayerFactory = plain_layer,
        output_gain: float | None = None,
    ) -> None:
        super().__init__()
        sizes = [inputs, *hidden]
        layers = [layer(*pair, True) for pair in pairwise(sizes)] + [layer(sizes[-1], outputs, False)]
        self.layers = nn.ModuleList(layers)
        self._activation = _ACTIVATIONS[activation]
        self._chain = tuple(layers)  # Walking a ModuleList costs as much as a small layer does.
        if output_gain is not None:
            linears = [module for module in self.modules() if isinstance(module, nn.Linear)]
            for linear in linears:
                nn.init.orthogonal_(linear.weight, output_gain if linear is linears[-1] else math.sqrt(2))
                nn.init.zeros_(linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self._chain[:-1]:
            x = self._activation(layer.forward(x))
        return self._chain[-1].forward(x)


class Critics(nn.Module):
    """`count` independent action-value networks, run as one batched product per layer."""

    def __init__(self, count: int, inputs: int, hidden: Sequence[int], outputs: int, activation: str) -> None:
        super().__init__()
        self.count = count
        self._activation = _ACTIVATIONS[activation]

        def initial(fan_in: int, *shape: int) -> nn.Parameter:  # as nn.Linear starts
            return nn.Parameter(torch.empty(count, *shape).uniform_(-(fan_in**-0.5), fan_in**-0.5))

        sizes = list(pairwise([inputs, *hidden, outputs]))
        self.weights = nn.ParameterList(initial(rows, rows, columns) for rows, columns in sizes)
        self.biases = nn.ParameterList(initial(rows, 1, columns) for rows, columns in sizes)

    @property
    def _chain(self) -> list[tuple[Any, Any]]:
        return list(zip(self.weights, self.biases, strict=True))

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        """`[critics, B, outputs]`."""
        x = torch.cat([features, action], -1).expand(self.count, -1, -1)
        *hidden, last = self._chain
        for weight, bias in hidden:
            x = self._activation(torch.baddbmm(bias, x, weight))
        weight, bias = last
        return torch.baddbmm(bias.mT, weight.mT, x.mT).mT  # Transposed, so thin a product is many times faster.

    def first(self, features: Tensor, action: Tensor) -> Tensor:
        """`[B, outputs]` from the first critic alone. Gradients reach the inputs, not the weights."""
        x = torch.cat([features, action], -1)
        for index, (weight, bias) in enumerate(self._chain):
            x = torch.addmm(bias.detach()[0], self._activation(x) if index else x, weight.detach()[0])
        return x
