"""Fully connected networks."""

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from longrein.compiler.layers import Module, call
from longrein.core.component import LayerFactory, plain_layer

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": torch.relu,
    "tanh": torch.tanh,
    "elu": functional.elu,
    "gelu": functional.gelu,
    "silu": functional.silu,
}


class MLP(Module):
    """A multilayer perceptron from `[..., inputs]` to `[..., outputs]`, with no activation after its last layer.

    `hidden` has the widths of the hidden layers. With `output_gain`, weights start orthogonal, as is usual for policy
    gradients.

    Attributes:
        layers: The layers, in order.
    """

    layers: nn.ModuleList
    flattens_windows = True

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
        inner = [layer(before, width, True) for before, width in pairwise(sizes)]
        self.layers = nn.ModuleList([*inner, layer(sizes[-1], outputs, False)])
        self._activation, self._output_gain = ACTIVATIONS[activation], output_gain
        self._orthogonalize()

    def forward(self, x: Tensor) -> Tensor:
        if x.ndim > 2 and self.flattens_windows:  # A batch norm would take the second axis for the features.
            return through(self.layers, self._activation, x.flatten(0, -2)).unflatten(0, x.shape[:-1])
        return through(self.layers, self._activation, x)

    def reset_parameters(self) -> None:
        for linear in self._linears():
            linear.reset_parameters()
        self._orthogonalize()

    def _orthogonalize(self) -> None:
        if self._output_gain is not None:
            *inner, last = self._linears()
            for linear in inner:
                orthogonal(linear, math.sqrt(2))
            orthogonal(last, self._output_gain)

    def _linears(self) -> list[nn.Linear]:
        return [module for module in self.modules() if isinstance(module, nn.Linear)]


def through(layers: Iterable[nn.Module], activation: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    *hidden, last = layers
    for layer in hidden:
        x = activation(call(layer, x))
    return call(last, x)


def orthogonal(layer: Any, gain: float) -> None:
    """Give a layer orthogonal weights. It remembers the gain, so that it can be started over in the same way."""
    layer.orthogonal_gain = gain
    nn.init.orthogonal_(layer.weight, gain)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
